"""Default parameter ranges that follow the data's scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpde.problem.experiment import Experiment
from jaxpde.problem.parameter import Parameter


def around(level: float, low: float, high: float, **options: Any) -> Parameter:
    """Four decades to either side of a level, with starts from `low` to `high` times it."""
    return Parameter(1e-4 * level, 1e4 * level, start=(low * level, high * level), **options)


def length_parameter(experiments: Sequence[Experiment], power: int = 1) -> Parameter:
    """A power of a length: from a tenth of a cell to ten times the field of view."""
    grids = [experiment.setting.cells for experiment in experiments]
    cell, extent = min(grid.spacing.min() for grid in grids), max(grid.extent.max() for grid in grids)
    lower, upper, *start = np.array([cell / 10, 10 * extent, extent / 100, extent / 4]) ** power
    return Parameter(lower, upper, start=(start[0], start[1]))


def levels_of(experiment: Experiment) -> np.ndarray:
    """A dim, a typical and a bright intensity."""
    values = experiment.values()
    positive = values[values > 0]
    if not positive.size:
        return np.ones(3)
    return np.quantile(positive[:: 1 + positive.size // 20_000], [0.1, 0.6, 0.98])


def add_scales(experiments: Sequence[Experiment]) -> None:
    """Give each experiment a `scale`. Only products with it can be told from the data, so the first is 1."""
    typical = [levels_of(experiment)[1] for experiment in experiments]
    for index, experiment in enumerate(experiments):
        experiment.parameters["scale"] = around(
            typical[index] / typical[0], 0.5, 2, value=None if index else 1.0
        )
