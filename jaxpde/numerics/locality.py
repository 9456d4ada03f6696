"""What a function's operations tell before it runs. In doubt the answer is no, which only costs time.

To tell whether it acts within each cell, the grid's axes are followed through its arrays.
"""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import reduce
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from jaxpde.numerics.jaxprs import ELEMENTWISE, called
from jaxpde.numerics.kernels import suits_a_kernel
from jaxpde.numerics.stencil import States

_REDUCING = {"argmax", "argmin", *(f"reduce_{kind}" for kind in ("and", "max", "min", "or", "prod", "sum"))}
# These work along the axes that one of their parameters names, and leave the others where they are.
_ALONG_AXES = {
    **dict.fromkeys(("cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "split"), "axis"),
    **dict.fromkeys(("concatenate", "sort"), "dimension"),
    "rev": "dimensions",
}
# Elementwise too, but not known to be safe in a kernel.
_SPECIAL = {"bessel_i0e", "bessel_i1e", "digamma", "erf_inv", "igamma", "igammac", "lgamma"}


class Structure(NamedTuple):
    """Whether each cell's result depends on its own state alone, and whether `one_kernel` can hold it."""

    is_local: bool
    is_plain: bool


class _Place(NamedTuple):
    """Where an axis of the grid lies in an array: entry i along `axis` belongs to cell i // stride % cells."""

    axis: int
    stride: int
    cells: int


class _Spread(Enum):
    NO_CELL = 0
    ANY_CELL = 1


# Which part of the state an array depends on. With places, each entry depends on the one cell that they tell.
_Reach = _Spread | tuple[_Place, ...]


def structure_of(function: Callable[[States], States], like: States) -> Structure:
    jaxpr = jax.make_jaxpr(function)(like).jaxpr
    grid = like.shape[1:]
    reaches = _reaches(jaxpr, [_on_grid(like.shape, grid)])
    is_local = all(
        reach is _Spread.NO_CELL or (shape[-len(grid) :] == grid and reach == _on_grid(shape, grid))
        for reach, shape in zip(reaches, _shapes(jaxpr.outvars), strict=True)
    )
    return Structure(is_local, suits_a_kernel(jaxpr))


def _on_grid(shape: tuple[int, ...], grid: tuple[int, ...]) -> tuple[_Place, ...]:
    """The places in an array whose last axes are the grid's. An axis of one cell needs none."""
    return tuple(_Place(axis, 1, cells) for axis, cells in enumerate(grid, len(shape) - len(grid)) if cells > 1)


def _shapes(atoms: Sequence[Any]) -> list[tuple[int, ...]]:
    return [atom.aval.shape for atom in atoms]


def _joined(first: _Reach, second: _Reach) -> _Reach:
    if first is _Spread.NO_CELL:
        return second
    return first if second in (_Spread.NO_CELL, first) else _Spread.ANY_CELL


def _reaches(jaxpr: Jaxpr, arguments: Sequence[_Reach]) -> list[_Reach]:
    known = dict(zip(jaxpr.invars, arguments, strict=True))

    def reach_of(atom: Any) -> _Reach:
        return _Spread.NO_CELL if isinstance(atom, Literal) else known.get(atom, _Spread.NO_CELL)

    for equation in jaxpr.eqns:
        operands = [reach_of(atom) for atom in equation.invars]
        if equation.outvars and any(reach is not _Spread.NO_CELL for reach in operands):
            known.update(zip(equation.outvars, _results(equation, operands), strict=True))
    return [reach_of(atom) for atom in jaxpr.outvars]


def _results(equation: JaxprEqn, operands: list[_Reach]) -> list[_Reach]:
    name = equation.primitive.name
    if (inner := called(equation)) is not None:
        return _reaches(inner.jaxpr, operands)
    if name == "scan":
        return _after_loop(equation, operands)
    if name == "cond" and operands[0] is _Spread.NO_CELL:
        branches = [_reaches(branch.jaxpr, operands[1:]) for branch in equation.params["branches"]]
        return [reduce(_joined, reaches) for reaches in zip(*branches, strict=True)]
    if name == "squeeze" or (name == "reshape" and equation.params["dimensions"] is None):
        return [_reshaped(operands[0], *_shapes([equation.invars[0], *equation.outvars]))]
    moved = [_moved(reach, _new_axes(equation, operand)) for operand, reach in enumerate(operands)]
    return [reduce(_joined, moved)] * len(equation.outvars)


def _moved(reach: _Reach, new_axes: dict[int, int] | None) -> _Reach:
    if isinstance(reach, _Spread):
        return reach
    if new_axes is None or any(place.axis not in new_axes for place in reach):
        return _Spread.ANY_CELL
    return tuple(place._replace(axis=new_axes[place.axis]) for place in reach)


def _new_axes(equation: JaxprEqn, operand: int) -> dict[int, int] | None:
    """For each axis of an operand along which entries stay apart and in order, that of the results."""
    name, params = equation.primitive.name, equation.params
    shape, result = _shapes([equation.invars[operand], equation.outvars[0]])
    axes = range(len(shape))
    if name in ELEMENTWISE or name in _SPECIAL:
        return {axis: axis for axis in axes}
    if name in _ALONG_AXES:
        along = params[_ALONG_AXES[name]]
        return {axis: axis for axis in axes if axis not in (along if name == "rev" else [along])}
    if name in ("slice", "dynamic_slice"):
        return {axis: axis for axis in axes if shape[axis] == result[axis]}
    if name == "pad":
        return {axis: axis for axis in axes if not any(params["padding_config"][axis])}
    if name in _REDUCING or name == "unstack":
        return _numbered(_without(axes, params["axes"] if name in _REDUCING else [params["axis"]]))
    if name == "stack":
        return dict(enumerate(_without(range(len(result)), [params["axis"]])))
    if name == "broadcast_in_dim":
        return dict(enumerate(params["broadcast_dimensions"]))
    if name == "transpose":
        return _numbered(params["permutation"])
    if name == "dot_general":
        return _in_product(equation, operand)
    if name == "gather":
        return _in_gather(equation, operand)
    return None


def _without(axes: Sequence[int], others: Sequence[int]) -> list[int]:
    return [axis for axis in axes if axis not in others]


def _numbered(axes: Sequence[int], start: int = 0) -> dict[int, int]:
    return {axis: number for number, axis in enumerate(axes, start)}


def _in_product(equation: JaxprEqn, operand: int) -> dict[int, int]:
    """The result has the axes of the batch, then the left operand's own, and then the right one's."""
    summed, batch = equation.params["dimension_numbers"]
    shape, result = _shapes([equation.invars[operand], equation.outvars[0]])
    own = _without(range(len(shape)), [*summed[operand], *batch[operand]])
    first = len(batch[0]) if operand == 0 else len(result) - len(own)
    return _numbered(batch[operand]) | _numbered(own, first)


def _in_gather(equation: JaxprEqn, operand: int) -> dict[int, int]:
    """The result has the axes of the slices that are taken, and those of the indices but for their last."""
    numbers = equation.params["dimension_numbers"]
    table, result = _shapes([equation.invars[0], equation.outvars[0]])
    of_indices = _without(range(len(result)), numbers.offset_dims)
    if operand == 1:
        return dict(enumerate(of_indices))
    sliced = _without(range(len(table)), [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims])
    whole = {
        axis: new for axis, new in zip(sliced, numbers.offset_dims, strict=True) if table[axis] == result[new]
    }
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    return whole | {axis: of_indices[own] for axis, own in paired}


def _reshaped(reach: _Reach, old: tuple[int, ...], new: tuple[int, ...]) -> _Reach:
    """An axis of the grid may be merged with others, and parted from them again, but not be cut in two."""
    if isinstance(reach, _Spread):
        return reach
    steps = [math.prod(new[axis + 1 :]) for axis in range(len(new))]
    places = []
    for place in reach:
        stride = place.stride * math.prod(old[place.axis + 1 :])
        for axis, step in enumerate(steps):
            if step and stride % step == 0 and (step * new[axis]) % (stride * place.cells) == 0:
                places.append(_Place(axis, stride // step, place.cells))
                break
        else:
            return _Spread.ANY_CELL
    return tuple(places)


def _after_loop(scan: JaxprEqn, operands: list[_Reach]) -> list[_Reach]:
    """It takes constants, what it carries, and arrays with a row for each turn. It gives the last two kinds."""
    body = scan.params["jaxpr"].jaxpr
    inputs = list(zip(operands, _shapes(scan.invars), _shapes(body.invars), strict=True))
    whole = [reach for reach, outer, inner in inputs if outer == inner]
    rows = [_moved(reach, _numbered(range(1, len(outer)))) for reach, outer, _ in inputs[len(whole) :]]
    shapes = _shapes(body.outvars)
    count = sum(outer == inner for outer, inner in zip(_shapes(scan.outvars), shapes, strict=True))
    constants, carried = whole[: len(whole) - count], whole[len(whole) - count :]
    while True:
        results = _reaches(body, [*constants, *carried, *rows])
        wider = list(map(_joined, carried, results))
        if wider == carried:
            break
        carried = wider
    stacked = zip(results[count:], shapes[count:], strict=True)
    return carried + [_moved(reach, dict(enumerate(range(1, len(shape) + 1)))) for reach, shape in stacked]
