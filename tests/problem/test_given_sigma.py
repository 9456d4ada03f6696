"""Standard deviations that are known, or a function of the prediction, against closed forms and SciPy."""

import pickle

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jaxpde as jp
from jaxpde.problem.noise_names import NOISES
from jaxpde.results.provenance import hashes_of

COMPILE_BOUND = True

LINE = {"offset": jp.Parameter(-20, 20, start=(0.5, 2)), "slope": jp.Parameter(-20, 20, start=(1, 9))}
X = np.linspace(0, 1, 6)
BARS = np.array([0.1, 0.5, 0.2, 0.05, 0.8, 0.3])


def line(p, setting):
    return p["offset"] + p["slope"] * setting.inputs["x"]


def problem_of(y, noise, **options):
    inputs = {"x": np.linspace(0, 1, len(y))}
    return jp.Problem(LINE, [jp.Experiment(line, y, inputs=inputs, noise=noise, **options)])


def fitted(y, noise):
    return jp.fit(problem_of(y, noise), starts=2, progress=False)


def rising(y, p):
    return p["floor"] + p["cv"] * y


RISING = jp.Normal(sigma=rising, parameters={"floor": jp.Parameter(1e-3, 1), "cv": jp.Parameter(1e-3, 1)})


@pytest.mark.parametrize("kind", [jp.Normal, jp.LogNormal])
@pytest.mark.parametrize("weights", [None, np.arange(1.0, 7)])
@pytest.mark.parametrize(
    "sigma, expected", [(0.3, 0.3), (list(BARS), BARS), (lambda y: 0.1 * y**0.5, 0.1 * (1 + 5 * X) ** 0.5)]
)
def test_the_objective_is_scipys(kind, weights, sigma, expected):
    y, truth = np.array([1.1, 2.3, 2.9, 4.0, 4.4, 6.2]), 1 + 5 * X
    sd = expected / (1 if weights is None else weights)
    law = stats.lognorm(sd, scale=truth) if kind.log else stats.norm(truth, sd)
    problem = problem_of(y, kind(sigma=sigma), weights=weights)
    assert problem.n_parameters == 2
    assert problem.objective({"offset": 1, "slope": 5}) == pytest.approx(-law.logpdf(y).sum(), rel=1e-10)


def test_error_bars_give_scipys_errors_and_no_student_correction():
    y = np.random.default_rng(0).normal(1 + 5 * X, BARS)
    result = fitted(y, jp.Normal(sigma=BARS))
    best, covariance = optimize.curve_fit(lambda x, a, b: a + b * x, X, y, sigma=BARS, absolute_sigma=True)
    errors = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose([result.parameters[name] for name in LINE], best, rtol=1e-5)
    np.testing.assert_allclose([result.standard_errors()[name] for name in LINE], errors, rtol=1e-5)
    interval = jp.profile(result, "slope", progress=False).intervals()["slope"]
    np.testing.assert_allclose(
        [interval.lower, interval.upper], stats.norm.interval(0.95, best[1], errors[1]), 1e-3
    )


def test_a_fitted_function_of_the_prediction_agrees_with_scipy():
    x = np.linspace(0, 1, 300)
    y = np.random.default_rng(1).normal(1 + 9 * x, 0.2 + 0.1 * (1 + 9 * x))

    def cost(v):
        return -stats.norm(v[0] + v[1] * x, v[2] + v[3] * (v[0] + v[1] * x)).logpdf(y).sum()

    best = optimize.minimize(cost, [1, 9, 0.2, 0.1], method="Nelder-Mead", tol=1e-8).x
    steps = 1e-4 * np.eye(4)
    hessian = [
        [cost(best + a + b) - cost(best + a - b) - cost(best - a + b) + cost(best - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / 4e-8)))
    result, names = fitted(y, RISING), [*LINE, "floor", "cv"]
    np.testing.assert_allclose([result.parameters[name] for name in names], best, rtol=1e-3)
    np.testing.assert_allclose(
        [result.standard_errors(adjust=False)[name] for name in names], errors, rtol=0.01
    )
    assert result.summary()["experiments"][0]["noise_mismatch"] < 0.06


