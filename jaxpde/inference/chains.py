"""NUTS chains on a fit's posterior, with a prior that is flat on the search scale within the bounds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.diagnostics import ess_bulk, rhat
from blackjax.mcmc import hmc, nuts
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.errors import SolveError
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.descent import Report
from jaxpde.optimize.lanes import Job, Lanes
from jaxpde.optimize.multistart import Run
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem

_LEG = 10
_MOST_DOUBLINGS = 8
_ACCEPTANCE = 0.8
_TRUST = 30  # how many draws the fit's own covariance is worth


class Draws(NamedTuple):
    """Search vectors, with each transition's log-density, divergence and number of gradients."""

    x: AnyArray
    log_density: AnyArray
    diverging: AnyArray
    steps: AnyArray


class _Posterior(eqx.Module):
    """The log-density of u, where the search vector is the image of centre + whitener·u in the box.

    Shared noise flattens the likelihood by the vertical scaling of Chandler and Bate (2007). That keeps the
    course of a curved ridge, and makes the curvature at the fit the sandwich's.
    """

    objective: Objective
    box: Box
    best: np.ndarray
    least: np.ndarray
    textbook_root: np.ndarray
    adjusted_root: np.ndarray
    inflation: np.ndarray
    centre: np.ndarray
    whitener: np.ndarray
    tolerance: np.ndarray

    def point(self, u: Array) -> tuple[Array, Array]:
        """The search vector, and the logarithm of the map's Jacobian up to a constant."""
        z, (lower, upper, unit) = self.centre + self.whitener @ u, self.box
        has_lower, has_upper = jnp.isfinite(lower), jnp.isfinite(upper)
        lower, upper = jnp.where(has_lower, lower, 0), jnp.where(has_upper, upper, 0)
        between = lower + (upper - lower) * jax.nn.sigmoid(z)
        above, below = lower + unit * jax.nn.softplus(z), upper - unit * jax.nn.softplus(-z)
        x = jnp.select([has_lower & has_upper, has_lower, has_upper], [between, above, below], unit * z)
        return x, jnp.sum(has_lower * jax.nn.log_sigmoid(z) + has_upper * jax.nn.log_sigmoid(-z))

    def __call__(self, u: Array) -> Array:
        x, log_jacobian = self.point(u)
        rise = self.objective.deviance_between(self.least, self.objective(x, jnp.asarray(self.tolerance)))
        textbook, adjusted = (
            jnp.sum(((x - self.best) @ root) ** 2) for root in (self.textbook_root, self.adjusted_root)
        )
        # The constant keeps the ratio smooth at the fit, and along directions that the data leave flat.
        flattening = (adjusted + 0.1 / self.inflation) / (textbook + 0.1)
        return log_jacobian - flattening * rise / 2


