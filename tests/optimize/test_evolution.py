import json

import jax.numpy as jnp
import numpy as np
import pytest
from evosax.algorithms import PSO

import jaxpde as jp
from jaxpde.runtime import lanes

T = np.linspace(0, 10, 80)
WAVE = 2 * np.sin(7.3 * T) + np.random.default_rng(0).normal(0, 0.1, T.size)


def wave(p, setting):
    # Not a number over half of the box.
    return p["height"] * jnp.sin(p["frequency"] * T) + 0 * jnp.sqrt(p["height"])


def problem(predict=wave, **options):
    parameters = {"height": jp.Parameter(-1.5, 1.5), "frequency": jp.Parameter(1, 20, scale="linear")}
    return jp.Problem(parameters, [jp.Experiment(predict, WAVE, noise=jp.LeastSquares())], **options)


def fit(*arguments, **options):
    return jp.fit(*arguments, **{"starts": 2, "progress": False} | options)


@pytest.mark.parametrize(
    "method",
    [
        "es",
        "islands",
        "hybrid",
        "Differential Evolution",
        jp.Strategy("cma-es", population=200),
        PSO(60, np.zeros(2)),
    ],
)
def test_each_method_finds_a_narrow_optimum_on_a_bound(method):
    result = fit(problem(), method=method, generations=60)
    assert result.parameters["frequency"] == pytest.approx(7.3, abs=0.01) and result.at_bound == {
        "height": "upper"
    }
    assert all(start["objective"] <= start["unpolished"] + 1e-3 for start in result.summary()["starts"])


def test_runs_repeat_by_seed_whatever_the_cores_and_the_other_runs(monkeypatch):
    def ends(**options):
        strategy = jp.Strategy("islands", migration_interval=3)
        return [
            run.curve
            for run in fit(problem(), method=strategy, generations=30, polish=False, **options).evolved
        ]

    first = ends(seed=1)
    monkeypatch.setattr(lanes, "cores", lambda: 1)
    np.testing.assert_array_equal(first, ends(seed=1, starts=3)[:2])
    assert not np.array_equal(first[0], first[1]) and not np.array_equal(first, ends(seed=2))


def test_a_sweep_is_tidy_and_its_rows_are_the_runs_of_fit():
    table = jp.sweep(
        problem(),
        "islands",
        seeds=[0, 1],
        generations=12,
        migration_interval=[2, 500],
        recombination=[0.5, 0.85],
        progress=False,
    )
    assert len(table) == 8 and {"seed", "recombination", "objective", "rms", "evaluations"} <= set(table)
    assert table.objective.nunique() == 8, "each setting, migration too, must change the run"
    strategy = jp.Strategy("islands", migration_interval=2, settings={"recombination": 0.5})
    alone = fit(problem(), method=strategy, generations=12, polish=False, seed=1, starts=1)
    assert table.objective[1] == pytest.approx(alone.objective, rel=1e-9)
    assert alone.starts[0].status == "unpolished" and alone.evaluations >= 12 * 4 * 40


def test_the_search_cannot_feed_on_solver_error():
    def flattering(p, setting):
        # At a loose tolerance a false optimum is better than the true one.
        lure = jnp.exp(-((p["frequency"] - 15) ** 2)) * jnp.tanh(1e4 * setting.tolerance)
        return (1 - lure) * wave(p, setting) + lure * WAVE

    result = fit(problem(flattering), method=jp.Strategy("es", float32=True), generations=150, polish=False)
    assert (
        float(result.problem.objective({"height": 1, "frequency": 15}, tolerance=1e-3)) < 1 < result.objective
    )
    assert result.parameters["frequency"] == pytest.approx(7.3, abs=0.01)
    assert all(run.curve.min() > 0.9 * result.objective for run in result.evolved)
    assert result.objective == pytest.approx(float(result.problem.objective(result.x)), rel=1e-12)


def test_a_population_that_turns_nan_is_no_fit():
    dying = jp.Strategy("LM_MA_ES", population=40, generations=50)  # with more than twice the parameters
    with pytest.raises(jp.SolveError, match="turned NaN in 2 of 2 runs"):
        fit(problem(), method=dying, polish=False)
    assert "turned NaN in 2 of 2 runs" in repr(fit(problem(), method=dying))
    assert jp.sweep(problem(), dying, seeds=[0], progress=False)["objective"].isna().all()


def test_a_constraint_is_kept():
    limit = jp.Constraint(lambda p: p["height"] - 0.1 * p["frequency"])
    result = fit(problem(penalties=[limit]), method="es", generations=100, polish=False)
    assert result.parameters["height"] == pytest.approx(0.1 * result.parameters["frequency"], abs=1e-3)


def test_the_hybrid_hands_over_when_it_stagnates():
    result = fit(problem(), method="hybrid", generations=500)
    assert max(len(run.curve) for run in result.evolved) <= 150
    assert result.starts[0].status == "converged"
    assert len(jp.plot_convergence({"$hybrid": result}).axes[0].lines) == 3


def test_es_fits_an_image(cli, tmp_path):
    made = jp.artificial_image((70, 60), pixel_size=3.0, parameters={"sigma": 0.03}, spots=0)
    jp.write_image(tmp_path / "image.tif", made.image, 3.0)
    jp.write_image(tmp_path / "vessels.tif", made.vessels.astype(np.uint8), 3.0)
    keys = 'image = "image.tif"\nvessels = "vessels.tif"'
    (tmp_path / "a.toml").write_text(
        f'model = "ccl21"\nnoise = "lognormal"\noptions.border = 0\n[[experiment]]\n{keys}'
    )
    cli(
        "fit",
        tmp_path / "a.toml",
        "--out",
        tmp_path / "run",
        "--method",
        "ES",
        "--starts",
        1,
        "--generations",
        50,
    )
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    np.testing.assert_allclose(
        [summary["parameters"][name] for name in ("D_over_gamma", "kappa", "S0")], [600, 3, 200], rtol=0.03
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cma-ez"}, "Did you mean 'CMA_ES'"),
        ({"generations": 5}, "multistart has no generations"),
        ({"method": "es", "generations": 0}, "at least 1"),
        ({"method": PSO(10, np.zeros(3))}, r"np.zeros\(2\)"),
        ({"method": jp.Strategy(settings={"smothing": 0.1})}, "Did you mean 'smoothing'"),
    ],
)
def test_wrong_settings_get_a_message(options, message):
    with pytest.raises(jp.InputError, match=message):
        fit(problem(), **options)
