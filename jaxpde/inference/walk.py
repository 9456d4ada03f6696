"""One side of a profile: where to try next, and when it has ended.

A point's *root* is the square root of its rise in deviance. It is a straight line for a normal likelihood, so
steps are planned and the ends are interpolated in it.
"""

import dataclasses
import enum
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpde.problem.layout import Box

# Shares of the goal.
STRIDE, _LONGEST_STRIDE = 0.34, 0.7
_AIM, _OVERSHOOT = 1.03, 1.15

_GROWTH = 3.0
_NARROWEST = 0.02  # of the way so far
_MOST_TRIALS = 60


class End(enum.StrEnum):
    """Why a walk ended, in the words that a user reads."""

    CROSSED = "crossed"
    LOWER_BOUND = "it reaches its lower bound"
    UPPER_BOUND = "it reaches its upper bound"
    OTHER_BOUNDS = "the bounds of its parameters stop it"
    UNSOLVABLE = "the model cannot be solved further out"
    TRIAL_LIMIT = f"it did not rise in {_MOST_TRIALS} steps"
    TOO_FEW_VALUES = "too few values are left to estimate the noise"

    def __repr__(self) -> str:
        return repr(self.value)


class ProfilePoint(NamedTuple):
    """The best fit with a quantity at `position`."""

    position: float
    objective: float
    x: np.ndarray


@dataclasses.dataclass
class Walk:
    """A walk from the first of `points` to one `side`, until the root passes `goal` or the position `limit`.

    `heading` is how x moves with the position. `end` is `None` while it goes on.
    """

    side: int
    goal: float
    limit: float
    box: Box
    points: list[ProfilePoint]
    heading: np.ndarray
    step: float
    end: End | None = None
    _overshoot: tuple[float, float] | None = None  # the position and root of a trial that went too far
    _trials: int = 0

    def __post_init__(self) -> None:
        self._end_at_limit()

    @property
    def crossed(self) -> bool:
        return self.end is End.CROSSED

    def trial(self) -> tuple[float, np.ndarray]:
        """The next position, and a point to start its fit from."""
        last = self.points[-1]
        position = self.limit if self.step >= self._room else last.position + self.side * self.step
        return position, np.clip(last.x + self.heading * (position - last.position), *self.box[:2])

    def box_holding(self, entry: int | None, x: np.ndarray) -> Box:
        """Its box, with any `entry` pinned where `x` has it."""
        is_held = np.arange(len(x)) == entry
        return Box(np.where(is_held, x, self.box.lower), np.where(is_held, x, self.box.upper), self.box.unit)

    def take(self, point: ProfilePoint, root_of: Callable[[float], float]) -> None:
        """Go on to the trial's fit, or plan a shorter step if it rose too far or failed."""
        last, aimed = self.points[-1], self.trial()[0]
        before, root = root_of(last.objective), root_of(point.objective)
        planned, moved = abs(aimed - last.position), self.side * (point.position - last.position)
        rounding = 1e-12 * (1 + abs(last.position))
        is_forced = planned <= max(_NARROWEST * abs(last.position - self.points[0].position), rounding)
        self._trials += 1
        if root > min(before + _LONGEST_STRIDE * self.goal, _OVERSHOOT * self.goal) and not is_forced:
            self._overshoot = aimed, root
            self.step = planned * float(np.clip(self._wanted(before) / (root - before), 0.1, 0.7))
        elif math.isinf(root):
            self.end = End.UNSOLVABLE
        elif root < self.goal and moved < planned / 2:
            self.end = End.OTHER_BOUNDS
        else:
            self._advance(point, moved, before, root)
        if not self.end and self._trials >= _MOST_TRIALS:
            self.end = End.TRIAL_LIMIT

    def _advance(self, point: ProfilePoint, moved: float, before: float, root: float) -> None:
        if moved > 0:
            self.heading = (point.x - self.points[-1].x) / (self.side * moved)
        self.points.append(point)
        if root >= self.goal:
            self.end = End.CROSSED
            return
        self.step = moved * min(_GROWTH, self._wanted(root) / max(root - before, 1e-12))
        if self._overshoot is not None:
            gap = self.side * (self._overshoot[0] - point.position)
            if gap <= _NARROWEST * abs(point.position - self.points[0].position):
                # It may have been the fit that failed there, for want of a near start.
                self._overshoot, self.step = None, gap if gap > moved / 10 else self.step
            else:
                share = self._wanted(root) / max(self._overshoot[1] - root, 1e-12)
                self.step = min(self.step, gap * float(np.clip(share, 0.6, 1)))
        self._end_at_limit()

    def _wanted(self, root: float) -> float:
        left = _AIM * self.goal - root
        return left if left < 1.5 * STRIDE * self.goal else STRIDE * self.goal

    @property
    def _room(self) -> float:
        return self.side * (self.limit - self.points[-1].position)

    def _end_at_limit(self) -> None:
        if self._room <= 0:
            self.end = End.UPPER_BOUND if self.side > 0 else End.LOWER_BOUND
