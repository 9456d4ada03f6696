"""Metropolis–Hastings chains whose proposals do not depend on where the chain is.

They need the objective's value alone, and take it in batches from the host. On a large image the proposals are
first sifted on a cubic guide, and the survivor is then accepted or not on all the data. That is Liu's surrogate
transition, and leaves the posterior exact.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from jaxpde import __version__
from jaxpde.inference.cubic import Cubic, corrected, points_needed, uncorrected
from jaxpde.inference.draws import DRAWS_PER_CALL, Draws, Plan, draw_chains
from jaxpde.inference.mixture import Mixture, normalised, round_mixture
from jaxpde.inference.posterior import GUIDE_ERROR, PROBES, Posterior
from jaxpde.inference.proposal import Proposal, learn_proposal
from jaxpde.inference.ridges import mixture_along_ridges
from jaxpde.optimize.descent import Report
from jaxpde.problem.expansion import Quadratic
from jaxpde.problem.problem import Problem
from jaxpde.runtime.evaluator import Evaluator, evaluator_of
from jaxpde.runtime.lanes import Lanes

_POINTS_PER_CALL = 16
_CANDIDATES = 100  # for each point that is picked to fit or to test a guide
_WIDE = 2.0  # in standard deviations
_FAR = 8.0  # the same
_NEGLIGIBLE, _UNDERRATED = 11.0, 1.0  # in log-density: below the fit's, and above the guide's
_PLAUSIBLE = 2.0  # in the proposal's log-density below that of the chain's own point
_DRAWS_PER_UNGUIDED = 50  # one so often passes the guide by, and can reach what it wrongly rules out


class Kernel(NamedTuple):
    """What moves a chain."""

    proposal: Proposal
    guide: Cubic | None = None


class _Point(NamedTuple):
    """Where a chain is, with three log-densities: the posterior's, the guide's and the proposal's."""

    u: np.ndarray
    true: float
    guided: float
    proposed: float


class _Chain(NamedTuple):
    seed: int
    number: int
    done: int
    point: _Point


class _Target(NamedTuple):
    """What a worker is sent. Its functions take search vectors as rows."""

    evaluator: Evaluator
    posterior: Posterior

    def values(self, x: np.ndarray) -> np.ndarray:
        tolerance = float(self.posterior.tolerance)
        return np.concatenate(
            [np.add(*self.evaluator.parts(own, tolerance, often=True)) for own in self._cut(x)]
        )

    def values_and_gradients(self, x: np.ndarray) -> np.ndarray:
        return np.array([np.append(model.value, model.gradient) for model in map(self._expansion, x)])

    def ridges(self) -> tuple[Mixture | None]:
        """The mixture along them, if they can be followed. A worker cannot answer with a bare `None`."""
        posterior, to_u = self.posterior, np.linalg.inv(self.posterior.whitener)
        with np.errstate(all="ignore"):
            found = mixture_along_ridges(partial(posterior.expansion, self._expansion), posterior.centre)
        if found is None:
            return (None,)
        return (Mixture(found.shares, (found.centres - posterior.centre) @ to_u.T, to_u @ found.roots),)

    def log_density(self, objective: Callable[[np.ndarray], np.ndarray], u: np.ndarray) -> np.ndarray:
        """It is −∞ where the `objective` has no value."""
        with np.errstate(invalid="ignore", over="ignore"):
            log_density = self.posterior.log_density(objective, u)
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def _expansion(self, x: np.ndarray) -> Quadratic:
        shares = self.evaluator.shares(x[None], float(self.posterior.tolerance))[0]
        return Quadratic(*(part[0] for part in self.evaluator.total(x[None], shares)))

    def _cut(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, range(self.evaluator.capacity, len(x), self.evaluator.capacity))


