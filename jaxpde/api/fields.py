"""An experiment's data beside its best model, as a result keeps them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpde.models.circuit.description import Circuit
from jaxpde.models.circuit.files.file import CircuitFile
from jaxpde.models.circuit.mutants import positions_of
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.noise import Expected
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.problem import Problem
from jaxpde.results.result_file import Fields

_DRAWS, _FEWEST_DRAWS, _MOST_BINNED = 500_000, 50_000, 1_000_000


def fields_of(
    problem: Problem, index: int, prediction: np.ndarray, outlying: np.ndarray, noise: Mapping[str, Any]
) -> Fields:
    """`noise` has the values of the noise's parameters."""
    experiment, image = problem.experiments[index], problem.experiments[index].image
    data, weights = np.where(experiment.used, experiment.values(), np.nan), experiment.weights
    residuals = experiment.residuals(prediction) * (1 if weights is None else weights)
    histogram = _histogram(problem, index, prediction, residuals, outlying, noise)
    # Single precision is far finer than any camera.
    arrays = [
        experiment.placed(array.astype(np.float32 if image else float))
        for array in (data, prediction, residuals, outlying)
    ]
    return Fields(*arrays, histogram, **_coordinates(problem, experiment))  # type: ignore[call-arg]


def circuit_of(problem: Problem) -> Circuit | None:
    source = problem.source
    return (
        source.circuit if isinstance(source, CircuitFile) else source if isinstance(source, Circuit) else None
    )


def _coordinates(problem: Problem, experiment: Experiment) -> dict[str, Any]:
    if image := experiment.image:
        return {"spacing": image.grid.spacing, "times": image.times}
    if circuit := circuit_of(problem):
        for genotype in circuit.genotypes:
            if genotype.facts.values is experiment.data:
                facts = genotype.facts
                return {"times": facts.time, "positions": positions_of(circuit, facts.lineage)[:, None]}
    return {"positions": experiment.positions}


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
    picked = random.choice(places, max(_DRAWS // len(problem.terms), _FEWEST_DRAWS))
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
