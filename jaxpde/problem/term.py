"""One experiment's share of the objective, with its gradient and curvature."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpde.numerics.arrays import AnyArray, join_static, split_static
from jaxpde.numerics.failures import errors_as_nan
from jaxpde.numerics.setting import FINEST_IN_FLOAT32, Setting
from jaxpde.problem.experiment import Predict
from jaxpde.problem.noise import Noise
from jaxpde.problem.observations import Chunk, Observations
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.sensitivity import NO_SUCH_MODE, Passes, differentiate, varied_entries


class Quadratic(NamedTuple):
    """A second-order model of a function around a point."""

    value: Float[Array, ""]
    gradient: Float[Array, " n"]
    curvature: Float[Array, "n n"]

    @staticmethod
    def zero(size: int) -> "Quadratic":
        parts: Any = (np.zeros((size,) * axes) for axes in range(3))
        return Quadratic(*parts)


class Scores(NamedTuple):
    """What each value adds to the gradient.

    `slopes` are its loss differentiated by its location, and then by each of the noise's parameters. `bends`
    is the second derivative by the location. `rows` are the location's derivatives by the model's parameters.
    """

    slopes: AnyArray  # chunks × (1 + the noise's parameters) × values
    bends: AnyArray  # chunks × values
    rows: AnyArray  # chunks × the model's parameters × values


def expansion(function: Callable[[Array], Array], x: Array) -> Quadratic:
    """The exact second-order model."""

    def gradient(x: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slope = jax.value_and_grad(function)(x)
        return slope, (value, slope)

    curvature, (value, slope) = jax.jacfwd(gradient, has_aux=True)(x)
    return Quadratic(value, slope, curvature)


class Term(eqx.Module):
    """An experiment at one fidelity. `slots` finds its parameters among the problem's natural values."""

    predict: Predict
    noise: Noise
    setting: Setting
    observations: Observations
    slots: dict[str, np.ndarray]
    noise_names: tuple[str, ...] = eqx.field(static=True)
    passes: Passes = eqx.field(static=True, default=Passes())

    @property
    def suits_float32(self) -> bool:
        return getattr(self.predict, "suits_float32", False)

    def parameters(self, natural: Array) -> dict[str, Array]:
        return {name: natural[slots] for name, slots in self.slots.items()}

    def prediction(self, p: dict[str, Array], tolerance: Array) -> Array:
        setting = eqx.tree_at(lambda setting: setting.tolerance, self.setting, tolerance)
        return _predict(p, *split_static((self.predict, setting)))

    def trace(self) -> tuple[Any, jax.ShapeDtypeStruct]:
        """The jaxpr of the prediction, whose first inputs are the parameters, and the shape of its result."""
        p = {name: np.zeros(slots.shape) for name, slots in self.slots.items()}
        traced = _predict.trace(p, *split_static((self.predict, self.setting)))
        return traced.jaxpr.jaxpr, traced.out_info

    def has_forward_mode(self) -> bool:
        """Whether JAX can trace the Jacobian that `passes` ask for."""
        p = {name: np.zeros(slots.shape) for name, slots in self.slots.items()}
        predict = partial(self.prediction, tolerance=jnp.asarray(self.setting.tolerance))
        try:
            jax.eval_shape(lambda p: differentiate(predict, p, self.passes), p)
        except NO_SUCH_MODE:
            return False
        return True

    def value(self, natural: Array, tolerance: Array) -> Array:
        p = self.parameters(natural)
        if self.passes.mode == "forward":
            return _loss_in_forward_mode(p, term=self, tolerance=tolerance)
        return self.loss(p, tolerance)

    def loss(self, p: dict[str, Array], tolerance: Array) -> Array:
        moving = self._location(self.prediction(p, tolerance)), {name: p[name] for name in self.noise_names}
        return _total_loss(moving, noise=self.noise, observations=self.observations) + self._constant()

    def outlier_probability(self, p: dict[str, Array], prediction: Array) -> Array:
        """Each value's probability of being an outlier, and NaN where it is not used."""
        noise, observations = self.noise, self.observations
        assert isinstance(noise, OutlierMixture)
        probability = observations.each_chunk(
            lambda chunk, location: noise.outlier_probability(chunk.residuals(location), p),
            self._location(prediction),
        )
        index = jnp.where(observations.chunks.counted, observations.chunks.position, prediction.size)
        return (
            jnp.full(prediction.size, jnp.nan).at[index].set(probability, mode="drop").reshape(prediction.shape)
        )

    def varied_slots(self) -> Array:
        """The slot of each entry of `expand`'s gradient: the model's parameters, then the noise's."""
        return varied_entries(self.slots, self.passes.varied + tuple((name, (0,)) for name in self.noise_names))

    def linearise(
        self, natural: Array, tolerance: Array, *, roughly: bool = False
    ) -> tuple[Array, list[Array]]:
        """The flat prediction, and for each pass its derivatives by the natural values, one to a row."""
        return differentiate(
            lambda p: self.prediction(p, tolerance).ravel(),
            self.parameters(natural),
            self.passes,
            roughly=roughly,
        )

    def rough_jacobian(self, natural: Array, tolerance: Array) -> list[Array]:
        """That of `linearise` in single precision and on longer steps, which is enough to steer a search."""
        rough = dataclasses.replace(self, setting=self.setting.astype(np.float32))
        return rough.linearise(natural, jnp.maximum(10 * tolerance, FINEST_IN_FLOAT32))[1]

    def expand(
        self,
        natural: Array,
        is_log: Array,
        prediction: Array,
        jacobian: list[Array],
        *,
        for_search: bool = False,
    ) -> tuple[Quadratic, Scores]:
        """The generalised Gauss–Newton model on the search scale, and each value's share of its gradient.

        The prediction is linearised, and each value's loss is expanded to second order, in the prediction
        and in the noise's own parameters. For least squares this is plain Gauss–Newton.
        """
        n_model, p = sum(map(len, jacobian)), self.parameters(natural)
        slots = self.varied_slots()
        rate = jnp.where(is_log, natural, 1)[slots]

        noise_values = jnp.array([p[name] for name in self.noise_names])
        noise_bends = jnp.where(is_log, natural, 0)[slots[n_model:]]

        def shifted(shift: Array) -> dict[str, Array]:
            moved = noise_values + shift * (rate[n_model:] + shift * noise_bends / 2)
            return dict(zip(self.noise_names, moved, strict=True))

        leverage = jnp.minimum(n_model / self.observations.count, 1)

        def expand(chunk: Chunk, _: None) -> tuple[Quadratic, Scores]:
            points = chunk.points
            seen = points.select(prediction)
            location, steepness = jax.jvp(self.noise.link, (seen,), (jnp.ones_like(seen),))
            rows = jnp.concatenate([jnp.zeros((0, seen.size)), *map(points.select, jacobian)])
            rows *= rate[:n_model, None] * steepness[None]
            residuals = chunk.residuals(location)
            value, slopes, mixed, bend = self.noise.expansion(
                residuals, points.counted, shifted, len(self.noise_names)
            )
            if (kink := self.noise.kink(residuals, p, leverage, for_search=for_search)) is not None:
                mixed = mixed.at[0].add(jnp.where(points.counted, kink, 0))
            # Joining the large arrays first would save products, but XLA does not vectorise that.
            own, across = (rows * mixed[:1]) @ rows.T, (mixed @ rows.T)[1:]
            curvature = jnp.block([[own, across.T], [across, bend]])
            gradient = jnp.concatenate([rows @ slopes[0], slopes.sum(axis=1)[1:]])
            scores = Scores(*(each.astype(jnp.float32) for each in (slopes, mixed[0], rows)))
            return Quadratic(value, gradient, curvature), scores

        parts, scores = self.observations.each_chunk(expand)
        value, gradient, curvature = (part.sum(0) for part in parts)
        return Quadratic(value + self._constant(), gradient, curvature), scores

    def _location(self, prediction: Array) -> Array:
        """The prediction on the noise's scale, at each chunk's values."""
        return self.noise.link(self.observations.chunks.select(prediction.ravel()))

    def _constant(self) -> np.ndarray | float:
        return self.observations.constant if self.noise.is_likelihood else 0.0


