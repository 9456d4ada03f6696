"""The steppers for reaction–diffusion systems, and the choice between explicit and implicit steps."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics import rock4, rodas
from jaxpde.numerics.error_control import Controls, Survey, margin_of_step, surveyed
from jaxpde.numerics.stencil import States
from jaxpde.numerics.stepping import Stepper

MAX_STEPS = 20_000  # from one output to the next

_MOST_STAGES = 1e5  # these fit into MAX_STEPS
# What a course of implicit steps costs at a tolerance of 1e-5, in explicit stages. It grows as the cube root.
_BY_ITERATION, _BY_BANDS = 3e4, 1e3
# A light solve that gives up costs a fit the compiling of implicit steps, so it goes on for at least this many.
_WORTH_COMPILING = 5e3
# Stiff transport alone is quick enough up to here, and a fit then need not compile implicit steps.
_BEARABLE_TRANSPORT = 2e4
# The part of their cost that explicit steps may spend on the first transient, where any step is short.
_HEAD_START = 0.1


def is_too_stiff(survey: Survey, *, is_light: bool) -> Array:
    """Whether explicit steps would take longer than implicit ones."""
    return survey.controls.whole_span > _explicit_time(survey, is_light=is_light)


def _explicit_time(survey: Survey, *, is_light: bool) -> Array:
    """How far explicit steps get for the cost of a whole course of implicit ones."""
    system, tolerance = survey.controls.system, survey.controls.tolerance
    by_bands = _WORTH_COMPILING if is_light else _BY_BANDS
    implicit = by_bands if system.is_banded and not system.couples_cells else _BY_ITERATION
    limit = jnp.minimum(implicit * (1e-5 / tolerance) ** (1 / 3), _MOST_STAGES)
    for_all, for_reactions = rock4.stages_in_unit_time(survey, tolerance)
    return jnp.minimum(jnp.maximum(limit, _BEARABLE_TRANSPORT) / for_all, limit / for_reactions)


def _explicit(t: Array, dt: Array, u: States, controls: Controls) -> tuple[States, Array]:
    dt, survey = _beginning(t, dt, u, controls)
    return rock4.step(t, dt, u, controls, survey, ~is_too_stiff(survey, is_light=True))


def _pull_explicit(t: Array, dt: Array, u: States, moving: Controls, fixed: Controls, on_final: States) -> Any:
    dt, survey = _beginning(t, dt, u, eqx.combine(moving, fixed))
    return rock4.pull_back(t, dt, u, moving, fixed, survey, jnp.array(True), on_final)


def _either(t: Array, dt: Array, u: States, controls: Controls, *, is_direct: bool) -> tuple[States, Array]:
    dt, survey = _beginning(t, dt, u, controls)
    is_implicit = _is_implicit(t + dt, survey)
    # Under vmap both kinds run, so the one that is not wanted is given nothing to do.
    return lax.cond(
        is_implicit,
        lambda: rodas.step(t, dt, u, controls, survey, is_implicit, is_direct=is_direct),
        lambda: rock4.step(t, dt, u, controls, survey, ~is_implicit),
    )


def _pull_either(
    t: Array, dt: Array, u: States, moving: Controls, fixed: Controls, on_final: States, *, is_direct: bool
) -> Any:
    dt, survey = _beginning(t, dt, u, eqx.combine(moving, fixed))
    is_implicit = _is_implicit(t + dt, survey)

    def implicit(u: States, moving: Controls) -> States:
        return rodas.step(t, dt, u, eqx.combine(moving, fixed), survey, is_implicit, is_direct=is_direct)[0]

    return lax.cond(
        is_implicit,
        lambda: jax.vjp(implicit, u, moving)[1](jnp.where(is_implicit, on_final, 0)),
        lambda: rock4.pull_back(t, dt, u, moving, fixed, survey, ~is_implicit, on_final),
    )


def _is_implicit(arrival: Array, survey: Survey) -> Array:
    is_early = arrival - survey.controls.first < _HEAD_START * _explicit_time(survey, is_light=False)
    return is_too_stiff(survey, is_light=False) & ~is_early


def _beginning(t: Array, dt: Array, u: States, controls: Controls) -> tuple[Array, Survey]:
    dt = dt.astype(u.dtype)
    margin = margin_of_step(t, dt)
    return dt, surveyed(controls, t + margin, u, dt - 2 * margin)


# It fails where the system is too stiff.
EXPLICIT = Stepper(_explicit, 4, MAX_STEPS, _pull_explicit)
# For a line with two ends, whose reactions do not couple cells.
BANDED = Stepper(partial(_either, is_direct=True), 4, MAX_STEPS, partial(_pull_either, is_direct=True))
# For any system.
STIFF = Stepper(partial(_either, is_direct=False), 4, MAX_STEPS, partial(_pull_either, is_direct=False))
