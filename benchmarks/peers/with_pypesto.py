"""Fits and 95% profile intervals by pyPESTO, with a process on each core."""

import logging
import time
from collections.abc import Callable

import numpy as np


def pypesto_intervals(
    value_and_gradient: Callable, best: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each parameter's two ends, and the seconds that the profiles took."""
    import pypesto
    from pypesto import engine, optimize, profile

    problem = pypesto.Problem(
        pypesto.Objective(fun=value_and_gradient, grad=True), lower, upper, x_guesses=best[None]
    )
    # The default tolerance is relative to an objective of nearly a million.
    optimizer = optimize.ScipyOptimizer("L-BFGS-B", options={"ftol": 1e-10})
    result = optimize.minimize(problem, optimizer, n_starts=1, progress_bar=False)
    # The default smallest step is as wide as some of these intervals.
    options = profile.ProfileOptions(
        ratio_min=0.14,
        step_size_precheck_mode="off",
        min_step_size_absolute=1e-4,
        default_step_size_absolute=2e-3,
        min_step_size_relative=1e-6,
        default_step_size_relative=2e-6,
    )
    began = time.perf_counter()
    profile.parameter_profile(
        problem,
        result,
        optimizer,
        engine.MultiProcessEngine(method="spawn"),
        profile_options=options,
        progress_bar=False,
    )
    seconds, ratio = time.perf_counter() - began, profile.chi2_quantile_to_ratio(0.95)
    paths = enumerate(result.profile_result.list[0])
    return np.array(
        [profile.calculate_approximate_ci(path.x_path[index], path.ratio_path, ratio) for index, path in paths]
    ), seconds


def fides_starts(peer, starts: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The objective at the end of each start, by a trust region with BFGS updates, on the mean loss."""
    import fides
    import pypesto
    from pypesto import engine, optimize

    count = peer.log_image.size

    def mean(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = peer.value_and_gradient(x)
        return value / count, gradient / count

    problem = pypesto.Problem(pypesto.Objective(fun=mean, grad=True), *bounds.T, x_guesses=starts)
    optimizer = optimize.FidesOptimizer(hessian_update=fides.BFGS(), verbose=logging.ERROR)
    result = optimize.minimize(
        problem, optimizer, len(starts), engine=engine.MultiProcessEngine(method="spawn"), progress_bar=False
    )
    return np.array(result.optimize_result.fval) * count
