import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxpde as jp
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.starts import latin_hypercube
from jaxpde.runtime import lanes
from jaxpde.runtime.lanes import Lanes

COMPILE_BOUND = True

T = np.linspace(0, 5, 60)
NOISY = 3 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.05, T.size)


def curve(predict, parameters, data=NOISY, noise=None):
    return jp.Problem(parameters, [jp.Experiment(predict, data, noise=noise or jp.LeastSquares())])


def decay(p, setting):
    return p["amplitude"] * jnp.exp(-p["rate"] * T)


def decay_problem(predict=decay, **options):
    return curve(predict, {"amplitude": jp.Parameter(0.1, 100), "rate": jp.Parameter(0.01, 10)}, **options)


def test_bounded_linear_least_squares_agrees_with_scipy():
    random = np.random.default_rng(1)
    matrix = random.normal(size=(40, 12)) + random.normal(size=(40, 1))
    data = matrix @ random.normal(size=12)
    exact = optimize.lsq_linear(matrix, data, (-0.5, 0.8), method="bvls")
    result = jp.fit(
        curve(lambda p, _: matrix @ p["x"], {"x": jp.Parameter(-0.5, 0.8, shape=12)}, data),
        starts=5,
        progress=False,
    )
    np.testing.assert_allclose(result.parameters["x"], exact.x, atol=1e-4)
    assert result.objective == pytest.approx(2 * exact.cost, rel=1e-8)
    assert result.at_bound == {
        f"x[{i}]": "lower" if side < 0 else "upper" for i, side in enumerate(exact.active_mask) if side
    }
    assert result.starts_at_best == 5
    assert "5 of 5 starts reached the best value" in str(result) and "At a bound: x[" in str(result)


def test_student_t_agrees_with_scipys_estimate():
    data = stats.t(3, 10, 2).rvs(2000, random_state=0)
    result = jp.fit(
        curve(lambda p, _: jnp.full(2000, p["centre"]), {"centre": jp.Parameter(-50, 50)}, data, jp.StudentT()),
        starts=4,
        progress=False,
    )
    found = [result.parameters[name] for name in ("degrees_of_freedom", "centre", "sigma")]
    np.testing.assert_allclose(found, stats.t.fit(data, 3, loc=10, scale=2), rtol=1e-3)
    assert result.bic == pytest.approx(-2 * stats.t(*found).logpdf(data).sum() + 3 * np.log(2000))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("noise", [jp.LeastSquares(), jp.Normal()])
def test_the_datas_unit_does_not_matter(unit, noise):
    (amplitude, rate), _ = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), T, NOISY)
    problem = decay_problem(data=NOISY * unit, noise=noise).with_parameters(
        amplitude={"lower": 0.1 * unit, "upper": 100 * unit}
    )
    found = jp.fit(problem, starts=5, progress=False).parameters
    np.testing.assert_allclose([found["amplitude"] / unit, found["rate"]], [amplitude, rate], rtol=1e-4)


def test_noise_free_data_are_fitted_exactly():
    result = jp.fit(decay_problem(data=3 * np.exp(-0.7 * T)), starts=5, progress=False)
    assert result.parameters == pytest.approx({"amplitude": 3, "rate": 0.7}, rel=1e-10)
    assert result.starts_at_best == 5


def test_a_start_ends_the_same_in_any_company():
    def ends(starts):
        descent = Descent(problem, method, Lanes())
        states = [method.init(x) for x in points[starts]]
        ended = descent.run(states, [problem.layout.box] * len(states), 1e-5, lambda *_: None, 0)
        return [(state.value, state.evaluations, *state.x) for state in ended]

    def waves(p, setting):
        return jnp.cos(jnp.outer(T, jnp.arange(9.0))) @ p["weights"] ** 2 + p["rate"] * T

    data = np.sin(T) + np.random.default_rng(0).normal(0, 0.1, T.shape)
    parameters = {"weights": jp.Parameter(-2, 2, shape=9), "rate": jp.Parameter(0.01, 10)}
    problem, method = jp.Problem(parameters, [jp.Experiment(waves, data)]), jp.BoundedNewton()
    points = latin_hypercube(problem.layout, 12, seed=0)
    assert ends(slice(None)) == [ends([start])[0] for start in range(12)]


