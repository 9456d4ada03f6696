"""One experiment, compiled in two parts that meet at the prediction.

The model's part knows nothing of the data, and the likelihood's nothing of the model. So an edit of a model
compiles that model once, for the search, the scores and the standard errors alike. The likelihood depends on
the noise and on rounded sizes alone, and is shared by most problems.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.setting import FINEST_IN_FLOAT32, Setting
from jaxpde.problem.expansion import Linearisation, Quadratic, Scores, gauss_newton
from jaxpde.problem.experiment import Predict
from jaxpde.problem.noise import Noise
from jaxpde.problem.observations import Observations
from jaxpde.problem.sensitivity import NO_SUCH_MODE, Passes, differentiate
from jaxpde.problem.term import Term, loss_of, prediction_of
from jaxpde.runtime.programs import Batching, Job, Program

# All in numbers of a prediction and its Jacobian.
_NUMBERS_IN_A_CALL = 2**16  # below this, the cost of a call matters
_WORTH_A_VALUE_PROGRAM = 2**19  # above this, a Jacobian that nobody needs costs more than compiling
_MOST_SCORES_IN_SEARCH = 2**24

_MOST_IN_TURN = 16


class _Model(eqx.Module):
    """A model of its parameters' entries, whose flat prediction is padded to `size`."""

    predict: Predict
    setting: Setting
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    passes: Passes = eqx.field(static=True, default=Passes())
    roughly: bool = eqx.field(static=True, default=False)


class _Likelihood(eqx.Module):
    """`wanted` is how much of the expansion is computed: "gradient", "curvature" or "scores"."""

    noise: Noise
    observations: Observations
    is_log: np.ndarray
    noise_names: tuple[str, ...] = eqx.field(static=True)
    wanted: str = eqx.field(static=True, default="")
    for_search: bool = eqx.field(static=True, default=False)


class Expansion(NamedTuple):
    """A term at some points. Its `quadratic` is on the host, and the rest on the device, with padded lanes."""

    quadratic: Quadratic
    prediction: AnyArray
    jacobian: list[AnyArray]
    scores: Scores | None


