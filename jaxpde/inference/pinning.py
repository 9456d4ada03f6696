"""Fitting with one quantity held in place. An entry is pinned by its bounds, and a function by a spring."""

import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.inference.coarse_profiles import CoarseProfiles
from jaxpde.inference.quantities import Quantity
from jaxpde.inference.walk import ProfilePoint, Walk
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.local import Method, State, Status
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.newton import BoundedNewton
from jaxpde.optimize.search import LOCAL_TOLERANCE
from jaxpde.optimize.tightening import must_repeat, tightened
from jaxpde.problem.layout import Box, Values
from jaxpde.problem.parameter import Parameter
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes

_NEWTON_ITERATIONS = 60
_SOLVER_ERROR = 0.05  # of the threshold
_SCORING_GAIN = 100  # a score's tolerance is at least this many times tighter than the search's
_SCORING_ERROR = 0.002  # in deviance, for independent values
_SPRING = " spring"


class _Spring(eqx.Module):
    """A penalty that holds a quantity near a target. Wherever a fit settles, it is the best for that value.

    Three pinned entries say which quantity, from 1 or else none, and the target and the stiffness.
    """

    quantities: tuple[Quantity, ...] = eqx.field(static=True)

    def __call__(self, p: Values) -> Array:
        which, target, stiffness = p[_SPRING]
        branches = [lambda _: jnp.zeros(()), *(quantity.position for quantity in self.quantities)]
        return 0.5 * stiffness * (lax.switch(jnp.round(which).astype(int), branches, p) - target) ** 2


class PinnedFits:
    """The local method, compiled for these quantities. `inflation` says how little precision they need."""

    def __init__(
        self, problem: Problem, quantities: list[Quantity], method: Method, lanes: Lanes, inflation: float
    ):
        self.problem, self._tolerance, self._iterations = problem, LOCAL_TOLERANCE, 2**30
        self._inflation, self._scoring_gain = inflation, math.inf
        self._derived = [quantity for quantity in quantities if quantity.entry is None]
        self._extra = 3 if self._derived else 0  # the spring's entries, at the front of the search vector
        if self._derived:
            parameters = {_SPRING: Parameter(shape=3, start=(0, 1))} | problem.parameters
            problem = problem.replace(
                parameters=parameters, penalties=[*problem.penalties, _Spring(tuple(self._derived))]
            )
        self._coarse: CoarseProfiles | None = None
        if isinstance(method, BoundedNewton):
            # The step that promises so little is still taken, and leaves a far smaller error.
            method = method.with_precision(0.04 * inflation)
            self._iterations = _NEWTON_ITERATIONS
            self._coarse = CoarseProfiles(self.problem, method, lanes)
        self._descent = Descent(problem, method, lanes, surrogates=False)

    def refit(self, x: np.ndarray) -> Run:
        """The optimum nearest `x`, with nothing pinned."""
        start, box = self._with_spring(x, self.problem.layout.box, np.zeros(self._extra))
        (state,) = self._descend([self._descent.method.init(start, near_optimum=True)], [box])
        ((loss, penalty),) = self._descent.score([state.x])
        return Run(
            state.x[self._extra :], float(loss), float(penalty), Status(state.status), int(state.iterations)
        )

    def choose_scoring_tolerance(self, best: Run) -> None:
        """Spare the trials the tight tolerance, which takes most of their time, if `best` does not need it."""
        x = np.append(np.zeros(self._extra), best.x)
        (scores,) = self._descent.probe([x], tightened(self._tolerance, _SCORING_GAIN))
        error = self.problem.full.deviance_between(best.objective, sum(scores))
        self._scoring_gain = _SCORING_GAIN if abs(error) <= _SCORING_ERROR * self._inflation else math.inf

    def trials(
        self, walks: Sequence[tuple[Quantity, Walk]], root_of: Callable[[float], float]
    ) -> list[ProfilePoint]:
        """Each walk's trial, scored exactly. If the solver misled a fit, it and all later ones are tighter."""
        guesses = self._coarse.starts(walks) if self._coarse else [walk.trial()[1] for _, walk in walks]
        pinned = [self._pinned(*each, x) for each, x in zip(walks, guesses, strict=True)]
        starts, boxes = map(list, zip(*pinned, strict=True))
        goals, points, pending = [walk.goal for _, walk in walks], {}, list(range(len(walks)))
        while pending:
            states = {place: self._descent.method.init(starts[place], near_optimum=True) for place in pending}
            self._continue(states, pending, boxes, limit=self._iterations)
            # An unfinished fit must not end an interval.
            crossing = [place for place in pending if 1 <= root_of(states[place].value) / goals[place] < 1.2]
            self._continue(
                states, [place for place in crossing if states[place].status == Status.RUNNING], boxes
            )
            slack = [np.append(np.zeros(self._extra), state.x[self._extra :]) for state in states.values()]
            pending, scored = [], self._descent.probe(slack, tightened(self._tolerance, self._scoring_gain))
            for (place, state), scores in zip(states.items(), scored, strict=True):
                points[place], seen = self._point(walks[place][0], state, float(sum(scores)))
                exact, starts[place] = points[place].objective, state.x
                is_near = np.isfinite(exact) and min(root_of(exact), root_of(seen)) < 2 * goals[place]
                error = self.problem.full.deviance_between(exact, seen) if is_near else 0.0
                if must_repeat(self._tolerance, error, _SOLVER_ERROR * goals[place] ** 2):
                    pending.append(place)
            if pending:
                self._tolerance = tightened(self._tolerance)
        return [points[place] for place in range(len(walks))]

    def _point(self, quantity: Quantity, state: State, exact: float) -> tuple[ProfilePoint, float]:
        """Where a fit ended, and the objective that it saw there, without the spring's share."""
        x = state.x[self._extra :]
        position = quantity.locate(self.problem.layout.coordinates, x)[0]
        is_sound = np.isfinite(exact + position) and state.status != Status.FAILED
        stretch = 0.5 * state.x[2] * (position - state.x[1]) ** 2 if self._extra else 0
        return ProfilePoint(position, exact if is_sound else math.inf, x), state.value - stretch

    def _continue(self, states: dict[int, State], places: list[int], boxes: list[Box], **limit: int) -> None:
        ended = self._descend([states[place] for place in places], [boxes[place] for place in places], **limit)
        states.update(zip(places, ended, strict=True))

    def _descend(self, states: list[State], boxes: list[Box], **limit: int) -> list[State]:
        return self._descent.run(states, boxes, self._tolerance, lambda *_: None, -1, **limit)

    def _pinned(self, quantity: Quantity, walk: Walk, x: np.ndarray) -> tuple[np.ndarray, Box]:
        """The start and the box of a walk's trial, whose optimum is thought to be at `x`."""
        position, spring = walk.trial()[0], np.zeros(self._extra)
        if quantity.entry is not None:
            x[quantity.entry] = position
        else:
            # Stiff enough to land within a percent of the step, however steep the profile is at its threshold.
            unit = self.problem.full.likelihood_unit(walk.points[0].objective)
            spring[:] = 1 + self._derived.index(quantity), position, 100 * unit * (walk.goal / walk.step) ** 2
        return self._with_spring(x, walk.box_holding(quantity.entry, x), spring)

    @staticmethod
    def _with_spring(x: np.ndarray, box: Box, spring: np.ndarray) -> tuple[np.ndarray, Box]:
        return np.append(spring, x), Box(*map(np.append, (spring, spring, np.ones_like(spring)), box))
