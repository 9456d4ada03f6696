"""Reaction–diffusion equations and their steady states."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxpde.errors import InputError
from jaxpde.numerics.direct import solve_no_flux
from jaxpde.numerics.setting import Setting


class ReactionDiffusion(eqx.Module):
    """∂u/∂t = diffusion·Δu − decay·u + source, with no flux at the edge of the grid.

    `diffusion` and `decay` are numbers. `source` is a number or a field on the grid.
    """

    diffusion: ArrayLike
    decay: ArrayLike
    source: ArrayLike

    def __check_init__(self) -> None:
        for name in ("diffusion", "decay"):
            if shape := jnp.shape(getattr(self, name)):
                raise InputError(f"{name} must be one number; got an array of shape {shape}.")


def steady_state(pde: ReactionDiffusion, setting: Setting) -> Float[Array, "*grid"]:
    """The stable steady state on `setting.grid`, exact for the second-order Laplacian.

    It is NaN where there is none: if the decay is not positive, or the diffusion is negative.
    """
    grid = setting.grid
    if grid is None:
        raise InputError("a steady state needs a grid. Give the data as an Image, or use Setting(Grid(...)).")
    source = jnp.asarray(pde.source, setting.dtype)
    if source.ndim not in (0, grid.ndim) or any(n not in (1, m) for n, m in zip(source.shape, grid.shape)):  # noqa: B905
        raise InputError(
            f"the source has shape {source.shape}, but the grid has {grid.shape}. "
            "Take fields from setting.inputs, which follow the grid."
        )
    decay, diffusion = jnp.asarray(pde.decay, setting.dtype), jnp.asarray(pde.diffusion, setting.dtype)
    decay = jnp.where((decay > 0) & (diffusion >= 0), decay, jnp.nan)
    coupling = (diffusion / grid.spacing**2).astype(setting.dtype)
    return solve_no_flux(jnp.broadcast_to(source, grid.shape), decay, coupling)
