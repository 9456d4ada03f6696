"""One experiment's share of the objective, with its gradient and curvature."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpde.numerics.arrays import join_static, split_static
from jaxpde.numerics.setting import Setting
from jaxpde.problem.experiment import Predict
from jaxpde.problem.noise import Noise, Residuals
from jaxpde.problem.observations import Observations
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.sensitivity import Passes, differentiate


class Quadratic(NamedTuple):
    """A second-order model of a function around a point."""

    value: Float[Array, ""]
    gradient: Float[Array, " n"]
    curvature: Float[Array, "n n"]

    @staticmethod
    def zero(size: int) -> "Quadratic":
        parts: Any = (np.zeros((size,) * axes) for axes in range(3))
        return Quadratic(*parts)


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

    def value(self, natural: Array, tolerance: Array) -> Array:
        p = self.parameters(natural)
        moving = self.location(p, tolerance), {name: p[name] for name in self.noise_names}
        return _total_loss(moving, noise=self.noise, observations=self.observations) + self._constant()

    def outlier_probability(self, p: dict[str, Array], prediction: Array) -> Array:
        """Each value's probability of being an outlier, and NaN where it is not used."""
        noise, observations = self.noise, self.observations
        assert isinstance(noise, OutlierMixture)
        probability = observations.each_chunk(
            lambda residuals, *_: noise.outlier_probability(residuals, p),
            noise.link(observations.select(prediction)),
        )
        index = jnp.where(observations.chunks.counted, observations.chunks.position, prediction.size)
        return (
            jnp.full(prediction.size, jnp.nan).at[index].set(probability, mode="drop").reshape(prediction.shape)
        )

    def varied_slots(self) -> Array:
        """The slot of each entry of `expand`'s gradient: the model's parameters, then the noise's."""
        model = [
            self.slots[name].ravel()[np.array(positions)]
            for varied in self.passes
            for name, positions in varied
        ]
        return jnp.concatenate(
            [np.zeros(0, int), *model, *(self.slots[name].ravel() for name in self.noise_names)]
        )

    def linearise(self, natural: Array, is_log: Array, tolerance: Array) -> tuple[Array, Array]:
        """The location, and its Jacobian on the search scale as chunks × parameters × values."""
        location, derivatives = differentiate(
            lambda p: self.location(p, tolerance), self.parameters(natural), self.passes
        )
        jacobian = jnp.concatenate([jnp.zeros((0, *location.shape)), *derivatives]).swapaxes(0, 1)
        rate = jnp.where(is_log, natural, 1)[self.varied_slots()[: jacobian.shape[1]]]
        return location, jacobian * rate[None, :, None]

    def expand(self, natural: Array, is_log: Array, location: Array, jacobian: Array) -> Quadratic:
        """The generalised Gauss–Newton model on the search scale.

        The prediction is linearised, and each value's loss is expanded to second order, in the prediction
        and in the noise's own parameters. For least squares this is plain Gauss–Newton.
        """
        n_model, n_noise = jacobian.shape[1], len(self.noise_names)

        def expand(residuals: Residuals, counted: Array, jacobian: Array) -> Quadratic:
            def total(move: Array, shift: Array) -> Array:
                return jnp.sum(self._moved_loss(natural, is_log, residuals, move, shift), where=counted)

            def along(direction: Array) -> tuple:
                # Each loss depends on its own location alone, so moving all at once gives the diagonal.
                origin = jnp.zeros_like(residuals.low), jnp.zeros(n_noise)
                tangent = jnp.full_like(residuals.low, direction[0]), direction[1:]
                return jax.jvp(jax.value_and_grad(total, (0, 1)), origin, tangent)

            (value, (slope, noise_slope)), (_, (bend, noise_bend)) = jax.vmap(along, out_axes=(None, 0))(
                jnp.eye(1 + n_noise)
            )
            sums = jnp.concatenate([jacobian * bend[:1], bend[1:]]) @ jacobian.T
            curvature = jnp.block([[sums[:n_model], sums[n_model:].T], [sums[n_model:], noise_bend[1:]]])
            return Quadratic(value, jnp.concatenate([jacobian @ slope, noise_slope]), curvature)

        value, gradient, curvature = (
            part.sum(0) for part in self.observations.each_chunk(expand, location, jacobian)
        )
        return Quadratic(value + self._constant(), gradient, curvature)

    def slopes(self, natural: Array, is_log: Array, location: Array) -> Array:
        """Each value's loss, differentiated by its location and then by the noise's parameters.

        It is shaped chunks × derivatives × values, and is 0 for padding.
        """

        def slopes(residuals: Residuals, counted: Array, _: None) -> Array:
            def losses(moves: Array) -> Array:
                return self._moved_loss(natural, is_log, residuals, moves[0], moves[1:])

            return jnp.where(counted, jax.jacfwd(losses)(jnp.zeros(1 + len(self.noise_names))).T, 0)

        return self.observations.each_chunk(slopes, location)

    def location(self, p: dict[str, Array], tolerance: Array) -> Array:
        """The prediction on the noise's scale, at each chunk's values."""
        return self.noise.link(self.observations.select(self.prediction(p, tolerance)))

    def _moved_loss(
        self, natural: Array, is_log: Array, residuals: Residuals, move: Array, shift: Array
    ) -> Array:
        """Each value's loss once its location has moved, and the noise's parameters on the search scale."""
        p = self.parameters(natural)
        moved = {
            name: jnp.where(is_log[self.slots[name]], p[name] * jnp.exp(shift[place]), p[name] + shift[place])
            for place, name in enumerate(self.noise_names)
        }
        return self.noise.loss(residuals.moved(move), moved)

    def _constant(self) -> np.ndarray | float:
        return self.observations.constant if self.noise.is_likelihood else 0.0


@eqx.filter_custom_jvp
def _total_loss(moving: tuple[Array, dict[str, Array]], *, noise: Noise, observations: Observations) -> Array:
    """The loss at a location, and at the noise's parameters."""
    location, p = moving

    def total(residuals: Residuals, counted: Array, _: None) -> Array:
        return jnp.sum(noise.loss(residuals, p), where=counted)

    return observations.each_chunk(total, location).sum()


# Each chunk is differentiated while it is in the cache. Plain reverse mode would store all its intermediates.
@_total_loss.def_jvp
def _total_loss_jvp(
    primals: Any, tangents: Any, *, noise: Noise, observations: Observations
) -> tuple[Array, Array]:
    ((location, p),), ((d_location, d_p),) = primals, tangents

    def with_slopes(residuals: Residuals, counted: Array, _: None) -> Any:
        def total(move: Array, p: dict[str, Array]) -> Array:
            return jnp.sum(noise.loss(residuals.moved(move), p), where=counted)

        return jax.value_and_grad(total, (0, 1))(jnp.zeros_like(residuals.low), p)

    values, (by_location, by_noise) = observations.each_chunk(with_slopes, location)
    pairs = [(by_location, d_location), *((by_noise[name], d_p[name]) for name in p)]
    return values.sum(), sum(
        (jnp.sum(slope * move) for slope, move in pairs if move is not None), jnp.zeros(())
    )


# Under jit a model is traced once for each structure, however many experiments and programs share it.
@partial(jax.jit, static_argnums=2)
def _predict(p: dict[str, Array], arrays: Any, static: Any) -> Array:
    predict, setting = join_static(arrays, static)
    return jnp.asarray(predict(p, setting), dtype=float)
