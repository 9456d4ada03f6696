"""An experiment's data beside its best model, as a result keeps them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpde.inference.estimate import Estimate
from jaxpde.problem.fields import Fields
from jaxpde.problem.noise import Expected
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.problem import Problem
from jaxpde.results.result_file import is_large_image

_DRAWS, _FEWEST_DRAWS, _MOST_BINNED = 500_000, 10_000, 1_000_000
_DRAWS_PER_VALUE = 25  # their own scatter is then a fifth of the data's
# In a large image's maps, further digits would fill most of the run folder.
_PROBABILITY_STEP, _PREDICTION_BITS = 2**-7, 17


def fields_of(estimate: Estimate, index: int) -> Fields:
    problem, prediction, outlying = (
        estimate.problem,
        estimate.predictions[index],
        estimate.outlier_probabilities[index],
    )
    experiment, image = problem.experiments[index], problem.experiments[index].image
    data, weights = np.where(experiment.used, experiment.values(), np.nan), experiment.weights
    residuals = experiment.residuals(prediction) * (1 if weights is None else weights)
    histogram = _histogram(problem, index, prediction, residuals, outlying, estimate.noise_values(index))
    if image is None:
        times, positions = problem.model.coordinates(index) or (None, experiment.positions)
        return Fields(data, prediction, residuals, outlying, histogram, times=times, positions=positions)
    # Single precision is far finer than any camera.
    data, prediction, residuals, outlying = (
        experiment.placed(array.astype(np.float32)) for array in (data, prediction, residuals, outlying)
    )
    fields = Fields(data, prediction, residuals, outlying, histogram, image.grid.spacing, image.times)
    if not is_large_image(fields):
        return fields
    mantissa, exponent = np.frexp(prediction)
    return fields._replace(
        prediction=np.ldexp(np.round(mantissa * 2**_PREDICTION_BITS), exponent - _PREDICTION_BITS),
        outlier_probability=np.round(outlying / _PROBABILITY_STEP) * _PROBABILITY_STEP,
    )


def _histogram(
    problem: Problem,
    index: int,
    prediction: np.ndarray,
    residuals: np.ndarray,
    outlying: np.ndarray,
    p: Mapping[str, Any],
) -> np.ndarray:
    experiment, random = problem.experiments[index], np.random.default_rng(0)
    noise, places = experiment.noise, np.flatnonzero(np.isfinite(residuals))
    if not places.size:
        return np.zeros((0, 5))
    places = places if places.size <= _MOST_BINNED else random.choice(places, _MOST_BINNED)
    seen, chance = residuals.ravel()[places], outlying.ravel()[places]
    bins = int(np.clip(places.size**0.5, 8, 80))
    low, high = np.quantile(seen, [0.0002, 0.9998])
    margin = 0.05 * (high - low) + 1e-9 * (1 + abs(high))
    edges = np.linspace(low - margin, high + margin, bins + 1)
    picked = random.choice(
        places, max(min(_DRAWS // len(problem.terms), _DRAWS_PER_VALUE * places.size), _FEWEST_DRAWS)
    )
    location = prediction.ravel()[picked]
    location = np.log(location) if noise.log else location
    weight = np.ones(picked.size) if experiment.weights is None else experiment.weights.ravel()[picked]
    expected = Expected(location, weight, location - problem.terms[index].observations.typical)

    def density(values: np.ndarray, shares: Any) -> np.ndarray:
        weights = np.broadcast_to(shares, values.shape)
        return np.histogram(values, edges, weights=weights)[0] / (len(values) * (edges[1] - edges[0]))

    def drawn(outlier_weight: float) -> np.ndarray:
        changed: dict[str, Any] = {**p, "outlier_weight": outlier_weight}
        return (noise.draw(expected, changed, random) - location) * weight

    share = float(p["outlier_weight"]) if isinstance(noise, OutlierMixture) else 0.0
    outliers = density(drawn(1.0), share) if share else np.zeros(bins)
    columns = density(seen, 1 - chance), density(seen, chance), density(drawn(0.0), 1 - share), outliers
    return np.column_stack([(edges[1:] + edges[:-1]) / 2, *columns])


def noise_mismatch(histogram: np.ndarray) -> float:
    """Kolmogorov's distance between the residuals and the noise model: the largest share that is misplaced."""
    seen, expected = (histogram[:, columns].sum(axis=1).cumsum() for columns in ([1, 2], [3, 4]))
    return float(np.abs(seen / seen[-1] - expected / expected[-1]).max()) if np.any(expected) else 0.0
