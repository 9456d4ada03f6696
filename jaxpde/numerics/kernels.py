"""Loops of small steps, compiled for the CPU as one function.

XLA runs each operation in a loop as a task of its own, which takes longer than the arithmetic on a few hundred
numbers. It makes one function only of the very smallest loops, by a mark that can also be set from here.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# The mark is no public part of XLA, and a fault aborts the process. So only tested versions get it.
_TESTED_VERSIONS = ((0, 10),)


def one_kernel(function: Function) -> Function:
    """`function` of arrays, marked to be compiled as one piece.

    It may hold loops and plain array operations. XLA fails on anything that it hands to a library or shares
    among threads: an FFT, sort, scatter, matrix product or callback; a sum or maximum of thousands of floats,
    unless by `reduced`; and a loop or branch whose only result is one large array.
    """

    @wraps(function)
    def marked(*arguments: Any) -> Any:
        if jax.default_backend() != "cpu" or jax.__version_info__[:2] not in _TESTED_VERSIONS:
            return function(*arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)

        # XLA aborts on an input that turns out to be unused, and on a lone result. So the inputs come back too.
        @jax.jit
        def kernel(constants: list[Array], inputs: list[Array]) -> Any:
            results = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*inputs)
            return results, lax.optimization_barrier((constants, inputs))

        # A constant would be folded into the kernel, and leave its input unused.
        hidden = jax.tree.map(lax.optimization_barrier, (traced.consts, jax.tree.leaves(arguments)))
        results, returned = kernel(*hidden)
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(jax.tree.structure(shapes), lax.optimization_barrier((results, returned))[0])

    return cast(Function, marked)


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
