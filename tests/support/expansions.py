"""The quadratic that a search sees."""

import numpy as np

from jaxpde.problem.expansion import Quadratic
from jaxpde.runtime.evaluator import evaluator_of


def quadratic_at(problem, x):
    evaluator, points = evaluator_of(problem, problem.full), np.asarray(x)[None]
    return Quadratic(*(part[0] for part in evaluator.total(points, evaluator.shares(points, 1e-10)[0])))