class _Chain(NamedTuple):
    key: AnyArray
    state: PyTree
    tuning: PyTree
    mass: AnyArray
    done: AnyArray
    warmup: AnyArray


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
    posterior = _posterior(problem, best, uncertainty, adjust and uncertainty.is_correlated, tolerance)
    origin, warmup = np.zeros(problem.n_parameters), -(-warmup // _LEG) * _LEG
    blank = hmc.HMCState(origin, np.zeros(()), origin)

    def chain(index: int, state: PyTree) -> _Chain:
        key = np.random.default_rng([seed, index]).integers(2**32, size=2, dtype=np.uint32)
        return _Chain(key, state, _tuning(0.7), np.ones_like(origin), np.asarray(0), np.asarray(warmup))

    begin, advance = lanes.compile(Job(_begin, posterior, origin), Job(_advance, posterior, chain(0, blank)))
    (first,) = begin([origin])
    if not np.isfinite(first.logdensity + first.logdensity_grad.sum()):
        raise SolveError("the objective or its gradient is not finite at the fit, so no chain can start.")
    total, done = warmup + draws, np.zeros(chains, int)

    def work(indices: Sequence[int]) -> list[Draws]:
        batch, legs = [chain(index, first) for index in indices], list[Any]()
        while len(legs) * _LEG < total and not lanes.cancelled.is_set():
            legs.append(advance(batch))
            batch = [each for each, _, _ in legs[-1]]
            if len(legs) == warmup // (2 * _LEG):
                batch = [
                    _remassed(each, np.concatenate([leg[place][2] for leg in legs]))
                    for place, each in enumerate(batch)
                ]
            done[indices] = min(len(legs) * _LEG, total)
            report(int(done.sum()), chains * total, np.nan)
        return [
            Draws(
                *(
                    np.concatenate(column)[warmup:total]
                    for column in zip(*(leg[place][1] for leg in legs), strict=True)
                )
            )
            for place in range(len(batch))
        ]

    return Draws(*map(np.stack, zip(*lanes.map(work, list(range(chains))), strict=True)))


def diagnostics_of(draws: Draws) -> dict[str, np.ndarray]:
    """Each entry's R-hat and bulk effective sample size, on ranks and split chains (Vehtari et al. 2021)."""
    return {name: np.reshape(each, -1) for name, each in _diagnostics(draws.x).items()}


@jax.jit
def _diagnostics(x: Array) -> dict[str, Array]:
    return {"r_hat": rhat(x), "ess": ess_bulk(x)}


def _posterior(
    problem: Problem, best: Run, uncertainty: Uncertainty, adjust: bool, tolerance: float
) -> _Posterior:
    """In coordinates where the normal approximation at the fit is the standard one."""
    (lower, upper, unit), root = problem.layout.box, uncertainty.precision_root(adjust)
    inflation = uncertainty.inflation if adjust else 1.0
    # A chain cannot start on a bound, which lies at infinity.
    margin = 0.5 / (
        np.linalg.norm(root, axis=1)
        + np.abs(uncertainty.gradient) / inflation
        + 2 / np.minimum(upper - lower, unit)
    )
    x = np.clip(best.x, lower + margin, upper - margin)
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    gap = np.where(has_lower | has_upper, np.minimum(x - lower, upper - x), unit) / unit
    beyond = np.where(has_lower, 1, -1) * (gap + np.log(-np.expm1(-gap)))
    kinds = [has_lower & has_upper, has_lower | has_upper]
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = np.select(kinds, [np.log((x - lower) / (upper - x)), beyond], x / unit)
        rate = np.select(kinds, [(x - lower) * (upper - x) / (upper - lower), -unit * np.expm1(-gap)], unit)
    # The map's own Jacobian confines a bounded entry, even if the data do not.
    confined = np.select(kinds, [0.3, 0.3 * np.exp(-gap) + 1e-6], 1e-6)
    triangle = np.linalg.qr(np.vstack([(root * rate[:, None]).T, np.diag(np.sqrt(confined))]), mode="r")
    return _Posterior(
        problem.full,
        problem.layout.box,
        best.x,
        np.asarray(best.objective),
        uncertainty.precision_root(adjust=False),
        root,
        np.asarray(inflation),
        centre,
        np.linalg.inv(triangle),
        np.asarray(tolerance),
    )


def _tuning(step_size: float) -> PyTree:
    state = dual_averaging_adaptation(_ACCEPTANCE)[0](step_size)
    return jax.tree.map(np.asarray, state._replace(log_step_size_avg=state.log_step_size))


def _remassed(chain: _Chain, visited: np.ndarray) -> _Chain:
    """Half way through the warm-up, blend the spread seen so far into the mass, and tune the step afresh."""
    mass = (_TRUST + len(visited) * visited.var(axis=0)) / (_TRUST + len(visited))
    return chain._replace(mass=mass, tuning=_tuning(float(np.exp(chain.tuning.log_step_size_avg))))


def _begin(posterior: _Posterior, u: Array) -> PyTree:
    return nuts.init(u, posterior.__call__)


def _advance(posterior: _Posterior, chain: _Chain) -> tuple[_Chain, Draws, Array]:
    kernel, (_, tune, _) = nuts.build_kernel(), dual_averaging_adaptation(_ACCEPTANCE)

    def transition(chain: _Chain, _: None) -> tuple[_Chain, tuple[Draws, Array]]:
        is_warming, tuning = chain.done < chain.warmup, chain.tuning
        step_size = jnp.exp(jnp.where(is_warming, tuning.log_step_size, tuning.log_step_size_avg))
        key = jax.random.fold_in(chain.key, chain.done)
        state, info = kernel(key, chain.state, posterior.__call__, step_size, chain.mass, _MOST_DOUBLINGS)
        tuned = tune(tuning, jnp.nan_to_num(info.acceptance_rate))
        tuning = jax.tree.map(lambda new, old: jnp.where(is_warming, new, old).astype(old.dtype), tuned, tuning)
        draw = Draws(
            posterior.point(state.position)[0], state.logdensity, info.is_divergent, info.num_integration_steps
        )
        return chain._replace(state=state, tuning=tuning, done=chain.done + 1), (draw, state.position)

    chain, (draws, visited) = lax.scan(transition, chain, length=_LEG)
    return chain, draws, visited
