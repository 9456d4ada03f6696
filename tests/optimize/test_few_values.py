"""The default outlier mixture on short tables."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import curve_fit

import jaxpde as jp
from tests.support.linear_model import fitted

COMPILE_BOUND = True


def curve(x, amplitude, length, background):
    return np.log(amplitude * np.exp(-x / length) + background)


def table(count, seed):
    x = np.linspace(0, 490, count)
    return x, np.exp(curve(x, 1500, 100, 50) + np.random.default_rng(seed).normal(0, 0.05, count))


def regression(x, y):
    """The decay length, and half of its 95% interval."""
    estimate, covariance = curve_fit(curve, x, np.log(y), [1500, 100, 50])
    return estimate[1], stats.t.ppf(0.975, len(x) - 3) * np.sqrt(covariance[1, 1])


@pytest.mark.parametrize("count", [8, 12])
def test_clean_points_give_the_plain_regression(count):
    for seed in range(10):
        x, y = table(count, seed)
        result = fitted(jp.gradient_problem(jp.GradientData(y, x)), 10)
        found = result.parameters["decay_length"], 2 * result.standard_errors()["decay_length"]
        assert result.mixture_fell_back and found == pytest.approx(regression(x, y), rel=0.005)


def test_a_real_outlier_among_few_points_is_left_out_and_the_run_is_rebuilt(tmp_path):
    x, y = table(12, 0)
    y[4] *= 4
    problem = jp.gradient_problem(jp.GradientData(y, x))
    result = fitted(problem, 10, out=tmp_path)
    length, margin = regression(np.delete(x, 4), np.delete(y, 4))
    assert np.flatnonzero(result.fields[0].outlier_probability > 0.5).tolist() == [4]
    assert result.parameters["decay_length"] == pytest.approx(length, rel=0.002)
    assert 2 * result.standard_errors()["decay_length"] == pytest.approx(margin, rel=0.1)
    assert jp.read_result(tmp_path).rebuild(problem).uncertainty.covariance() == pytest.approx(
        result.uncertainty.covariance()
    )
