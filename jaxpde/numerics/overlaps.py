"""Reactions in cells that the species' domains cover unequally, as at a nucleus's rim on a coarse grid.

Such a cell is cut into layers, each with its own set of species, and the smaller domain is taken to lie
within the larger. What one species loses in a layer another gains there, so mass is conserved.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array

from jaxpde.numerics.stencil import States

_ROUNDING = 1e-5  # relative, and enough for single precision


def by_layers(reaction: Callable[[States], Array], u: States, cover: Array, masks: Sequence[Array]) -> Array:
    """Each species's mean rate over its own `cover` of each cell. `masks` are the distinct covers."""
    traced = jax.make_jaxpr(reaction)(u)
    total = jnp.zeros_like(u)
    for index, top in enumerate(masks):
        # Of equal covers, the first takes the layer.
        lower = [jnp.where(other <= top, other, 0) for other in masks[:index]]
        lower += [jnp.where(other < top, other, 0) for other in masks[index + 1 :]]
        thickness, is_present = top - reduce(jnp.maximum, lower), cover >= top
        fields = [_in_layer(field, top, masks) for field in traced.consts]
        (rates,) = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, fields))(jnp.where(is_present, u, 0))
        share = jnp.where(is_present, thickness / jnp.where(cover > 0, cover, 1), 0)
        total += jnp.where(share > 0, share * rates, 0)
    return total


def _in_layer(field: Any, top: Array, masks: Sequence[Array]) -> Any:
    """An array that the reaction reads, within the layer that reaches up to the cover `top`.

    A field that belongs to a domain, such as a rate times its mask, holds the mean over each cell. All of
    that is in the domain's own layers. On masks of zeros and ones this changes nothing.
    """
    if jnp.shape(field)[-top.ndim :] != top.shape:
        return field
    widest = reduce(jnp.maximum, masks)
    own = reduce(jnp.minimum, [jnp.where(_belongs(field, mask, widest), mask, widest) for mask in masks])
    is_split = (own > 0) & (own < widest)
    if jnp.issubdtype(field.dtype, jnp.floating):
        field = field * jnp.where(is_split, widest / jnp.where(is_split, own, 1), 1).astype(field.dtype)
    return jnp.where(is_split & (own < top), jnp.zeros_like(field), field)


def _belongs(field: Array, mask: Array, widest: Array) -> Array:
    """Whether a field vanishes outside a mask, or is a multiple of one that fades without an end."""
    size = jnp.where(widest > 0, jnp.abs(jnp.asarray(field, mask.dtype)), 0)
    is_nothing = size <= 100 * jnp.finfo(size.dtype).eps * size.max()
    vanishes = ((mask == 0) & (widest > 0)).any() & ((mask > 0) | is_nothing).all()
    mismatch = jnp.abs(size * mask.max() - mask * size.max()).max()
    return vanishes | (mismatch < _ROUNDING * size.max() * mask.max())
