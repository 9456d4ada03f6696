"""The covariance of a fit: the textbook one, H⁻¹, and the sandwich H⁻¹ J H⁻¹.

H is the curvature, and J the covariance of the gradient. J equals H if the values are independent and the
experiments alike. Noise that neighbours share adds to it, and so do uneven noise, noise in a model's
inputs, and scatter between the experiments.
"""

import math

import numpy as np

from jaxpde.errors import SolveError
from jaxpde.inference.cells import Cells
from jaxpde.inference.scatter import Contribution, scatter_between
from jaxpde.inference.scores import BlockSums, gather_scores
from jaxpde.inference.spectrum import Spectrum, at_least
from jaxpde.problem.problem import Problem

LOADED = 1e-4  # the part of a direction that may lie in the null space by rounding
_FEWEST_DEGREES = 4.0
# Uneven noise counts if it raises a variance by this factor, and chance does so this rarely.
_UNEVEN, _UNEVEN_BY_CHANCE = 1.5, 0.002
# Scatter of this many times the noise's variance leaves a quantity only the experiments' degrees of freedom.
_DOMINANT = 2.0


class Uncertainty:
    """What the data determine near the search vector `x`, where the data's loss is `loss`.

    Everything is on the search scale and in units of log-likelihood. A *direction* is the gradient of a
    quantity. `inflation` is the mean factor by which shared noise raises the model parameters' variances,
    and `block_lengths` has each experiment's block, or `None` if its values seem independent. `scatter` is
    `None` unless the experiments disagree by more than their noise. `cells` has each experiment's pooled
    values, after the entries of the search vector that their rows belong to. `spare` counts the values beyond
    those that the fit uses up, and is infinite if the noise is known.
    """

    def __init__(self, problem: Problem, x: np.ndarray, loss: float):
        evidence, regularisation = gather_scores(problem, x)
        nat = max(float(problem.full.likelihood_unit(loss)), 1e-100)
        penalty = np.array(regularisation.curvature) / nat
        self.gradient, curvature = np.array(regularisation.gradient) / nat, penalty.copy()
        for place, quadratic, *_ in evidence:
            self.gradient[place] += quadratic.gradient / nat
            curvature[np.ix_(place, place)] += quadratic.curvature / nat
        if not np.isfinite(curvature).all():
            raise SolveError("the model's derivatives are not finite at these parameters.")
        self.spectrum = Spectrum.of(curvature)
        self.block_lengths = [each.blocks and each.blocks.lengths for each in evidence]
        self.is_correlated = any(self.block_lengths)
        self.cells = [(each.place[: each.cells.rows.shape[1]], each.cells.divided(nat)) for each in evidence]

        is_noise = problem.is_noise
        self._count, self.spare = int(problem.full.count), math.inf
        if is_noise.any() or not problem.is_likelihood:
            self.spare = self._count - (self.spectrum.rank - int(is_noise.sum()))

        contributions, self._blocks = [], []
        covariance, products = curvature.copy(), curvature.copy()
        is_uneven, from_inputs = False, np.zeros_like(curvature)
        for (place, quadratic, blocks, _, of_inputs), (_, cells) in zip(evidence, self.cells, strict=True):
            own, textbook = np.ix_(place, place), np.asarray(quadratic.curvature) / nat
            # An estimated noise level is too low by the share that the fit absorbs.
            noise = textbook * self.absorbed
            if blocks:
                blocks = blocks._replace(gradients=blocks.gradients / nat, products=blocks.products / nat**2)
                # Of several experiments, each has the blocks of its own fit, which no penalty held back.
                noise = _gradient_covariance(blocks, penalty[own] if len(evidence) == 1 else 0.0)
                covariance[own] += noise - textbook
                products[own] += blocks.products.sum(axis=0) - textbook
                self._blocks.append((place, blocks.products))
            elif (excess := _excess_of_uneven_noise(cells, place.size)) is not None:
                is_uneven, noise = True, noise + excess
                covariance[own] += noise - textbook
            from_inputs[own] += of_inputs / nat**2
            noise = noise + of_inputs / nat**2
            contributions.append(Contribution(place, np.asarray(quadratic.gradient) / nat, textbook, noise))

        # The parts of J, where H is the identity.
        self._noise = np.eye(self.spectrum.rank) * self.absorbed
        self._between = np.zeros_like(self._noise)
        self.inflation = 1.0
        if self.is_correlated or is_uneven:
            # With few blocks, a chance shortfall must not promise more than independent values would.
            self._noise = at_least(self.spectrum.whitened(covariance), self.absorbed)
        if self.is_correlated:
            self._inverse_products = Spectrum.of(products).inverse
            axes = np.eye(len(x))[~is_noise]
            ratios = [self._ratio(axis) for axis in axes if self.determines(axis)]
            self.inflation = min(float(np.mean(ratios or np.diag(self._noise))), self._count)
        self._noise = self._noise + self.spectrum.whitened(from_inputs)
        self.scatter = scatter_between(contributions, is_noise)
        if self.scatter:
            whitener = self.spectrum.whitener[self.scatter.place]
            self._between = whitener.T @ self.scatter.covariance @ whitener

    def determines(self, direction: np.ndarray) -> bool:
        """Whether the data say anything about a quantity, however little."""
        null, scale = self.spectrum.null, self.spectrum.scale
        return bool(np.linalg.norm(direction @ null) <= LOADED * np.linalg.norm(direction / scale))

    def covariance(self, adjust: bool = True) -> np.ndarray:
        """It holds for the quantities that the data determine."""
        whitener = self.spectrum.whitener
        return whitener @ self.whitened_covariance @ whitener.T if adjust else self.spectrum.inverse

    def precision_root(self, adjust: bool = True) -> np.ndarray:
        """R with R·Rᵀ the precision of a normal distribution that has the fit's 95% intervals.

        Scatter is measured on few experiments, so its part of the covariance is widened as by Student's t.
        """
        root = self.spectrum.root
        if not adjust:
            return root
        widening = (
            (student_quantile(0.95, self.scatter.degrees) / student_quantile(0.95)) ** 2
            if self.scatter
            else 1.0
        )
        return np.linalg.solve(np.linalg.cholesky(self._noise + widening * self._between), root.T).T

    def widening_by_scatter(self, direction: np.ndarray) -> float:
        """The factor by which scatter between the experiments raises a quantity's standard error."""
        whitened = direction @ self.spectrum.whitener
        if not self.determines(direction) or not whitened.any():
            return 1.0
        return math.sqrt(1 + max(whitened @ self._between @ whitened, 0) / (whitened @ self._noise @ whitened))

    def standard_error(self, direction: np.ndarray, adjust: bool = True) -> float:
        if not self.determines(direction) or self.spare < 1:
            return math.inf
        textbook = float(np.linalg.norm(direction @ self.spectrum.whitener))
        if not adjust:
            return textbook
        # A noise level from few values may be far too low. Two standard errors must hold 95% all the same.
        return textbook * math.sqrt(self._ratio(direction)) * max(student_quantile(0.95, self.spare) / 2, 1.0)

    def threshold(self, direction: np.ndarray, level: float, adjust: bool = True) -> float:
        """The rise in deviance at which a quantity's interval ends. Without adjusting it is χ²'s quantile."""
        if self.spare < 1:
            return math.inf
        if not adjust:
            return student_quantile(level) ** 2
        ratio = self._ratio(direction) if self.determines(direction) else max(self.inflation, self.absorbed)
        rise = ratio * student_quantile(level, self.degrees(direction)) ** 2
        # Where the noise level is refitted, the deviance grows with the logarithm of the squared residuals.
        return rise if math.isinf(self.spare) else self._count * math.log1p(rise / self._count)

    @property
    def whitened_covariance(self) -> np.ndarray:
        """The adjusted covariance, in coordinates where the textbook's is the identity."""
        return self._noise + self._between

    @property
    def absorbed(self) -> float:
        """The factor by which a fitted noise's variance is too low."""
        return 1.0 if math.isinf(self.spare) else self._count / max(self.spare, 1)

    def _ratio(self, direction: np.ndarray) -> float:
        whitened = direction @ self.spectrum.whitener
        if not whitened.any():
            return 1.0
        return float(whitened @ self.whitened_covariance @ whitened / (whitened @ whitened))

    def degrees(self, direction: np.ndarray) -> float:
        """Satterthwaite's degrees of freedom: about how many blocks or experiments a variance rests on."""
        within = self._degrees_of_noise(direction)
        share = min((self.widening_by_scatter(direction) ** 2 - 1) / _DOMINANT, 1.0)
        if self.scatter is None or share == 0:
            return within
        between = self.scatter.degrees_along(self.spectrum.inverse @ direction)
        return min(1 / (share**2 / between + (1 - share) ** 2 / within), within)

    def _degrees_of_noise(self, direction: np.ndarray) -> float:
        if not self.is_correlated:
            return self.spare
        influence = self._inverse_products @ direction
        squares = sum(np.sum((each @ influence[place] @ influence[place]) ** 2) for place, each in self._blocks)
        shares = squares / max(float(influence @ direction) ** 2, 1e-300)
        return min(max(1 / max(shares, 1e-9) - 1, _FEWEST_DEGREES), self.spare)


