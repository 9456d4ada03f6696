"""A problem at its best point, with all that is computed there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxpde.inference.lack_of_fit import OwnFit, is_gross
from jaxpde.inference.moves import Move, moves_of
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.problem.layout import Values
from jaxpde.problem.neighbours import local_inflation
from jaxpde.problem.problem import Problem
from jaxpde.runtime.evaluator import compiled_terms


@dataclass(frozen=True, eq=False)
class Estimate:
    """`x` is the search vector, and `loss` the data's loss there. Lists have an entry for each experiment."""

    problem: Problem
    x: np.ndarray
    loss: float

    @property
    def values(self) -> Values:
        """By name, in natural units, fixed ones too."""
        return self.problem.layout.named(self.problem.layout.natural(self.x))

    @property
    def predictions(self) -> list[np.ndarray]:
        return [prediction for prediction, _ in self._solved]

    @property
    def losses(self) -> np.ndarray:
        return np.array([loss for _, loss in self._solved])

    @cached_property
    def _solved(self) -> list[tuple[np.ndarray, float]]:
        natural = self.problem.layout.natural(self.x)
        return [term.prediction(natural, TIGHT_TOLERANCE) for term in compiled_terms(self.problem)]

    @cached_property
    def outlier_probabilities(self) -> list[np.ndarray]:
        return [
            self.problem.outlier_probability(index, self.x, each) for index, each in enumerate(self.predictions)
        ]

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.problem, self.x, self.loss)

    @cached_property
    def own_fits(self) -> list[OwnFit]:
        return [OwnFit(cells) for _, cells in self.uncertainty.cells]

    @cached_property
    def moves(self) -> list[Move]:
        return moves_of(self.problem, self.x, self.uncertainty, self.own_fits)

    @cached_property
    def noise_inflation(self) -> float:
        """How many values count as one because they share noise. The sandwich's inflation also holds misfit."""
        uncertainty, experiments = self.uncertainty, self.problem.experiments
        has_misfit = any(move.is_significant for move in self.moves) or is_gross(self.own_fits)
        if not uncertainty.is_correlated or not has_misfit:
            return uncertainty.inflation
        local = [
            local_inflation(self.ordinary_residuals(index), each.positions)
            for index, each in enumerate(experiments)
        ]
        mean = np.average(local, weights=[fit.cells.n_values for fit in self.own_fits])
        return min(float(mean), uncertainty.inflation)

    def noise_values(self, index: int) -> dict[str, Any]:
        return self.problem.noise_values(index, self.problem.layout.natural(self.x), self.loss)

    def ordinary_residuals(self, index: int) -> np.ndarray:
        """The weighted residuals, without what outliers and censoring add. They are NaN where unused."""
        experiment, sigma = self.problem.experiments[index], self.noise_values(index).get("sigma")
        return experiment.expected_residuals(self.predictions[index], sigma) * (
            1 - self.outlier_probabilities[index]
        )

    def standard_errors(self, adjust: bool = True) -> Values:
        """By name, in natural units: 0 where fixed, and infinite where the data say nothing."""
        layout = self.problem.layout
        natural, errors = layout.natural(self.x)[layout.is_free], np.zeros(layout.is_free.size)
        errors[layout.is_free] = np.where(layout.coordinates.is_log, natural, 1) * [
            self.uncertainty.standard_error(axis, adjust) for axis in np.eye(layout.size)
        ]
        return layout.named(errors)
