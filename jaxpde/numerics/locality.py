"""What a function's operations tell before it runs. In doubt the answer is no, which only costs time."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from jaxpde.numerics.jaxprs import ELEMENTWISE, called
from jaxpde.numerics.kernels import suits_a_kernel
from jaxpde.numerics.stencil import States

# These keep the cells apart if they only touch the axes before the grid's.
_ALONG_AXES = frozenset(
    """
    broadcast_in_dim concatenate reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reshape
    slice split squeeze stack unstack
    """.split()  # noqa: SIM905
)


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
    jaxpr = jax.make_jaxpr(function)(like).jaxpr
    (reach,) = _reaches(jaxpr, [_Reach.OWN_CELL], like.shape[1:])
    return Structure(reach != _Reach.ANY_CELL, suits_a_kernel(jaxpr))


def _reaches(jaxpr: Jaxpr, arguments: Sequence[_Reach], grid: tuple[int, ...]) -> list[_Reach]:
    known = dict(zip(jaxpr.invars, arguments, strict=True))

    def reach_of(atom: Any) -> _Reach:
        return _Reach.NONE if isinstance(atom, Literal) else known.get(atom, _Reach.NONE)

    for equation in jaxpr.eqns:
        operands = [reach_of(atom) for atom in equation.invars]
        if (inner := called(equation)) is not None:
            results = _reaches(inner.jaxpr, operands, grid)
        else:
            reach = max(operands, default=_Reach.NONE)
            if reach == _Reach.OWN_CELL and not _keeps_cells_apart(equation, grid):
                reach = _Reach.ANY_CELL
            results = [reach] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [reach_of(atom) for atom in jaxpr.outvars]


def _keeps_cells_apart(equation: JaxprEqn, grid: tuple[int, ...]) -> bool:
    name, params = equation.primitive.name, equation.params
    if name in ELEMENTWISE:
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
