"""Derivatives of a loop of unknown length, in both modes.

JAX differentiates a `while_loop` forwards but cannot transpose it. `custom_vjp` gives up forward mode, and
`linear_call` has no batching rule. So there are two primitives here. One is a linear map with a hand-written
transpose. The other carries tangents through the loop itself, unless a reverse pass needs them apart from it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn, Primitive, set_current_trace
from jax.interpreters import ad, batching, mlir, partial_eval
from jaxtyping import Array, PyTree

from jaxpde.numerics.kernels import one_kernel

Map = Callable[[PyTree, PyTree], PyTree]

_primitive = Primitive("linear_map")
_primitive.multiple_results = True


_jvp_primitive = Primitive("loop_jvp")
_jvp_primitive.multiple_results = True


class Loop(NamedTuple):
    """A loop from a state to a result, with `args` that may have derivatives and `limits` that have none.

    - `run(limits, state, args)`: the result, and notes on the run, which have no derivatives.
    - `record(limits, state, args)`: the same, and a tape.
    - `replay(tape, state, args)`: the result again.
    - `pull_back(tape, state, moving, fixed, cotangent)`: the cotangents of the state and of the `args` that
      move. The others, such as masks and input fields, carry no derivatives.
    - `is_plain`: whether `one_kernel` can hold `run`.

    None may close over traced values.
    """

    run: Callable[..., tuple[PyTree, PyTree]]
    record: Callable[..., tuple[PyTree, PyTree, PyTree]]
    replay: Callable[..., PyTree]
    pull_back: Callable[..., tuple[PyTree, PyTree]]
    is_plain: bool = False


def run_loop(loop: Loop, limits: PyTree, state: PyTree, args: PyTree, like: PyTree) -> tuple[PyTree, PyTree]:
    """`loop.run`, differentiable in both modes. Its result and its notes have the shapes of `like`."""
    shapes = jax.tree.map(jax.typeof, like)
    differentiable = jax.custom_jvp(one_kernel(loop.run) if loop.is_plain else loop.run)
    differentiable.defjvp(partial(_loop_jvp, loop, shapes), symbolic_zeros=True)
    return differentiable(limits, state, args)


def loop_tangent(
    replay: Callable[..., PyTree],
    pull_back: Callable[..., tuple[PyTree, PyTree]],
    tape: PyTree,
    primals: tuple[PyTree, PyTree],
    tangents: tuple[PyTree, PyTree],
    like: PyTree,
) -> PyTree:
    """The tangent of a loop's result by a second pass, for a `custom_jvp` rule with symbolic zeros.

    `primals` are the loop's first state and its arguments. `replay` and `pull_back` are those of a `Loop`.
    """
    parts, vector = _parted(primals, tangents)
    return _second_pass(replay, pull_back, (tape, *parts), vector, like)


def _parted(primals: tuple[PyTree, PyTree], tangents: tuple[PyTree, PyTree]) -> tuple[Any, Any]:
    """The state, the arguments that move and the others; and the tangents of the first two."""
    state, args = primals
    is_moving = jax.tree.map(lambda tangent: not isinstance(tangent, SymbolicZero), tangents[1])
    on_state = jax.tree.map(
        lambda leaf, tangent: jnp.zeros_like(leaf) if isinstance(tangent, SymbolicZero) else tangent,
        state,
        tangents[0],
    )
    return (state, *eqx.partition(args, is_moving)), (on_state, eqx.filter(tangents[1], is_moving))


def _along(function: Callable[..., PyTree], constants: Any, vector: Any, *, has_aux: bool = False) -> Any:
    first, state, moving, fixed = constants
    return jax.jvp(
        lambda state, moving: function(first, state, eqx.combine(moving, fixed)),
        (state, moving),
        vector,
        has_aux,
    )


def _second_pass(
    replay: Callable[..., PyTree], pull_back: Callable[..., Any], constants: Any, vector: Any, like: PyTree
) -> PyTree:
    return _linear_map(
        lambda constants, vector: _along(replay, constants, vector)[1],
        lambda constants, cotangent: pull_back(*constants, cotangent),
        constants,
        vector,
        like,
    )


def _loop_jvp(loop: Loop, shapes: PyTree, primals: Any, tangents: Any) -> Any:
    def together(constants: Any, vector: Any) -> Any:
        result, tangent, notes = _along(loop.run, constants, vector, has_aux=True)
        return (result, notes), tangent

    def apart(constants: Any, vector: Any) -> Any:
        limits, state, moving, fixed = constants
        result, notes, tape = loop.record(limits, state, eqx.combine(moving, fixed))
        tangent = _second_pass(loop.replay, loop.pull_back, (tape, state, moving, fixed), vector, result)
        return (result, notes), tangent

    parts, vector = _parted(primals[1:], tangents[1:])
    constants = primals[0], *parts
    tree: Any
    result_tree: Any
    leaves, tree = jax.tree.flatten((constants, vector))
    results, result_tree = jax.tree.flatten((shapes, shapes[0]))
    outputs = _jvp_primitive.bind(
        *leaves,
        together=lambda *leaves: jax.tree.leaves(together(*tree.unflatten(leaves))),
        apart=lambda *leaves: jax.tree.leaves(apart(*tree.unflatten(leaves))),
        is_plain=loop.is_plain,
        primals=(len(jax.tree.leaves(constants)), len(jax.tree.leaves(shapes))),
        results=tuple(result.update(weak_type=False) for result in results),
    )
    (result, notes), tangent = result_tree.unflatten(outputs)
    return (result, notes), (
        tangent,
        jax.tree.map(lambda note: SymbolicZero(note.to_tangent_aval()), shapes[1]),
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


def _differentiate(
    apply: Callable[..., Any], operands: Sequence[Array], tangents: Sequence[Any], **params: Any
) -> Any:
    moving = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*values: Array) -> list[Array]:
        replaced = dict(zip(moving, values, strict=True))
        return apply(*(replaced.get(place, operand) for place, operand in enumerate(operands)), **params)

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


def _together(*operands: Array, together: Callable[..., list[Array]], is_plain: bool, **_: Any) -> list[Array]:
    return (one_kernel(together) if is_plain else together)(*operands)


def _apart(trace: Any, *operands: Any, apart: Callable[..., list[Array]], **_: Any) -> list[Array]:
    """JAX asks for this when it separates what depends on the tangents from what does not."""
    with set_current_trace(trace):
        return apart(*operands)


def _apart_in_checkpoint(saveable: Any, unknown: Any, instantiated: Any, equation: JaxprEqn) -> Any:
    """The same under `jax.checkpoint`, by the rule for a jitted function."""
    (call,) = jax.make_jaxpr(jax.jit(equation.params["apart"]))(*(atom.aval for atom in equation.invars)).eqns
    rule = partial_eval.partial_eval_jaxpr_custom_rules[call.primitive]
    return rule(saveable, unknown, instantiated, equation.replace(primitive=call.primitive, params=call.params))


def _batch_jvp(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    primals: tuple[int, int],
    results: Any,
    is_plain: bool,
    **forms: Any,
) -> tuple[list[Array], list[int | None]]:
    """`primals` count the operands and results that are not tangents. For a Jacobian they have no batch."""
    size = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    shared = primals[1] if all(axis is None for axis in axes[: primals[0]]) else 0
    out_axes = [None if place < shared else 0 for place in range(len(results))]
    batched = _jvp_primitive.bind(
        *operands,
        **{name: jax.vmap(form, tuple(axes), out_axes) for name, form in forms.items()},
        primals=primals,
        is_plain=is_plain,
        results=(
            *results[:shared],
            *(result.update(shape=(size, *result.shape)) for result in results[shared:]),
        ),
    )
    return batched, out_axes


_jvp_primitive.def_impl(_together)
_jvp_primitive.def_abstract_eval(lambda *_, results, **__: list(results))
mlir.register_lowering(_jvp_primitive, mlir.lower_fun(_together, multiple_results=True))
# XLA aborts on the derivative of a kernel, so second derivatives go without.
ad.primitive_jvps[_jvp_primitive] = partial(
    _differentiate, lambda *operands, together, **_: together(*operands)
)
batching.primitive_batchers[_jvp_primitive] = _batch_jvp
partial_eval.custom_partial_eval_rules[_jvp_primitive] = _apart
partial_eval.partial_eval_jaxpr_custom_rules[_jvp_primitive] = _apart_in_checkpoint

_primitive.def_impl(_apply)
_primitive.def_abstract_eval(lambda *_, results, **__: list(results))
mlir.register_lowering(_primitive, mlir.lower_fun(_apply, multiple_results=True))
ad.primitive_jvps[_primitive] = partial(_differentiate, _apply)
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
