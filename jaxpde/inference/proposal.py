"""Learning what to propose, by adaptive multiple importance sampling (Cornuet et al. 2012).

Each round draws from a mixture, and fits the next one to all the points so far. A part of the mixture is fitted
to a power of the density below 1. There the tails weigh much more, so they are found and followed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from jaxpde.inference.mixture import (
    Mixture,
    blended,
    fitted_mixture,
    normalised,
    round_mixture,
)
from jaxpde.runtime.lanes import Lanes

_POWER = 0.4
_SHARES = 0.75, 0.25  # of the parts that follow the density and its power
_GIVEN_SHARE = 0.25
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 12
_JUDGED_ROUNDS = 3  # one may be lucky, and miss where the mixture is too thin
_CORRELATION_TIME = 1.1  # in draws
_MOST_STEPS = 40  # for each draw. NUTS costs about as much at its best.


class Proposal(NamedTuple):
    """After `steps` proposals from the `mixture`, a chain has all but forgotten where it was."""

    mixture: Mixture
    steps: int


class _Pilot(NamedTuple):
    """All the `points` so far, which came from `source`, and the `mixture` that was fitted to them.

    `steps` has what each round's mixture would have needed.
    """

    mixture: Mixture
    source: Mixture
    points: np.ndarray
    log_density: np.ndarray
    steps: np.ndarray


def learn_proposal(
    log_density: Callable[[np.ndarray], np.ndarray], given: Mixture, seed: int, lanes: Lanes, task: PyTree
) -> Proposal | None:
    """Starting from the standard normal. It is `None` if no mixture follows the density well enough.

    The mixture that is `given` stays a part of every round's, and of the proposal.
    """
    size = given.centres.shape[1]
    count = 300 + 40 * size

    def whole(learnt: Mixture) -> Mixture:
        return blended([learnt, given], [1 - _GIVEN_SHARE, _GIVEN_SHARE])

    def goes_on(steps: np.ndarray) -> bool:
        is_good = len(steps) >= _FEWEST_ROUNDS and steps[-_JUDGED_ROUNDS:].max() <= 6 + size
        return not is_good and len(steps) < _MOST_ROUNDS

    def one_round(pilot: _Pilot) -> _Pilot:
        rounds = len(pilot.steps) + 1
        random = np.random.default_rng([seed, rounds])
        fresh = whole(pilot.mixture).draw(count, random)
        points = np.concatenate([pilot.points, fresh])
        target = np.concatenate([pilot.log_density, log_density(fresh)])
        if np.isfinite(target[-count:]).sum() < count / 10:
            return pilot._replace(steps=np.full(_MOST_ROUNDS, _MOST_STEPS + 1))
        source = pilot.mixture
        if rounds > 1:
            source = blended([pilot.source, source], [1 - 1 / rounds, 1 / rounds])
        drawn, proposed = (whole(each).log_density(points) for each in (source, pilot.mixture))

        # A mixture is judged before it is fitted again, so by points that it has not seen too.
        steps = np.append(pilot.steps, _steps_needed(target - drawn, proposed - drawn))
        if not goes_on(steps):
            return pilot._replace(steps=steps)
        parts = [fitted_mixture(points, power * target - drawn, random) for power in (1, _POWER)]
        return _Pilot(blended(parts, _SHARES), source, points, target, steps)

    first = blended([round_mixture(size, power**-0.5) for power in (1, _POWER)], _SHARES)
    pilot = _Pilot(first, first, np.zeros((0, size)), np.zeros(0), np.zeros(0, int))
    pilot = lanes.run_checkpointed((task, given, seed), pilot, one_round, lambda pilot: goes_on(pilot.steps))
    steps = int(pilot.steps[-_JUDGED_ROUNDS:].max())
    return Proposal(whole(pilot.mixture), steps) if steps <= _MOST_STEPS else None


def _steps_needed(to_target: np.ndarray, to_proposal: np.ndarray) -> int:
    """From the logarithms of the weights that turn some points into draws of the target, and of the proposal.

    A chain lingers where the target is high beside the proposal, and those stays make its correlation time.
    """
    order = np.argsort(to_target - to_proposal)
    target, proposal = normalised(to_target)[order], normalised(to_proposal)[order]
    # A move to a later point is always accepted, and one to an earlier point by the ratio of their ratios.
    earlier, later = np.cumsum(target), 1 - np.cumsum(proposal)
    leaving = later + earlier * proposal / np.maximum(target, 1e-300)
    staying = np.clip(1 - leaving, 0, 1 - 1e-12) ** np.arange(1, _MOST_STEPS + 1)[:, None]
    times = np.sum(target * (1 + staying) / (1 - staying), axis=1)
    return 1 + int(np.count_nonzero(times > _CORRELATION_TIME))
