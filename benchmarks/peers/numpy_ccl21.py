"""The CCL21 mixture fit in NumPy: cosine transforms, an adjoint gradient by hand, and L-BFGS-B."""

from collections.abc import Callable

import numpy as np
from scipy import fft, optimize, sparse

from tests.support.sparse_laplacian import no_flux_laplacian, symmetric_lu


class NumpyCcl21:
    """The objective for an image of floats at 1 µm per pixel.

    The search vector is that of jaxpde: the logarithms of D/γ, κ, S0, the background, σ and the outliers'
    weight, then their shift, then the logarithm of their σ.
    """

    def __init__(self, image: np.ndarray, vessels: np.ndarray, border: int):
        self.inside = (slice(border, -border),) * 2
        self.log_image = np.log(image[self.inside])
        self.constant = self.log_image.sum() + self.log_image.size * np.log(2 * np.pi) / 2
        self.source = fft.dctn(vessels.astype(float), norm="ortho")
        rows, columns = (4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2 for n in image.shape)
        self.eigenvalues = rows[:, None] + columns

    def solve(self, diffusion: float) -> tuple[np.ndarray, Callable[[np.ndarray], float]]:
        """The field inside the border, and the derivative by D/γ of its sum with any weights."""
        inverse = 1 / (1 + diffusion * self.eigenvalues)
        modes = self.source * inverse

        def by_diffusion(weights: np.ndarray) -> float:
            padded = np.zeros_like(modes)
            padded[self.inside] = weights
            return -_dot(fft.dctn(padded, norm="ortho", overwrite_x=True), modes * inverse * self.eigenvalues)

        return fft.idctn(modes, norm="ortho")[self.inside], by_diffusion

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        diffusion, kappa, sites, background, sigma, weight, _, outlier_sigma = np.exp(x)
        field, by_diffusion = self.solve(diffusion)
        free = kappa * field
        unbound = 1 / (1 + free)
        bound = sites * free * unbound
        intensity = bound + background
        residual = self.log_image - np.log(intensity)
        z, outlier_z = residual / sigma, (residual - x[6]) / outlier_sigma
        ordinary = np.log((1 - weight) / sigma) - 0.5 * z * z
        outlier = np.log(weight / outlier_sigma) - 0.5 * outlier_z * outlier_z
        larger = np.maximum(ordinary, outlier)
        ordinary, outlier = np.exp(ordinary - larger), np.exp(outlier - larger)
        density = ordinary + outlier
        share = outlier / density
        pull, outlier_pull = (1 - share) * z, share * outlier_z
        slope = (pull / -sigma - outlier_pull / outlier_sigma) / intensity
        outliers, count = share.sum(), share.size
        gradient = [
            diffusion * by_diffusion(slope * (sites * kappa) * unbound * unbound),
            _dot(slope, bound * unbound),
            _dot(slope, bound),
            background * slope.sum(),
            count - outliers - _dot(pull, z),
            (count - outliers) * weight / (1 - weight) - outliers,
            -outlier_pull.sum() / outlier_sigma,
            outliers - _dot(outlier_pull, outlier_z),
        ]
        return self.constant - larger.sum() - np.log(density).sum(), np.array(gradient)

    def minimise(self, start: np.ndarray, bounds: np.ndarray) -> optimize.OptimizeResult:
        count = self.log_image.size

        # The first step of L-BFGS-B is as long as the gradient, so the mean suits it better than the sum.
        def mean(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.value_and_gradient(x)
            return value / count, gradient / count

        result = optimize.minimize(mean, start, jac=True, method="L-BFGS-B", bounds=bounds)
        result.fun *= count
        return result


class SparseCcl21(NumpyCcl21):
    """The same by a sparse LU with a forward sensitivity, as Hross et al. have it."""

    def __init__(self, image: np.ndarray, vessels: np.ndarray, border: int):
        super().__init__(image, vessels, border)
        self.vessels, self.laplacian = vessels.astype(float), no_flux_laplacian(image.shape, 1.0)

    def solve(self, diffusion: float) -> tuple[np.ndarray, Callable[[np.ndarray], float]]:
        factors = symmetric_lu(sparse.identity(self.vessels.size) - diffusion * self.laplacian)
        field = factors.solve(self.vessels.ravel())
        sensitivity = factors.solve(self.laplacian @ field).reshape(self.vessels.shape)[self.inside]
        return field.reshape(self.vessels.shape)[self.inside], lambda weights: _dot(weights, sensitivity)


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return np.einsum("ij,ij", first, second)