class CompiledTerm:
    """A term's programs, each compiled when it is first needed.

    Methods take natural values, a row for each lane, and `is_log` says which are searched on a log scale. A
    model is solved with a light setting, and again with its own wherever that fails. The search of a term that
    is `only_searched` computes no scores.
    """

    def __init__(self, term: Term, is_log: np.ndarray, width: int = 1, *, only_searched: bool = False):
        self.term, self.varied_slots = term, term.varied_slots()
        self._slots = _own_slots(term)
        self._is_log = is_log[self.varied_slots]
        numbers = term.footprint * (1 + term.passes.size)
        # A power of two, so that more models share a likelihood.
        in_turn = 2 ** int(math.log2(np.clip(_NUMBERS_IN_A_CALL / numbers, 1, _MOST_IN_TURN)))
        self.batching = Batching(width) if width > 1 or term.passes.is_costly else Batching(in_turn, True)
        self._is_small = numbers < _WORTH_A_VALUE_PROGRAM
        self._search_gives = "curvature" if only_searched or numbers > _MOST_SCORES_IN_SEARCH else "scores"
        self._programs: dict[Any, Program] = {}

    def search_programs(self) -> list[Callable[[], Program]]:
        """What makes each program of `expansion`."""
        makers = [lambda: self._linearising(True, for_search=True), lambda: self._expanding(for_search=True)]
        if self.term.passes.is_costly or self.term.suits_float32:
            makers.append(lambda: self._predicting(True))
        return makers

    def scoring_programs(self) -> list[Callable[[], Program]]:
        """What makes each program of `measure`."""
        if self._jacobian_is_cheap:
            return self.search_programs()
        return [lambda: self._predicting(True), self._scoring]

    def measure(self, natural: np.ndarray, tolerance: float) -> tuple[np.ndarray, AnyArray]:
        """Each lane's loss, and the flat predictions on the device."""
        if self._jacobian_is_cheap:
            quadratic, prediction, *_ = self.expansion(natural, tolerance)
            return quadratic.value, prediction

        def attempt(light: bool, natural: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
            model, likelihood = self._predicting(light), self._scoring()
            with model.room():
                prediction = self._solve(model, natural, tolerance)
                noise = likelihood.padded(natural[:, self.varied_slots[self.term.passes.size :]])
                return np.asarray(likelihood.launch((noise, prediction), len(natural))), (prediction,)

        losses, (prediction,) = self._lightly(attempt, natural)
        return losses, prediction

    def prediction(self, natural: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
        """That of one point, shaped like the data, and its loss."""
        losses, prediction = self.measure(natural[None], tolerance)
        return _shaped(self.term, np.asarray(prediction)[0]), float(losses[0])

    def expansion(
        self,
        natural: np.ndarray,
        tolerance: float,
        jacobian: list[AnyArray] | None = None,
        *,
        for_search: bool = True,
    ) -> Expansion:
        """The Gauss–Newton model of the loss, in the entries `varied_slots`.

        `for_search`, the Jacobian only has to steer. It is then in single precision and on longer steps if the
        model `suits_float32`. With a `jacobian` from points nearby, the value stays exact, the gradient is
        approximate, and there is no curvature.
        """
        likelihood = self._expanding(for_search=for_search, with_curvature=jacobian is None)
        is_rough = for_search and self.term.suits_float32

        def attempt(light: bool, natural: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
            model = self._linearising(light, for_search) if jacobian is None else self._predicting(light)
            with model.room():
                if jacobian is not None:
                    prediction, rows = self._solve(model, natural, tolerance), jacobian
                elif is_rough:
                    rows = self._solve(model, natural, max(10 * tolerance, FINEST_IN_FLOAT32))[1]
                    prediction = self._solve(self._predicting(light), natural, tolerance)
                else:
                    prediction, rows = self._solve(model, natural, tolerance)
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
        """`attempt(light, natural)`, and again without the light setting for the lanes whose solve failed.

        It gives numbers on the host, and arrays that begin with the prediction and any Jacobian. Lanes that
        did not fail are left out of the second attempt, unless they must stay `in_place`.
        """
        numbers, arrays = attempt(True, natural)
        numbers = numbers[: len(natural)]
        if np.isfinite(numbers).all():
            return numbers, arrays
        is_solved = np.all([_is_finite(each)[: len(natural)] for each in jax.tree.leaves(arrays[:2])], axis=0)
        failed = np.flatnonzero(~is_solved & ~_is_finite(numbers))
        if not failed.size or not self._has_heavier_methods:
            return numbers, arrays
        again = attempt(False, natural if in_place else natural[failed])

        def mended(first: AnyArray, second: AnyArray) -> np.ndarray:
            whole = np.array(first)
            whole[failed] = np.asarray(second)[failed if in_place else slice(len(failed))]
            return whole

        return jax.tree.map(mended, (numbers, arrays), again)

    @cached_property
    def _has_heavier_methods(self) -> bool:
        return self.term.has_heavier_methods()

    @cached_property
    def _jacobian_is_cheap(self) -> bool:
        """Whether the program with the Jacobian also serves where only the value is wanted."""
        passes = self.term.passes
        if not self._is_small or passes.is_costly or passes.mode == "reverse" or self.term.suits_float32:
            return False
        try:
            self._linearising(True, for_search=True)
        except NO_SUCH_MODE:
            return False
        return True

    def _solve(self, model: Program, natural: np.ndarray, tolerance: float) -> PyTree:
        lanes = np.column_stack([natural[:, self._slots], np.full(len(natural), tolerance)])
        return model.launch(model.padded(lanes), len(natural))

    def _predicting(self, light: bool) -> Program:
        return self._program(("prediction", light), lambda: _model_job(_predict, self.term, light))

    def _linearising(self, light: bool, for_search: bool) -> Program:
        def job() -> Job:
            job = _model_job(_linearise, self.term, light)
            is_rough = for_search and self.term.suits_float32
            model = dataclasses.replace(
                job.shared,
                setting=job.shared.setting.astype(np.float32) if is_rough else job.shared.setting,
                passes=self.term.passes,
                roughly=for_search and self.term.passes.mode == "reverse",
            )
            return job._replace(shared=model)

        return self._program(("jacobian", light, for_search), job)

    def _scoring(self) -> Program:
        def job() -> Job:
            lane = _floats(len(self.term.noise_names)), _floats(self.term.observations.padded_size)
            return Job(_loss, self._likelihood(), lane)

        return self._program("loss", job)

    def _expanding(self, *, for_search: bool, with_curvature: bool = True) -> Program:
        def job() -> Job:
            size, noise = self.term.observations.padded_size, self.term.noise
            rows = [_floats(count, size) for count in self.term.passes.rows]
            likelihood = self._likelihood(
                wanted=(self._search_gives if for_search else "scores") if with_curvature else "gradient",
                for_search=for_search and not (noise.is_smooth or noise.is_discrete),
            )
            return Job(_expand, likelihood, Linearisation(_floats(len(self.varied_slots)), _floats(size), rows))

        return self._program(("expansion", for_search, with_curvature), job)

    def _likelihood(self, **options: Any) -> _Likelihood:
        term = self.term
        return _Likelihood(term.noise, term.observations, self._is_log, term.noise_names, **options)

    def _program(self, key: Any, job: Callable[[], Job]) -> Program:
        if key not in self._programs:
            self._programs[key] = Program(job(), self.batching)
        return self._programs[key]


def prediction_alone(term: Term, natural: np.ndarray, tolerance: float) -> np.ndarray:
    """That of a term of which nothing else is asked, at one point. It compiles the least."""

    def solved(light: bool) -> np.ndarray:
        lane = np.append(natural[_own_slots(term)], tolerance)
        return Program(_model_job(_predict, term, light), Batching())([lane])[0]

    flat = solved(True)
    if not np.isfinite(flat[term.observations.chunks.position]).all() and term.has_heavier_methods():
        flat = solved(False)
    return _shaped(term, flat)


def _is_finite(lanes: AnyArray) -> np.ndarray:
    return np.isfinite(lanes).reshape(len(lanes), -1).all(axis=1)


def _shaped(term: Term, flat: np.ndarray) -> np.ndarray:
    shape = term.trace()[1].shape
    return flat[: math.prod(shape)].reshape(shape)


def _own_slots(term: Term) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(slots.ravel() for slots in term.slots.values())])


def _model_job(function: Callable[..., PyTree], term: Term, light: bool) -> Job:
    shapes = tuple((name, slots.shape) for name, slots in term.slots.items())
    setting = term.setting.lightened() if light else term.setting
    model = _Model(term.predict, setting, shapes, term.observations.padded_size)
    return Job(function, model, _floats(_own_slots(term).size + 1), term.passes.is_costly)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float64)


