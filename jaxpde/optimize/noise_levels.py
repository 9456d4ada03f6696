"""Moving each fitted σ of normal noise to its best value, which is known in closed form (variable projection).

A search that must find σ by steps takes about twice as many: the likelihood is far from quadratic in it.
"""

from typing import NamedTuple

import numpy as np

from jaxpde.problem.expansion import Quadratic
from jaxpde.problem.layout import Box
from jaxpde.runtime.evaluator import Evaluator


class NoiseLevel(NamedTuple):
    """The `entry` of the search vector that is log σ for the `terms`, which have these `counts` of values."""

    entry: int
    terms: list[int]
    counts: list[int]


def noise_levels(evaluator: Evaluator) -> list[NoiseLevel]:
    """Those that nothing but exact values under normal noise depends on."""
    objective, users = evaluator.objective, dict[int, list[int]]()
    if objective.penalties:
        return []
    for index, places in enumerate(evaluator.places):
        for entry in places.tolist():
            users.setdefault(entry, []).append(index)

    def is_level_of(entry: int, index: int) -> bool:
        term, places = evaluator.terms[index].term, evaluator.places[index]
        is_exact = term.observations.interval_kinds == (False,)
        return is_exact and term.noise.has_only_a_fitted_sigma and places[-1] == entry

    plain = set(np.flatnonzero(objective.coordinates.is_log)) - set(objective.priors.place)
    return [
        NoiseLevel(entry, terms, [int(evaluator.terms[index].term.observations.count) for index in terms])
        for entry, terms in users.items()
        if entry in plain and len(set(terms)) == len(terms) and all(is_level_of(entry, each) for each in terms)
    ]


def at_best_levels(
    levels: list[NoiseLevel], points: np.ndarray, shares: list[Quadratic], box: Box
) -> tuple[np.ndarray, list[Quadratic]]:
    """The `points` with each σ moved within the `box`, and the terms' `shares` of the objective there.

    A share is n·log σ + q / 2, where q is the sum of squares over σ². Its last entry is log σ.
    """
    points, shares = points.copy(), list(shares)
    for entry, terms, counts in levels:
        squares = [shares[index].curvature[:, -1, -1] / 2 for index in terms]
        best = points[:, entry] + 0.5 * np.log(sum(squares) / sum(counts))
        best = np.minimum(np.maximum(best, box.lower[:, entry]), box.upper[:, entry])
        best = np.where(np.isfinite(best), best, points[:, entry])
        shift, points[:, entry] = best - points[:, entry], best
        factor = np.exp(-2 * shift)
        for index, count, square in zip(terms, counts, squares, strict=True):
            value, gradient, curvature = shares[index]
            gradient, curvature = gradient * factor[:, None], curvature * factor[:, None, None]
            gradient[:, -1] = count - square * factor
            # The mixed derivatives vanish at the optimum. Far from it they would make the curvature negative.
            curvature[:, -1, :-1] = curvature[:, :-1, -1] = 0
            shares[index] = Quadratic(value + count * shift + square * (factor - 1) / 2, gradient, curvature)
    return points, shares
