"""Starts for a profile's fits, from the same profile on the search's coarse sample of the data.

A wide profile curves, so a start on a straight line takes several Jacobians of all the data. The coarse
profile is biased, but curves alike. So only its change from one point to the next is used.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxpde.inference.quantities import Quantity
from jaxpde.inference.walk import Walk
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.local import Status
from jaxpde.optimize.newton import BoundedNewton
from jaxpde.optimize.search import LOCAL_TOLERANCE
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes

_SHORT_STEP = 0.05  # in natural units: over less, a profile is taken to be straight
_ITERATIONS = 15


class CoarseProfiles:
    """It compiles nothing until a walk of a large problem takes a long step."""

    def __init__(self, problem: Problem, method: BoundedNewton, lanes: Lanes):
        self._problem, self._method, self._lanes = problem, method, lanes

    def starts(self, walks: Sequence[tuple[Quantity, Walk]]) -> list[np.ndarray]:
        """For each walk's trial."""
        starts = [walk.trial()[1] for _, walk in walks]
        lengths = [self._length(x - walk.points[-1].x) for x, (_, walk) in zip(starts, walks, strict=True)]
        places = [
            place
            for place, (quantity, _) in enumerate(walks)
            if quantity.entry is not None and lengths[place] > _SHORT_STEP
        ]
        if not places or not self._problem.surrogates:
            return starts
        chosen = [walks[place] for place in places]
        lasts = np.array([walk.points[-1].x for _, walk in chosen])
        before = self._fitted(chosen, lasts)
        bias = before - lasts
        after = self._fitted(chosen, np.array(starts)[places] + np.nan_to_num(bias))
        for place, x in zip(places, after - bias, strict=True):
            # A larger correction may lead into another valley. That of a failed fit is NaN.
            if self._length(x - starts[place]) <= lengths[place]:
                starts[place] = np.clip(x, *walks[place][1].box[:2])
        return starts

    def _fitted(self, walks: list[tuple[Quantity, Walk]], points: np.ndarray) -> np.ndarray:
        """The coarse optima nearest the `points`, with each walk's entry held there."""
        states, boxes = [], []
        for (quantity, walk), point in zip(walks, points, strict=True):
            x = np.clip(point, *walk.box[:2])
            states.append(self._descent.method.init(x, near_optimum=True))
            boxes.append(walk.box_holding(quantity.entry, x))
        ends = self._descent.run(states, boxes, LOCAL_TOLERANCE, lambda *_: None, 0, limit=_ITERATIONS)
        return np.array([np.where(end.status == Status.FAILED, np.nan, end.x) for end in ends])

    def _length(self, move: np.ndarray) -> float:
        return float(np.abs(move / self._problem.layout.box.unit).max())

    @cached_property
    def _descent(self) -> Descent:
        # Fewer values make the same move worth less.
        share = self._problem.surrogates[0].count / self._problem.full.count
        method = self._method.with_precision(float(share * self._method.converged_below))
        return Descent(self._problem, method, self._lanes)
