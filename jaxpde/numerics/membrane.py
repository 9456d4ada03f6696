"""The edge of a 2D mask as the domain of a species, and ways to read such a species on any grid."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.chain import Chain, chain_of
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.refined_outline import trace_edge
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.staircase import listed, room_on

# In square cells: by how much `density` is wider than the mean over each cell. A quadratic spline has 1/4.
EXTRA_VARIANCE = 1 / 4 - 1 / 12
_POINTS_AT_ONCE = 64


class Membrane(eqx.Module):
    """The edge of a 2D `mask`, as the domain of a species that is an amount for each unit of length.

    Holes have an edge too, and the grid's sides have none. Solvers keep the species in the cells just inside
    the edge, and give 0 elsewhere. Those change with the grid, so compare with data through `at`, `density`
    or `observe(..., membrane=...)`.

        membrane = Membrane(setting.inputs["cell"])
        pde = ReactionDiffusion(p["D"], domain=membrane)
        observe(time_course(pde, initial, times, setting), setting, membrane=membrane, blur=0.2)
    """

    mask: ArrayLike

    def lengths(self, setting: Setting) -> Array:
        """The length of outline in each cell of the `setting`'s grid, so that `(u * lengths).sum()` is a total.

        On a circular grid it is the area that this length sweeps.
        """
        grid, chain = setting.cells, self.chain(setting)
        if grid.symmetry is None:
            return chain.length
        return jnp.where(chain.length >= 0, chain.volume * grid.volumes() / grid.shells(), jnp.nan)

    def points(self, setting: Setting) -> tuple[Array, ...]:
        """As the `setting`'s `grid.centres()`, but the membrane's cells have their places on the outline."""
        return self.chain(setting).points

    def density(self, field: ArrayLike, setting: Setting) -> Array:
        """A `field` of this membrane as an amount for each unit of area of the `setting`'s grid.

        Each piece is spread over the 3 × 3 cells round its place on the outline, which keeps the total and the
        centre of mass. Leading axes may hold times.
        """
        grid, chain = setting.cells, self.chain(setting)
        cells, weight = _cells(chain, setting)
        amounts = _flat(field, setting)[..., cells] * weight * chain.length.ravel()[cells] / grid.spacing.prod()
        shares, targets = [], []
        for axis, points in enumerate(chain.points):
            place = points.ravel()[cells] / grid.spacing[axis] - 0.5
            nearest = jnp.round(place)
            off = (place - nearest).astype(setting.dtype)
            shares.append(jnp.stack([(0.5 - off) ** 2 / 2, 0.75 - off**2, (0.5 + off) ** 2 / 2]))
            targets.append(jnp.clip(nearest.astype(int) + np.arange(-1, 2)[:, None], 0, grid.counts[axis] - 1))
        parts = amounts[..., None, None, :] * shares[0][:, None] * shares[1]
        empty = jnp.zeros(jnp.shape(field), setting.dtype)
        return empty.at[..., targets[0][:, None], targets[1]].add(parts.astype(setting.dtype))

    def at(self, field: ArrayLike, positions: ArrayLike, setting: Setting) -> Array:
        """A `field` of this membrane where the outline is nearest to each of `positions`, linear along it.

        `positions` has (y, x) along its last axis, and its other axes replace the `setting`'s grid's.
        """
        grid, chain = setting.cells, self.chain(setting)
        given = jnp.asarray(positions, setting.dtype)
        if given.shape[-1:] != (2,):
            raise InputError(f"positions need the shape (points, 2), with y and x; got {given.shape}.")
        cells, weight = _cells(chain, setting)
        wanted, points = given.reshape(-1, 2), jnp.stack(chain.points, axis=-1).reshape(-1, 2)
        choices = lax.stop_gradient(jnp.where(weight[:, None] > 0, points[cells], jnp.inf))

        def nearest(position: Array) -> Array:
            return cells[((choices - position) ** 2).sum(axis=1).argmin()].astype(int)

        start = lax.map(nearest, lax.stop_gradient(wanted), batch_size=_POINTS_AT_ONCE)
        down, across, columns = *(arcs.ravel() for arcs in chain.arcs), grid.shape[1]
        is_link = jnp.stack([down[start], down[start - columns], across[start], across[start - 1]]) > 0
        ends = jnp.where(is_link, start + np.array([columns, -columns, 1, -1])[:, None], start)
        along, towards = points[ends] - points[start], wanted - points[start]
        squares = (along**2).sum(axis=-1)
        shares = jnp.clip((along * towards).sum(axis=-1) / jnp.where(squares > 0, squares, 1), 0, 1)
        best = ((towards - shares[..., None] * along) ** 2).sum(axis=-1).argmin(axis=0), np.arange(len(wanted))
        flat = _flat(field, setting)
        values = flat[..., start] + shares[best] * (flat[..., ends[best]] - flat[..., start])
        is_known = (weight[0] > 0) & jnp.isfinite(wanted).all(axis=1)
        return jnp.where(is_known, values, jnp.nan).reshape(*flat.shape[:-1], *given.shape[:-1])

    def outlines(self, grid: Grid, count: int) -> np.ndarray:
        """`count` evenly spaced points along each outline on a `grid`, with the shape (outlines, count, 2).

        The longest comes first. Each has the mask on its right, as an image is shown, and a closed one begins
        at its top. This runs once, outside JAX: give the points to a model as an input, for `at`.
        """
        mask = self._cover(setting := Setting(grid))
        if isinstance(mask, jax.core.Tracer):
            raise InputError("call outlines before the fit, and give its points to the model as an input.")
        curves = _curves(mask, setting)
        if not curves:
            raise InputError("the mask has no edge: it covers all of the grid, or none of it.")
        points = np.array(
            [np.interp((np.arange(count) + 0.5) / count * arc[-1], arc, places) for arc, places in curves]
        )
        return np.stack([points.real, points.imag], axis=-1)

    def chain(self, setting: Setting, periodic: tuple[bool, ...] = (False, False)) -> Chain:
        """Its finite volumes on the grid of a `setting`, which may be `periodic` along each axis."""
        return chain_of(self._cover(setting), _without_inputs(setting), tuple(map(bool, periodic)))

    def _cover(self, setting: Setting) -> Array:
        shape, mask = setting.cells.shape, jnp.asarray(self.mask, setting.dtype)
        if len(shape) != 2:
            raise InputError(
                f"a Membrane is the edge of a 2D mask, but the grid has the shape {shape}. For the surface of "
                'a round body, use an axis and a radius: Grid((rows, radii), symmetry="circular").'
            )
        if mask.ndim != 2 or any(
            given not in (1, cells) for given, cells in zip(mask.shape, shape, strict=True)
        ):
            raise InputError(
                f"the Membrane's mask has the shape {mask.shape}, but the grid has {shape}. "
                "Take it from setting.inputs, which follow the grid."
            )
        return jnp.broadcast_to(jnp.clip(mask, 0, 1), shape)


def _without_inputs(setting: Setting) -> Setting:
    return Setting(setting.grid, dtype=setting.dtype, pixels=setting.pixels, light=setting.light)


def _flat(field: ArrayLike, setting: Setting) -> Array:
    values, shape = jnp.asarray(field, setting.dtype), setting.cells.shape
    if values.shape[-2:] != shape:
        raise InputError(f"a membrane's field needs the grid's shape, {shape}; got {values.shape}.")
    return values.reshape(*values.shape[:-2], -1)


def _cells(chain: Chain, setting: Setting) -> tuple[Array, Array]:
    """The chain's cells in a list of fixed length, and weights: 1 for each, and NaN if there was no room."""
    is_on = chain.cover.ravel() > 0
    cells, _ = listed(is_on, min(room_on(setting), is_on.size))
    is_used, is_whole = np.arange(len(cells)) < is_on.sum(), is_on.sum() <= len(cells)
    weight = jnp.where(is_whole & jnp.isfinite(chain.length[0, 0]), is_used, jnp.nan)
    return jnp.where(is_used, cells, cells[0]), weight.astype(setting.dtype)


def _curves(mask: Array, setting: Setting) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each outline, the longest first: the arc to each of its points, and those as complex numbers."""
    stairs, curve = jax.tree.map(
        np.asarray, jax.jit(trace_edge, static_argnums=2)(mask, setting, (False, False))
    )
    rows, columns = (np.array(np.divmod(stairs.cell, mask.shape[1])) + 0.5) * setting.cells.spacing[:, None]
    places = rows + 1j * columns + curve.point
    left, is_first, curves = set(np.flatnonzero(stairs.is_used)), stairs.is_first, []
    for face in sorted(left, key=lambda face: (not is_first[face], face)):
        walk = []
        while face in left:
            left.remove(face)
            walk.append(face)
            face = stairs.after[face]
        if not walk:
            continue
        first, last = walk[0], walk[-1]
        arc = np.cumsum([0, curve.lead[first], *np.maximum(curve.gap[walk], 0)])
        start = places[first] - curve.lead[first] * curve.tangent[first]
        end = places[last] + curve.gap[last] * curve.tangent[last] if face == last else start
        curves.append((arc, np.array([start, *places[walk], end])))
    return sorted(curves, key=lambda each: -each[0][-1])
