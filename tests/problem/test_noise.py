"""Noise models against SciPy's distributions."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxpde as jp
from jaxpde.problem.distributions import StandardNormal, StandardT, normal_mean_between

COMPILE_BOUND = True

NOISE = {
    "sigma": 0.3,
    "degrees_of_freedom": 3.5,
    "outlier_weight": 0.1,
    "outlier_shift": -0.8,
    "outlier_sigma": 0.6,
}


class Frozen:
    """The distribution of a measurement around `y`, from SciPy."""

    def __init__(self, noise, y, weights=1.0):
        sigma = NOISE["sigma"] / weights
        self.log = noise.log
        centre = np.log(y) if noise.log else y
        family = (
            stats.t(NOISE["degrees_of_freedom"], centre, sigma)
            if "Student" in type(noise).__name__
            else stats.norm(centre, sigma)
        )
        self.parts = [(1.0, family)]
        if isinstance(noise, jp.OutlierMixture):
            outliers = stats.norm(centre + NOISE["outlier_shift"], NOISE["outlier_sigma"] / weights)
            self.parts = [(1 - NOISE["outlier_weight"], family), (NOISE["outlier_weight"], outliers)]

    def density(self, x):
        return np.array([w * (part.pdf(np.log(x)) / x if self.log else part.pdf(x)) for w, part in self.parts])

    def between(self, low, high):
        with np.errstate(divide="ignore"):
            low, high = (np.log(np.maximum(edge, 0)) if self.log else edge for edge in (low, high))
        return np.array(
            [
                w * np.where(part.cdf(low) < 0.5, part.cdf(high) - part.cdf(low), part.sf(low) - part.sf(high))
                for w, part in self.parts
            ]
        )


def problem_of(noise, data, y, **options):
    fixed = {name: jp.Parameter(value=NOISE[name]) for name in noise.parameters(1.0)}
    return jp.Problem(fixed, [jp.Experiment(predict_input, data, inputs={"y": y}, noise=noise, **options)])


def predict_input(p, setting):
    return setting.inputs["y"]


NOISES = [jp.Normal(), jp.LogNormal(), jp.StudentT(), jp.LogStudentT(), jp.OutlierMixture()]
each_noise = pytest.mark.parametrize("noise", NOISES, ids=lambda noise: type(noise).__name__)
random = np.random.default_rng(0)


@each_noise
def test_floats_have_the_full_density_with_masks_weights_and_gaps(noise):
    y, weights, mask = random.uniform(1, 3, 9000), random.uniform(0.5, 2, 9000), random.random(9000) > 0.2
    data = y * random.lognormal(0, 0.2, 9000)
    data[:50], weights[50:100] = np.nan, 0
    used = mask & (np.arange(9000) >= 100)
    expected = -np.log(Frozen(noise, y[used], weights[used]).density(data[used]).sum(0)).sum()
    problem = problem_of(noise, data, np.where(used, y, np.nan), mask=mask, weights=weights)
    assert problem.objective({}) == pytest.approx(expected, rel=1e-12)


@each_noise
def test_counts_are_intervals_that_are_open_at_zero_and_at_saturation(noise):
    data = np.array([[0, 0, 1, 2], [7, 100, 254, 255]], np.uint8)
    y = np.array([[0.2, 1.5, 1.1, 3.0], [6.5, 101, 253, 254]])
    low, high = np.where(data == 0, -np.inf, data - 0.5), np.where(data == 255, np.inf, data + 0.5)
    problem = problem_of(noise, jp.Image(data), y)
    assert problem.objective({}) == pytest.approx(
        -np.log(Frozen(noise, y).between(low, high).sum(0)).sum(), rel=1e-8
    )
    assert problem.experiments[0].bounds().censored() == (2, 1)


def test_floats_at_or_below_zero_are_censored_below_half_the_faintest_value():
    data, y = np.array([-0.2, 0.0, 0.3, 1.7]), np.array([0.1, 0.2, 0.4, 1.5])
    expected = (
        np.log(Frozen(jp.LogNormal(), y[:2]).between(0, 0.15)).sum()
        + np.log(Frozen(jp.LogNormal(), y[2:]).density(data[2:])).sum()
    )
    assert problem_of(jp.LogNormal(), data, y).objective({}) == pytest.approx(-expected, rel=1e-12)


@pytest.mark.parametrize("lowest", [-0.2, 0.0])
def test_additive_noise_keeps_floats_at_and_below_zero(lowest):
    data, y = np.array([[lowest, 0.0, 0.3]]), np.zeros((1, 3))
    assert problem_of(jp.Normal(), jp.Image(data), y).objective({}) == pytest.approx(
        -stats.norm(0, 0.3).logpdf(data).sum()
    )


@pytest.mark.parametrize(("offset", "edge"), [(100, 0.5), (100.2, 0.3), (99.5, 1.0)])
def test_counts_at_or_below_the_dark_level_are_censored_at_the_next_edge(offset, edge):
    image, y = jp.Image(np.array([[97, 100, 103]], np.uint16), offset=offset), np.array([[0.3, 0.6, 2.5]])
    low, high = np.array([0, 0, 102.5 - offset]), np.array([edge, edge, 103.5 - offset])
    expected = -np.log(Frozen(jp.LogNormal(), y).between(low, high)).sum()
    assert problem_of(jp.LogNormal(), image, y).objective({}) == pytest.approx(expected, rel=1e-10)


def test_saturation_is_the_types_maximum_or_a_pile_up():
    bright = random.lognormal(7.5, 0.5, (60, 60)).round()
    assert jp.Image(np.minimum(bright, 4095).astype(np.uint16)).saturation == 4095
    assert jp.Image(np.minimum(bright, 4095).astype(np.float32)).saturation == 4095
    assert jp.Image(np.array([[3, 255]], np.uint8)).saturation == 255
    assert jp.Image(np.array([[3, 254, 255]], np.uint16)).saturation == np.inf
    assert jp.Image(bright, saturation=3000).saturation == 3000


def test_outlier_probability_follows_bayes_rule():
    data, y = np.array([[1.1, 0.2, 0.5], [np.nan, 3.0, 0.9]]), np.ones((2, 3))
    parts = Frozen(jp.OutlierMixture(), y).density(data)
    probability = problem_of(jp.OutlierMixture(), data, y).outlier_probability(0, {}, y)
    np.testing.assert_allclose(probability, parts[1] / parts.sum(0), rtol=1e-12)


def test_least_squares_and_its_bic():
    data, y, weights = np.array([1, 0, 4, 7]), np.array([1.5, 1.0, 3.0, 7.5]), np.array([2.0, 1.0, 0.5, 3.0])
    problem, cost = problem_of(jp.LeastSquares(), data, y, weights=weights), 1 + 1 + 0.25 + 2.25
    assert problem.objective({}) == pytest.approx(cost)
    log_likelihood = stats.norm(y, np.sqrt(cost / 4) / weights).logpdf(data).sum()
    assert problem.deviance(cost) == pytest.approx(-2 * log_likelihood) and problem.n_estimated == 1


LOW = np.array([-1e30, -1e30, -40.0, -3.0, -0.2, -1e-4, 0.0, 2.0, 8.0, 300.0, 5.0, -2.0])
HIGH = np.array([-50.0, 1.0, -39.99, 2.0, 0.1, 1e-4, 1.0, 2.001, 9.0, 301.0, 1e30, 1e30])


def test_the_mean_within_an_interval_is_that_of_the_truncated_normal():
    low, high = np.array([(-np.inf, -30), (-np.inf, 1), (-0.5, 2), (20, 21), (3, np.inf), (-40, np.inf)]).T
    np.testing.assert_allclose(normal_mean_between(low, high), stats.truncnorm.mean(low, high), atol=1e-9)


def test_normal_intervals_stay_accurate_far_in_the_tails():
    near, far = np.where(LOW + HIGH < 0, (HIGH, LOW), (-LOW, -HIGH))
    expected = special.log_ndtr(near) + np.log(-np.expm1(special.log_ndtr(far) - special.log_ndtr(near)))
    np.testing.assert_allclose(StandardNormal().log_interval(LOW, HIGH), expected, rtol=1e-9)
    for order in (jax.grad, jax.hessian):
        derivatives = jax.jit(order(lambda ends: StandardNormal().log_interval(*ends).sum()))(
            np.stack([LOW, HIGH])
        )
        assert np.isfinite(derivatives).all()


@pytest.mark.parametrize("nu", [1.0, 1.7, 4.0, 30.0, 1000.0])
def test_student_intervals(nu):
    low, high = np.delete(LOW, 9), np.delete(HIGH, 9)
    near, far = np.where(low + high < 0, (high, low), (-low, -high))
    expected = np.log(stats.t(nu).cdf(near) - stats.t(nu).cdf(far))
    np.testing.assert_allclose(StandardT(np.array(nu)).log_interval(low, high), expected, atol=1e-5)


def test_poisson_matches_scipy_for_counts_of_photons():
    counts = np.minimum(np.random.default_rng(0).poisson(np.linspace(0.3, 30, 200)), 25)
    image = jp.Image(counts[None], saturation=25)
    problem = jp.Problem(
        {"mean": jp.Parameter(0.1, 50, shape=200)},
        [jp.Experiment(lambda p, _: p["mean"][None], image, noise=jp.Poisson())],
    )
    law = stats.poisson(np.linspace(0.3, 30, 200))
    expected = -np.where(counts < 25, law.logpmf(counts), law.logsf(24)).sum()
    assert float(problem.objective({"mean": law.mean(), "gain": 1})) == pytest.approx(expected, abs=0.2)


def test_poisson_estimates_the_mean_of_skewed_and_negative_values():
    random = np.random.default_rng(0)
    values = random.gamma(random.poisson(1.5, 2000), 20) + random.normal(0, 2, 2000)
    experiment = jp.Experiment(lambda p, _: p["mean"] * np.ones(2000), values, noise=jp.Poisson())
    result = jp.fit(jp.Problem({"mean": jp.Parameter(1, 100)}, [experiment]), starts=2, progress=False)
    assert result.parameters["mean"] == pytest.approx(values.mean(), rel=1e-4)
