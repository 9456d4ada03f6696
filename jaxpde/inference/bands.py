"""Prediction bands: pointwise quantiles of the predictions at many parameter draws."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxpde.problem.noise import Expected
from jaxpde.problem.problem import Problem
from jaxpde.runtime.evaluator import compiled_terms

_TOLERANCE = 1e-6


class Band(NamedTuple):
    """Arrays shaped like an experiment's data."""

    lower: np.ndarray
    upper: np.ndarray


def band_of(problem: Problem, index: int, points: np.ndarray, level: float, loss: float | None) -> Band:
    """One experiment's band. Given the fit's `loss`, it is that of new measurements."""
    experiment, term = problem.experiments[index], problem.terms[index]
    weight = (
        np.ones(()) if experiment.weights is None else np.where(experiment.used, experiment.weights, np.nan)
    )

    def fields() -> Iterator[np.ndarray]:
        random = np.random.default_rng(index)
        values = problem.layout.natural(points)
        predictions = compiled_terms(problem)[index].predictions(values, _TOLERANCE)
        for natural, field in zip(values, predictions, strict=True):
            if loss is not None:
                location = np.asarray(term.noise.link(field))
                p = problem.noise_values(index, natural, loss)
                expected = Expected(
                    location, np.nan_to_num(weight, nan=1.0), location - term.observations.typical
                )
                field = term.noise.draw(expected, p, random) + 0 * weight  # type: ignore[arg-type]
                field = np.exp(field) if term.noise.log else field
            yield np.asarray(field)

    return Band(*map(experiment.placed, _tails(fields(), len(points), (1 - level) / 2)))


def _tails(fields: Iterable[np.ndarray], count: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The quantiles `share` and 1 − `share`. Only the extreme fields so far are kept in memory."""
    # The k-th of n draws has the share k / (n + 1) of the distribution below it.
    rank = max(share * (count + 1) - 1, 0)
    kept, pool = math.floor(rank) + 2, list[np.ndarray]()
    for field in fields:
        pool.append(field)
        if len(pool) == 4 * kept:
            ordered = np.sort(np.stack(pool, axis=-1))
            pool = [*np.moveaxis(ordered[..., :kept], -1, 0), *np.moveaxis(ordered[..., -kept:], -1, 0)]
    ordered, part = np.sort(np.stack(pool, axis=-1)), rank % 1
    lower, upper = (
        (1 - part) * each[..., kept - 2] + part * each[..., kept - 1] for each in (ordered, ordered[..., ::-1])
    )
    return lower, upper
