import json

import numpy as np
import pandas
import pytest
from scipy.integrate import solve_ivp

import jaxpde as jp

GENES = ["wg", "=en#1", "$hh$"]
TRUTH = {
    "R": np.array([0.5, 0.4, 0.45]),
    "W": np.array([[0.3, -1.2, 0.0], [-1.0, 0.4, -0.9], [0.0, -0.8, 0.35]]),
    "m": np.array([0.7, 0.15, -0.6]),
    "h": np.array([-2.5, 0.3, 1.0]),
    "D": np.array([0.1, 0.15, 0.05]),
    "half_life": np.array([7.0, 9.0, 8.0]),
}
TIMES = [0, 6, 12, 24, 30, 38, 48, 60]
POSITIONS = 10 + 2.5 * np.arange(32)


def embryo(knock_out=None, dose=1.0, p=TRUTH):
    """By SciPy: 16 nuclei stop producing at t = 15, and divide at 18."""
    made = np.array([gene != knock_out for gene in GENES])
    gradient = 8 * np.exp(-POSITIONS / 40)
    levels, frames = np.outer(np.ones(16), [0.2, 0.5, 0.1]) * made, {}
    for begin, end in zip(stops := sorted([*TIMES, 15, 18]), stops[1:], strict=False):
        frames[begin] = levels = levels.repeat(2, axis=0) if begin == 18 else levels
        maternal, share = dose * gradient.reshape(len(levels), -1).mean(axis=1), (len(levels) / 32) ** 2

        def slope(_, flat, begin=begin, maternal=maternal, share=share):
            g = flat.reshape(-1, 3)
            u = g @ p["W"].T + np.outer(maternal, p["m"]) + p["h"]
            spread = np.diff(np.pad(g, ((1, 1), (0, 0)), "edge"), 2, axis=0)
            production = (begin != 15) * made * p["R"] * (u / np.hypot(1, u) + 1) / 2
            return np.ravel(production - np.log(2) / p["half_life"] * g + share * p["D"] * spread)

        frames[end] = levels = (
            solve_ivp(slope, (begin, end), levels.ravel(), rtol=1e-9, atol=1e-11).y[:, -1].reshape(-1, 3)
        )
    tables = [
        pandas.DataFrame(frames[time].repeat(32 // len(frames[time]), axis=0), columns=GENES).assign(
            Time=time, Position=POSITIONS, shh=gradient
        )
        for time in TIMES
    ]
    return pandas.concat(tables, ignore_index=True)


def noisy(table, seed):
    table = table.copy()
    later = table.Time > 0
    table.loc[later, GENES] += np.random.default_rng(seed).normal(0, 0.05, (later.sum(), 3))
    return table


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workbench")
    noisy(embryo(), 0).to_csv(folder / "wild.csv", index=False)
    noisy(embryo("wg"), 1).sample(frac=1, random_state=0).to_csv(
        folder / "mutant.csv", sep=";", decimal=",", index=False
    )
    (folder / "a.toml").write_text(
        'model = "circuit"\n[options]\nmaternal = "shh"\ndivisions = [18]\nmitoses = [3]\n'
        '[[experiment]]\ntable = "wild.csv"\n[[experiment]]\ntable = "mutant.csv"\nknock_out = ["wg"]'
    )
    cli("fit", folder / "a.toml", "--out", folder / "run", "--starts", 4)
    return folder / "run"


def test_a_circuit_from_a_table_is_the_model_that_made_it():
    options = {"time": "Time", "position": "Position", "maternal": "shh", "divisions": [18], "mitoses": [3]}
    problem = jp.circuit_problem(jp.circuit_from_table(embryo(), **options))
    assert problem.n_data == 3 * (2 * 16 + 5 * 32) and jp.score(problem, TRUTH | {"E": []})["rms"] < 1e-7
    as_input = jp.circuit_from_table(embryo(), **options | {"maternal": None, "inputs": ["shh"]})
    assert (
        jp.score(jp.circuit_problem(as_input), TRUTH | {"E": TRUTH["m"][:, None], "m": [0] * 3})["rms"] < 1e-7
    )


def test_two_genotypes_are_fitted_to_noise_level_and_the_network_is_found(cli, run):
    summary = json.loads((run / "summary.json").read_text())
    assert 0.04 < summary["rms"] < 0.05
    assert json.loads(cli("score", run / "best.circuit").stdout)["objective"] == pytest.approx(
        summary["objective"]
    )
    network = (
        jp.Ensemble(run)
        .network(threshold=0.25)
        .set_index(["target", "regulator"])
        .consensus.unstack()
        .loc[GENES, GENES]
    )
    strong = np.abs(TRUTH["W"]) > 0
    np.testing.assert_array_equal(
        network.to_numpy()[strong], np.where(TRUTH["W"] > 0, "activation", "repression")[strong]
    )


def test_disagreement_is_undetermined(run):
    ensemble = jp.Ensemble(run)
    ensemble.fits = [TRUTH | {"E": np.zeros(0), "W": sign * TRUTH["W"]} for sign in (1, 1, -1)]
    assert ensemble.network(threshold=0.25).consensus.tolist()[:4] == [
        "undetermined",
        "undetermined",
        "none",
        "activation",
    ]


@pytest.mark.parametrize(("knock_out", "dose"), [("$hh$", 1.0), (None, 2.0)])
def test_mutants_are_predicted(run, knock_out, dose):
    ensemble = jp.Ensemble(run)
    predicted = ensemble.predict(
        [knock_out] * bool(knock_out), maternal_dose=dose, times=[48], fits=[ensemble.fits[0]]
    )
    expected = embryo(knock_out, dose, ensemble.fits[0]).query("Time == 48")
    np.testing.assert_allclose(predicted.level, expected[GENES].to_numpy().ravel(), atol=1e-6)
    np.testing.assert_allclose(predicted.position.unique(), POSITIONS)


def test_fragility_matches_its_closed_form():
    parameters = {"x": jp.Parameter(0.1, 10, shape=2)}
    experiment = jp.Experiment(lambda p, _: p["x"] * np.array([1, 10]), [1.0, 20.0], noise=jp.Normal())
    problem = jp.Problem(parameters | {"sigma": jp.Parameter(value=0.1)}, [experiment])
    (row,) = jp.fragility(problem, [{"x": [1.0, 2.0]}], size=1e-3, samples=4000).itertuples()
    assert row.weakest == "x[1]" and row.weakest_rise == pytest.approx(0.5 * (0.02 / 0.1) ** 2, rel=2e-3)
    assert row.median_rise == pytest.approx(0.455 * row.weakest_rise, rel=0.1)


def test_the_most_robust_circuit_is_that_of_the_least_rise(run):
    ensemble = jp.Ensemble(run)
    best = ensemble.fits[0]
    ensemble.fits, ensemble.rms = [best, best | {"R": 0.5 * best["R"]}], np.ones(2)
    rises = ensemble.fragility().median_rise
    assert rises[0] > rises[1] and ensemble.most_robust()[0] is ensemble.fits[1]


def test_names_stay_text_in_plots_and_tables(cli, run, tmp_path):
    ensemble = jp.Ensemble(run)
    for figure, count in ((ensemble.plot_patterns(), 7), (ensemble.plot(), 3)):
        figure.savefig(tmp_path / "a.png")
        assert len(figure.axes) == count
    cli("simulate", run / "best.circuit", "--out", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().startswith("lineage,time,wg,'=en#1,$hh$,genotype")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.assign(Position=table.Position**2), {}, "Give nuclei"),
        (lambda table: table.query("Time == 6"), {}, "two times"),
        (
            lambda table: table.assign(wg=table.wg.where(table.Time > 0)),
            {},
            "wg has no value at the first time",
        ),
        (lambda table: table.assign(note="x"), {}, "Name the genes"),
        (lambda table: table, {"maternal": "ssh"}, "Did you mean 'shh'"),
        (lambda table: table, {"divisions": [20, 10]}, "in order"),
    ],
)
def test_a_wrong_table_gets_a_message(change, options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.circuit_from_table(change(embryo()), time="Time", position="Position", **options)
