import arviz
import numpy as np
import pytest
from scipy import signal, stats

import jaxpde as jp
from jaxpde.inference.bands import _tails
from jaxpde.problem.noise import Expected, Residuals
from tests.support.linear_model import (
    COUNT,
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
    assert "mixed poorly" not in repr(samples)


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


def test_bounds_truncate_the_posterior_in_vmapped_chains():
    """The columns are orthogonal, so the entries are independent. The last is idle."""
    design, sd = np.column_stack([np.repeat(np.eye(3), COUNT // 3, axis=0), np.zeros(COUNT)]), SIGMA / 10**0.5
    lower, upper = np.array([0.1, -np.inf, -0.1, 2]), np.array([np.inf, 0.05, 0.3, 5])
    problem = jp.Problem(
        {"beta": jp.Parameter(lower, upper, start=(-1, 3)), "sigma": jp.Parameter(value=SIGMA)},
        linear_problem(np.zeros(COUNT), design).experiments,
    )
    beta = sampled(fitted(problem), draws=1000, width=4).draws["beta"].reshape(-1, 4)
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


def test_a_wrong_guide_leaves_a_large_images_posterior_exact(optimised):
    rows, columns = np.mgrid[0:1:160j, 0:1:160j]
    data = 5 + rows + np.random.default_rng(0).normal(0, SIGMA, rows.shape)

    def plane(p, setting):
        return p["beta"][0] + p["beta"][1] * setting.inputs["rows"] + p["beta"][2] * setting.inputs["columns"]

    experiment = jp.Experiment(plane, jp.Image(data), inputs={"rows": rows, "columns": columns}, pointwise=True)
    result = fitted(known_noise().replace(experiments=[experiment]), refine=False)
    root = result.uncertainty.precision_root(adjust=False)
    result.uncertainty.gradient += root @ [0.3, 0, 0]  # moves the guide by 0.3 standard errors
    beta = sampled(result, draws=1000, adjust=False).draws["beta"]
    whitened = (beta.reshape(-1, 3) - result.parameters["beta"]) @ root
    assert 0.05 < np.mean(np.diff(beta[..., 0]) == 0) < 0.3
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.1)
    np.testing.assert_allclose(whitened.std(axis=0), 1, atol=0.08)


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
