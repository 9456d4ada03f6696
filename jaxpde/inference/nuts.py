"""NUTS chains on a fit's posterior.

On large images a trajectory follows a cheap guide, and its end is then accepted or not on all the data. That is
Liu's surrogate transition, and leaves the posterior exact.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc import hmc, nuts
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.errors import SolveError
from jaxpde.inference.draws import DRAWS_PER_CALL, Draws, Plan, draw_chains
from jaxpde.inference.posterior import Posterior, guided
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.descent import Report
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.programs import Job, Program

_MOST_DOUBLINGS = 8
_ACCEPTANCE = 0.8
_PRIOR_DRAWS = 30  # how many draws the fit's own covariance is worth


class _Chain(NamedTuple):
    """One chain between two transitions.

    - `state`: blackjax's position, log-density and gradient.
    - `guide_error`: what the true log-density adds to the guide's there.
    - `tuning`: the state of the step size's dual averaging.
    - `mass`: the diagonal of the inverse mass matrix.
    - `done`, `warmup`: the transitions so far, and those that tune.
    """

    key: AnyArray
    state: PyTree
    guide_error: AnyArray
    tuning: PyTree
    mass: AnyArray
    done: AnyArray
    warmup: AnyArray


def run_nuts(
    problem: Problem, posterior: Posterior, uncertainty: Uncertainty, lanes: Lanes, report: Report, plan: Plan
) -> Draws:
    """The draws after the warm-up, as chains × draws."""
    origin, warmup = np.zeros(problem.n_parameters), -(-plan.warmup // DRAWS_PER_CALL) * DRAWS_PER_CALL
    blank = hmc.HMCState(origin, np.zeros(()), origin), np.zeros(())

    def chain(index: int, start: tuple[PyTree, AnyArray]) -> _Chain:
        key = np.random.default_rng([plan.seed, index]).integers(2**32, size=2, dtype=np.uint32)
        return _Chain(
            key, start[0], start[1], _tuning(0.7), np.ones_like(origin), np.asarray(0), np.asarray(warmup)
        )

    def prepared(levels: list[Objective]) -> tuple[Program, PyTree]:
        """The program that advances a chain, and where each chain starts."""
        own = guided(dataclasses.replace(posterior, objective=levels[-1]), levels[:-1], uncertainty, lanes)
        begin, advance = lanes.compile(
            Job(_begin, own, origin), Job(_advance, own, chain(0, blank), problem.full.has_costly_jacobian)
        )
        (first,) = begin([origin])
        if not np.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(first))):
            raise SolveError("the objective or its gradient is not finite at the fit, so no chain can start.")
        return advance, first

    levels = [*problem.surrogates, problem.full]
    try:
        program, first = prepared(levels)
    except (SolveError, *NO_SUCH_MODE):
        program, first = prepared([level.in_forward_mode() for level in levels])

    def advance(states: list[tuple[_Chain, np.ndarray]]) -> list[tuple[PyTree, Draws]]:
        segments = program([chain for chain, _ in states])
        return [
            (_adapted(chain, earlier, visited), draws)
            for (_, earlier), (chain, draws, visited) in zip(states, segments, strict=True)
        ]

    states = [(chain(index, first), np.zeros((0, origin.size))) for index in range(plan.chains)]
    return draw_chains(lanes, report, plan._replace(warmup=warmup), program, states, advance, origin.size)


def _tuning(step_size: float) -> PyTree:
    state = dual_averaging_adaptation(_ACCEPTANCE)[0](step_size)
    return jax.tree.map(np.asarray, state._replace(log_step_size_avg=state.log_step_size))


def _adapted(chain: _Chain, earlier: np.ndarray, visited: np.ndarray) -> tuple[_Chain, np.ndarray]:
    """The chain, with the points of the first half of its warm-up, in its own coordinates."""
    half = chain.warmup // (2 * DRAWS_PER_CALL) * DRAWS_PER_CALL
    if chain.done > half:
        return chain, earlier
    visited = np.concatenate([earlier, visited])
    return _with_adapted_mass(chain, visited) if chain.done == half else chain, visited


def _with_adapted_mass(chain: _Chain, visited: np.ndarray) -> _Chain:
    """Half way through the warm-up, blend the spread seen so far into the mass, and tune the step afresh."""
    mass = (_PRIOR_DRAWS + len(visited) * visited.var(axis=0)) / (_PRIOR_DRAWS + len(visited))
    return chain._replace(mass=mass, tuning=_tuning(float(np.exp(chain.tuning.log_step_size_avg))))


def _begin(posterior: Posterior, u: Array) -> PyTree:
    return nuts.init(u, posterior.steering), posterior.guide_error(u)


def _advance(posterior: Posterior, chain: _Chain) -> tuple[_Chain, Draws, Array]:
    kernel, (_, tune, _) = nuts.build_kernel(), dual_averaging_adaptation(_ACCEPTANCE)

    def transition(chain: _Chain, _: None) -> tuple[_Chain, tuple[Draws, Array]]:
        is_warming, tuning = chain.done < chain.warmup, chain.tuning
        step_size = jnp.exp(jnp.where(is_warming, tuning.log_step_size, tuning.log_step_size_avg))
        key, for_accepting = jax.random.split(jax.random.fold_in(chain.key, chain.done))
        state, info = kernel(key, chain.state, posterior.steering, step_size, chain.mass, _MOST_DOUBLINGS)
        error = posterior.guide_error(state.position)
        is_accepted = jnp.log(jax.random.uniform(for_accepting)) < error - chain.guide_error
        state, error = jax.tree.map(
            partial(jnp.where, is_accepted), (state, error), (chain.state, chain.guide_error)
        )
        tuned = tune(tuning, jnp.nan_to_num(info.acceptance_rate))
        tuning = jax.tree.map(lambda new, old: jnp.where(is_warming, new, old).astype(old.dtype), tuned, tuning)
        draw = Draws(
            posterior.point(state.position)[0],
            state.logdensity + error,
            info.is_divergent,
            info.num_integration_steps,
        )
        return chain._replace(state=state, guide_error=error, tuning=tuning, done=chain.done + 1), (
            draw,
            state.position,
        )

    chain, (draws, visited) = lax.scan(transition, chain, length=DRAWS_PER_CALL)
    return chain, draws, visited
