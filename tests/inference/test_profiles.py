import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxpde as jp
from jaxpde.optimize.descent import Descent
from jaxpde.runtime.evaluator import Evaluator
from tests.support.linear_model import (
    COUNT,
    DATA,
    DESIGN,
    ESTIMATE,
    SIGMA,
    SSE,
    UNSCALED,
    T,
    fitted,
    known_noise,
    linear_problem,
)

COMPILE_BOUND = True
ENTRIES = ["beta[0]", "beta[1]", "beta[2]"]


def profiled(result, *quantities, **options):
    return jp.profile(result, *quantities, progress=False, **options)


def ends(intervals, labels=ENTRIES):
    return np.array([intervals[label][:2] for label in labels])


def around(centre, half):
    return np.column_stack([centre - half, centre + half])


@pytest.mark.parametrize("options", [{}, {"width": 3}, {"local": "lbfgs"}], ids=str)
def test_known_noise_gives_the_normal_interval(options):
    found = profiled(fitted(known_noise()), level=0.99, adjust=False, **options)
    for level in (0.99, 0.75):
        half = stats.norm.isf((1 - level) / 2) * SIGMA * np.sqrt(np.diag(UNSCALED))
        np.testing.assert_allclose(
            (ends(found.intervals(level)) - ESTIMATE[:, None]) / half[:, None], [[-1, 1]] * 3, atol=2e-3
        )
    with pytest.raises(jp.InputError, match="do not reach"):
        found.intervals(0.999)


@pytest.mark.parametrize(("error", "scored_at"), [(1.0, 1e-7), (1e5, 1e-10)])
def test_points_are_scored_as_tightly_as_the_solver_needs(error, scored_at, monkeypatch):
    def inexact(p, setting):
        return DESIGN @ p["beta"] + setting.inputs["error"] * setting.tolerance * np.cos(20 * T)

    experiment = jp.Experiment(inexact, DATA, inputs={"error": error}, noise=jp.Normal(sigma=SIGMA))
    result = fitted(jp.Problem({"beta": jp.Parameter(-100, 100, shape=3)}, [experiment]))
    tolerances, probe = [], Descent.probe

    def recorded(self, points, tolerance):
        tolerances.append(tolerance)
        return probe(self, points, tolerance)

    monkeypatch.setattr(Descent, "probe", recorded)
    found = ends(profiled(result, adjust=False).intervals())
    half = stats.norm.isf(0.025) * SIGMA * np.sqrt(np.diag(UNSCALED))
    np.testing.assert_allclose((found - ESTIMATE[:, None]) / half[:, None], [[-1, 1]] * 3, atol=2e-3)
    assert tolerances[-1] == pytest.approx(scored_at)


@pytest.mark.parametrize("noise", [jp.Normal(), jp.LeastSquares()])
def test_estimated_noise_gives_students_interval(noise):
    found = profiled(fitted(linear_problem(noise=noise)), ["beta", "beta[0] + beta[1] + beta[2]"])
    rows = np.vstack([np.eye(3), np.ones(3)])
    spread, labels = np.sqrt(np.diag(rows @ UNSCALED @ rows.T) * SSE), list(found.intervals())
    half = stats.t.isf(0.025, COUNT - 3) * spread / np.sqrt(COUNT - 3)
    assert (
        np.abs((ends(found.intervals(), labels) - around(rows @ ESTIMATE, half)) / half[:, None]).max() < 2e-3
    )
    half = spread * np.sqrt(np.expm1(stats.chi2.isf(0.05, 1) / COUNT))
    assert (
        np.abs(
            (ends(found.intervals(adjust=False), labels) - around(rows @ ESTIMATE, half)) / half[:, None]
        ).max()
        < 2e-3
    )


