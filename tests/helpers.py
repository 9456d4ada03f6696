"""Independent truths and small inputs that several test modules use."""

import numpy as np
from scipy import sparse


def central_differences(function, x, step):
    """The derivative of `function` by each entry of `x`, along a new first axis."""
    steps = np.broadcast_to(step, np.shape(x))
    return np.array([(function(x + move) - function(x - move)) / (2 * move.sum()) for move in np.diag(steps)])


def no_flux_laplacian(shape, spacing):
    total = 0
    for axis, (cells, size) in enumerate(zip(shape, np.broadcast_to(spacing, len(shape)), strict=True)):
        difference = sparse.eye(cells - 1, cells, k=1) - sparse.eye(cells - 1, cells)
        before, after = (sparse.eye(int(np.prod(part))) for part in (shape[:axis], shape[axis + 1 :]))
        total = total - sparse.kron(sparse.kron(before, difference.T @ difference), after) / size**2
    return total.tocsc()