def _gradient_covariance(blocks: BlockSums, penalty: np.ndarray | float) -> np.ndarray:
    """An experiment's share of J, from its blocks' gradients, with what the fit took out of them put back."""
    seen = penalty + blocks.edge_factor * blocks.gradients.T @ blocks.gradients
    products = penalty + blocks.products.sum(axis=0)
    spectrum = Spectrum.of(products)
    inverse = spectrum.inverse

    def absorbed(covariance: np.ndarray) -> np.ndarray:
        """The part of the blocks' gradients that a fit with this covariance cancels."""
        return np.sum(blocks.products @ covariance @ blocks.products, axis=0)

    # A quantity that rests on one block has no scatter of its own, and keeps this pooled inflation.
    left = spectrum.rank - np.sum(inverse * absorbed(inverse))
    meat = np.sum(inverse * seen) / max(left, 0.5) * products
    for _ in range(2):
        meat = seen + absorbed(inverse @ meat @ inverse)
    return meat - penalty


def _excess_of_uneven_noise(cells: Cells, size: int) -> np.ndarray | None:
    """What J gains where the values that decide a parameter are noisier than the noise model has it.

    This is White's estimate. It is `None` if the excess is small, or could be chance.
    """
    from scipy.special import chdtrc

    spectrum = Spectrum.of((cells.rows.T * cells.bends) @ cells.rows)
    influences = (cells.rows @ spectrum.inverse) ** 2
    influences = influences[:, cells.bends @ influences > 0]
    variances = cells.bends @ influences
    ratios = cells.squares @ influences / variances
    shares = cells.bends[:, None] * influences / variances
    degrees = cells.n_values / cells.bends.size / np.sum(shares**2, axis=0)
    if not np.any((ratios > _UNEVEN) & (chdtrc(degrees, ratios * degrees) * ratios.size < _UNEVEN_BY_CHANCE)):
        return None
    measured = spectrum.whitened((cells.rows.T * cells.squares) @ cells.rows)
    excess = spectrum.unwhitened(at_least(measured - np.eye(spectrum.rank), 0.0))
    return np.pad(excess, (0, size - len(excess)))


def student_quantile(level: float, degrees: float = math.inf) -> float:
    """The half-width of the central interval of Student's t."""
    from scipy.special import ndtri, stdtrit

    tail = (1 + level) / 2
    return float(ndtri(tail) if math.isinf(degrees) else stdtrit(degrees, tail))