def test_data_without_noise_give_intervals_without_width():
    exact = fitted(linear_problem(DESIGN @ [1.0, -2.0, 3.0], noise=jp.LeastSquares()))
    np.testing.assert_allclose(
        ends(profiled(exact).intervals()).astype(float), [[1, 1], [-2, -2], [3, 3]], atol=1e-6
    )


def saturating(p, setting):
    return p["sites"] * p["kappa"] * setting.inputs["t"] / (1 + p["kappa"] * setting.inputs["t"])


def binding_fit(kappa, *, sigma=0.03, most_sites=1e3):
    noise = np.random.default_rng(7).normal(0, sigma, COUNT)
    data = T * (1 + kappa) / (1 + kappa * T) + noise
    parameters = {
        "sites": jp.Parameter(0.01, most_sites),
        "kappa": jp.Parameter(1e-6, 1e3),
        "sigma": jp.Parameter(value=sigma),
    }
    return fitted(jp.Problem(parameters, [jp.Experiment(saturating, data, inputs={"t": T})]), starts=4), data


def test_a_skewed_interval_matches_a_search_by_brute_force():
    result, data = binding_fit(0.35)

    def sse(kappa):
        shape = T / (1 + kappa * T)
        return data @ data - (shape @ data) ** 2 / (shape @ shape)

    best = result.parameters["kappa"]
    expected = [
        optimize.brentq(lambda kappa: (sse(kappa) - sse(best)) / 0.03**2 - stats.chi2.isf(0.05, 1), best, far)
        for far in (1e-3, 9)
    ]
    found = profiled(result, "kappa").intervals()["kappa"]
    np.testing.assert_allclose(found[:2], expected, atol=0.005 * np.ptp(expected))


def test_an_interval_far_within_the_first_step_of_a_skewed_profile_is_accurate():
    experiment = jp.Experiment(lambda p, _: p["k"] * np.ones(4), np.ones(4), noise=jp.Normal(sigma=1.0))
    found = profiled(fitted(jp.Problem({"k": jp.Parameter(0.001, 100)}, [experiment])), adjust=False)
    half = 0.5 * stats.norm.ppf(0.505)
    assert (np.array(found.intervals(0.01)["k"][:2]) - 1) / half == pytest.approx([-1, 1], abs=0.03)


def test_coarse_data_lead_a_curved_profile_to_the_same_ends_with_fewer_jacobians(monkeypatch):
    x, sigma = np.linspace(0, 3, 200**2).reshape(200, 200), 15.0
    experiment = jp.Experiment(
        lambda p, setting: p["level"] * setting.inputs["x"] / (p["half"] + setting.inputs["x"]),
        jp.Image(2 * x / (1 + x), pixel_size=1.0),
        inputs={"x": x},
        noise=jp.Normal(sigma=sigma),
        pointwise=True,
    )
    result = fitted(jp.Problem({name: jp.Parameter(0.01, 100) for name in ("level", "half")}, [experiment]))
    jacobians, shares = [], Evaluator.shares

    def counted(self, points, tolerance):
        jacobians[-1] += len(points) * (self.objective is result.problem.full)
        return shares(self, points, tolerance)

    def excess(half):
        shape, data = (x / (half + x)).ravel(), experiment.values().ravel()
        return (data @ data - (shape @ data) ** 2 / (shape @ shape)) / sigma**2 - stats.chi2.ppf(0.95, 1)

    monkeypatch.setattr(Evaluator, "shares", counted)
    for shortest in (0.05, np.inf):
        monkeypatch.setattr("jaxpde.inference.coarse_profiles._SHORT_STEP", shortest)
        jacobians.append(0)
        found = profiled(result, adjust=False).intervals()["half"][:2]
        assert found == pytest.approx([optimize.brentq(excess, 1, far) for far in (0.01, 100)], rel=0.01)
    assert jacobians[0] < jacobians[1]


