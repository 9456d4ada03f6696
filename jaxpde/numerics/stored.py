"""An array that XLA must work out once and store, and not fuse into whatever reads it.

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


def stored(array: Array) -> Array:
    """`array` itself. Its reader must use it more than once."""
    return _stored.bind(array)


def _divided(array: Array) -> Array:
    return array / lax.optimization_barrier(jnp.ones_like(array))


_stored.def_impl(lambda array: array)
_stored.def_abstract_eval(lambda array: array)
ad.deflinear2(_stored, lambda cotangent, _: [stored(cotangent)])
batching.defvectorized(_stored)
mlir.register_lowering(_stored, mlir.lower_fun(lambda array: array, multiple_results=False))
mlir.register_lowering(_stored, mlir.lower_fun(_divided, multiple_results=False), platform="cpu")
