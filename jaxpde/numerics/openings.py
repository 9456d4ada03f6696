"""The faces through which species meet the outside, and what passes through them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics import edges
from jaxpde.numerics.boundary import EDGE, SIDES, HalfCell, Open, Robin
from jaxpde.numerics.coefficients import Coefficient
from jaxpde.numerics.geometry import Geometry, share_of
from jaxpde.numerics.stencil import States

_SWEPT = 35.0  # the Péclet number from which nothing diffuses against the flow, to within rounding
_SERIES_BELOW = 1e-2


class Opening(NamedTuple):
    """The near or `far` faces along an axis through which one species meets the outside, at the points `x`.

    `normals` has, by axis, parts of the normal of a domain's edge, and is `None` at a grid's side.
    """

    species: int
    axis: int
    far: bool
    condition: Any  # an `Open` one, with a `value`
    area: Array
    x: tuple[Array, ...]
    normals: Array | None


class Passage(NamedTuple):
    """Through an `opening`, a cell gains `gain` times the condition's value, and `loss` times its own goes."""

    opening: Opening
    gain: Array
    loss: Array | None


def find_openings(geometry: Geometry) -> Iterator[Opening]:
    for species, conditions in enumerate(geometry.conditions):
        for side, (back, far) in SIDES.items():
            if side in conditions:
                axis = geometry.grid.ndim + back
                for is_edge, condition in ((False, conditions[side]), (True, conditions.get(EDGE))):
                    if isinstance(condition, Open):
                        yield _opening(geometry, species, axis, far, condition, is_edge=is_edge)


def _opening(
    geometry: Geometry, species: int, axis: int, far: bool, condition: Open, *, is_edge: bool
) -> Opening:
    cells, size = geometry.grid.shape[axis], geometry.spacing[axis]
    cover = share_of(geometry.cover, species)
    is_last = geometry.along(axis + 1, jnp.arange(cells) == far * (cells - 1))
    share, position, normals = is_last * cover[None], far * cells * size, None
    if is_edge:
        share = geometry.edge(species, axis, far=far)[None]
        position = geometry.centres[axis] + (far - 0.5) * size
        hidden = lax.optimization_barrier(cover)  # XLA would take seconds to smooth a mask that is a constant
        normals = edges.normals(hidden, axis, geometry.spacing, geometry.setting.pixels, far=far)
    x = tuple(
        position + jnp.zeros((1,) * cover.ndim, geometry.dtype) if each == axis else centres
        for each, centres in enumerate(geometry.centres)
    )
    return Opening(species, axis, far, condition, geometry.weighted(share, axis, far=far)[0], x, normals)


def value_at(geometry: Geometry, opening: Opening, t: Array) -> Array:
    given = opening.condition.value
    return _on_faces(
        geometry, opening, given(geometry.positions(t, opening.x), t) if callable(given) else given
    )


def passage(
    geometry: Geometry,
    opening: Opening,
    diffusion: Array,
    *,
    is_mobile: Any,
    velocity: Array | None = None,
    lengths: tuple[Array, ...] | None = None,
) -> Passage:
    """For the `diffusion` next to the faces, the `velocity` at the open ones, and the `lengths` of growth."""
    gain, loss = _exchange(
        geometry, opening, _half_cell(geometry, opening, diffusion, is_mobile, velocity, lengths)
    )
    size = _size(geometry, opening, lengths)
    return Passage(opening, gain * opening.area / size, None if loss is None else loss * opening.area / size)


def diffusion_beside(geometry: Geometry, opening: Opening, function: Coefficient, t: Array, u: States) -> Array:
    """A varying diffusion half way to the faces. That of an empty cell might be zero, and let nothing in."""

    def towards_outside(share: Any) -> Array:
        own = u[opening.species]
        moved = jnp.where(opening.area > 0, own + share / 2 * (value_at(geometry, opening, t) - own), own)
        states = jnp.stack([moved if species == opening.species else each for species, each in enumerate(u)])
        diffusion = function.in_cells(t, states)[0]
        return jnp.where((opening.area > 0) & ~(diffusion < 0), diffusion, 0)

    diffusion = towards_outside(1.0)
    if isinstance(opening.condition, Robin) and function.reads_state:
        # The state at the face lies only part of the way to the one outside.
        half_cell = _half_cell(geometry, opening, diffusion, True, None, geometry.stretch(t))
        gain, _ = _exchange(geometry, opening, half_cell)
        diffusion = towards_outside(gain / jnp.where(half_cell.inward > 0, half_cell.inward, 1))
    return diffusion


