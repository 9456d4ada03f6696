from concurrent.futures import ThreadPoolExecutor

import arviz
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

import jaxpde as jp
from jaxpde.inference.bands import _tails
from jaxpde.inference.cubic import corrected, points_needed, uncorrected
from jaxpde.inference.mixing import diagnostics_of
from jaxpde.problem.expansion import Quadratic
from jaxpde.problem.noise import Expected, Residuals
from jaxpde.runtime.evaluator import Evaluator
from tests.support.linear_model import (
    COUNT,
    DATA,
    DESIGN,
    ESTIMATE,
    SIGMA,
    UNSCALED,
    fitted,
    known_noise,
    linear_problem,
)

COMPILE_BOUND = True


def sampled(result, **options):
    return jp.sample(result, progress=False, **options)


@pytest.fixture(scope="module")
def samples():
    return sampled(fitted(known_noise()), draws=1000)


def test_a_linear_gaussian_posterior_is_recovered(samples):
    beta, covariance = samples.draws["beta"], SIGMA**2 * UNSCALED
    whitened = (beta.reshape(-1, 3) - ESTIMATE) @ np.linalg.cholesky(np.linalg.inv(covariance))
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.08)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.12)
    assert beta.shape == (4, 1000, 3) and np.all(samples.draws["sigma"] == SIGMA) and samples.divergences == 0
    assert "mixed poorly" not in repr(samples) and samples.summary()["sampler"] == "metropolis"


def test_diagnostics_and_files_are_arvizs(samples, tmp_path):
    samples.save(tmp_path)
    own = samples.statistics()
    for data in (samples.to_arviz(), arviz.from_netcdf(tmp_path / "samples.nc")):
        np.testing.assert_array_equal(data.posterior["beta"], samples.draws["beta"])
        assert data.sample_stats["diverging"].dtype == bool
        np.testing.assert_allclose(
            [each["r_hat"] for each in own.values()], arviz.rhat(data)["beta"], rtol=1e-6
        )
        np.testing.assert_allclose([each["ess"] for each in own.values()], arviz.ess(data)["beta"], rtol=0.05)


@pytest.mark.parametrize("correlation", [-0.4, 0.0, 0.9])
def test_diagnostics_are_arvizs_for_chains_that_linger_and_disagree(correlation):
    random = np.random.default_rng(0)
    x = signal.lfilter([1], [1, -correlation], random.normal(size=(3, 401, 2)), axis=1).round(1)
    x[0, :, 1] += 1
    found = diagnostics_of(x)
    np.testing.assert_allclose(found["r_hat"], [arviz.rhat(x[..., entry]) for entry in (0, 1)], rtol=1e-6)
    np.testing.assert_allclose(found["ess"], [arviz.ess(x[..., entry]) for entry in (0, 1)], rtol=0.05)


def test_bands_match_the_closed_form(samples):
    variance = SIGMA**2 * np.einsum("ij,jk,ik->i", DESIGN, UNSCALED, DESIGN)
    for noise in (False, True):
        ((lower, upper),) = samples.bands(0.9, noise=noise)
        half = stats.norm.isf(0.05) * np.sqrt(variance + noise * SIGMA**2)
        assert np.mean((upper - lower) / (2 * half)) == pytest.approx(1, abs=0.08)
        assert np.abs(((upper + lower) / 2 - DESIGN @ ESTIMATE) / half).max() < 0.2


def test_a_chain_depends_on_the_seed_and_its_number_alone(samples):
    fewer = sampled(samples.fit, chains=2, draws=25)
    np.testing.assert_array_equal(fewer.draws["beta"], samples.draws["beta"][:2, :25])
    assert not np.array_equal(
        sampled(samples.fit, chains=2, draws=25, seed=1).draws["beta"], fewer.draws["beta"]
    )
    assert "mixed poorly" in repr(fewer)


def test_workers_give_the_same_draws(samples):
    with ThreadPoolExecutor(2) as executor:
        remote = sampled(samples.fit, chains=2, draws=25, executor=executor)
    np.testing.assert_array_equal(remote.draws["beta"], samples.draws["beta"][:2, :25])


