"""Fluxes that XLA must work out once and store, and not fuse into whatever reads them.

On a CPU, XLA repeats cheap operations for each reader, and goes a cell at a time if that reader pads them. It
sees through an `optimization_barrier`, but never repeats a division. As a primitive, this one comes after
`vmap` and differentiation, so tangents get a division of their own.
"""

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

_stored = Primitive("stored")


def far_and_near(flux: Array, axis: int) -> tuple[Array, Array]:
    """Each cell's `flux` through its far face, and that through its near one.

    The last far face is the first near one, or else both are closed.
    """
    flux = _stored.bind(flux)  # It takes effect because it is read twice.
    faces = lax.optimization_barrier(lax.concatenate([lax.index_in_dim(flux, -1, axis), flux], axis))
    return lax.slice_in_dim(faces, 1, None, axis=axis), lax.slice_in_dim(faces, 0, -1, axis=axis)


def _divided(array: Array) -> Array:
    return array / lax.optimization_barrier(jnp.ones_like(array))


_stored.def_impl(lambda array: array)
_stored.def_abstract_eval(lambda array: array)
ad.deflinear2(_stored, lambda cotangent, _: [_stored.bind(cotangent)])
batching.defvectorized(_stored)
mlir.register_lowering(_stored, mlir.lower_fun(lambda array: array, multiple_results=False))
mlir.register_lowering(_stored, mlir.lower_fun(_divided, multiple_results=False), platform="cpu")