def _named(model: _Model, lane: Array) -> dict[str, Array]:
    p, first = {}, 0
    for name, shape in model.shapes:
        p[name] = lane[first : first + math.prod(shape)].reshape(shape)
        first += math.prod(shape)
    return p


def _flat_prediction(model: _Model, p: dict[str, Array], tolerance: Array) -> Array:
    flat = prediction_of(model.predict, p, model.setting, tolerance).ravel()
    return jnp.pad(flat, (0, model.size - flat.size))


def _predict(model: _Model, lane: Array) -> Array:
    """A lane holds the parameters' entries, and then the tolerance."""
    return _flat_prediction(model, _named(model, lane), lane[-1])


def _linearise(model: _Model, lane: Array) -> tuple[Array, list[Array]]:
    return differentiate(
        lambda p: _flat_prediction(model, p, lane[-1]), _named(model, lane), model.passes, roughly=model.roughly
    )


def _loss(likelihood: _Likelihood, lane: tuple[Array, Array]) -> Array:
    p = dict(zip(likelihood.noise_names, lane[0], strict=True))
    return loss_of(lane[1], p, likelihood.noise, likelihood.observations)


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
    parts = quadratic[:2] if likelihood.wanted == "gradient" else quadratic
    return jnp.concatenate([part.ravel() for part in parts]), scores if likelihood.wanted == "scores" else None
