"""The programs of one experiment's model. They know nothing of its data or its noise."""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.setting import FINEST_IN_FLOAT32, Setting
from jaxpde.problem.experiment import Predict
from jaxpde.problem.padding import Padding, padded
from jaxpde.problem.sensitivity import Passes, differentiate
from jaxpde.problem.term import Term, prediction_of
from jaxpde.runtime.programs import Batching, Job, Program, cores

_RECENT = 4  # predictions that are kept for each core


class _Model(eqx.Module):
    """A model of its parameters' entries. Its flat prediction is taken from `places`, or padded to `length`."""

    predict: Predict
    setting: Setting
    places: np.ndarray | None
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    length: int = eqx.field(static=True)
    revision: str = eqx.field(static=True)
    passes: Passes = eqx.field(static=True, default=Passes())
    roughly: bool = eqx.field(static=True, default=False)


class ModelPrograms:
    """A term's flat prediction and its Jacobian, at natural values with a row for each lane.

    A `light` program has the solvers' light methods and any `padding`. It gives NaN where those do not
    suffice. Each program is compiled when it is first run, and its results stay on the device.
    """

    def __init__(self, term: Term, batching: Batching = Batching(), padding: Padding | None = None):  # noqa: B008
        self.term, self.batching, self.padding = term, batching, padding
        self.length = padding.length if padding else term.observations.padded_size
        self._padded = padded(term, padding) if padding else None
        self._slots = np.concatenate([np.zeros(0, int), *(slots.ravel() for slots in term.slots.values())])
        self._programs: dict[tuple[bool, ...], Program] = {}

    @cached_property
    def has_heavier_methods(self) -> bool:
        """Whether a program that is not light could succeed where a light one fails."""
        term = self.term
        return self.padding is not None or str(term.trace(light=False)[0]) != str(term.trace()[0])

    def values(self, natural: np.ndarray, tolerance: float, *, light: bool) -> AnyArray:
        if not self.term.suits_float32:
            return self._launch(self.value_program(light), natural, tolerance)
        # Its Jacobian comes without a value, and is asked for at a point that was just tried.
        return self._recent_values(natural.tobytes(), len(natural), tolerance, light)

    @cached_property
    def _recent_values(self) -> Callable[[bytes, int, float, bool], AnyArray]:
        @lru_cache(_RECENT * cores())
        def values(natural: bytes, lanes: int, tolerance: float, light: bool) -> AnyArray:
            return self._launch(self.value_program(light), np.frombuffer(natural).reshape(lanes, -1), tolerance)

        return values

    def linearised(
        self, natural: np.ndarray, tolerance: float, *, light: bool, to_steer: bool
    ) -> tuple[AnyArray, list[AnyArray]]:
        """The prediction and the Jacobian.

        One that is only `to_steer` is in single precision and on longer steps, if the model `suits_float32`.
        """
        program = self.jacobian_program(light, to_steer)
        if not (to_steer and self.term.suits_float32):
            return self._launch(program, natural, tolerance)
        _, jacobian = self._launch(program, natural, max(10 * tolerance, FINEST_IN_FLOAT32))
        return self.values(natural, tolerance, light=light), jacobian

    def prediction(self, natural: np.ndarray, tolerance: float) -> np.ndarray:
        """That at one point, shaped like the data. It compiles the value alone."""
        with self.value_program(True).room():
            flat = np.asarray(self.values(natural[None], tolerance, light=True))
        if not np.isfinite(flat[0, self.term.observations.chunks.position]).all() and self.has_heavier_methods:
            flat = self.values(natural[None], tolerance, light=False)
        return self.shaped(flat)

    def shaped(self, flat: AnyArray) -> np.ndarray:
        """The first lane of flat predictions, shaped like the data."""
        return np.asarray(flat)[0, : math.prod(self._shape)].reshape(self._shape)

    def value_program(self, light: bool) -> Program:
        if (light,) not in self._programs:
            self._programs[light,] = self._program(_predict, self._model(light))
        return self._programs[light,]

    def jacobian_program(self, light: bool, to_steer: bool) -> Program:
        if (light, to_steer) not in self._programs:
            model, passes = self._model(light), self.term.passes
            model = dataclasses.replace(model, passes=passes, roughly=to_steer and passes.mode == "reverse")
            if to_steer and self.term.suits_float32:
                model = dataclasses.replace(model, setting=model.setting.astype(np.float32))
            self._programs[light, to_steer] = self._program(_linearise, model)
        return self._programs[light, to_steer]

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return self.term.trace()[1].shape

    def _model(self, light: bool) -> _Model:
        term, places = self._padded if light and self._padded else (self.term, None)
        shapes = tuple((name, slots.shape) for name, slots in term.slots.items())
        return _Model(
            term.predict,
            term.setting.lightened() if light else term.setting,
            places,
            shapes,
            self.length,
            term.revisions.model,
        )

    def _program(self, function: Any, model: _Model) -> Program:
        lane = jax.ShapeDtypeStruct((self._slots.size + 1,), np.float64)
        return Program(Job(function, model, lane, self.term.passes.is_costly), self.batching)

    def _launch(self, program: Program, natural: np.ndarray, tolerance: float) -> PyTree:
        """A lane holds the parameters' entries, and then the tolerance."""
        lanes = np.full((len(natural), self._slots.size + 1), tolerance)
        lanes[:, :-1] = natural[:, self._slots]
        return program.launch(program.padded(lanes), len(natural))


def _named(model: _Model, lane: Array) -> dict[str, Array]:
    p, first = {}, 0
    for name, shape in model.shapes:
        p[name] = lane[first : first + math.prod(shape)].reshape(shape)
        first += math.prod(shape)
    return p


def _flat_prediction(model: _Model, p: dict[str, Array], tolerance: Array) -> Array:
    flat = prediction_of(model.predict, model.revision, p, model.setting, tolerance).ravel()
    if model.places is None:
        return jnp.pad(flat, (0, model.length - flat.size))
    return flat.at[model.places].get(mode="promise_in_bounds")


def _predict(model: _Model, lane: Array) -> Array:
    return _flat_prediction(model, _named(model, lane), lane[-1])


def _linearise(model: _Model, lane: Array) -> tuple[Array, list[Array]]:
    return differentiate(
        lambda p: _flat_prediction(model, p, lane[-1]), _named(model, lane), model.passes, roughly=model.roughly
    )
