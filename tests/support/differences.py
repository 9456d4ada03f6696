"""Finite differences, as an independent truth for derivatives."""

import numpy as np


def central_differences(function, x, step):
    """The derivative of `function` by each entry of `x`, along a new first axis."""
    steps = np.broadcast_to(step, np.shape(x))
    return np.array([(function(x + move) - function(x - move)) / (2 * move.sum()) for move in np.diag(steps)])