@eqx.filter_custom_jvp
def _total_loss(moving: tuple[Array, dict[str, Array]], *, noise: Noise, observations: Observations) -> Array:
    """The loss at a location, and at the noise's parameters."""
    location, p = moving

    return observations.each_chunk(lambda chunk, own: _chunk_loss(own, p, noise, chunk), location).sum()


def _chunk_loss(location: Array, p: dict[str, Array], noise: Noise, chunk: Chunk) -> Array:
    return jnp.sum(noise.loss(chunk.residuals(location), p), where=chunk.points.counted)


# Each chunk is differentiated while it is in the cache. Plain reverse mode would store all its intermediates.
@_total_loss.def_jvp
def _total_loss_jvp(
    primals: Any, tangents: Any, *, noise: Noise, observations: Observations
) -> tuple[Array, Array]:
    ((location, p),), ((d_location, d_p),) = primals, tangents

    def with_slopes(chunk: Chunk, own: Array) -> Any:
        return jax.value_and_grad(_chunk_loss, (0, 1))(own, p, noise, chunk)

    values, (by_location, by_noise) = observations.each_chunk(with_slopes, location)
    pairs = [(by_location, d_location), *((by_noise[name], d_p[name]) for name in p)]
    return values.sum(), sum(
        (jnp.sum(slope * move) for slope, move in pairs if move is not None), jnp.zeros(())
    )


@eqx.filter_custom_jvp
def _loss_in_forward_mode(p: dict[str, Array], *, term: Term, tolerance: Array) -> Array:
    """`term.loss`, with a gradient that reverse mode can use though it is found in forward mode."""
    return term.loss(p, tolerance)


@_loss_in_forward_mode.def_jvp
def _loss_in_forward_mode_jvp(
    primals: Any, tangents: Any, *, term: Term, tolerance: Array
) -> tuple[Array, Array]:
    noise = tuple((name, (0,)) for name in term.noise_names if name not in dict(term.passes.varied))
    passes = term.passes._replace(readout=term.passes.readout + noise)
    value, slopes = differentiate(lambda p: term.loss(p, tolerance), primals[0], passes)
    return value, jnp.concatenate([np.zeros(0), *slopes]) @ varied_entries(tangents[0], passes.varied)


# Under jit a model is traced once for each structure, however many experiments and programs share it.
@partial(jax.jit, static_argnums=2)
def _predict(p: dict[str, Array], arrays: Any, static: Any) -> Array:
    predict, setting = join_static(arrays, static)
    with errors_as_nan():
        return jnp.asarray(predict(p, setting), dtype=float)
