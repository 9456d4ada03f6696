"""Species that are well mixed. The solvers hold each as a field that is the same in all its cells."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.stencil import States


class Pool(eqx.Module):
    """The domain of a species that is well mixed, so that solvers give one number for it at each time.

    - `mask`: where it reacts, and meets other domains. By default it reacts wherever any other species is,
      and borders on all their edges.
    - `volume`: what its amount is diluted in, in the units of `Grid.volumes`. By default that of the mask.

    It gains the integral of its reaction and of its exchanges, over its volume. `decay` and `source` act on
    all of it. Name it in the `diffusion` with 0. For example, a bath that holds 500 µm² around a flat cell:

        ReactionDiffusion({"inside": D, "bath": 0}, domain={"inside": cell, "bath": Pool(volume=500)}, ...)
    """

    mask: ArrayLike | None = None
    volume: ArrayLike | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if self.mask is not None and not jnp.ndim(self.mask):
            raise InputError("a Pool's first argument is a mask. For its size, write Pool(volume=...).")
        if self.volume is None:
            return
        if jnp.ndim(self.volume) or (isinstance(self.volume, int | float) and not 0 < self.volume < jnp.inf):
            raise InputError(f"a Pool's volume must be one positive number; got {self.volume}.")


def level(amounts: Array, volume: Array) -> Array:
    """The concentration of `amounts` on the grid's axes, which come last, once they are mixed in a `volume`."""
    total = volume.sum()
    return amounts.sum(axis=range(-volume.ndim, 0)) * (1 / jnp.where(total == 0, 1, total))


def mixed(u: States, volume: States, pools: Sequence[bool]) -> States:
    """`u`, with each of the `pools` at its mean."""
    if not any(pools):
        return u
    fields = [
        jnp.where(size == 0, 0, level(size * own, size)) if is_pool else own
        for own, size, is_pool in zip(u, volume, pools, strict=True)
    ]
    return jnp.stack(fields)
