"""Noise models that a user gives by their density alone, against SciPy."""

import numpy as np
import pytest
from jax.scipy import stats as jax_stats
from scipy import optimize, stats

import jaxpde as jp

COMPILE_BOUND = True


class Laplace(jp.Noise):
    def parameters(self, spread):
        return {"width": jp.Parameter(1e-6 * spread, 10 * spread)}

    def log_density(self, measured, predicted, p):
        return jax_stats.laplace.logpdf(measured, predicted, p["width"])


class Gamma(jp.Noise):
    name = "gamma"
    description = "gamma noise"
    log = True

    def parameters(self, spread):
        return {"k": jp.Parameter(0.1, 1e4)}

    def log_density(self, measured, predicted, p):
        return jax_stats.gamma.logpdf(measured, p["k"], scale=predicted / p["k"])


class LinearGamma(Gamma):
    log = False


class Counts(jp.Noise):
    is_discrete = True

    def log_density(self, measured, predicted, p):
        return jax_stats.poisson.logpmf(measured, predicted)


VALUES = {"width": 4.0, "k": 3.0}
LAWS = [
    (Laplace(), lambda y: stats.laplace(y, 4)),
    (Gamma(), lambda y: stats.gamma(3, scale=y / 3)),
    (LinearGamma(), lambda y: stats.gamma(3, scale=y / 3)),
]


def line(p, setting):
    return p["offset"] + p["slope"] * setting.inputs["x"]


def problem_of(y, noise, **options):
    x = np.linspace(0, 1, y.shape[-1]) + np.zeros(y.shape)
    parameters = {"offset": jp.Parameter(0.1, 500), "slope": jp.Parameter(0, 500)}
    return jp.Problem(parameters, [jp.Experiment(line, y, inputs={"x": x}, noise=noise, **options)])


@pytest.mark.parametrize("noise, law", LAWS, ids=lambda each: getattr(each, "name", ""))
def test_dark_and_saturated_pixels_get_the_tails(noise, law):
    pixels = np.array([[0, 0, 12, 255, 90, 0, 255, 201, 255, 255]], np.uint8)
    problem = problem_of(jp.Image(pixels, 1.0), noise)
    values = {"offset": 0.2, "slope": 290.0} | {name: VALUES[name] for name in noise.parameters(1.0)}
    around, seen = law(np.linspace(0.2, 290.2, 10)), pixels[0].astype(float)
    logs = np.select([seen == 0, seen == 255], [around.logcdf(0.5), around.logsf(254.5)], around.logpdf(seen))
    assert problem.objective(values) == pytest.approx(-logs.sum(), abs=1e-3)


def test_a_weight_divides_the_noise():
    y, weights = np.array([1.0, 7, 2]), np.array([0.5, 1, 3])
    objective = problem_of(y, Laplace(), weights=weights).objective({"offset": 1.5, "slope": 2, "width": 4})
    assert objective == pytest.approx(-stats.laplace([1.5, 2.5, 3.5], 4 / weights).logpdf(y).sum())


@pytest.mark.parametrize("noise, law", LAWS, ids=lambda each: getattr(each, "name", ""))
@pytest.mark.parametrize("level", [1e-5, 3e4])
def test_draws_follow_the_density(noise, law, level):
    location = np.full(20_000, float(noise.link(level)))
    drawn = noise.draw(jp.Expected(location, np.ones(()), 0 * location), VALUES, np.random.default_rng(0))
    assert stats.kstest(np.exp(drawn) if noise.log else drawn, law(level).cdf).pvalue > 0.005


def test_counts_are_drawn_and_scored_as_whole_numbers():
    location = np.full(20_000, 2.5)
    drawn = Counts().draw(jp.Expected(location, np.ones(()), 0 * location), {}, np.random.default_rng(0))
    np.testing.assert_allclose(
        np.bincount(drawn.astype(int))[:7] / 20_000, stats.poisson(2.5).pmf(range(7)), atol=0.015
    )
    y = np.array([0, 3, 1, 9])
    objective = problem_of(y, Counts()).objective({"offset": 0.7, "slope": 6})
    assert objective == pytest.approx(-stats.poisson(np.linspace(0.7, 6.7, 4)).logpmf(y).sum())
    with pytest.raises(jp.InputError, match="not whole numbers"):
        problem_of(y + 0.5, Counts())
    with pytest.raises(jp.InputError, match="no weight"):
        problem_of(y, Counts(), weights=2)


