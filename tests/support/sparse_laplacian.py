"""The Laplacian as a SciPy matrix, and SuperLU's fastest settings for it."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu


def no_flux_laplacian(shape, spacing):
    total = 0
    for axis, (cells, size) in enumerate(zip(shape, np.broadcast_to(spacing, len(shape)), strict=True)):
        difference = sparse.eye(cells - 1, cells, k=1) - sparse.eye(cells - 1, cells)
        before, after = (sparse.eye(int(np.prod(part))) for part in (shape[:axis], shape[axis + 1 :]))
        total = total - sparse.kron(sparse.kron(before, difference.T @ difference), after) / size**2
    return total.tocsc()


def symmetric_lu(matrix):
    return splu(
        matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
