"""The description of a reaction–diffusion system (Hross et al., equation 2.1)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.boundary import EDGE, SIDES, Boundary, NoFlux, Periodic
from jaxpde.numerics.exchange import Exchange, links_of
from jaxpde.numerics.grid import Grid

# One number or field, or a dict with one for each species.
PerSpecies: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
# What a solver gives: an array for one species without a name, and else a dict of them.
Solution: TypeAlias = PyTree[Array]
# A number, a field, or a function of (u, x, t).
CoefficientLike: TypeAlias = ArrayLike | Callable[..., Any]
Velocity: TypeAlias = CoefficientLike | Sequence[CoefficientLike]
BySide: TypeAlias = Boundary | Mapping[str, Boundary]


class ReactionDiffusion(eqx.Module):
    """∂u/∂t = ∇·(diffusion ∇u − velocity·u − taxis·u·∇signal) − decay·u + source + reaction(u, x, t).

    - `diffusion`, `decay`, `source`: numbers or fields on the grid. For several species, `diffusion` is a
      dict that names them all, with 0 for an immobile one. Then states are dicts too, and every other
      argument is one value for all species, or a dict for some of them.
    - `reaction(u, x, t)`: any JAX function, which may use parameters and inputs from around it. `x` holds
      the cells' coordinates, one array for each axis.
      A `diffusion` may be such a function too, and may vanish.
    - `velocity`: a number or a field for each axis, such as `(vy, vx)`, or a function that gives them.
    - `taxis`: `{"cells": {"signal": chi}}` moves the cells up the signal's gradient, at the velocity
      chi·∇signal. `chi` is a number, a field or a function of (u, x, t). If it is negative, they move down.
    - `growth(t)`: the domain's length at a time over the grid's: one number, or one for each axis. The cells
      stretch with it and their contents are diluted. `x` follows them, and a velocity is relative to them.
    - `domain`: a mask, outside which states are 0. Or a dict with a mask, a `Pool` or a `Membrane` for some
      species. The others fill the grid.
    - `exchange`: a list of `Exchange`s, which are fluxes between domains or through a boundary.
    - `boundary`: one condition for everywhere, or a dict by side, or a dict of either by species. The sides
      are `left`, `right`, `top`, `bottom`, `front`, `back`, and the domain's `edge`. The default is no flux.

    For example, a morphogen that enters on the left, and a front of growing cells:

        ReactionDiffusion(p["D"], decay=p["k"], boundary={"left": Flux(p["influx"])})
        ReactionDiffusion(p["D"], reaction=lambda u, x, t: p["r"] * u * (1 - u))
    """

    diffusion: CoefficientLike | Mapping[str, CoefficientLike]
    decay: PerSpecies = 0.0
    source: PerSpecies = 0.0
    reaction: Callable[..., PerSpecies] | None = eqx.field(default=None, kw_only=True)
    velocity: Velocity | Mapping[str, Velocity] | None = eqx.field(default=None, kw_only=True)
    taxis: Mapping[str, Mapping[str, CoefficientLike]] | None = eqx.field(default=None, kw_only=True)
    growth: Callable[[Array], Any] | None = eqx.field(default=None, kw_only=True)
    domain: Any = eqx.field(default=None, kw_only=True)
    exchange: Sequence[Exchange] = eqx.field(default=(), kw_only=True)
    boundary: BySide | Mapping[str, BySide] = eqx.field(default=NoFlux(), kw_only=True)

    def __check_init__(self) -> None:
        if isinstance(self.diffusion, list | tuple) or self.species == ():
            raise InputError('name the species in a dict, such as diffusion={"a": 1.0, "b": 0}.')
        if not (self.reaction is None or callable(self.reaction)):
            raise InputError("the reaction must be a function of (u, x, t). A constant belongs in source.")
        if not (self.growth is None or callable(self.growth)):
            raise InputError(
                "growth must be a function of the time that gives the domain's length over the grid's, such as "
                "lambda t: jnp.exp(rate * t). The growth of a species belongs in the reaction."
            )
        self.sensitivities()
        links_of(self.exchange, self.species)

    @property
    def species(self) -> tuple[str, ...] | None:
        """The names in the order in which the solvers stack them, or `None` for one species without a name."""
        return tuple(sorted(self.diffusion)) if isinstance(self.diffusion, Mapping) else None

    @property
    def has_fixed_transport(self) -> bool:
        """Whether the only transport is a diffusion that depends on neither the state nor the time."""
        has_functions = any(map(callable, self.each("the diffusion", self.diffusion)))
        return not has_functions and self.velocity is None and not self.taxis and self.growth is None

    @property
    def fixed_diffusion(self) -> PerSpecies:
        """The diffusion, with 0 in place of each function."""
        fixed = [0 if callable(own) else own for own in self.each("the diffusion", self.diffusion)]
        return fixed[0] if self.species is None else dict(zip(self.species, fixed, strict=True))

    def immobile(self) -> list[bool]:
        """For each species, whether it is given no way to move."""
        diffusions, velocities = (
            self.each("diffusion", self.diffusion),
            self.each("velocity", self.velocity, None),
        )
        terms = zip(diffusions, velocities, self.sensitivities(), strict=True)
        return [is_zero(diffusion) and velocity is None and not taxis for diffusion, velocity, taxis in terms]

    def sensitivities(self) -> list[dict[int, CoefficientLike]]:
        """For each species, its `taxis` by the place of each signal among the species."""
        if self.taxis is None:
            return [{} for _ in self.species or "u"]
        is_nested = isinstance(self.taxis, Mapping) and all(
            isinstance(own, Mapping) for own in self.taxis.values()
        )
        if not is_nested or self.species is None:
            raise InputError(
                'taxis names who follows what, as in taxis={"cells": {"signal": chi}}. Name both in the '
                "diffusion too, with 0 for a signal that stays put."
            )
        by_signal = [self.each("the taxis", own, None) for own in self.each("the taxis", self.taxis, {})]
        return [{signal: chi for signal, chi in enumerate(own) if chi is not None} for own in by_signal]

    def each(self, role: str, given: Any, default: Any = 0.0) -> list[Any]:
        """Each species's share of what was `given` for the argument `role`, or else the `default`."""
        if not isinstance(given, Mapping):
            return [given] * (len(self.species) if self.species else 1)
        if self.species is None:
            raise InputError(f"{role} is a dict, but the diffusion is not. Name the species in both.")
        if strangers := given.keys() - set(self.species):
            raise unknown(f"species in {role}:", min(strangers, key=str), self.species)
        return [given.get(name, default) for name in self.species]

    def stacked(self, role: str, given: PerSpecies, grid: Grid, dtype: np.dtype) -> Array:
        """What was `given` for the argument `role`, as fields of `dtype` along a leading axis of species.

        Axes of the `grid` that none varies along have length 1.
        """
        fields = [as_field(role, share, grid, dtype) for share in self.each(role, given)]
        return jnp.stack(jnp.broadcast_arrays(*fields))

    def named(self, states: Array | list[Array]) -> Solution:
        """Stacked `states` as the user sees them."""
        return states[0] if self.species is None else dict(zip(self.species, states, strict=True))

    def conditions(self, ndim: int) -> list[dict[str, Boundary]]:
        """For each species, the condition at every side of a grid of `ndim` axes, and at the edge."""
        by_species = isinstance(self.boundary, Mapping) and not set(self.species or ()).isdisjoint(
            self.boundary
        )
        shares = self.each("boundary", self.boundary if by_species else None, NoFlux())
        return [self._by_side(share if by_species else self.boundary, ndim) for share in shares]

    def _by_side(self, given: Any, ndim: int) -> dict[str, Boundary]:
        sides = [side for side, (axis, _) in SIDES.items() if -axis <= ndim]
        if isinstance(given, Periodic):
            given = dict.fromkeys(sides, given)
        everywhere = sides if self.domain is None else [*sides, EDGE]
        by_side = given if isinstance(given, Mapping) else dict.fromkeys(everywhere, given)
        for side, condition in by_side.items():
            if side not in everywhere:
                raise unknown("side", side, everywhere)
            if not isinstance(condition, Boundary):
                raise InputError(
                    f"a boundary is NoFlux(), Flux(...), Dirichlet(...), Robin(...), Outflow() or Periodic(); "
                    f"got {condition!r}."
                )
        wraps = {side for side, condition in by_side.items() if isinstance(condition, Periodic)}
        if wraps != {
            side for side in sides if any(SIDES[side][0] == SIDES.get(other, [0])[0] for other in wraps)
        }:
            raise InputError("Periodic() goes on two opposite sides of the grid. Give it to both.")
        return dict.fromkeys(everywhere, NoFlux()) | dict(by_side)


def as_field(role: str, given: Any, grid: Grid, dtype: np.dtype) -> Array:
    """A number or a field as an array with the grid's number of axes."""
    if given is None or callable(given):
        raise InputError(f"{role} must be a number or a field; got {given!r}.")
    field = jnp.asarray(given, dtype)
    if field.ndim not in (0, grid.ndim) or any(n not in (1, m) for n, m in zip(field.shape, grid.shape)):  # noqa: B905
        raise InputError(
            f"{role} has the shape {field.shape}, but the grid has {grid.shape}. "
            "Take fields from setting.inputs, which follow the grid, or use resample."
        )
    return field.reshape(field.shape or (1,) * grid.ndim)


def is_zero(given: Any) -> bool:
    """Whether a value is the plain number 0, and so known to be zero before anything runs."""
    return isinstance(given, int | float) and given == 0
