import csv

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpde as jp

COMPILE_BOUND = True

T = np.linspace(0, 4, 12)
NEW = np.array([-1.0, 2.0, 9.0])
Y = 1 + 0.5 * T + np.random.default_rng(0).normal(0, 0.2, T.size)
RANGES = {"a": jp.Parameter(-9, 9), "b": jp.Parameter(0.01, 9)}


def line(p, setting):
    return p["a"] + p["b"] * setting.inputs["t"]


def fitted(predict, data, parameters=RANGES, inputs=None, **options):
    experiment = jp.Experiment(predict, data, inputs=inputs or {"t": T}, **options)
    return jp.fit(jp.Problem(parameters, [experiment]), starts=2, progress=False, refine=False)


def regression(y, level=0.95, *, noise=False):
    """The textbook's value and half-width at the new times."""
    design, new = (np.column_stack([np.ones(len(t)), t]) for t in (T, NEW))
    best, (squares,), *_ = np.linalg.lstsq(design, y)
    leverage = np.diag(new @ np.linalg.inv(design.T @ design) @ new.T) + noise
    return new @ best, stats.t.ppf((1 + level) / 2, T.size - 2) * np.sqrt(squares / (T.size - 2) * leverage)


@pytest.fixture(scope="module")
def straight():
    return fitted(line, Y)


@pytest.mark.parametrize("noise", [False, True])
def test_the_band_of_a_line_is_the_textbooks(straight, noise):
    value, reach = regression(Y, 0.9, noise=noise)
    found = straight.predict(times=[-1, 2, 9], level=0.9, noise=noise)
    np.testing.assert_allclose([found.lower, found.upper], [value - reach, value + reach], rtol=1e-3)
    assert list(found.to_pandas()["t"]) == list(NEW)


def test_a_function_may_give_a_dict_and_shares_the_parameters_errors(straight):
    found = straight.predict(lambda p, setting: {"slope": p["b"], "later": p["a"] + p["b"] * NEW})
    assert list(found) == ["slope", "later"]
    assert found["slope"].standard_error == pytest.approx(straight.standard_errors()["b"])
    np.testing.assert_allclose(found["later"].upper, sum(regression(Y)), rtol=1e-3)


def test_under_log_noise_the_band_is_that_of_the_logarithms():
    result = fitted(lambda p, setting: jnp.exp(line(p, setting)), np.exp(Y), noise=jp.LogNormal())
    value, reach = regression(Y, noise=True)
    found = result.predict(inputs={"t": NEW}, noise=True)
    np.testing.assert_allclose(np.log([found.lower, found.upper]), [value - reach, value + reach], rtol=2e-3)


def test_the_band_is_open_only_where_the_data_say_nothing():
    def predict(p, setting):
        return p["a"] + p["b"] * p["c"] * setting.inputs["t"] + p["b"] * setting.inputs["dose"]

    result = fitted(predict, Y, RANGES | {"c": jp.Parameter(0.01, 9)}, {"t": T, "dose": np.zeros(T.size)})
    found = result.predict(times=NEW, inputs={"dose": [0, 1, 0]})
    np.testing.assert_allclose(found.upper, sum(regression(Y)) + np.array([0, np.inf, 0]), rtol=1e-3)
    assert found.lower[1] == -np.inf and found.standard_error[1] == np.inf
    assert "Not determined" in [text.get_text() for text in found.plot().legends[0].texts]


def test_known_error_bars_need_those_of_the_new_measurement():
    sigma = np.linspace(0.1, 0.3, T.size)
    result = fitted(line, Y, noise=jp.Normal(sigma=sigma))
    with pytest.raises(jp.InputError, match="1 / sigma"):
        result.predict(times=NEW, noise=True)
    design = np.column_stack([np.ones(T.size), T]) / sigma[:, None]
    variance = np.array([1, 9]) @ np.linalg.inv(design.T @ design) @ [1, 9] + 0.5**2
    found = result.predict(times=9, noise=True, weights=2, adjust=False)
    np.testing.assert_allclose(found.upper - found.value, stats.norm.ppf(0.975) * variance**0.5, rtol=1e-3)


