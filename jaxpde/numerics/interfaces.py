"""The surfaces through which exchanges act, as fields on the grid."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics import edges
from jaxpde.numerics.boundary import EDGE, SIDES
from jaxpde.numerics.compartments import CONTACT, MEMBRANE
from jaxpde.numerics.exchange import Link
from jaxpde.numerics.geometry import Geometry, share_of
from jaxpde.numerics.system import inverse_of

_ALIKE = 0.99  # covers whose changes across a face are in this ratio both end there


class Surface(NamedTuple):
    """The piece of a surface that belongs to each cell, or to each face.

    - `area`: its true area, in the units of `Geometry.volume` times a length.
    - `depth`: how far the cell's centre lies from it.
    - `normal`: the unit vector from the cell to it.
    - `x`: where it is.
    """

    area: Array
    depth: Array
    normal: tuple[Array, ...]
    x: tuple[Array, ...]


class Interface(NamedTuple):
    """The `links` that act at one place, and so see the same states there. Each has its own `areas`.

    If `axis` is `None`, they act within each cell. Otherwise they act across each cell's far face on that axis.
    """

    links: list[Link]
    areas: list[Array]
    surface: Surface
    axis: int | None = None


def find_interfaces(geometry: Geometry) -> Iterator[Interface]:
    links = geometry.compartments.links
    for place in dict.fromkeys(link.at for link in links):
        own = [link for link in links if link.at == place]
        if place == CONTACT:
            for axis in range(geometry.grid.ndim):
                yield _joined(own, [_contact(geometry, link, axis) for link in own], axis)
        elif place == MEMBRANE:
            yield _joined(own, [_membrane(geometry, link) for link in own])
        elif place == EDGE:
            yield _joined(own, [_edge(geometry, link) for link in own])
        else:
            yield _joined(own, [_side(geometry, link) for link in own])


def fall(geometry: Geometry, species: int, axis: int) -> Array:
    """By how much a species's cover falls across each far face."""
    cover = share_of(geometry.cover, species)
    return cover - geometry.beside(cover, axis, 1)


def ends_before(geometry: Geometry, link: Link, axis: int) -> Array:
    """Whether the domain whose edge a face is lies before it. If both end there, that of the donor counts."""
    donor, acceptor = (fall(geometry, species, axis) for species in link.ends)
    return jnp.where(jnp.abs(donor) >= _ALIKE * jnp.abs(acceptor), donor, acceptor) > 0


def _joined(links: list[Link], surfaces: list[Surface], axis: int | None = None) -> Interface:
    def larger(first: Surface, second: Surface) -> Surface:
        return jax.tree.map(lambda *both: jnp.where(first.area >= second.area, *both), first, second)

    areas, surface = lax.optimization_barrier(([own.area for own in surfaces], reduce(larger, surfaces)))
    return Interface(links, areas, surface, axis)


def _contact(geometry: Geometry, link: Link, axis: int) -> Surface:
    covers = jnp.stack([share_of(geometry.cover, species) for species in sorted(link.ends)])
    normals = jax.vmap(partial(_normal, geometry, axis=axis, far=True))(covers)
    # A domain that is thin, as a cytoplasm may be, has its other edge close by. The steeper mask tells best.
    first, second = jax.vmap(partial(_steepness, geometry, axis=axis))(covers)
    # XLA would compile all this anew for each field that follows from it.
    normal = lax.optimization_barrier(jnp.where(first >= second, *normals))
    size = geometry.spacing[axis]
    area = geometry.weighted(geometry.contact(link, axis)[None], axis, far=True)[0] * normal[axis] / size
    return Surface(area, normal[axis] * size / 2, tuple(normal), _moved(geometry, {axis: size / 2}))


