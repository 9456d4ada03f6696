"""Experiments that disagree by more than their noise."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, stats

import jaxpde as jp
from tests.support.linear_model import fitted

COMPILE_BOUND = True
T = np.linspace(0, 1, 120)


def line(p, setting):
    return p["slope"] * setting.inputs["t"] + p["offset"]


def lines(count, spread, seed, blur=0, noise=None):
    """Lines with offsets of their own, whose slopes scatter around 1. It also gives each one's own slope."""
    random = np.random.default_rng(seed)
    errors = random.normal(0, 0.05, (count, T.size))
    errors = ndimage.gaussian_filter1d(errors, blur) if blur else errors
    data = random.normal(1, spread, (count, 1)) * T + random.normal(size=(count, 1)) + errors
    own = {"offset": jp.Parameter(-10, 10)}
    experiments = [jp.Experiment(line, each, inputs={"t": T}, parameters=own, noise=noise) for each in data]
    return jp.Problem({"slope": jp.Parameter(-10, 10)}, experiments), np.polyfit(T, data.T, 1)[0]


@pytest.mark.parametrize("noise", [jp.Normal(), jp.LeastSquares()])
def test_errors_and_profiles_are_those_of_students_test_on_the_experiments(noise):
    problem, slopes = lines(6, 0.3, seed=0, noise=noise)
    result = fitted(problem)
    assert result.standard_errors()["slope"] == pytest.approx(stats.sem(slopes), rel=0.01)
    lower, upper, _ = jp.profile(result, "slope", progress=False).intervals()["slope"]
    assert (lower, upper) == pytest.approx(stats.ttest_1samp(slopes, 0).confidence_interval(), abs=0.01)
    # The difference between the lines is no noise that neighbours share.
    assert result.summary()["dependence"]["inflation"] < 1.5
    assert "6 experiments disagree" in repr(result)


def test_samples_have_that_interval_too(optimised):
    problem, slopes = lines(6, 0.3, seed=0)
    found = jp.sample(fitted(problem), chains=2, draws=1000, progress=False).statistics()["slope"]
    wanted = stats.ttest_1samp(slopes, 0).confidence_interval()
    assert found["upper"] - found["lower"] == pytest.approx(wanted.high - wanted.low, rel=0.2)


@pytest.mark.parametrize("blur", [0, 1.5])
def test_experiments_that_agree_are_seldom_widened(blur):
    results = [fitted(lines(6, 0, seed, blur)[0]) for seed in range(40)]
    assert sum(result.uncertainty.scatter is not None for result in results) <= 6


def test_a_parameter_that_one_experiment_alone_determines_is_not_widened():
    def decay(p, setting):
        return p["level"] * jnp.exp(-p["rate"] * T * setting.inputs["is_timed"])

    random = np.random.default_rng(0)
    experiments = [
        jp.Experiment(
            decay,
            level * np.exp(-2 * T * is_timed) + random.normal(0, 0.01, T.size),
            inputs={"is_timed": float(is_timed)},
            parameters={"level": jp.Parameter(0.1, 10)},
        )
        for level, is_timed in ((1, True), (2, False), (3, False))
    ]
    result = fitted(jp.Problem({"rate": jp.Parameter(0.1, 10)}, experiments))
    assert result.uncertainty.scatter is None
    assert result.standard_errors()["rate"] == pytest.approx(
        result.standard_errors(adjust=False)["rate"], rel=0.02
    )
