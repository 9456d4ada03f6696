"""The edge of a 2D mask as the domain of a species."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.chain import Chain, chain_of
from jaxpde.numerics.equation import as_field
from jaxpde.numerics.setting import Setting


class Membrane(eqx.Module):
    """The edge of a 2D `mask`, as the domain of a species that is an amount for each unit of length."""

    mask: ArrayLike

    def chain(self, setting: Setting, periodic: tuple[bool, ...] = (False, False)) -> Chain:
        """Its finite volumes on the grid of a `setting`, which may be `periodic` along each axis."""
        grid = setting.cells
        if grid.ndim != 2:
            raise InputError(f"a Membrane is the edge of a 2D mask, but the grid has the shape {grid.shape}.")
        mask = jnp.clip(as_field("a membrane's mask", self.mask, grid, setting.dtype), 0, 1)
        return chain_of(jnp.broadcast_to(mask, grid.shape), grid, setting.pixels, tuple(map(bool, periodic)))