def rise_to_outlet(geometry: Geometry, opening: Opening, u: Array) -> Array:
    """One species's value at the faces over that in the cells, by the slope before them. It is from 0 to 2."""
    axis = opening.axis
    before = geometry.beside(u, axis, -1 if opening.far else 1)
    has_before = geometry.beside(share_of(geometry.areas[axis], opening.species) > 0, axis, -int(opening.far))
    size = jnp.abs(u) + jnp.abs(before)
    has_slope = has_before & (size > jnp.finfo(u.dtype).tiny ** 0.25)  # the derivative squares the size
    return 1 + jnp.where(has_slope, jnp.sign(u) * (u - before) / jnp.where(has_slope, size, 1), 0)


def by_species(geometry: Geometry, parts: Iterable[tuple[Opening, Array | None]]) -> Array | None:
    """The sum of the parts that belong to each species, or `None` if there are none at all."""
    totals: list[Any] = [jnp.zeros((1,) * geometry.grid.ndim, geometry.dtype)] * geometry.shape[0]
    present = [(opening, part) for opening, part in parts if part is not None]
    for opening, part in present:
        totals[opening.species] = totals[opening.species] + part
    return jnp.stack(jnp.broadcast_arrays(*totals)) if present else None


def leaks_of(geometry: Geometry, passages: list[Passage]) -> tuple[Array | None, ...]:
    """For each axis, each cell's conductance to the outside."""
    return tuple(
        by_species(geometry, ((own.opening, own.loss) for own in passages if own.opening.axis == axis))
        for axis in range(geometry.grid.ndim)
    )


def inflow_of(geometry: Geometry, passages: list[Passage], t: Array) -> Array:
    """What enters through the boundaries, apart from the leak."""
    total = by_species(
        geometry, ((own.opening, own.gain * value_at(geometry, own.opening, t)) for own in passages)
    )
    return jnp.zeros((1,) * len(geometry.shape), geometry.dtype) if total is None else total


def _on_faces(geometry: Geometry, opening: Opening, given: Any) -> Array:
    return jnp.where(opening.area > 0, geometry.field("a boundary's value", given), 0)


def _size(geometry: Geometry, opening: Opening, lengths: tuple[Array, ...] | None) -> Array:
    size = geometry.spacing[opening.axis]
    return size if lengths is None else size * lengths[opening.axis]


def _exchange(geometry: Geometry, opening: Opening, half_cell: HalfCell) -> tuple[Array, Array | None]:
    return opening.condition.exchange(half_cell, lambda given: _on_faces(geometry, opening, given))


def _half_cell(
    geometry: Geometry,
    opening: Opening,
    diffusion: Array,
    is_mobile: Any,
    velocity: Array | None,
    lengths: tuple[Array, ...] | None,
) -> HalfCell:
    conductance, slant = 2 * diffusion / _size(geometry, opening, lengths), _slant(opening, lengths)
    if velocity is None:
        return HalfCell(conductance, conductance, 0.0, slant, is_mobile)
    speed = _outward_speed(geometry, opening, velocity)
    # Scharfetter and Gummel's flux is exact for a steady profile across the half cell, and never negative.
    is_outward = speed > 0
    magnitude = jnp.where(is_outward, speed, -speed)
    is_swept = magnitude >= _SWEPT * conductance
    peclet = jnp.where(is_swept, 0, magnitude) / jnp.where(is_swept, 1, conductance)
    upstream = jnp.where(is_swept, 0, conductance * _bernoulli(peclet))
    inward = upstream + jnp.where(is_outward, 0, magnitude)
    return HalfCell(inward, upstream + jnp.where(is_outward, magnitude, 0), speed, slant, is_mobile)


def _bernoulli(z: Array) -> Array:
    """z / (exp(z) − 1)."""
    large = jnp.maximum(z, _SERIES_BELOW / 2)
    return jnp.where(z < _SERIES_BELOW, 1 - z / 2 + z**2 / 12 - z**4 / 720, large / jnp.expm1(large))


def _outward_speed(geometry: Geometry, opening: Opening, velocity: Array) -> Array:
    """The velocity at the two open faces before the opening, continued to it."""
    axis = opening.axis
    nearest, second = (-1, -2) if opening.far else (0, 1)
    is_open = share_of(geometry.areas[axis], opening.species) > 0
    first = geometry.beside(velocity, axis, nearest)
    has_two = geometry.beside(is_open, axis, nearest) & geometry.beside(is_open, axis, second)
    speed = jnp.where(has_two, 2 * first - geometry.beside(velocity, axis, second), first)
    return speed if opening.far else -speed


def _slant(opening: Opening, lengths: tuple[Array, ...] | None) -> Any:
    if opening.normals is None:
        return 1.0
    if lengths is None:
        return opening.normals[opening.axis]
    # Growth that differs between the axes turns the edge.
    parts = [opening.normals[axis] / length for axis, length in enumerate(lengths)]
    return parts[opening.axis] / jnp.sqrt(sum(part**2 for part in parts))