def test_a_longer_run_solves_only_for_its_new_draws(samples, tmp_path, monkeypatch):
    sampled(samples.fit, chains=1, draws=10, out=tmp_path)
    solved, parts = [], Evaluator.parts
    monkeypatch.setattr(
        Evaluator, "parts", lambda self, x, *a, **k: solved.extend(x) or parts(self, x, *a, **k)
    )
    longer = sampled(samples.fit, chains=1, draws=30, out=tmp_path)
    np.testing.assert_array_equal(longer.draws["beta"], samples.draws["beta"][:1, :30])
    assert len(solved) == longer.to_arviz().sample_stats["n_steps"][0, 10:].sum()


def test_an_unknown_sampler_is_refused(samples):
    with pytest.raises(jp.InputError, match="sampler must be"):
        sampled(samples.fit, sampler="gibbs")


def of_two(curve, data, sigma, a, b):
    experiment = jp.Experiment(lambda p, _: curve(p["a"], p["b"]), np.asarray(data, float))
    return jp.Problem({"a": a, "b": b, "sigma": jp.Parameter(value=sigma)}, [experiment])


def parabola(steepness):
    """The marginal of a is the normal distribution around 0.5."""
    ranges = jp.Parameter(-10, 10), jp.Parameter(-50, 50)
    return of_two(lambda a, b: jnp.stack([a, steepness * (b - a**2)]), [0.5, 0], 1.0, *ranges)


TIMES = np.linspace(0, 5, 6)[:, None, None]
# A curve, the true a and b, the noise, and the ranges of a and b, which are on a log scale.
FAR_FROM_NORMAL = {
    "plateau to a bound": (lambda a, b: a * (1 - jnp.exp(-b * TIMES)), (2, 1.5), 0.13, (0.1, 10), (0.01, 1e5)),
    "ridge to a bound": (lambda a, b: a * TIMES / (b + TIMES), (2, 7), 0.035, (0.01, 1e4), (0.01, 1e4)),
    "only a product": (lambda a, b: a * b * TIMES, (2, 1), 0.5, (0.01, 100), (0.1, 10)),
}


@pytest.mark.parametrize("case", FAR_FROM_NORMAL)
def test_posteriors_far_from_normal_match_quadrature(case):
    curve, truth, sigma, *ranges = FAR_FROM_NORMAL[case]
    data = np.asarray(curve(*truth))
    problem = of_two(
        lambda a, b: curve(a, b).ravel(), data.ravel(), sigma, *(jp.Parameter(*own) for own in ranges)
    )
    found = sampled(fitted(problem, 4), adjust=False)
    a, b = (np.geomspace(*own, 900) for own in ranges)
    density = np.exp(-np.sum((np.asarray(curve(a[:, None], b)) - data) ** 2, axis=0) / (2 * sigma**2))
    for name, axis, mass in (("a", a, density.sum(axis=1)), ("b", b, density.sum(axis=0))):
        below = (np.cumsum(mass) - mass / 2) / mass.sum()
        assert stats.kstest(np.interp(found.draws[name].ravel(), axis, below), "uniform").statistic < 0.045
    assert found.sampler == "metropolis" and "mixed well" in repr(found)


def test_a_curved_ridge_is_followed():
    found = sampled(fitted(parabola(4), 4), adjust=False)
    assert stats.kstest(found.draws["a"].ravel(), stats.norm(0.5).cdf).statistic < 0.045


def test_a_ridge_too_thin_to_follow_goes_to_nuts():
    assert sampled(fitted(parabola(1e4), 4), chains=1, draws=10, warmup=20, adjust=False).sampler == "nuts"


