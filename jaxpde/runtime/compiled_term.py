"""One experiment, compiled in two parts that meet at the prediction.

The model's part knows nothing of the data, and the likelihood's nothing of the model. So an edit of a model
compiles that model once, for the search, the scores and the standard errors alike. The likelihood depends on
the noise and on rounded sizes alone, and is shared by most problems.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.expansion import Linearisation, Quadratic, Scores, gauss_newton
from jaxpde.problem.noise import Noise
from jaxpde.problem.observations import Observations
from jaxpde.problem.padding import Padding
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.problem.term import Term, loss_of
from jaxpde.runtime.model_programs import ModelPrograms
from jaxpde.runtime.programs import Batching, Job, Program

# All in numbers of a prediction and its Jacobian.
# Below this the cost of a call matters, and above it a Jacobian that nobody needs costs more than compiling.
_SMALL = 2**19

_MOST_IN_TURN = 16

# How much of an expansion is computed. Each includes those before it.
_Wanted = Literal["value", "slopes", "curvature", "scores"]


class _Likelihood(eqx.Module):
    noise: Noise
    observations: Observations
    is_log: np.ndarray
    noise_names: tuple[str, ...] = eqx.field(static=True)
    wanted: _Wanted = eqx.field(static=True)
    for_search: bool = eqx.field(static=True)
    revision: str = eqx.field(static=True)


class _Measured(NamedTuple):
    natural: np.ndarray
    tolerance: float
    losses: np.ndarray
    predictions: AnyArray


class Expansion(NamedTuple):
    """A term at some points. Its `quadratic` is on the host, and the rest on the device, with padded lanes."""

    quadratic: Quadratic
    prediction: AnyArray
    jacobian: list[AnyArray]
    scores: Scores | None


class CompiledTerm:
    """A term's programs, each compiled when it is first needed.

    Methods take natural values, a row for each lane, and `is_log` says which are searched on a log scale. The
    model's light programs come first, and the others only where those fail. The search of a term that is
    `only_searched` computes no scores.
    """

    def __init__(
        self,
        term: Term,
        is_log: np.ndarray,
        width: int = 1,
        padding: Padding | None = None,
        *,
        only_searched: bool = False,
    ):
        self.term, self.varied_slots = term, term.varied_slots()
        self._is_log = is_log[self.varied_slots]
        footprint = max(padding.length, math.prod(padding.sizes.grid)) if padding else term.footprint
        numbers = footprint * (1 + term.passes.size)
        # A power of two, so that more models share a likelihood.
        in_turn = 2 ** int(math.log2(np.clip(_SMALL / numbers, 1, _MOST_IN_TURN)))
        self.batching = Batching(width) if width > 1 or term.passes.is_costly else Batching(in_turn, True)
        self.model = ModelPrograms(term, self.batching, padding)
        self.is_small = numbers < _SMALL
        # Where scores cost next to nothing, the search's likelihood also serves the standard errors.
        has_free_scores = self.is_small and not only_searched and not term.passes.is_costly
        self._search_wants: _Wanted = "scores" if has_free_scores else "curvature"
        self._latest: _Measured | None = None
        self._likelihoods: dict[tuple[_Wanted, bool], Program] = {}

    def search_programs(self) -> Iterator[Program]:
        """Those of `expansion`. Each is traced as it is asked for."""
        yield self.model.jacobian_program(light=True, to_steer=True)
        yield self._likelihood(self._search_wants, for_search=True)
        if self.term.passes.is_costly or self.term.suits_float32:
            yield self.model.value_program(light=True)

    def scoring_programs(self) -> Iterator[Program]:
        """Those of `measure`."""
        if self._jacobian_is_cheap:
            yield from self.search_programs()
        else:
            yield self.model.value_program(light=True)
            yield self._likelihood("value")

    def measure(
        self, natural: np.ndarray, tolerance: float, *, often: bool = False
    ) -> tuple[np.ndarray, AnyArray]:
        """Each lane's loss, and the flat predictions on the device.

        If it is asked `often`, thousands of times, even a small model is worth a program of the value alone.
        """
        losses, predictions = self._measure(natural, tolerance, often)
        if not often:
            self._latest = _Measured(natural.copy(), tolerance, losses.copy(), predictions)
        return losses, predictions

    def _measure(self, natural: np.ndarray, tolerance: float, often: bool) -> tuple[np.ndarray, AnyArray]:
        if not often and self._jacobian_is_cheap:
            quadratic, prediction, *_ = self.expansion(natural, tolerance)
            return quadratic.value, prediction
        likelihood = self._likelihood("value")

        def attempt(light: bool, natural: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
            with self.model.value_program(light).room():
                prediction = self.model.values(natural, tolerance, light=light)
                noise = likelihood.padded(natural[:, self.varied_slots[self.term.passes.size :]])
                losses = likelihood.launch(Linearisation(noise, prediction, []), len(natural))
                return np.asarray(losses), (prediction,)

        losses, (prediction,) = self._lightly(attempt, natural)
        return losses, prediction

    def prediction(self, natural: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
        """That of one point, shaped like the data, and its loss. One just measured is not solved again."""
        latest = self._latest
        if latest is not None and latest.tolerance == tolerance:
            # A value on its bound is given exactly, but was measured through its logarithm.
            lanes = np.flatnonzero(np.isclose(latest.natural, natural, rtol=1e-14, atol=0).all(axis=1))
            if lanes.size:
                flat = np.asarray(latest.predictions)[lanes[:1]]
                return self.model.shaped(flat), float(latest.losses[lanes[0]])
        losses, prediction = self.measure(natural[None], tolerance)
        return self.model.shaped(prediction), float(losses[0])

    def predictions(self, natural: np.ndarray, tolerance: float) -> Iterator[np.ndarray]:
        """Those of any number of points, shaped like the data. No loss is computed."""

        def attempt(light: bool, natural: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
            with self.model.value_program(light).room():
                flat = np.asarray(self.model.values(natural, tolerance, light=light))
            return flat[:, self.term.observations.chunks.position].sum(axis=(1, 2)), (flat,)

        for first in range(0, len(natural), self.batching.width):
            own = natural[first : first + self.batching.width]
            (flat,) = self._lightly(attempt, own)[1]
            yield from (self.model.shaped(lane[None]) for lane in flat[: len(own)])

    def expansion(
        self,
        natural: np.ndarray,
        tolerance: float,
        jacobian: list[AnyArray] | None = None,
        *,
        for_search: bool = True,
    ) -> Expansion:
        """The Gauss–Newton model of the loss, in the entries `varied_slots`.

        `for_search`, the Jacobian only has to steer. With a `jacobian` from points nearby, the value stays
        exact, the gradient is approximate, and there is no curvature.
        """
        wanted = "slopes" if jacobian is not None else self._search_wants if for_search else "scores"
        likelihood, model = self._likelihood(wanted, for_search), self.model

        def attempt(light: bool, natural: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
            program = (
                model.jacobian_program(light, for_search) if jacobian is None else model.value_program(light)
            )
            with program.room():
                if jacobian is None:
                    prediction, rows = model.linearised(natural, tolerance, light=light, to_steer=for_search)
                else:
                    prediction, rows = model.values(natural, tolerance, light=light), jacobian
                lanes = Linearisation(likelihood.padded(natural[:, self.varied_slots]), prediction, rows)
                packed, scores = likelihood.launch(lanes, len(natural))
                return np.asarray(packed), (prediction, rows, scores)

        packed, on_device = self._lightly(attempt, natural, in_place=jacobian is not None)
        size = len(self.varied_slots)
        curvature = packed[:, 1 + size :].reshape(len(packed), size, size) if jacobian is None else None
        return Expansion(Quadratic(packed[:, 0], packed[:, 1 : 1 + size], curvature), *on_device)

    def _lightly(
        self,
        attempt: Callable[[bool, np.ndarray], tuple[np.ndarray, PyTree]],
        natural: np.ndarray,
        *,
        in_place: bool = False,
    ) -> tuple[np.ndarray, PyTree]:
        """`attempt(light, natural)`, and again with `light` false for the lanes whose solve failed.

        It gives numbers on the host, and arrays that begin with the prediction and any Jacobian. Lanes that
        did not fail are left out of the second attempt, unless they must stay `in_place`.
        """
        numbers, arrays = attempt(True, natural)
        numbers = numbers[: len(natural)]
        if np.isfinite(numbers).all():
            return numbers, arrays
        is_solved = np.all([_is_finite(each)[: len(natural)] for each in jax.tree.leaves(arrays[:2])], axis=0)
        failed = np.flatnonzero(~is_solved & ~_is_finite(numbers))
        if not failed.size or not self.model.has_heavier_methods:
            return numbers, arrays
        again = attempt(False, natural if in_place else natural[failed])

        def mended(first: AnyArray, second: AnyArray) -> np.ndarray:
            whole = np.array(first)
            whole[failed] = np.asarray(second)[failed if in_place else slice(len(failed))]
            return whole

        return jax.tree.map(mended, (numbers, arrays), again)

    @cached_property
    def _jacobian_is_cheap(self) -> bool:
        """Whether the program with the Jacobian also serves where only the value is wanted."""
        passes = self.term.passes
        if not self.is_small or passes.is_costly or passes.mode == "reverse" or self.term.suits_float32:
            return False
        try:
            self.model.jacobian_program(light=True, to_steer=True)
        except NO_SUCH_MODE:
            return False
        return True

    def _likelihood(self, wanted: _Wanted, for_search: bool = False) -> Program:
        if (wanted, for_search) not in self._likelihoods:
            term, length = self.term, self.model.length
            # Only a kink is treated differently in a search.
            steers = for_search and not (term.noise.is_smooth or term.noise.is_discrete)
            shared = _Likelihood(
                term.noise,
                term.observations,
                self._is_log,
                term.noise_names,
                wanted,
                steers,
                term.revisions.noise,
            )
            rows = [] if wanted == "value" else term.passes.rows
            entries = _floats(sum(rows) + len(term.noise_names))
            lane = Linearisation(entries, _floats(length), [_floats(count, length) for count in rows])
            job = Job(_loss if wanted == "value" else _expand, shared, lane)
            self._likelihoods[wanted, for_search] = Program(job, self.batching)
        return self._likelihoods[wanted, for_search]


def _is_finite(lanes: AnyArray) -> np.ndarray:
    return np.isfinite(np.asarray(lanes)).reshape(len(lanes), -1).all(axis=1)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float64)


def _loss(likelihood: _Likelihood, model: Linearisation) -> Array:
    p = dict(zip(likelihood.noise_names, model.entries, strict=True))
    return loss_of(model.prediction, p, likelihood.noise, likelihood.observations)


def _expand(likelihood: _Likelihood, model: Linearisation) -> tuple[Array, Scores | None]:
    """The quadratic comes as one vector, since fetching an array costs as much as a small solve."""
    quadratic, scores = gauss_newton(
        likelihood.noise,
        likelihood.noise_names,
        likelihood.observations,
        likelihood.is_log,
        model,
        for_search=likelihood.for_search,
    )
    parts = quadratic[:2] if likelihood.wanted == "slopes" else quadratic
    return jnp.concatenate([part.ravel() for part in parts]), scores if likelihood.wanted == "scores" else None
