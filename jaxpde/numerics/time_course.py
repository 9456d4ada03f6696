"""Reaction–diffusion systems in time."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.equation import Fields, ReactionDiffusion
from jaxpde.numerics.finite_volumes import Discretisation, System
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.stencil import States, blocks_of, largest
from jaxpde.numerics.stepping import advance
from jaxpde.numerics.stiff import STIFF, Controls, stiffness


def time_course(
    pde: ReactionDiffusion,
    initial: Fields,
    times: ArrayLike | Sequence[float],
    setting: Setting,
    *,
    start: ArrayLike = 0.0,
) -> Fields:
    """The states at `times`, along a new first axis, from `initial` at `start`.

    Each step's relative error stays below `setting.tolerance`. From where the solver fails, states are NaN.
    The times must not fall. Steps end on them, so list any at which an input jumps. They may be parameters.
    """
    _check_times(times, start)
    cells = Discretisation(pde, setting)
    system, state = cells.system(), cells.states("the initial state", initial)
    edges = jnp.append(jnp.asarray(start, float), jnp.asarray(times, float))
    tolerance = jnp.maximum(setting.tolerance, 1e3 * jnp.finfo(cells.dtype).eps).astype(cells.dtype)
    frozen, first, marks = lax.stop_gradient((system, state, edges))
    sizes = largest(first)
    _, fastest = stiffness(frozen, blocks_of(partial(frozen.local, marks[0]), first))

    def reach(carry: tuple[States, Array], span: tuple[Array, Array]) -> tuple[tuple[States, Array], States]:
        controls = Controls(
            system, 1e-3 * sizes + 1e-8 * sizes.max(), (span[1] - span[0]).astype(cells.dtype), tolerance
        )
        carry = advance(
            STIFF, carry[0], controls, start=span[0], end=span[1], first_step=carry[1], tolerance=tolerance
        )
        state = jnp.where(span[1] >= span[0], carry[0], jnp.nan)
        return (state, carry[1]), state

    state = _moved_in_time(system, -1, edges[0], state)
    first_step = jnp.minimum(100 / fastest.astype(float), 0.1 * (marks[-1] - marks[0]))
    _, states = lax.scan(reach, (state, first_step), (marks[:-1], marks[1:]))
    states = jax.vmap(partial(_moved_in_time, system, 1))(edges[1:], states)
    return pde.named(jnp.moveaxis(states, 1, 0))


def _moved_in_time(system: System, sign: int, t: Array, u: States) -> States:
    """`u`, with the first derivative by its time, which the stepper leaves out."""
    pace = lax.stop_gradient(jnp.nan_to_num(system.rate(t, u), posinf=0, neginf=0))
    return u + sign * (t - lax.stop_gradient(t)).astype(u.dtype) * pace


def _check_times(times: ArrayLike | Sequence[float], start: ArrayLike) -> None:
    if jnp.ndim(jnp.asarray(times)) != 1 or not len(jnp.asarray(times)):
        raise InputError("the times must be a list of at least one number.")
    is_known = not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((times, start)))
    if is_known and not np.all(np.diff(np.append(start, times)) >= 0):
        raise InputError(f"the times must not fall, nor lie before the start at {start}.")