def test_few_data_give_students_t():
    design, data = DESIGN[::6, :2], DATA[::6]
    estimate, (sse,), *_ = np.linalg.lstsq(design, data)
    truth = stats.t(3, estimate[1], np.sqrt(sse / 3 * np.linalg.inv(design.T @ design)[1, 1]))
    slope = sampled(fitted(linear_problem(data, design)), adjust=False).draws["beta"][..., 1]
    assert stats.kstest(slope.ravel(), truth.cdf).statistic < 0.045


def test_failed_solves_within_the_posterior_count_as_divergences():
    ranges = jp.Parameter(-10, 10, start=(-1, 0)), jp.Parameter(-10, 10)
    problem = of_two(lambda a, b: jnp.stack([jnp.where(a < 0.5, a, jnp.nan), b]), [0, 0], 1.0, *ranges)
    found = sampled(fitted(problem), adjust=False)
    assert stats.kstest(found.draws["a"].ravel(), stats.truncnorm(-10, 0.5).cdf).statistic < 0.045
    assert [each.code for each in found.findings if each.severity == "doubt"] == ["divergences"]


def test_nuts_mixes_with_one_bound_near_and_the_other_far():
    sd = SIGMA * UNSCALED[0, 0] ** 0.5
    lower = np.array([ESTIMATE[0] - sd, -1e9, -1e9])
    beta = jp.Parameter(lower, 1e9, scale="linear", start=(2, 3), unit=1)
    found = sampled(
        fitted(known_noise().replace(parameters={"beta": beta, "sigma": jp.Parameter(value=SIGMA)})),
        sampler="nuts",
    )
    truth = stats.truncnorm(-1, np.inf, ESTIMATE[0], sd)
    assert stats.kstest(found.draws["beta"][..., 0].ravel(), truth.cdf).statistic < 0.06
    assert found.divergences == 0 and "mixed well" in repr(found)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_bounds_truncate_the_posterior_in_vmapped_chains(sampler):
    """The columns are orthogonal, so the entries are independent. The last is idle."""
    design, sd = np.column_stack([np.repeat(np.eye(3), COUNT // 3, axis=0), np.zeros(COUNT)]), SIGMA / 10**0.5
    lower, upper = np.array([0.1, -np.inf, -0.1, 2]), np.array([np.inf, 0.05, 0.3, 5])
    problem = jp.Problem(
        {"beta": jp.Parameter(lower, upper, start=(-1, 3)), "sigma": jp.Parameter(value=SIGMA)},
        linear_problem(np.zeros(COUNT), design).experiments,
    )
    beta = sampled(fitted(problem), draws=1000, width=4, sampler=sampler).draws["beta"].reshape(-1, 4)
    truths = [
        stats.truncnorm(low / sd, high / sd, scale=sd) for low, high in zip(lower[:3], upper[:3], strict=True)
    ]
    for column, truth in zip(beta.T, [*truths, stats.uniform(2, 3)], strict=True):
        assert stats.kstest(column, truth.cdf).statistic < 0.05


def test_shared_noise_widens_the_posterior_as_it_does_the_errors():
    design = np.column_stack([np.ones(900), np.linspace(0, 1, 900)])
    data = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=900))
    result = fitted(linear_problem(data, design, noise=jp.LeastSquares()))
    assert result.uncertainty.inflation > 4
    for adjust in (True, False):
        spread = sampled(result, adjust=adjust).draws["beta"].std(axis=(0, 1))
        np.testing.assert_allclose(spread, result.standard_errors(adjust=adjust)["beta"], rtol=0.1)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_a_wrong_guide_leaves_a_large_images_posterior_exact(sampler, optimised, monkeypatch):
    rows, columns = np.mgrid[0:1:160j, 0:1:160j]
    data = 5 + rows + np.random.default_rng(0).normal(0, SIGMA, rows.shape)

    def plane(p, setting):
        return p["beta"][0] + p["beta"][1] * setting.inputs["rows"] + p["beta"][2] * setting.inputs["columns"]

    experiment = jp.Experiment(plane, jp.Image(data), inputs={"rows": rows, "columns": columns}, pointwise=True)
    result = fitted(known_noise().replace(experiments=[experiment]), refine=False)
    root = result.uncertainty.precision_root(adjust=False)
    result.uncertainty.gradient += root @ [0.3, 0, 0]  # moves the guide by 0.3 standard errors
    monkeypatch.setattr("jaxpde.inference.metropolis.corrected", lambda guide, *_: guide)
    beta = sampled(result, draws=1000, adjust=False, sampler=sampler).draws["beta"]
    whitened = (beta.reshape(-1, 3) - result.parameters["beta"]) @ root
    assert 0.05 < np.mean(np.diff(beta[..., 0]) == 0) < 0.3
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.1)
    np.testing.assert_allclose(whitened.std(axis=0), 1, atol=0.08)


