"""Telling a function from itself after a variable that it reads has changed.

JAX knows a function by its identity, and keeps the values that it read when it was first traced. In a notebook,
a changed constant would then be ignored until the function's own cell is run again.
"""

import hashlib
from contextlib import suppress
from types import SimpleNamespace

import cloudpickle
from jaxtyping import PyTree

from jaxpde.numerics.arrays import split_static


def revision_of(tree: PyTree) -> str:
    """A hash of what the functions in a pytree refer to. The tree's own arrays are data, and are left out."""
    total = hashlib.sha256()
    # What cannot be pickled, such as an open file, is known by its identity alone.
    with suppress(Exception):
        cloudpickle.dump(split_static(tree)[1], SimpleNamespace(write=total.update))
    return total.hexdigest()
