"""NUTS chains on a fit's posterior.

On large images a trajectory follows a cheap guide, and its end is then accepted or not on all the data. That is
Liu's surrogate transition, and leaves the posterior exact.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.diagnostics import ess_bulk, rhat
from blackjax.mcmc import hmc, nuts
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.errors import SolveError
from jaxpde.inference.posterior import Posterior, guided, posterior_of
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.descent import Report
from jaxpde.optimize.multistart import Run
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.programs import Job, Program

_DRAWS_PER_CALL = 10
_MOST_DOUBLINGS = 8
_ACCEPTANCE = 0.8
_PRIOR_DRAWS = 30  # how many draws the fit's own covariance is worth


class Draws(NamedTuple):
    """Search vectors, with each transition's log-density, divergence and number of gradients."""

    x: AnyArray
    log_density: AnyArray
    diverging: AnyArray
    steps: AnyArray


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


class _Trace(NamedTuple):
    """A chain with all its draws so far. `visited` has the first of them, in the chain's own coordinates."""

    chain: _Chain
    draws: Draws
    visited: AnyArray


def run_chains(
    problem: Problem,
    best: Run,
    uncertainty: Uncertainty,
    lanes: Lanes,
    report: Report,
    *,
    chains: int,
    draws: int,
    warmup: int,
    seed: int,
    adjust: bool,
    tolerance: float,
) -> Draws:
    """The draws after the warm-up, as chains × draws. Chain i depends on the seed and i alone."""
    adjust = adjust and (uncertainty.is_correlated or uncertainty.scatter is not None)
    posterior = posterior_of(problem, best, uncertainty, adjust, tolerance)
    origin, warmup = np.zeros(problem.n_parameters), -(-warmup // _DRAWS_PER_CALL) * _DRAWS_PER_CALL
    blank = hmc.HMCState(origin, np.zeros(()), origin), np.zeros(())

    def chain(index: int, start: tuple[PyTree, AnyArray]) -> _Chain:
        key = np.random.default_rng([seed, index]).integers(2**32, size=2, dtype=np.uint32)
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
        advance, first = prepared(levels)
    except (SolveError, *NO_SUCH_MODE):
        advance, first = prepared([level.in_forward_mode() for level in levels])
    total, done = warmup + draws, np.zeros(chains, int)

    none = Draws(np.zeros((0, origin.size)), np.zeros(0), np.zeros(0, bool), np.zeros(0, int))

    def lengthened(traces: list[_Trace]) -> list[_Trace]:
        segments = map(_Trace._make, advance([trace.chain for trace in traces]))
        return [_joined(trace, segment) for trace, segment in zip(traces, segments, strict=True)]

    def work(indices: Sequence[int]) -> list[Draws]:
        def goes_on(traces: list[_Trace]) -> bool:
            done[indices] = min(int(traces[0].chain.done), total)
            report(int(done.sum()), chains * total, np.nan)
            return bool(traces[0].chain.done < total)

        traces = [_Trace(chain(index, first), none, none.x) for index in indices]
        ended = lanes.run_checkpointed(advance, traces, lengthened, goes_on)
        return [Draws(*(column[warmup:total] for column in trace.draws)) for trace in ended]

    return Draws(*map(np.stack, zip(*lanes.map(work, list(range(chains))), strict=True)))


def diagnostics_of(draws: Draws) -> dict[str, np.ndarray]:
    """Each entry's R-hat and bulk effective sample size, on ranks and split chains (Vehtari et al. 2021)."""
    return {name: np.reshape(each, -1) for name, each in _diagnostics(draws.x).items()}


@jax.jit
def _diagnostics(x: Array) -> dict[str, Array]:
    return {"r_hat": rhat(x), "ess": ess_bulk(x)}


def _tuning(step_size: float) -> PyTree:
    state = dual_averaging_adaptation(_ACCEPTANCE)[0](step_size)
    return jax.tree.map(np.asarray, state._replace(log_step_size_avg=state.log_step_size))


def _joined(trace: _Trace, segment: _Trace) -> _Trace:
    chain, visited, half = (
        segment.chain,
        trace.visited,
        segment.chain.warmup // (2 * _DRAWS_PER_CALL) * _DRAWS_PER_CALL,
    )
    if chain.done <= half:
        visited = np.concatenate([visited, segment.visited])
        chain = _with_adapted_mass(chain, visited) if chain.done == half else chain
    return _Trace(chain, Draws(*map(np.concatenate, zip(trace.draws, segment.draws, strict=True))), visited)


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

    chain, (draws, visited) = lax.scan(transition, chain, length=_DRAWS_PER_CALL)
    return chain, draws, visited
