"""The times of a course, and how closely inputs in time are followed."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxpde.errors import InputError

# Where the equation depends on time, at least this many steps cover the whole span, and the time between two
# breakpoints. A step reads its inputs at both ends and in between, so none that lasts as long is missed.
STEPS_IN_SPAN = 200
STEPS_BETWEEN_BREAKPOINTS = 8

Times = ArrayLike | Sequence[ArrayLike]


def check_times(times: Times, start: ArrayLike, breakpoints: Times) -> None:
    if jnp.ndim(jnp.asarray(times)) != 1 or not len(jnp.asarray(times)):
        raise InputError("the times must be a list of at least one number.")
    if is_known((times, start)) and not np.all(np.diff(np.append(start, np.asarray(times))) >= 0):
        raise InputError(f"the times must not fall, nor lie before the start at {start}.")
    if is_known(breakpoints) and np.isnan(np.asarray(breakpoints, float)).any():
        raise InputError(f"the breakpoints must be times; got {breakpoints}.")


def is_known(values: object) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
