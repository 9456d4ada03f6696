"""Mixtures of multivariate Student t distributions, fitted to weighted points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_DEGREES = 8.0
_NARROWING = 0.9  # of a covariance, as the t's tails widen it again
_MOST_COMPONENTS = 8
_POINTS_PER_NUMBER = 6  # effective points for each number that describes a component
_ITERATIONS = 15
_POINTS_AT_ONCE = 500


class Mixture(NamedTuple):
    """Each component's share, centre, and root R of its scale matrix R·Rᵀ."""

    shares: np.ndarray
    centres: np.ndarray
    roots: np.ndarray

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        own = random.choice(len(self.shares), count, p=self.shares)
        normal = random.standard_normal((count, self.centres.shape[1]))
        stretch = np.sqrt(_DEGREES / random.chisquare(_DEGREES, (count, 1)))
        return self.centres[own] + stretch * np.einsum("nij,nj->ni", self.roots[own], normal)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that depends on the dimension alone."""
        batches = np.split(points, range(_POINTS_AT_ONCE, len(points), _POINTS_AT_ONCE))
        return np.concatenate([np.logaddexp.reduce(self.log_parts(each)) for each in batches])

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """Components × points: the terms of the density."""
        whitened = np.linalg.inv(self.roots) @ (points.T - self.centres[..., None])
        heights = np.log(self.shares) - np.linalg.slogdet(self.roots)[1]
        distances = np.einsum("kin,kin->kn", whitened, whitened)
        return heights[:, None] - (_DEGREES + points.shape[1]) / 2 * np.log1p(distances / _DEGREES)


def round_mixture(size: int, scale: float) -> Mixture:
    """One round component at the origin."""
    return Mixture(np.ones(1), np.zeros((1, size)), scale * np.eye(size)[None])


def blended(mixtures: Sequence[Mixture], shares: Sequence[float]) -> Mixture:
    scaled = [each._replace(shares=share * each.shares) for each, share in zip(mixtures, shares, strict=True)]
    return Mixture(*map(np.concatenate, zip(*scaled, strict=True)))


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_count(log_weights: np.ndarray) -> float:
    """Kish's: how many points of equal weight would say as much."""
    return float(1 / np.sum(normalised(log_weights) ** 2))


def fitted_mixture(points: np.ndarray, log_weights: np.ndarray, random: np.random.Generator) -> Mixture:
    """By expectation-maximisation, with as many components as the points can pin down."""
    size = points.shape[1]
    fewest = 10 + 4 * size
    if effective_count(log_weights) < fewest:
        # A few points must not pull the mixture together on themselves.
        log_weights = np.minimum(log_weights, np.sort(log_weights[np.isfinite(log_weights)])[-fewest:][0])
    count, weights = effective_count(log_weights), normalised(log_weights)
    matters = weights > 1e-3 / len(weights)
    points, weights = points[matters], count * weights[matters]

    whole = _from_members(points, weights[None], np.diag(np.ptp(points, axis=0) ** 2 + 1e-12) * 1e-8)
    numbers = (size + 1) * (size + 2) / 2
    components = int(np.clip(count / (_POINTS_PER_NUMBER * numbers), 1, _MOST_COMPONENTS))
    if components == 1:
        return whole
    centres = random.choice(points, components, replace=False, p=weights / weights.sum())
    roots = np.repeat(whole.roots / components**0.5, components, axis=0)
    mixture, prior = Mixture(np.full(components, 1 / components), centres, roots), roots[0] @ roots[0].T
    for _ in range(_ITERATIONS):
        parts = mixture.log_parts(points)
        members = np.exp(parts - parts.max(axis=0))
        mixture = _from_members(points, weights * members / members.sum(axis=0), prior)
    return mixture


def _from_members(points: np.ndarray, members: np.ndarray, prior: np.ndarray) -> Mixture:
    """The components with the moments of their weighted `members`. The `prior` covariance counts as a point."""
    counts = members.sum(axis=1) + 1e-9
    centres = members @ points / counts[:, None]
    moves = points.T - centres[..., None]
    covariances = ((moves * members[:, None]) @ moves.mT + prior) / (counts[:, None, None] + 1)
    return Mixture(counts / counts.sum(), centres, np.linalg.cholesky(_NARROWING * covariances))
