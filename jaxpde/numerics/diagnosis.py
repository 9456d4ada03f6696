"""Why a solver failed. A compiled program only gives NaN, so this is found in a run of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike


class Failure(NamedTuple):
    """`solver` is the function that the user called. `time` is how far it came, or NaN if it has no time."""

    solver: str
    reason: str
    time: float


_failures: ContextVar[list[Failure] | None] = ContextVar("failures", default=None)


@cache
def _diagnosis() -> Any:
    """It keeps what is traced for a diagnosis apart from JAX's cached traces of the same functions.

    Making it outdates all those traces, so that must not happen on import, which may come within the first.
    """
    return jax.make_user_context(default_value=0)


@contextmanager
def collected_failures() -> Iterator[list[Failure]]:
    """The failures of the solvers that are traced and run in this context."""
    token = _failures.set(failures := list[Failure]())
    try:
        with _diagnosis()(_Unique()):
            yield failures
        jax.effects_barrier()
    finally:
        _failures.reset(token)


class _Unique:
    """Equal only to itself."""


def is_diagnosing() -> bool:
    """Whether failures are collected. A solver need not trace the search for a reason otherwise."""
    return _failures.get() is not None


def note_failure(solver: str, has_failed: ArrayLike, reason: str, time: ArrayLike = np.nan) -> None:
    """Say why a solve gave NaN, if it `has_failed`. Unless failures are collected, this compiles to nothing."""
    if (failures := _failures.get()) is None:
        return

    def record(has_failed: np.ndarray, time: np.ndarray) -> None:
        if has_failed:
            failures.append(Failure(solver, reason, float(time)))

    jax.debug.callback(record, has_failed, time)
