"""One experiment's share of the objective."""

import math
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.numerics.arrays import join_static, split_static
from jaxpde.numerics.failures import errors_as_nan
from jaxpde.numerics.setting import Setting
from jaxpde.problem.experiment import Predict
from jaxpde.problem.noise import Noise
from jaxpde.problem.observations import Chunk, Observations
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.sensitivity import NO_SUCH_MODE, Passes, differentiate, varied_entries


class Revisions(NamedTuple):
    """Those of the user's functions. A program is traced again when one changes."""

    model: str = ""
    noise: str = ""


class Term(eqx.Module):
    """An experiment at one fidelity. `slots` finds its parameters among the problem's natural values."""

    predict: Predict
    noise: Noise
    setting: Setting
    observations: Observations
    slots: dict[str, np.ndarray]
    noise_names: tuple[str, ...] = eqx.field(static=True)
    passes: Passes = eqx.field(static=True, default=Passes())
    revisions: Revisions = eqx.field(static=True, default=Revisions())

    @property
    def suits_float32(self) -> bool:
        return getattr(self.predict, "suits_float32", False)

    def parameters(self, natural: Array) -> dict[str, Array]:
        return {name: natural[slots] for name, slots in self.slots.items()}

    @property
    def footprint(self) -> int:
        """The size of the largest field that an evaluation makes, in numbers."""
        grid = self.setting.grid
        return max(self.observations.padded_size, math.prod(grid.shape) if grid else 0)

    def prediction(self, p: dict[str, Array], tolerance: Array) -> Array:
        return prediction_of(self.predict, self.revisions.model, p, self.setting, tolerance)

    def trace(self, *, light: bool = True) -> tuple[Any, jax.ShapeDtypeStruct]:
        """The jaxpr of the prediction, whose first inputs are the parameters, and the shape of its result."""
        p = {name: np.zeros(slots.shape) for name, slots in self.slots.items()}
        traced = _predict.trace(
            p,
            *split_static(
                (self.predict, self.revisions.model, self.setting.lightened() if light else self.setting)
            ),
        )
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
        noise_values = {name: p[name] for name in self.noise_names}
        return loss_of(self.prediction(p, tolerance), noise_values, self.noise, self.observations)

    def outlier_probability(self, p: dict[str, Array], prediction: Array) -> Array:
        """Each value's probability of being an outlier, and NaN where it is not used."""
        noise, observations = self.noise, self.observations
        assert isinstance(noise, OutlierMixture)
        probability = observations.each_chunk(
            lambda chunk, location: noise.outlier_probability(chunk.residuals(location), p),
            _location(prediction, noise, observations),
        )
        index = jnp.where(observations.chunks.counted, observations.chunks.position, prediction.size)
        return (
            jnp.full(prediction.size, jnp.nan).at[index].set(probability, mode="drop").reshape(prediction.shape)
        )

    def varied_slots(self) -> np.ndarray:
        """The slots that its gradient has entries for: the model's parameters, then the noise's."""
        varied = self.passes.varied + tuple((name, (0,)) for name in self.noise_names)
        return np.array([slot for name, own in varied for slot in self.slots[name].ravel()[list(own)]], int)


def prediction_of(
    predict: Predict, revision: str, p: dict[str, Array], setting: Setting, tolerance: Array
) -> Array:
    setting = eqx.tree_at(lambda setting: setting.tolerance, setting, tolerance)
    return _predict(p, *split_static((predict, revision, setting)))


def loss_of(prediction: Array, p: dict[str, Array], noise: Noise, observations: Observations) -> Array:
    """The loss of a `prediction`, at the noise's parameters `p`."""
    moving = _location(prediction, noise, observations), p
    return _total_loss(moving, noise=noise, observations=observations) + observations.constant_for(noise)


def _location(prediction: Array, noise: Noise, observations: Observations) -> Array:
    """The prediction on the noise's scale, at each chunk's values."""
    return noise.link(observations.chunks.select(prediction.ravel()))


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
    predict, _, setting = join_static(arrays, static)
    with errors_as_nan():
        return jnp.asarray(predict(p, setting), dtype=float)