def test_laplace_noise_is_least_absolute_deviations_in_every_analysis(tmp_path):
    x = np.linspace(0, 1, 80)
    y, design = np.random.default_rng(0).laplace(20 + 30 * x, 2), np.column_stack([x**0, x])
    least = -optimize.linprog(-y, A_eq=design.T, b_eq=[0, 0], bounds=(-1, 1)).fun
    result = jp.fit(problem_of(y, Laplace()), starts=4, progress=False)
    assert result.objective == pytest.approx(80 * (1 + np.log(2 * least / 80)), abs=0.05)

    def deviance(slope):
        return 160 * np.log(np.abs(y - slope * x - np.median(y - slope * x)).sum() / least)

    interval = jp.profile(result, "slope", progress=False).intervals(adjust=False)["slope"]
    np.testing.assert_allclose([deviance(interval.lower), deviance(interval.upper)], 3.84, atol=0.4)

    # With the width integrated out under its flat prior on the log scale, the density is (Σ|r|)⁻ⁿ.
    offsets, slopes = np.meshgrid(np.linspace(17, 23, 150), np.linspace(25, 35, 150))
    density = (np.abs(y - offsets[..., None] - slopes[..., None] * x).sum(axis=-1) / least) ** -80 / offsets
    mean = np.average(slopes, weights=density)
    sd = np.average((slopes - mean) ** 2, weights=density) ** 0.5
    samples = jp.sample(result, chains=2, draws=500, progress=False)
    assert samples.draws["slope"].mean() == pytest.approx(mean, abs=0.25 * sd)
    assert samples.draws["slope"].std() == pytest.approx(sd, rel=0.15)
    (band,) = samples.bands(noise=True)
    assert np.mean(band.upper - band.lower) == pytest.approx(2 * least / 80 * np.log(20), rel=0.15)
    result.report(tmp_path / "report.html")
    assert "the noise model Laplace" in (tmp_path / "report.html").read_text()


def test_a_sharp_peak_gives_intervals_that_cover_among_few_values():
    random, covered, trials = np.random.default_rng(1), 0, 100
    for _ in range(trials):
        result = jp.fit(
            problem_of(random.laplace(np.linspace(20, 50, 30), 2), Laplace()), starts=2, progress=False
        )
        covered += abs(result.parameters["slope"] - 30) < 1.96 * result.standard_errors()["slope"]
    assert stats.binomtest(int(covered), trials, 0.95).pvalue > 0.005


def test_a_sharp_peak_gives_the_fisher_information_among_many():
    y = np.random.default_rng(1).laplace(np.linspace(20, 50, 20_000), 2)
    result = jp.fit(problem_of(y, Laplace()), starts=1, progress=False)
    fisher = result.parameters["width"] * np.sqrt(12 / 20_000)
    assert result.standard_errors(adjust=False)["slope"] == pytest.approx(fisher, rel=0.01)


def test_gamma_noise_is_fitted_through_saturation():
    truth = np.linspace(30, 230, 50) + np.zeros((20, 1))
    pixels = np.clip(np.random.default_rng(0).gamma(8, truth / 8).round(), 1, 255).astype(np.uint8)

    def cost(v):
        law = stats.gamma(v[2], scale=(v[0] + v[1] * np.linspace(0, 1, 50)) / v[2])
        return -np.where(pixels == 255, law.logsf(254.5), law.logpdf(pixels)).sum()

    best = optimize.minimize(cost, [30, 200, 8], method="Nelder-Mead").x
    result = jp.fit(problem_of(jp.Image(pixels, 1.0), Gamma()), starts=4, progress=False)
    np.testing.assert_allclose([result.parameters[name] for name in ("offset", "slope", "k")], best, rtol=1e-3)


def test_a_subclass_has_its_own_name_and_needs_a_density():
    assert (LinearGamma.name, LinearGamma.description) == ("LinearGamma", "the noise model LinearGamma")

    class Empty(jp.Noise):
        pass

    class Ignored(jp.Normal):
        log_density = Laplace.log_density

    for kind in (Empty, Ignored):
        with pytest.raises(jp.InputError, match="log_density"):
            kind()
