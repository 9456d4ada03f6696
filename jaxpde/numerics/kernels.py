"""Loops of small steps, compiled for the CPU as one function.

XLA runs each operation in a loop as a task of its own, which takes longer than the arithmetic on a few hundred
numbers. It makes one function only of the very smallest loops, by a mark that can also be set from here.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array

from jaxpde.numerics.jaxprs import CALLS, ELEMENTWISE, REARRANGING, all_equations, is_of_floats, rewritten

Function = TypeVar("Function", bound=Callable[..., Any])

# The mark is no public part of XLA, and a fault aborts the process. So only tested versions get it.
_TESTED_VERSIONS = ((0, 10),)

_REDUCTIONS = {"reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum"}
_IN_A_RATE = ELEMENTWISE | REARRANGING | _REDUCTIONS | {*CALLS, "dot_general", "scan"}
# Whether these are safe depends on their use, so only the solvers' own are let in.
_IN_A_SOLVER = _IN_A_RATE | {
    *("argmax", "argmin", "bitcast_convert_type", "cond", "custom_linear_solve", "dynamic_update_slice"),
    *("reduce", "shift_left", "shift_right_logical", "while", "xla_metadata_value"),
}
# A matrix product stays in a kernel if its sums are this short, or it has so few multiplications in all.
_SHORT_SUM, _SMALL_PRODUCT = 8, 4096


def suits_a_kernel(rate: Jaxpr) -> bool:
    """Whether `one_kernel` can hold a user's function, and would not slow it down."""
    return all(own.primitive.name in _IN_A_RATE and not _is_large_product(own) for own in all_equations(rate))


def _is_large_product(equation: JaxprEqn) -> bool:
    if equation.primitive.name != "dot_general":
        return False
    left: Any = equation.invars[0].aval
    result: Any = equation.outvars[0].aval
    terms = math.prod(left.shape[axis] for axis in equation.params["dimension_numbers"][0][0])
    return terms == 0 or (terms > _SHORT_SUM and terms * result.size > _SMALL_PRODUCT)


def one_kernel(function: Function) -> Function:
    """`function` of arrays, marked to be compiled as one piece.

    XLA fails on anything in a kernel that it hands to a library. So sums, maxima and matrix products are
    written out, and a function with any operation that is not known to be safe stays unmarked. It must have no
    loop or branch whose only result is one large array, and the marked function cannot be differentiated.
    """

    @wraps(function)
    def marked(*arguments: Any) -> Any:
        if jax.default_backend() != "cpu" or jax.__version_info__[:2] not in _TESTED_VERSIONS:
            return function(*arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        tree = jax.tree.structure(shapes)
        if not all(map(_is_safe, all_equations(traced.jaxpr))):
            return jax.tree.unflatten(tree, jaxpr_as_fun(traced)(*jax.tree.leaves(arguments)))
        traced = rewritten(traced, _written_out)

        # XLA aborts on an input that turns out to be unused, and on a lone result. So the inputs come back too.
        @jax.jit
        def kernel(constants: list[Array], inputs: list[Array]) -> Any:
            results = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*inputs)
            return results, lax.optimization_barrier((constants, inputs))

        # A constant would be folded into the kernel, and leave its input unused.
        hidden = jax.tree.map(lax.optimization_barrier, (traced.consts, jax.tree.leaves(arguments)))
        results, returned = kernel(*hidden)
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(tree, lax.optimization_barrier((results, returned))[0])

    return cast(Function, marked)


def _is_safe(equation: JaxprEqn) -> bool:
    if equation.primitive.name == "scatter":
        # vmap writes the update of one slice like this, and XLA turns it back.
        indices: Any = equation.invars[1].aval
        return indices.ndim == 1
    return equation.primitive.name in _IN_A_SOLVER


def _written_out(equation: JaxprEqn) -> Callable[..., Array] | None:
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        result: Any = equation.outvars[0].aval
        return partial(_product, params["dimension_numbers"], result.dtype)
    if name not in _REDUCTIONS or not is_of_floats(equation):
        return None
    axes = tuple(params["axes"])
    if name == "reduce_sum":
        return lambda array: reduced(axes, sums=[array])[0].squeeze(axes)
    sign = 1 if name == "reduce_max" else -1
    return lambda array: sign * reduced(axes, maxima=[sign * array])[0].squeeze(axes)


def _product(dimension_numbers: Any, dtype: np.dtype, left: Array, right: Array) -> Array:
    """As `lax.dot_general`."""
    (left_sums, right_sums), (left_batch, right_batch) = dimension_numbers

    def arranged(array: Array, sums: Any, batch: Any) -> Array:
        """With one axis to sum over, then those of the batch, and then its own."""
        own = [axis for axis in range(array.ndim) if axis not in (*sums, *batch)]
        moved = array.astype(dtype).transpose((*sums, *batch, *own))
        return moved.reshape((math.prod(moved.shape[: len(sums)]), *moved.shape[len(sums) :]))

    left, right = arranged(left, left_sums, left_batch), arranged(right, right_sums, right_batch)
    shared = 1 + len(left_batch)
    terms = jnp.expand_dims(left, range(left.ndim, left.ndim + right.ndim - shared)) * jnp.expand_dims(
        right, range(shared, left.ndim)
    )
    if len(terms) <= _SHORT_SUM:
        return reduce(jnp.add, terms)
    return reduced([0], sums=[terms])[0][0]


def reduced(
    axes: Sequence[int], *, sums: Sequence[Array] = (), maxima: Sequence[Array] = ()
) -> tuple[Array, ...]:
    """The `sums` and then the `maxima` of float arrays along `axes`, which are kept with length 1.

    They take one pass, which `one_kernel` can hold.
    """
    arrays = jnp.broadcast_arrays(*sums, *maxima)
    if all(arrays[0].shape[axis] == 1 for axis in axes):
        return tuple(arrays)
    operations = [_add] * len(sums) + [_larger] * len(maxima)
    starts = [0] * len(sums) + [-np.inf] * len(maxima)

    def combine(firsts: list[Array], seconds: list[Array]) -> list[Array]:
        return [join(*pair) for join, *pair in zip(operations, firsts, seconds, strict=True)]

    initial = [np.asarray(start, array.dtype) for start, array in zip(starts, arrays, strict=True)]
    totals = lax.reduce(list(arrays), initial, combine, tuple(axes))
    return tuple(lax.expand_dims(total, tuple(axes)) for total in totals)


# XLA hands a large reduction to a library if it recognises the operation. These two it does not.
def _add(first: Array, second: Array) -> Array:
    return lax.select(jnp.isnan(second), second, first + second)


def _larger(first: Array, second: Array) -> Array:
    return lax.select((second > first) | jnp.isnan(second), second, first)