class Metropolis:
    """The sampler of one posterior. It learns a `Kernel`, which all chains share, and then runs them."""

    def __init__(self, problem: Problem, posterior: Posterior, lanes: Lanes, plan: Plan):
        self._lanes, self._plan, self._size = lanes, plan, problem.n_parameters
        self._target = _Target(evaluator_of(problem, problem.full, lanes.width), posterior)
        self._call = lanes.caller(self._target)
        numbers = dataclasses.replace(posterior, objective=None)  # type: ignore[arg-type]
        self._task = __version__, self._target.evaluator, numbers

    def kernel(self) -> Kernel | None:
        """It is `None` if no proposal follows the posterior well enough."""
        (ridges,) = self._call(_Target.ridges)
        if ridges is None:
            return None
        proposal = self._proposal(partial(self._in_parallel, _Target.values), ridges, self._task)
        return Kernel(proposal) if proposal else None

    def guided_kernel(self, gradient: np.ndarray) -> Kernel | None:
        """The same with a cubic, which must follow it too. `gradient` is the log-likelihood's at the fit.

        Where that would hide a plateau, no guide will do, and this is the plain `kernel`.
        """
        posterior = self._target.posterior
        unit, root = posterior.objective.likelihood_unit(posterior.least), posterior.textbook_root
        wide = round_mixture(self._size, _WIDE)
        guide = uncorrected(posterior.best, Quadratic(posterior.least, unit * gradient, unit * root @ root.T))
        if not (proposal := self._proposal(guide.values, wide, (self._task, guide))):
            return None
        x = np.asarray(posterior.point(self._picked(guide, proposal, points_needed(self._size)))[0])
        found = self._checkpointed(_Target.values_and_gradients, x)
        if not np.isfinite(found).all():
            return None
        guide = corrected(guide, x, found[:, 0], found[:, 1:])
        if self._hides_plateau(guide):
            return self.kernel()
        if not (proposal := self._proposal(guide.values, wide, (self._task, guide))):
            return None
        probes = self._picked(guide, proposal, PROBES)
        true, guided = self._true(probes), self._target.log_density(guide.values, probes)
        if not np.isfinite(true).all() or np.std(true - guided) > GUIDE_ERROR:
            return None
        # The guide costs next to nothing, so each draw takes more of its steps.
        return Kernel(proposal._replace(steps=2 * proposal.steps), guide)

    def run(self, kernel: Kernel, report: Report) -> Draws:
        """The draws as chains × draws. Each chain starts at the fit, and its first few draws are dropped."""
        target, plan, origin = self._target, self._plan, np.zeros((1, self._size))
        true = self._true(origin)
        guided = target.log_density(kernel.guide.values, origin) if kernel.guide else true
        start = _Point(origin[0], true[0], guided[0], kernel.proposal.mixture.log_density(origin)[0])
        return draw_chains(
            self._lanes,
            report,
            plan._replace(warmup=DRAWS_PER_CALL),
            (self._task, kernel),
            [_Chain(plan.seed, number, 0, start) for number in range(plan.chains)],
            lambda chains: [self._call(_advance, kernel, chain) for chain in chains],
            self._size,
        )

    def _proposal(
        self, objective: Callable[[np.ndarray], np.ndarray], given: Mixture, task: PyTree
    ) -> Proposal | None:
        log_density = partial(self._target.log_density, objective)
        return learn_proposal(log_density, given, self._plan.seed, self._lanes, task)

    def _true(self, u: np.ndarray) -> np.ndarray:
        return self._target.log_density(partial(self._checkpointed, _Target.values), u)

    def _hides_plateau(self, guide: Cubic) -> bool:
        """Whether the posterior is still high, far out along some entry, where the guide's is lower."""
        whitener = self._target.posterior.whitener
        axes = _FAR * whitener / np.linalg.norm(whitener, axis=1, keepdims=True)
        u = np.vstack([np.zeros(self._size), axes, -axes])
        true, guided = self._true(u), self._target.log_density(guide.values, u)
        return bool(np.any((true > true[0] - _NEGLIGIBLE) & (true > guided + _UNDERRATED)))

    def _picked(self, guide: Cubic, proposal: Proposal, count: int) -> np.ndarray:
        """Some draws from the guide's posterior, by importance resampling."""
        random = np.random.default_rng([self._plan.seed, count, 1])
        u = proposal.mixture.draw(_CANDIDATES * count, random)
        weights = normalised(self._target.log_density(guide.values, u) - proposal.mixture.log_density(u))
        return random.choice(u, count, replace=False, p=weights)

    def _in_parallel(self, function: Callable[[_Target, np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        # The batches are fixed, so that the number of cores or workers cannot change a result.
        size = max(_POINTS_PER_CALL, self._lanes.width)
        batches = np.split(x, range(size, len(x), size))
        return np.concatenate(
            self._lanes.map(lambda own: [self._call(function, each) for each in own], batches)
        )

    def _checkpointed(self, function: Callable[[_Target, np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        task = self._task, function.__name__, x
        return self._lanes.run_checkpointed(
            task, np.zeros(0), lambda _: self._in_parallel(function, x), lambda found: not found.size
        )


def _advance(target: _Target, kernel: Kernel, chain: _Chain) -> tuple[_Chain, Draws]:
    (mixture, steps), guide = kernel
    random = np.random.default_rng([chain.seed, chain.number, chain.done, 1])
    u = mixture.draw(DRAWS_PER_CALL * steps, random)
    steering = target.log_density((guide or target).values, u)
    # Under a guide, the true density is found only for a point that survives.
    offers = list(map(_Point, u, steering, steering, mixture.log_density(u)))

    def is_accepted(log_ratio: float) -> bool:
        return bool(-random.exponential() < log_ratio)

    def evaluated(point: _Point) -> _Point:
        return point._replace(true=target.log_density(target.values, point.u[None])[0])

    def sifted(point: _Point, own: list[_Point]) -> _Point:
        for offer in own:
            if is_accepted(offer.guided - offer.proposed - (point.guided - point.proposed)):
                point = offer
        return point

    def transition(point: _Point, own: list[_Point], done: int) -> tuple[_Point, list[_Point]]:
        """The next point, and the offers whose true density was found."""
        if guide is None:
            return sifted(point, own), own
        if done % _DRAWS_PER_UNGUIDED == 0:
            offer = evaluated(own[0])
            log_ratio = offer.true - offer.proposed - (point.true - point.proposed)
        else:
            if (offer := sifted(point, own)) is point:
                return point, []
            offer = evaluated(offer)
            log_ratio = offer.true - offer.guided - (point.true - point.guided)
        return offer if is_accepted(log_ratio) else point, [offer]

    point, points, failures = chain.point, [], []
    for place in range(DRAWS_PER_CALL):
        with np.errstate(invalid="ignore"):
            point, tried = transition(point, offers[place * steps : (place + 1) * steps], chain.done + place)
        points.append(point)
        # A solve that fails far out in a tail hides nothing.
        failed = [each.proposed for each in tried if each.true == -np.inf]
        failures.append(max(failed, default=-np.inf) > point.proposed - _PLAUSIBLE)
    draws = Draws(
        target.posterior.point(np.array([each.u for each in points]))[0],
        np.array([each.true for each in points]),
        np.array(failures),
        np.full(DRAWS_PER_CALL, steps),
    )
    return chain._replace(done=chain.done + DRAWS_PER_CALL, point=point), draws
