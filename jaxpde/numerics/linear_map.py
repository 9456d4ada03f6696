"""A linear map with a hand-written transpose, which lets a loop of unknown length serve both modes.

JAX differentiates a `while_loop` forwards but cannot transpose it. `custom_vjp` gives up forward mode,
and `linear_call` has no batching rule. So this is a primitive of its own, for use in a `custom_jvp` rule.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, PyTree

Map = Callable[[PyTree, PyTree], PyTree]

_primitive = Primitive("linear_map")
_primitive.multiple_results = True


def loop_tangent(
    replay: Callable[..., PyTree],
    pull_back: Callable[..., tuple[PyTree, PyTree]],
    tape: PyTree,
    primals: tuple[PyTree, PyTree],
    tangents: tuple[PyTree, PyTree],
    like: PyTree,
) -> PyTree:
    """The tangent of a loop's result, for a `custom_jvp` rule with symbolic zeros.

    `primals` are the loop's first state and its arguments, and `replay(tape, state, arguments)` repeats it.
    `pull_back(tape, state, moving, fixed, cotangent)` gives the cotangents of the state and of the arguments
    that move. The others, such as masks and input fields, carry no derivatives.
    """
    state, arguments = primals
    is_moving = jax.tree.map(lambda tangent: not isinstance(tangent, SymbolicZero), tangents[1])
    on_state = jax.tree.map(
        lambda leaf, tangent: jnp.zeros_like(leaf) if isinstance(tangent, SymbolicZero) else tangent,
        state,
        tangents[0],
    )

    def forward(constants: Any, tangents: Any) -> PyTree:
        tape, state, moving, fixed = constants
        return jax.jvp(
            lambda state, moving: replay(tape, state, eqx.combine(moving, fixed)), (state, moving), tangents
        )[1]

    return _linear_map(
        forward,
        lambda constants, cotangent: pull_back(*constants, cotangent),
        (tape, state, *eqx.partition(arguments, is_moving)),
        (on_state, eqx.filter(tangents[1], is_moving)),
        like,
    )


def _linear_map(forward: Map, transpose: Map, constants: PyTree, vector: PyTree, like: PyTree) -> PyTree:
    """`forward(constants, vector)`, whose result has the shapes of `like`.

    `transpose(constants, cotangent)` is its transpose in the second argument. Neither may close over
    traced values. Higher derivatives must be taken forwards, as `jax.hessian` does.
    """
    constant_tree: Any
    result_tree: Any
    constant_leaves, constant_tree = jax.tree.flatten(constants)
    leaves, tree = jax.tree.flatten(vector)
    result_leaves, result_tree = jax.tree.flatten(like)

    def on_leaves(function: Map, argument_tree: Any) -> Map:
        return lambda fixed, varied: jax.tree.leaves(
            function(constant_tree.unflatten(fixed), argument_tree.unflatten(varied))
        )

    results = _primitive.bind(
        *constant_leaves,
        *leaves,
        forward=on_leaves(forward, tree),
        transpose=on_leaves(transpose, result_tree),
        split=len(constant_leaves),
        results=tuple(jax.typeof(leaf) for leaf in result_leaves),
    )
    return result_tree.unflatten(results)


def _apply(*operands: Array, forward: Map, split: int, **_: Any) -> list[Array]:
    return forward(list(operands[:split]), list(operands[split:]))


def _differentiate(operands: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    moving = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*values: Array) -> list[Array]:
        replaced = dict(zip(moving, values, strict=True))
        return _apply(*(replaced.get(place, operand) for place, operand in enumerate(operands)), **params)

    return jax.jvp(of_moving, [operands[place] for place in moving], [tangents[place] for place in moving])


def _transpose(
    cotangents: Sequence[Any], *operands: Any, forward: Map, transpose: Map, split: int, **_: Any
) -> list[Array | None]:
    vector = operands[split:]
    results = _primitive.bind(
        *operands[:split],
        *map(ad.instantiate_zeros, cotangents),
        forward=transpose,
        transpose=forward,
        split=split,
        results=tuple(leaf.aval if ad.is_undefined_primal(leaf) else jax.typeof(leaf) for leaf in vector),
    )
    wanted = [
        result if ad.is_undefined_primal(leaf) else None for leaf, result in zip(vector, results, strict=True)
    ]
    return [None] * split + wanted


def _batch(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    forward: Map,
    transpose: Map,
    split: int,
    results: Any,
) -> tuple[list[Array], list[int]]:
    size = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    vector = [
        batching.bdim_at_front(leaf, axis, size)
        for leaf, axis in zip(operands[split:], axes[split:], strict=True)
    ]
    in_axes = (list(axes[:split]), 0)
    batched = _primitive.bind(
        *operands[:split],
        *vector,
        forward=jax.vmap(forward, in_axes),
        transpose=jax.vmap(transpose, in_axes),
        split=split,
        results=tuple(jax.core.ShapedArray((size, *result.shape), result.dtype) for result in results),
    )
    return batched, [0] * len(batched)


_primitive.def_impl(_apply)
_primitive.def_abstract_eval(lambda *_, results, **__: list(results))
mlir.register_lowering(_primitive, mlir.lower_fun(_apply, multiple_results=True))
ad.primitive_jvps[_primitive] = _differentiate
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