def test_ends_that_only_a_bound_makes_are_open_and_the_product_is_not():
    result, _ = binding_fit(0.0)
    found = profiled(result, {"sites": "sites", "kappa": "kappa", "slope": lambda p: p["kappa"] * p["sites"]})
    intervals = found.intervals()
    assert intervals["sites"].upper is None and intervals["sites"].lower > 3
    assert intervals["kappa"].lower is None and intervals["kappa"].upper < 0.4
    assert found.open_ends == {
        "sites": {"upper": "it reaches its upper bound"},
        "kappa": {"lower": "it ends only because of the bounds of sites"},
    }
    # The profile itself does cross there.
    assert found.curves["kappa"].rise[0] > found.curves["kappa"].threshold
    assert 0.9 < intervals["slope"].lower < 1.02 < intervals["slope"].upper < 1.3
    assert "open to" in repr(found) and len(found.plot().axes) == 3
    within = profiled(result, ["kappa"], lift_bounds=False)
    curve = within.curves["kappa"]
    assert not within.open_ends and curve.values[0] <= within.intervals()["kappa"].lower <= curve.values[1]


def test_a_bound_that_only_shortens_an_interval_leaves_it_closed():
    free = binding_fit(1.0)[0]
    wide = profiled(free).intervals()
    most = (free.parameters["sites"] + wide["sites"].upper) / 2
    narrow = profiled(binding_fit(1.0, most_sites=most)[0]).intervals()
    assert (
        narrow["sites"].upper is None and wide["kappa"].lower < narrow["kappa"].lower < free.parameters["kappa"]
    )


def test_a_flat_profile_without_bounds_is_open():
    problem = jp.Problem(
        dict.fromkeys("ab", jp.Parameter(start=(-1, 1))),
        [jp.Experiment(lambda p, _: jnp.ones(COUNT) * (p["a"] + p["b"]), DATA)],
    )
    intervals = profiled(fitted(problem), ["a", "a + b"]).intervals()
    assert (
        intervals["a"][:2] == (None, None) and intervals["a + b"].lower < DATA.mean() < intervals["a + b"].upper
    )


def wells(p, setting):
    return jnp.array([p["a"] ** 2 - 1, (p["a"] - 1) / 2, p["b"]])


def two_wells(ridge):
    parameters = {"a": jp.Parameter(-3, 3), "b": jp.Parameter(-9, 9), "sigma": jp.Parameter(value=1.0)}
    return jp.Problem(parameters, [jp.Experiment(wells, np.zeros(3), weights=[ridge, 1.0, 1.0])])


def test_a_better_optimum_leads_to_a_refit():
    stuck = fitted(two_wells(1.5), initial={"a": -1})
    found = profiled(stuck)
    assert stuck.parameters["a"] < 0 and found.fit.parameters["a"] == pytest.approx(1, abs=0.02)
    assert found.gain == pytest.approx(stuck.objective - found.fit.objective) and "better optimum" in repr(
        found
    )
    np.testing.assert_allclose(found.intervals()["b"][:2], [-1.96, 1.96], atol=0.01)


def test_an_interval_takes_in_a_second_optimum_beyond_a_ridge():
    both = fitted(two_wells(9.0), starts=6)
    assert profiled(both, "a").intervals()["a"].lower < -1
    alone = fitted(two_wells(9.0), initial=both.parameters)
    assert profiled(alone, "a").intervals()["a"].lower > 0.8


@pytest.mark.parametrize(
    ("quantity", "message"),
    [
        ("betta", "Did you mean 'beta'"),
        ("sigma", "fixed"),
        ("beta[7]", "cannot be computed"),
        ("2 * beta", "one finite number"),
        ("__import__('os').getcwd()", "write a parameter"),
        ("beta[0] +", "write a parameter"),
        ({"mine": lambda p: p["gamma"]}, "unknown parameter 'gamma'"),
        ([], "at least one"),
    ],
)
def test_a_wrong_quantity_is_explained(quantity, message):
    with pytest.raises(jp.InputError, match=message):
        profiled(fitted(known_noise()), quantity)