def test_a_model_with_reverse_mode_only_has_the_same_band():
    identity = jax.custom_vjp(lambda y: y)
    identity.defvjp(lambda y: (y, None), lambda _, slope: (slope,))
    found = fitted(lambda p, setting: identity(line(p, setting)), Y).predict(times=NEW)
    np.testing.assert_allclose(found.upper, sum(regression(Y)), rtol=1e-3)


def test_a_field_is_predicted_on_other_cells_and_at_points():
    grid = jp.Grid((12,), 0.5)
    x = (np.arange(12) + 0.5) * 0.5

    def predict(p, setting):
        return p["a"] * setting.inputs["slope"] * jnp.exp(-p["b"] * setting.inputs["t"])[:, None]

    data = 2 * x * np.exp(-0.5 * T)[:, None] + np.random.default_rng(0).normal(0, 0.01, (12, 12))
    result = fitted(predict, data, inputs={"t": T, "slope": x}, grid=grid)
    a, b = result.parameters["a"], result.parameters["b"]
    points = result.predict(times=[7], positions=[1.1, 4.2])
    np.testing.assert_allclose(points.value, a * np.exp(-7 * b) * np.array([[1.1, 4.2]]))
    coarse = result.predict(grid=grid.coarsened(2))  # the times are as many as the cells, and must stay
    np.testing.assert_allclose(coarse.value, a * np.outer(np.exp(-b * T), np.arange(6) + 0.5))
    with pytest.raises(jp.InputError, match="give slope anew"):
        result.predict(grid=jp.Grid((30,), 0.5))
    with pytest.raises(jp.InputError, match="must lie between"):
        result.predict(positions=[6.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"T": NEW}}, "Did you mean 't'"),
        ({"times": []}, "at least one number"),
        ({"times": "soon"}, "must be numbers"),
        ({"positions": [1]}, "no field"),
        ({"grid": jp.Grid((3,))}, "has no grid"),
        ({"experiment": 1}, "0 to 0"),
        ({"level": 95}, "between 0 and 1"),
        ({"function": NEW}, "must be a function"),
        ({"function": lambda p, _: np.exp(p["a"])}, "Write jnp.exp"),
    ],
)
def test_a_wrong_request_gets_a_message(straight, options, message):
    with pytest.raises(jp.InputError, match=message):
        straight.predict(**options)


MODEL = """\
import jaxpde as jp

def build(experiments):
    t, y = experiments[0].points()
    experiment = jp.Experiment(lambda p, setting: p["a"] + p["b"] * setting.inputs["t"], y, inputs={"t": t})
    return jp.Problem({"a": jp.Parameter(-9, 9), "b": jp.Parameter(0.01, 9)}, [experiment])
"""


def test_a_stored_run_predicts_from_the_command_line(cli, tmp_path):
    np.savetxt(tmp_path / "a.csv", np.column_stack([T, Y]), delimiter=",", header="t,y", comments="")
    (tmp_path / "line.py").write_text(MODEL)
    (tmp_path / "a.toml").write_text(
        'model = "line.py"\n[[experiment]]\ntable = "a.csv"\nposition = "t"\nvalue = "y"'
    )
    cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run", "--starts", 2)
    command = "predict", tmp_path / "run", "--times", "-1, 2, 9", "--out"
    cli(*command, tmp_path / "later.csv")
    rows = list(csv.DictReader((tmp_path / "later.csv").read_text().splitlines()))
    np.testing.assert_allclose([float(row["upper"]) for row in rows], sum(regression(Y)), rtol=1e-3)
    assert "exists" in cli(*command, tmp_path / "a.csv", status=2).stderr
