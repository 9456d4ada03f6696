"""Keeping XLA from working on large constants as it compiles, where one maximum can take it seconds."""

from typing import TypeVar

import jax
from jax import lax

Tree = TypeVar("Tree")


def frozen(arrays: Tree) -> Tree:
    """The `arrays` without derivatives, and unknown to the compiler even if they are constants."""
    return jax.tree.map(lambda array: lax.optimization_barrier(lax.stop_gradient(array)), arrays)
