"""A multistart fit as a SciPy user writes it: `least_squares` on log scales, with finite differences."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

MOST_SECONDS = 30  # after which no further start is begun


class Job(NamedTuple):
    """`simulate` takes the parameters in the order of `bounds`, and gives an array like `data`, or NaN."""

    bounds: dict[str, tuple[float, float]]
    simulate: Callable[..., np.ndarray]
    data: np.ndarray
    difference: float = 1e-8  # the relative step of finite differences, which must stand above a solver's noise


class Fit(NamedTuple):
    parameters: dict[str, float]
    standard_errors: dict[str, float]
    sums_of_squares: list[float]  # where each start ended
    seconds: float  # of the CPU


def with_noise(clean: np.ndarray, sigma: float, seed: int) -> np.ndarray:
    return clean + np.random.default_rng(seed).normal(0, sigma, clean.shape)


def fit(job: Job, starts: np.ndarray) -> Fit:
    """The best fit from `starts`, which have a row of logarithms each."""
    used = ~np.isnan(job.data)
    if used.all():
        used = slice(None)  # spares a copy of each prediction
    measured = job.data[used].ravel()
    lower, upper = np.log(list(job.bounds.values())).T

    def residuals(shifted: np.ndarray) -> np.ndarray:
        return job.simulate(*np.exp(shifted + lower - 1))[used].ravel() - measured

    # Logarithms are shifted to begin at 1, as SciPy's differences and first trust region scale with them.
    bounds = (1, upper - lower + 1)
    job.simulate(*np.exp(starts[0]))  # lets numba compile
    began, ends = time.process_time(), []
    for start in starts:
        ends.append(
            least_squares(residuals, start - lower + 1, bounds=bounds, diff_step=job.difference, ftol=1e-6)
        )
        if time.process_time() - began > MOST_SECONDS:
            break
    best = min(ends, key=lambda end: end.cost)
    values = np.exp(best.x + lower - 1)
    covariance = np.linalg.pinv(best.jac.T @ best.jac) * 2 * best.cost / (measured.size - values.size)
    return Fit(
        dict(zip(job.bounds, values.tolist(), strict=True)),
        dict(zip(job.bounds, (values * np.sqrt(np.diag(covariance))).tolist(), strict=True)),
        [2 * end.cost for end in ends],
        time.process_time() - began,
    )
