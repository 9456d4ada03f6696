"""What the data determine when some parameters are trees, whose single weights are of no interest."""

import copy

import numpy as np

from jaxpde.inference.combinations import Identifiability
from jaxpde.inference.identifiability import identify
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.problem.problem import Problem

_LOADED = 1e-4  # the part of a move that the other parameters may have by rounding


def identify_beside_trees(problem: Problem, x: np.ndarray, uncertainty: Uncertainty) -> Identifiability:
    """That of the other parameters, with the weights free to make up for any change in them."""
    is_weight, spectrum = problem.layout.is_weight, uncertainty.spectrum
    if not is_weight.any():
        return identify(problem, x, uncertainty)
    # The moves that change nothing: the others' share of each, and then every weight on its own.
    shares = np.where(is_weight[:, None], 0, spectrum.null * spectrum.scale[:, None])
    moves, sizes, _ = np.linalg.svd(shares, full_matrices=False)
    null = np.hstack([moves[:, sizes > _LOADED], np.eye(x.size)[:, is_weight]]) / spectrum.scale[:, None]
    apart = copy.copy(uncertainty)
    apart.spectrum = spectrum._replace(null=null)
    found = identify(problem, x, apart)
    of_weights = {f"any {label}" for label in np.array(problem.layout.free_labels())[is_weight]}
    return found._replace(undetermined=[change for change in found.undetermined if change not in of_weights])
