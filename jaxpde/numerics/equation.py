"""The description of a reaction–diffusion system (Hross et al., equation 2.1)."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.boundary import EDGE, SIDES, Boundary, NoFlux, Periodic
from jaxpde.numerics.grid import Grid

# One number or field, or a dict with one for each species.
PerSpecies: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
# What a solver gives: an array for one species without a name, and else a dict of them.
Solution: TypeAlias = PyTree[Array]
BySide: TypeAlias = Boundary | Mapping[str, Boundary]


class ReactionDiffusion(eqx.Module):
    """∂u/∂t = ∇·(diffusion ∇u) − decay·u + source + reaction(u, x, t).

    - `diffusion`, `decay`, `source`: numbers or fields on the grid. For several species, `diffusion` is a
      dict that names them all, with 0 for an immobile one. Then states are dicts too, and every other
      argument is one value for all species, or a dict for some of them.
    - `reaction(u, x, t)`: any JAX function, which may use parameters and inputs from around it. `x` holds
      the cells' coordinates, one array for each axis.
    - `domain`: a mask. States are 0 outside it.
    - `boundary`: one condition for everywhere, or a dict by side, or a dict of either by species. The sides
      are `left`, `right`, `top`, `bottom`, `front`, `back`, and the domain's `edge`. The default is no flux.

    For example, a morphogen that enters on the left, and a front of growing cells:

        ReactionDiffusion(p["D"], decay=p["k"], boundary={"left": Flux(p["influx"])})
        ReactionDiffusion(p["D"], reaction=lambda u, x, t: p["r"] * u * (1 - u))
    """

    diffusion: PerSpecies
    decay: PerSpecies = 0.0
    source: PerSpecies = 0.0
    reaction: Callable[..., PerSpecies] | None = eqx.field(default=None, kw_only=True)
    domain: ArrayLike | None = eqx.field(default=None, kw_only=True)
    boundary: BySide | Mapping[str, BySide] = eqx.field(default=NoFlux(), kw_only=True)

    def __check_init__(self) -> None:
        if isinstance(self.diffusion, list | tuple) or self.species == ():
            raise InputError('name the species in a dict, such as diffusion={"a": 1.0, "b": 0}.')
        if not (self.reaction is None or callable(self.reaction)):
            raise InputError("the reaction must be a function of (u, x, t). A constant belongs in source.")

    @property
    def species(self) -> tuple[str, ...] | None:
        """The names in the order in which the solvers stack them, or `None` for one species without a name."""
        return tuple(sorted(self.diffusion)) if isinstance(self.diffusion, Mapping) else None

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

    def named(self, states: Array) -> Solution:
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
                    f"a boundary is NoFlux(), Flux(...), Dirichlet(...), Robin(...) or Periodic(); "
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
