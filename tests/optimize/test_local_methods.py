import runpy

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import jaxpde as jp
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.unbounded import into_box, out_of_box
from jaxpde.problem.layout import Box
from jaxpde.runtime.evaluator import Evaluator
from jaxpde.runtime.lanes import Lanes
from tests.support.paths import TOP

RANDOM = np.random.default_rng(1)
MATRIX = RANDOM.normal(size=(30, 4))
DATA = MATRIX @ [2.0, -3.0, 0.5, 0.3] + RANDOM.normal(0, 0.3, 30)
LOWER, UPPER = np.array([-1, -1, -np.inf, 0]), np.array([1, np.inf, np.inf, 5])


def linear(predict=lambda p, _: MATRIX @ p["x"]):
    parameter = jp.Parameter(LOWER, UPPER, start=(-1, 1))
    return jp.Problem({"x": parameter}, [jp.Experiment(predict, DATA, noise=jp.LeastSquares())])


@pytest.mark.parametrize(
    "local",
    [
        "lbfgs",
        "adam",
        "bfgs",
        "simplex",
        optimistix.NelderMead(1e-9, 1e-9),
        optax.sgd(0.02, 0.8),
        optimistix.LBFGS(1e-9, 1e-9),
        optimistix.NonlinearCG(1e-9, 1e-9),
    ],
)
def test_every_method_finds_the_bounded_optimum(local):
    expected = optimize.lsq_linear(MATRIX, DATA, (LOWER, UPPER), tol=1e-14)
    result = jp.fit(linear(), local=local, starts=3, progress=False)
    np.testing.assert_allclose(result.parameters["x"], expected.x, atol=2e-3)
    assert result.objective == pytest.approx(2 * expected.cost, rel=1e-5)
    assert result.at_bound == {"x[0]": "upper", "x[1]": "lower", "x[3]": "lower"}
    assert all(np.all((run.x >= LOWER) & (run.x <= UPPER)) for run in result.runs)


@pytest.mark.parametrize("local", ["lbfgs", "adam", "bfgs"])
def test_a_start_that_fails_harms_no_other_in_its_batch(local):
    problem = linear(lambda p, _: MATRIX @ p["x"] + 0 * jnp.sqrt(p["x"][0]))
    result = jp.fit(problem, local=local, starts=10, width=10, progress=False)
    assert [start.status for start in result.starts].count("failed") == 5
    assert result.objective == pytest.approx(
        2 * optimize.lsq_linear(MATRIX, DATA, (LOWER, UPPER)).cost, rel=1e-4
    )


def test_the_iterations_can_be_limited():
    result = jp.fit(linear(), local="adam", iterations=3, starts=1, progress=False)
    assert (result.starts[0].status, result.starts[0].iterations) == ("iteration limit", 3)


def test_newtons_method_does_not_repeat_a_rejected_step(monkeypatch):
    experiment = jp.Experiment(
        lambda p, _: jnp.exp(p["x"]) * np.ones(3), [9.0, 10, 11], noise=jp.LeastSquares()
    )
    problem = jp.Problem({"x": jp.Parameter(-20, 20)}, [experiment])
    tried, shares = [], Evaluator.shares

    def recorded(self, points, tolerance):
        tried.append(points.item())
        return shares(self, points, tolerance)

    monkeypatch.setattr(Evaluator, "shares", recorded)
    descent = Descent(problem, jp.BoundedNewton(), Lanes())
    start = descent.method.init(np.zeros(1), near_optimum=True)
    (end,) = descent.run([start], [problem.layout.box], 1e-5, lambda *_: None, -1)
    assert end.x == pytest.approx(np.log(10), rel=1e-4)
    assert tried[1] == pytest.approx(9) and tried[2] < 8.9


def test_a_solver_that_needs_residuals_is_refused():
    with pytest.raises(jp.InputError, match="newton is Levenberg"):
        jp.fit(linear(), local=optimistix.LevenbergMarquardt(1e-6, 1e-6))


BOX = Box(
    np.array([0, -np.inf, 2, -np.inf, 1, 4]),
    np.array([1, 3, np.inf, np.inf, 1.01, 4]),
    np.array([1, 2, 0.5, 1, 1, 1]),
)


@jax.jit
def there_and_back(z):
    return (
        into_box(z, BOX),
        into_box(out_of_box(into_box(z, BOX), BOX), BOX),
        jax.grad(lambda z: into_box(z, BOX).sum())(z),
    )


@given(st.floats(-50, 50))
def test_the_map_into_the_box_stays_inside_and_can_be_undone(z):
    x, again, slope = there_and_back(np.full(6, z))
    assert np.all((x >= BOX.lower) & (x <= BOX.upper)) and np.all(np.abs(slope) <= BOX.unit * (1 + 1e-9))
    np.testing.assert_allclose(again, x, atol=3e-5)


@pytest.mark.slow
def test_a_field_of_a_thousand_diffusion_coefficients_is_recovered():
    example = runpy.run_path(f"{TOP}/docs/examples/diffusion_field.py")
    assert example["problem"].n_parameters == 1024
    assert example["error"] < 0.05 < np.log(example["truth"]).std() / 4
