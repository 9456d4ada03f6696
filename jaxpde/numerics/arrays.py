"""Arrays of either library, and their separation from the rest of a pytree."""

from typing import Any, TypeAlias

import equinox as eqx
import jax
from jaxtyping import PyTree

# A NumPy array or a number on the host, and a JAX array inside a program. Type checkers reject arithmetic
# on the honest union.
AnyArray: TypeAlias = Any


def split_static(tree: PyTree) -> tuple[list[AnyArray], Any]:
    """The arrays, and all else in a form that `jit` takes as a static argument."""
    leaves, structure = jax.tree.flatten(tree)
    others = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
    return [leaf for leaf in leaves if eqx.is_array(leaf)], (structure, others)


def join_static(arrays: list[AnyArray], static: Any) -> PyTree:
    (structure, others), remaining = static, iter(arrays)
    return structure.unflatten([next(remaining) if leaf is None else leaf for leaf in others])
