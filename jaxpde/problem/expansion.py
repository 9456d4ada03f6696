"""An experiment's loss to second order, from a prediction and its Jacobian. It knows nothing of the model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.noise import Noise
from jaxpde.problem.observations import Chunk, Observations


class Quadratic(NamedTuple):
    """A second-order model of a function around a point, or with a leading axis around several."""

    value: AnyArray
    gradient: AnyArray
    curvature: AnyArray

    @staticmethod
    def zero(size: int, *leading: int) -> "Quadratic":
        parts: Any = (np.zeros(leading + (size,) * axes) for axes in range(3))
        return Quadratic(*parts)


class Scores(NamedTuple):
    """What each value adds to the gradient.

    `slopes` are its loss differentiated by its location, and then by each of the noise's parameters. `bends`
    is the second derivative by the location. `rows` are the location's derivatives by the model's parameters.
    """

    slopes: AnyArray  # chunks × (1 + the noise's parameters) × values
    bends: AnyArray  # chunks × values
    rows: AnyArray  # chunks × the model's parameters × values


class Linearisation(NamedTuple):
    """A model at a point.

    - `entries`: the natural values of its varied entries, and then of the noise's parameters.
    - `prediction`: flat.
    - `jacobian`: for each pass, the derivatives by the natural values, one to a row.
    """

    entries: AnyArray
    prediction: AnyArray
    jacobian: list[AnyArray]


def exact_expansion(function: Callable[[Array], Array], x: Array) -> Quadratic:
    """The exact second-order model."""

    def gradient(x: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slope = jax.value_and_grad(function)(x)
        return slope, (value, slope)

    curvature, (value, slope) = jax.jacfwd(gradient, has_aux=True)(x)
    return Quadratic(value, slope, curvature)


def gauss_newton(
    noise: Noise,
    noise_names: tuple[str, ...],
    observations: Observations,
    is_log: AnyArray,
    model: Linearisation,
    *,
    for_search: bool,
) -> tuple[Quadratic, Scores]:
    """The generalised Gauss–Newton model on the search scale, and each value's share of its gradient.

    The prediction is linearised, and each value's loss is expanded to second order, in the prediction and in
    the noise's own parameters. For least squares this is plain Gauss–Newton. `is_log` goes with the entries.
    """
    entries, prediction, jacobian = model
    n_model = sum(map(len, jacobian))
    rate, noise_values = jnp.where(is_log, entries, 1), entries[n_model:]
    noise_bends = jnp.where(is_log, entries, 0)[n_model:]
    p = dict(zip(noise_names, noise_values, strict=True))

    def shifted(shift: Array) -> dict[str, Array]:
        moved = noise_values + shift * (rate[n_model:] + shift * noise_bends / 2)
        return dict(zip(noise_names, moved, strict=True))

    leverage = jnp.minimum(n_model / observations.count, 1)

    def expand(chunk: Chunk, _: None) -> tuple[Quadratic, Scores]:
        points = chunk.points
        seen = points.select(prediction)
        location, steepness = jax.jvp(noise.link, (seen,), (jnp.ones_like(seen),))
        rows = jnp.concatenate([jnp.zeros((0, seen.size)), *map(points.select, jacobian)])
        rows *= rate[:n_model, None] * steepness[None]
        residuals = chunk.residuals(location)
        value, slopes, mixed, bend = noise.expansion(residuals, points.counted, shifted, len(noise_names))
        if (kink := noise.kink(residuals, p, leverage, for_search=for_search)) is not None:
            mixed = mixed.at[0].add(jnp.where(points.counted, kink, 0))
        # Joining the large arrays first would save products, but XLA does not vectorise that.
        own, across = (rows * mixed[:1]) @ rows.T, (mixed @ rows.T)[1:]
        curvature = jnp.block([[own, across.T], [across, bend]])
        gradient = jnp.concatenate([rows @ slopes[0], slopes.sum(axis=1)[1:]])
        scores = Scores(*(each.astype(jnp.float32) for each in (slopes, mixed[0], rows)))
        return Quadratic(value, gradient, curvature), scores

    parts, scores = observations.each_chunk(expand)
    value, gradient, curvature = (part.sum(0) for part in parts)
    return Quadratic(value + observations.constant_for(noise), gradient, curvature), scores