def _membrane(geometry: Geometry, link: Link) -> Surface:
    chain = next(geometry.chains[species] for species in link.ends if species in geometry.chains)
    area = chain.volume
    for species in link.ends:
        if not geometry.compartments.is_bath(species):
            area = jnp.where(share_of(geometry.cover, species) > 0, area, 0)
    way = jnp.stack([point - centre for point, centre in zip(chain.points, geometry.centres, strict=True)])
    return Surface(area, chain.depth, tuple(_unit(way)), chain.points)


def _edge(geometry: Geometry, link: Link) -> Surface:
    """A cell's faces on the edge count as one surface, so that the exchange stays within the cell."""
    bounded = geometry.compartments.bounded(link)
    masked = [species for species in bounded if geometry.compartments.masks[species] is not None]
    cover, pieces = share_of(geometry.cover, masked[0]), []
    for axis, size in enumerate(geometry.spacing):
        for far in (False, True):
            slant = jnp.abs(_normal(geometry, cover, axis, far=far)[axis])
            share = _least([geometry.edge(species, axis, far=far) for species in masked])
            area = geometry.weighted(share[None], axis, far=far)[0] * slant / size
            pieces.append((axis, area, slant * size / 2, (far - 0.5) * size))
    total = jnp.asarray(sum(area for _, area, _, _ in pieces))
    scale = inverse_of(total)
    depth = scale * sum(area * own for _, area, own, _ in pieces)
    moves = {
        each: scale * sum(area * move for axis, area, _, move in pieces if axis == each)
        for each in range(geometry.grid.ndim)
    }
    return Surface(total, depth, tuple(_unit(-_slopes(geometry, cover))), _moved(geometry, moves))


def _side(geometry: Geometry, link: Link) -> Surface:
    back, far = SIDES[str(link.at)]
    axis = geometry.grid.ndim + back
    cells, size = geometry.grid.shape[axis], geometry.spacing[axis]
    is_last = geometry.along(axis + 1, np.arange(cells) == far * (cells - 1))
    cover = _least([share_of(geometry.cover, species) for species in geometry.compartments.bounded(link)])
    area = geometry.weighted(is_last * cover, axis, far=far)[0] / size
    normal = jnp.zeros(geometry.grid.ndim, geometry.dtype).at[axis].set(1 if far else -1)
    return Surface(area, size / 2, tuple(normal), _moved(geometry, {axis: (far - 0.5) * size}))


def _least(fields: Sequence[Array]) -> Array:
    return reduce(jnp.minimum, fields)


def _slopes(geometry: Geometry, cover: Array) -> Array:
    return edges.slopes(cover, geometry.spacing, geometry.setting.pixels)


def _steepness(geometry: Geometry, cover: Array, axis: int) -> Array:
    """How clearly a domain ends at each far face."""
    squared = (_slopes(geometry, cover) ** 2).sum(axis=0)
    drop = jnp.abs(cover - geometry.beside(cover, axis, 1))
    return drop * (squared + geometry.beside(squared, axis, 1) + jnp.finfo(cover.dtype).eps)


def _normal(geometry: Geometry, cover: Array, axis: int, *, far: bool) -> Array:
    """The unit normal of a domain's edge that points from each cell through its near or `far` face."""
    slopes = _slopes(geometry, cover)
    sizes = edges.normals(cover, axis, geometry.spacing, geometry.setting.pixels, far=far)
    return jnp.where((slopes * slopes[axis] >= 0) == far, sizes, -sizes)


def _unit(vectors: Array) -> Array:
    """`vectors` along the first axis, at the length 1. Those without a direction get any."""
    squared = (vectors**2).sum(axis=0)
    along = np.eye(len(vectors), dtype=vectors.dtype)[0].reshape(-1, *[1] * squared.ndim)
    return jnp.where(squared > 0, vectors / jnp.sqrt(jnp.where(squared > 0, squared, 1)), along)


def _moved(geometry: Geometry, moves: dict[int, Any]) -> tuple[Array, ...]:
    return tuple(centres + moves.get(axis, 0) for axis, centres in enumerate(geometry.centres))
