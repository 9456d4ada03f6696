"""What a function's operations tell before it runs. In doubt the answer is no, which only costs time."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun

from jaxpde.numerics.stencil import States

_ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type copy cos
    cosh div eq erf erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt max min mul
    ne neg not optimization_barrier or pow rem round rsqrt select_n sign sin sinh sqrt square stop_gradient
    sub tan tanh xor
    """.split()  # noqa: SIM905
)
# These keep the cells apart if they only touch the axes before the grid's.
_ALONG_AXES = frozenset(
    """
    broadcast_in_dim concatenate reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reshape
    slice split squeeze stack unstack
    """.split()  # noqa: SIM905
)
_FLOAT_REDUCTIONS = {"reduce_max", "reduce_min", "reduce_prod", "reduce_sum"}
_PLAIN = (_ELEMENTWISE | _ALONG_AXES | {"dynamic_slice", "iota", "pad", "rev", "transpose"}) - _FLOAT_REDUCTIONS
# Each with the parameter that holds the function that it calls.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


class Structure(NamedTuple):
    """Whether each cell's result depends on its own state alone, and whether `one_kernel` can hold it."""

    is_local: bool
    is_plain: bool


class _Reach(IntEnum):
    """Which part of the state a value depends on."""

    NONE = 0
    OWN_CELL = 1
    ANY_CELL = 2


def structure_of(function: Callable[[States], States], like: States) -> Structure:
    traced = jax.make_jaxpr(function)(like)
    jaxpr = traced.jaxpr
    (reach,) = _reaches(jaxpr, [_Reach.OWN_CELL], like.shape[1:])
    is_plain = _is_plain(jaxpr) and (not _has_own_rule(jaxpr) or _is_plain(_differentiated(traced)))
    return Structure(reach != _Reach.ANY_CELL, is_plain)


def _has_own_rule(jaxpr: Jaxpr) -> bool:
    """Whether a part has its own rule for derivatives, which may hold other operations than it does."""
    return any(
        equation.primitive.name == "custom_jvp_call"
        or ((inner := _called(equation)) is not None and _has_own_rule(inner))
        for equation in jaxpr.eqns
    )


def _differentiated(traced: ClosedJaxpr) -> Jaxpr:
    """The derivative by the state, and by all that the function closes over."""

    def evaluate(constants: list[Any], state: States) -> Any:
        return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(state)

    def derivative(*arguments: Any) -> Any:
        return eqx.filter_jvp(evaluate, arguments, eqx.filter(arguments, eqx.is_inexact_array))

    return jax.make_jaxpr(derivative)(list(traced.consts), *traced.in_avals).jaxpr


def _is_plain(jaxpr: Jaxpr) -> bool:
    return all(
        equation.primitive.name in _PLAIN if (inner := _called(equation)) is None else _is_plain(inner)
        for equation in jaxpr.eqns
    )


def _called(equation: JaxprEqn) -> Jaxpr | None:
    name = equation.primitive.name
    return equation.params[_CALLS[name]].jaxpr if name in _CALLS else None


def _reaches(jaxpr: Jaxpr, arguments: Sequence[_Reach], grid: tuple[int, ...]) -> list[_Reach]:
    known = dict(zip(jaxpr.invars, arguments, strict=True))

    def reach_of(atom: Any) -> _Reach:
        return _Reach.NONE if isinstance(atom, Literal) else known.get(atom, _Reach.NONE)

    for equation in jaxpr.eqns:
        operands = [reach_of(atom) for atom in equation.invars]
        if (inner := _called(equation)) is not None:
            results = _reaches(inner, operands, grid)
        else:
            reach = max(operands, default=_Reach.NONE)
            if reach == _Reach.OWN_CELL and not _keeps_cells_apart(equation, grid):
                reach = _Reach.ANY_CELL
            results = [reach] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [reach_of(atom) for atom in jaxpr.outvars]


def _keeps_cells_apart(equation: JaxprEqn, grid: tuple[int, ...]) -> bool:
    name, params = equation.primitive.name, equation.params
    if name in _ELEMENTWISE:
        return True
    atoms: list[Any] = [*equation.invars, *equation.outvars]
    if name not in _ALONG_AXES or any(atom.aval.shape[-len(grid) :] != grid for atom in atoms):
        return False
    rank = max(atom.aval.ndim for atom in atoms)
    first = rank - len(grid)
    if name == "broadcast_in_dim":
        return tuple(params["broadcast_dimensions"][-len(grid) :]) == tuple(range(first, rank))
    if name == "reshape":
        return params["dimensions"] is None
    return all(axis < first for axis in params.get("axes", [params.get("axis", -1)]))
