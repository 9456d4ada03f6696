"""The Laplacian as a SciPy matrix."""

import numpy as np
from scipy import sparse


def no_flux_laplacian(shape, spacing):
    total = 0
    for axis, (cells, size) in enumerate(zip(shape, np.broadcast_to(spacing, len(shape)), strict=True)):
        difference = sparse.eye(cells - 1, cells, k=1) - sparse.eye(cells - 1, cells)
        before, after = (sparse.eye(int(np.prod(part))) for part in (shape[:axis], shape[axis + 1 :]))
        total = total - sparse.kron(sparse.kron(before, difference.T @ difference), after) / size**2
    return total.tocsc()