@pytest.mark.parametrize("noise", [jp.Normal(), jp.LogNormal()])
def test_each_sigma_is_the_root_mean_square_of_its_residuals_or_its_bound(noise):
    scatter = np.random.default_rng(0).normal(size=(3, *T.shape)) * np.array([[0.01], [0.03], [0.05]])
    sigmas = [jp.Parameter(1e-4, 10), jp.Parameter(1e-4, 10), jp.Parameter(0.2, 10)]
    experiments = [
        jp.Experiment(decay, 3 * np.exp(-0.7 * T + own), noise=noise, parameters={"sigma": sigma})
        for own, sigma in zip(scatter, sigmas, strict=True)
    ]
    problem = jp.Problem(decay_problem().declared, experiments)
    result = jp.fit(problem, starts=3, progress=False)
    residuals = [each.residuals(own) for each, own in zip(experiments, result.predictions, strict=True)]
    expected = np.sqrt(np.mean(np.square(residuals), axis=1))
    np.testing.assert_allclose(result.parameters["sigma"], [*expected[:2], 0.2], rtol=1e-9)
    assert result.objective == pytest.approx(float(problem.objective(result.x)), rel=1e-12)
    assert np.abs(jax.grad(problem.objective)(result.x)[:-1]).max() < 0.1


def breaks_at_high_rates(p, setting):
    return decay(p, setting) + 0 * jnp.sqrt(3 - p["rate"])


@pytest.mark.parametrize("width", [1, 4])
def test_a_failed_start_has_a_status_and_harms_no_other(width, tmp_path):
    result = jp.fit(decay_problem(breaks_at_high_rates), starts=10, width=width, progress=False, out=tmp_path)
    failed = [start for start in result.starts if start.status == "failed"]
    assert 1 <= len(failed) <= 2 and all(
        start.objective is None and start.parameters["rate"] > 3 for start in failed
    )
    assert result.starts_at_best == 10 - len(failed)
    assert result.objective == pytest.approx(jp.fit(decay_problem(), starts=2, progress=False).objective)
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert [start["objective"] for start in summary["starts"]].count(None) == len(failed)


def test_a_fit_whose_starts_all_fail_says_so():
    with pytest.raises(jp.SolveError, match="all 3 starts failed"):
        jp.fit(decay_problem(breaks_at_high_rates).with_parameters(rate={"lower": 4}), starts=3, progress=False)


def wave(p, setting):
    return jnp.sin(p["frequency"] * T)


def test_the_seed_alone_decides_the_result(monkeypatch):
    problem = curve(wave, {"frequency": jp.Parameter(0, 12)}, np.sin(7 * T) + NOISY / 30)

    def ends(**options):
        return [start.parameters["frequency"] for start in jp.fit(problem, progress=False, **options).starts]

    first = ends(starts=12, seed=3)
    assert ends(starts=12, seed=4) != first
    monkeypatch.setattr(lanes, "cores", lambda: 1)
    assert ends(starts=15, seed=3)[:12] == first
    assert len(np.unique(np.round(first, 2))) > 4 and min(abs(np.subtract(first, 7))) < 0.01


def test_initial_values_take_the_first_starts_place():
    problem = curve(wave, {"frequency": jp.Parameter(0, 12)}, np.sin(7 * T))
    assert jp.fit(problem, starts=1, initial={"frequency": 6.8}, progress=False).parameters[
        "frequency"
    ] == pytest.approx(7)


def test_the_search_cannot_keep_what_it_gained_from_solver_error():
    def sloppy(p, setting):
        return decay(p, setting) + 3e3 * setting.tolerance * p["rate"]

    result = jp.fit(decay_problem(sloppy), starts=3, tolerance=1e-3, progress=False)
    honest = jp.fit(decay_problem(), starts=3, progress=False)
    assert result.objective == pytest.approx(float(result.problem.objective(result.x)), rel=1e-12)
    assert result.objective == pytest.approx(honest.objective, rel=0.01)


def test_a_model_that_ignores_the_setting_runs_at_one_fidelity():
    ramp = np.linspace(1, 2, 200 * 200).reshape(200, 200)
    image = jp.Image(3 * ramp + np.random.default_rng(0).normal(0, 0.1, ramp.shape))
    problem = jp.Problem({"gain": jp.Parameter(0.1, 10)}, [jp.Experiment(lambda p, _: p["gain"] * ramp, image)])
    assert not problem.surrogates
    assert jp.fit(problem, starts=2, progress=False).parameters["gain"] == pytest.approx(
        np.sum(ramp * image.values) / np.sum(ramp**2)
    )


def test_progress_goes_to_standard_error(capsys):
    jp.fit(decay_problem(), starts=3)
    printed = capsys.readouterr()
    assert "3/3" in printed.err and not printed.out


@pytest.mark.parametrize(
    "options", [{"starts": 0}, {"seed": -1}, {"tolerance": 0}, {"method": "annealing"}, {"width": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(jp.InputError, match=next(iter(options))):
        jp.fit(decay_problem(), **options)