def test_a_guide_hides_no_plateau_of_a_large_image(optimised):
    """The slope b lies 3.3 standard errors above zero, and may be far smaller on its log scale."""
    rows = np.mgrid[-1:1:160j, 0:1:160j][0]
    noise, error = np.random.default_rng(0).normal(0, SIGMA, rows.shape), SIGMA / np.linalg.norm(rows)
    data = noise - rows * np.sum(rows * noise) / np.sum(rows**2) + 3.3 * error * rows
    experiment = jp.Experiment(
        lambda p, setting: p["b"] * setting.inputs["rows"],
        jp.Image(data),
        inputs={"rows": rows},
        pointwise=True,
    )
    parameters = {"b": jp.Parameter(1e-20, 1, start=(1e-3, 1)), "sigma": jp.Parameter(value=SIGMA)}
    problem = jp.Problem(parameters, [experiment])
    found = sampled(fitted(problem, refine=False), chains=2, adjust=False)
    b = np.geomspace(1e-20, 1, 20_000)
    density = stats.norm.pdf(b / error, 3.3)
    assert problem.surrogates and found.sampler == "metropolis"
    assert np.mean(found.draws["b"] < error / 10) == pytest.approx(
        density[b < error / 10].sum() / density.sum(), abs=0.05
    )


def test_a_cubic_is_recovered_from_values_and_gradients():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 4))
    x = 3 + random.normal(size=(points_needed(4) + 5, 4)) * [1, 0.1, 10, 1]
    x[:5] = (x[5:10] + x[10:15]) / 2
    along, across = (x @ first)[:, None], (x @ second)[:, None]
    values, gradients = (along**2 * across).ravel(), 2 * along * across * first + along**2 * second
    cubic = corrected(uncorrected(x[0], Quadratic(1.0, first, np.eye(4))), x[5:], values[5:], gradients[5:])
    np.testing.assert_allclose(cubic.values(x[:5]), values[:5], rtol=1e-7)


@pytest.mark.parametrize("share", [0.0005, 0.025, 0.4])
def test_running_tails_are_numpys_quantiles(share):
    fields = np.random.default_rng(0).normal(size=(203, 4, 5))
    np.testing.assert_allclose(
        _tails(fields, 203, share), np.quantile(fields, [share, 1 - share], axis=0, method="weibull")
    )


@pytest.mark.parametrize(
    "noise", [jp.LogNormal(), jp.StudentT(), jp.OutlierMixture(), jp.SpotMixture()], ids=repr
)
def test_new_measurements_follow_the_likelihood(noise):
    p = {
        "sigma": 0.2,
        "degrees_of_freedom": 4.0,
        "outlier_weight": 0.3,
        "outlier_shift": 1.0,
        "outlier_sigma": 0.5,
    }
    p |= {"outlier_additivity": 0.6, "outlier_halo": 0.4}
    drawn = noise.draw(
        Expected(np.zeros(20_000), np.asarray(2.0), np.asarray(-0.7)), p, np.random.default_rng(0)
    )
    edges = np.linspace(-0.3, 2, 9)
    below = np.exp(-noise.loss(Residuals(np.full(9, -1e3), edges, np.asarray(2.0), edges, np.asarray(-0.7)), p))
    np.testing.assert_allclose((drawn[:, None] < edges).mean(axis=0), below, atol=0.01)