@pytest.mark.parametrize(
    "noise, sd",
    [(jp.Normal(sigma=BARS), BARS), (RISING, 0.2 + 0.1 * np.linspace(1, 10, 40))],
    ids=["known", "fitted"],
)
def test_intervals_cover_the_truth(noise, sd):
    random, covered, trials = np.random.default_rng(2), 0, 100
    for _ in range(trials):
        result = fitted(random.normal(np.linspace(1, 10, len(sd)), sd), noise)
        covered += abs(result.parameters["slope"] - 9) < 1.96 * result.standard_errors()["slope"]
    assert stats.binomtest(int(covered), trials, 0.95).pvalue > 0.005


@pytest.mark.parametrize("share", [1, 1 / 3])
def test_a_sigma_that_is_too_small_shows_in_the_histogram(share):
    sd = np.resize(BARS, 600)
    y = np.random.default_rng(3).normal(np.linspace(1, 10, 600), sd)
    z = np.linspace(0, 4, 400)
    distance = np.max(stats.norm.cdf(z, scale=share) - stats.norm.cdf(z))
    mismatch = fitted(y, jp.Normal(sigma=share * sd)).summary()["experiments"][0]["noise_mismatch"]
    assert mismatch == pytest.approx(distance, abs=0.055)


@pytest.mark.parametrize("share", [1, 1 / 3])
def test_a_sigma_that_is_too_small_is_doubted_among_few_values(share):
    y = np.random.default_rng(4).normal(np.linspace(1, 10, 40), 0.3)
    findings = fitted(y, jp.Normal(sigma=0.3 * share)).summary()["findings"]
    assert any("as the sigma that was given" in each["text"] for each in findings) == (share < 1)


def test_rounding_is_not_held_against_a_known_sigma():
    y = np.random.default_rng(4).normal(np.linspace(3, 12, 600), 0.2).round().astype(int)
    findings = fitted(y, jp.Normal(sigma=0.2)).summary()["findings"]
    assert not any("as the sigma that was given" in each["text"] for each in findings)


def test_a_missing_value_needs_no_error_bar_and_another_noise_drops_them():
    y, bars = np.where(X > 0, 1 + X, np.nan), np.where(X > 0, BARS, np.nan)
    problem = problem_of(y, jp.Normal(sigma=bars))
    assert problem.objective({"offset": 1, "slope": 1}) == pytest.approx(
        -stats.norm(0, BARS[1:]).logpdf(0).sum()
    )
    assert problem.experiments[0].copy(noise=jp.Normal()).weights is None


def test_another_sigma_is_another_problem():
    sigmas = None, 0.1, 0.1 + 1e-12, BARS, BARS[::-1], np.sqrt
    noises = [jp.Normal(sigma=jax.numpy.sqrt if sigma is np.sqrt else sigma) for sigma in sigmas]
    assert len({hashes_of(problem_of(1 + X, noise)).problem_sha256 for noise in noises}) == len(sigmas)
    assert repr(pickle.loads(pickle.dumps(RISING))) == repr(RISING) == "Normal(sigma=rising)"
    assert all(repr(noise) == f"{type(noise).__name__}()" for noise in NOISES.values())


@pytest.mark.parametrize(
    "options, message",
    [
        ({"sigma": 0}, "positive and finite"),
        ({"sigma": np.where(X < 1, BARS, 0)}, r"at the index \[5\]"),
        ({"sigma": BARS[1:]}, "shape of the sigma"),
        ({"sigma": jp.Parameter(1, 2)}, "declare it"),
        ({"sigma": rising}, "given in parameters"),
        ({"sigma": rising, "parameters": {"cv": jp.Parameter(1, 2)}}, "floor"),
        ({"sigma": rising, "parameters": {"cv": 0.1}}, "must be a Parameter"),
        ({"sigma": lambda y: np.sqrt(y)}, "JAX function"),
        ({"sigma": lambda y: BARS * y}, "give weights"),
        ({"sigma": 1, "parameters": {"cv": jp.Parameter(1, 2)}}, "only a sigma that is a function"),
        ({"sigma": lambda y, p: p["slope"] * y, "parameters": {"slope": jp.Parameter(1, 2)}}, "another name"),
    ],
)
def test_a_wrong_sigma_is_refused(options, message):
    with pytest.raises(jp.InputError, match=message):
        problem_of(1 + X, jp.Normal(**options))


def test_a_model_may_hand_on_all_its_parameters():
    experiment = jp.Experiment(jax.jit(line), 1 + X, inputs={"x": X})
    assert jp.Problem(LINE, [experiment]).n_parameters == 3
