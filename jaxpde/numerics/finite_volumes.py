"""A reaction–diffusion system on a grid, by cell-centred finite volumes of second order.

A cell that the domain covers in part holds that part of the volume, and shares with a neighbour the
smaller of their two parts of the face. So mass is conserved, and small cells add no stiffness.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.boundary import EDGE, SIDES, NoFlux, Periodic, in_series
from jaxpde.numerics.equation import PerSpecies, ReactionDiffusion, as_field, is_zero
from jaxpde.numerics.jaxprs import hoisted
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.singularities import finite_at_zero
from jaxpde.numerics.stencil import States, Stencil, neighbours, shifted


class _Opening(NamedTuple):
    """The faces through which one species meets the outside, in one direction."""

    species: int
    axis: int
    gain: Array
    loss: Array | None
    value: Callable[[Array], Array]


class Discretisation:
    """The terms of volume·du/dt = volume·local + inflow − leak·u − outflow."""

    def __init__(self, pde: ReactionDiffusion, setting: Setting):
        self.pde, self.setting, self.grid, self.dtype = pde, setting, setting.cells, setting.dtype
        self.shape = (len(pde.species or "u"), *self.grid.shape)
        self.spacing = jnp.asarray(self.grid.spacing, self.dtype)
        self.centres = tuple(axis.astype(self.dtype) for axis in self.grid.centres())
        self.volume = self._field("the domain", 1.0 if pde.domain is None else pde.domain)[None]
        if pde.domain is not None:
            self.volume = jnp.broadcast_to(jnp.clip(self.volume, 0, 1), (1, *self.grid.shape))
        self._given = {
            name: pde.stacked(f"the {name}", getattr(pde, name), self.grid, self.dtype)
            for name in ("decay", "source", "diffusion")
        }
        self.decay, self.source, diffusion = map(self._inside, self._given.values())
        self.diffusion = _unless_negative(diffusion)
        self.conditions = pde.conditions(self.grid.ndim)
        self._openings = list(self._find_openings())
        axes = range(self.grid.ndim)
        # A uniform diffusion stays a factor of its own, so that its derivatives need no arrays of faces.
        self._areas = tuple(map(self._open_areas, axes))
        self._is_uniform = self._given["diffusion"].size == self.shape[0]
        self._diffusivity = _unless_negative(self._given["diffusion"]) if self._is_uniform else self.diffusion
        self.stencil = Stencil(
            tuple(map(self._faces, axes)),
            tuple(self._by_species((o, o.loss) for o in self._openings if o.axis == axis) for axis in axes),
            tuple(bool(self._wraps(axis).any()) for axis in axes),
        )

    def states(self, role: str, given: PerSpecies) -> States:
        return jnp.broadcast_to(self._inside(self.pde.stacked(role, given, self.grid, self.dtype)), self.shape)

    def local(self, t: Array, u: States) -> States:
        """The rates of change that do not come from transport."""
        rates = jnp.zeros_like(u)
        if self.pde.reaction is not None:
            rates = finite_at_zero(self._reaction, t, u)(t, self._inside(u))
        if not is_zero(self.pde.source):
            rates += self._given["source"] if self._given["source"].size == len(u) else self.source
        if not is_zero(self.pde.decay):
            rates -= u * (self._given["decay"] if self._given["decay"].size == len(u) else self.decay)
        return jnp.broadcast_to(self._inside(rates), u.shape)

    def inflow(self, t: Array) -> Array:
        """What enters through the boundaries, apart from the leak."""
        total = self._by_species((o, o.gain * o.value(t)) for o in self._openings)
        return jnp.zeros((1,) * len(self.shape), self.dtype) if total is None else total

    def system(self, *, steady: bool = False) -> "System":
        """The equations as a pytree, with every array that the user's functions close over as a leaf.

        If `steady`, functions of time are held at t = 0.
        """
        leak, inverse_volume = self.stencil.leak(), _inverse(self.volume)
        stencil = Stencil(self._areas, (), self.stencil.periodic) if self._is_uniform else self.stencil
        sides = [side * inverse_volume for axis in range(self.grid.ndim) for side in stencil.sides(axis)]

        def mixing(u: States) -> States:
            beside = neighbours(u, stencil.periodic)
            total = reduce(jnp.add, (side * (other - u) for side, other in zip(sides, beside, strict=True)))
            return self._diffusivity * total if self._is_uniform else total

        def terms(t: Array, u: States) -> tuple[States, ...]:
            t = jnp.zeros((), self.dtype) if steady else t
            local = self.local(t, u)
            unmixed = local + (self.inflow(t) - leak * u) * inverse_volume if self._openings else local
            return unmixed + mixing(u), unmixed, local, self.volume * mixing(u * inverse_volume)

        traced = jax.make_jaxpr(terms)(np.zeros((), self.dtype), jax.ShapeDtypeStruct(self.shape, self.dtype))
        traced = hoisted(traced)
        frozen = lax.stop_gradient((self.stencil, self.volume))
        jaxpr = traced.jaxpr.replace(
            constvars=[],
            invars=[*traced.jaxpr.constvars, *traced.jaxpr.invars],
            debug_info=traced.jaxpr.debug_info.with_unknown_names(),
        )
        return System([jnp.asarray(array) for array in traced.consts], *frozen, jaxpr, self.grid.aspect)

    def _reaction(self, t: Array, u: States) -> Array:
        pde = self.pde
        assert pde.reaction is not None
        reaction = pde.reaction(pde.named(u), self.centres, t)
        if pde.species is not None and not isinstance(reaction, dict):
            raise InputError(f"the reaction must return a dict of rates for {', '.join(pde.species)}.")
        return pde.stacked("the reaction", reaction, self.grid, self.dtype)

    def _field(self, role: str, given: Any) -> Array:
        return as_field(role, given, self.grid, self.dtype)

    def _inside(self, fields: Array) -> Array:
        return fields if self.pde.domain is None else jnp.where(self.volume > 0, fields, 0)

    def _wraps(self, axis: int) -> np.ndarray:
        side = next(side for side, (own, _) in SIDES.items() if own == axis - self.grid.ndim)
        return np.array([isinstance(conditions[side], Periodic) for conditions in self.conditions])

    def _along(self, axis: int, entries: Any) -> Any:
        """A vector shaped to lie along an axis of the states."""
        return entries.reshape([-1 if each == axis else 1 for each in range(len(self.shape))])

    def _and_next(self, field: Array, axis: int) -> tuple[Array, Array]:
        """A field in the cells before each face along an axis, and in those after."""
        if field.shape[axis + 1] == 1:
            return field, field
        return field, shifted(field, -1, axis + 1, bool(self._wraps(axis).any()))

    def _open_areas(self, axis: int) -> Array:
        """The conductances of the faces along an axis for a diffusion of 1."""
        cells, wraps = self.grid.shape[axis], self._wraps(axis)
        if len(set(wraps)) == 1:
            wraps = wraps[:1]
        is_open = self._along(axis + 1, np.arange(cells) < cells - 1) | self._along(0, wraps)
        return (
            is_open.astype(self.dtype)
            * jnp.minimum(*self._and_next(self.volume, axis))
            / self.spacing[axis] ** 2
        )

    def _faces(self, axis: int) -> Array:
        if self._is_uniform:
            return self._areas[axis] * self._diffusivity
        return self._areas[axis] * 2 * in_series(*self._and_next(self.diffusion, axis))

    def _find_openings(self) -> Iterator[_Opening]:
        for species, conditions in enumerate(self.conditions):
            for side, (back, far) in SIDES.items():
                if side not in conditions:
                    continue
                axis = self.grid.ndim + back
                cells, size = self.grid.shape[axis], self.spacing[axis]
                last = self._along(axis + 1, jnp.arange(cells) == far * (cells - 1))
                opening = partial(self._opening, species, axis)
                yield from opening(conditions[side], last * self.volume, far * cells * size, lambda: 1.0)
                if EDGE in conditions:
                    beyond = shifted(self.volume, -1 if far else 1, axis + 1, periodic=True)
                    area = jnp.maximum(self.volume - beyond, 0) * (~last | self._wraps(axis)[species])
                    position = self.centres[axis] + (far - 0.5) * size
                    yield from opening(conditions[EDGE], area, position, partial(self._slant, axis))

    def _opening(
        self,
        species: int,
        axis: int,
        condition: Any,
        area: Array,
        position: Array,
        slant: Callable[[], Any],
    ) -> Iterator[_Opening]:
        if isinstance(condition, NoFlux | Periodic):
            return
        area, size = area[0], self.spacing[axis]
        x = tuple(
            position + jnp.zeros((1,) * area.ndim, self.dtype) if each == axis else centres
            for each, centres in enumerate(self.centres)
        )

        def on_faces(given: Any) -> Array:
            return jnp.where(area > 0, self._field("a boundary's value", given), 0)

        def value(t: Array) -> Array:
            return on_faces(given(x, t) if callable(given := condition.value) else given)

        gain, loss = condition.exchange(2 * self.diffusion[species] / size, slant(), on_faces)
        yield _Opening(species, axis, gain * area / size, None if loss is None else loss * area / size, value)

    def _slant(self, axis: int) -> Array:
        """The part of the edge's normal along an axis. Without it, a disc's staircase is 27% too long."""
        # The staircase is that of the mask's own pixels, however fine the cells.
        reach = [
            2 * -(-cells // pixels) for cells, pixels in zip(self.grid.shape, self.setting.pixels, strict=True)
        ]
        smooth: Any = jnp.pad(self.volume[0], [(2 * cells + 1,) * 2 for cells in reach], "edge")
        for _ in range(2):
            smooth = lax.reduce_window(
                smooth, 0.0, lax.add, [2 * cells + 1 for cells in reach], [1] * len(reach), "VALID"
            )
        inner = (slice(1, -1),) * smooth.ndim
        slopes = [
            jnp.asarray(jnp.gradient(smooth, axis=each))[inner] / self.spacing[each]
            for each in range(smooth.ndim)
        ]
        steepness = jnp.sqrt(sum(slope**2 for slope in slopes))
        return lax.stop_gradient(jnp.where(steepness > 0, jnp.abs(slopes[axis]) / steepness, 1))

    def _by_species(self, parts: Iterator[tuple[_Opening, Array | None]]) -> Array | None:
        """The sum of the parts that belong to each species, or `None` if there are none at all."""
        totals: list[Any] = [jnp.zeros((1,) * self.grid.ndim, self.dtype)] * self.shape[0]
        present = [(opening, part) for opening, part in parts if part is not None]
        for opening, part in present:
            totals[opening.species] = totals[opening.species] + part
        return jnp.stack(jnp.broadcast_arrays(*totals)) if present else None


class System(eqx.Module):
    """du/dt = rate(t, u). Derivatives pass through `constants`; the rest only helps to solve."""

    constants: list[Array]
    stencil: Stencil
    volume: Array
    jaxpr: Any = eqx.field(static=True)
    aspect: tuple[int, ...] = eqx.field(static=True)
    couples_cells: bool = eqx.field(static=True, default=False)  # whether its reactions are thought to

    @property
    def inverse_volume(self) -> Array:
        return _inverse(self.volume)

    @property
    def depends_on_time(self) -> bool:
        time = self.jaxpr.invars[-2]
        return any(atom is time for equation in self.jaxpr.eqns for atom in equation.invars)

    def rate(self, t: Any, u: States) -> States:
        return self._term(0, t, u)

    def unmixed(self, t: Any, u: States) -> States:
        """The rate without the diffusion between cells."""
        return self._term(1, t, u)

    def local(self, t: Any, u: States) -> States:
        """The rate without any transport."""
        return self._term(2, t, u)

    def pull_back(self, t: Any, u: States, on_rate: States) -> States:
        """The cotangent of `u`. Diffusion is symmetric, and runs faster as it is than as JAX transposes it."""
        (on_unmixed,) = jax.vjp(partial(self.unmixed, t), u)[1](on_rate)
        return on_unmixed + self._term(3, t, on_rate)

    def _term(self, place: int, t: Any, u: States) -> States:
        jaxpr, _ = dce_jaxpr(
            self.jaxpr, [each == place for each in range(len(self.jaxpr.outvars))], instantiate=True
        )
        return jaxpr_as_fun(ClosedJaxpr(jaxpr, []))(*self.constants, jnp.asarray(t, u.dtype), u)[0]


def _unless_negative(diffusion: Array) -> Array:
    return jnp.where(diffusion >= 0, diffusion, jnp.nan)


def _inverse(volume: Array) -> Array:
    return 1 / jnp.where(volume > 0, volume, 1)
