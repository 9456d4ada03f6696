import functools
import json

import numpy as np
import pandas
import pytest
from scipy.integrate import solve_ivp

import jaxpde as jp
from tests.support.paths import FILES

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
OPTIONS = {"time": "Time", "position": "Position", "maternal": "shh", "divisions": [18], "mitoses": [3]}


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
    problem = jp.circuit_problem(jp.circuit_from_table(embryo(), **OPTIONS))
    assert problem.n_data == 3 * (2 * 16 + 5 * 32) and jp.score(problem, TRUTH | {"E": []})["rms"] < 1e-7
    as_input = jp.circuit_from_table(embryo(), **OPTIONS | {"maternal": None, "inputs": ["shh"]})
    assert (
        jp.score(jp.circuit_problem(as_input), TRUTH | {"E": TRUTH["m"][:, None], "m": [0] * 3})["rms"] < 1e-7
    )


@functools.cache
def fit_in_units(level=1.0, time=1.0, position=1.0):
    table = pandas.read_csv(FILES / "circuit.csv")
    table = table * [time, position, level, level, level]
    result = jp.fit(jp.circuit_problem(jp.circuit_from_table(table, maternal="bcd")), progress=False)
    return np.r_[result.record.rms / level, (result.parameters["W"] * level).ravel()], result


@pytest.mark.parametrize("units", [{"level": 1e12}, {"level": 1e-9, "time": 60, "position": 0.01}])
def test_a_fit_does_not_depend_on_the_tables_units(units):
    (found, result), (expected, plain) = fit_in_units(**units), fit_in_units()
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    errors = result.standard_errors()["W"] * units["level"]
    np.testing.assert_allclose(errors, plain.standard_errors()["W"], rtol=0.02)


def test_strong_weights_are_not_pulled_towards_zero():
    strong = TRUTH | {"W": 8 * TRUTH["W"], "m": 8 * TRUTH["m"], "h": 8 * TRUTH["h"], "E": []}
    problem = jp.circuit_problem(jp.circuit_from_table(embryo(p=strong), **OPTIONS))
    assert np.sum((strong["W"] * problem.model.circuit.maxima()["genes"]) ** 2) > 2000
    found = jp.fit(problem.with_parameters(R={"upper": 1}), starts=1, initial=strong, progress=False)
    np.testing.assert_allclose(found.parameters["W"], strong["W"], atol=0.01)


def test_a_gene_in_units_of_its_own_counts_as_much_as_the_others():
    table = noisy(embryo(), 0)
    assert jp.circuit_from_table(table, **OPTIONS).genotypes[0].weights is None
    circuit = jp.circuit_from_table(table.assign(wg=1e4 * table.wg), **OPTIONS)
    np.testing.assert_allclose(circuit.genotypes[0].weights[0], [1, 1e4, 1e4], rtol=0.3)
    assert "weighted" in circuit.notes[-1]


@pytest.mark.parametrize("as_file", [False, True])
def test_an_index_or_an_id_is_no_gene(as_file, tmp_path):
    table = pandas.concat(
        [noisy(embryo(), seed).assign(fly=17 * seed + 3) for seed in (0, 1)], ignore_index=True
    )
    random = np.random.default_rng(0)
    others = {
        "k": table.index + 1,
        "place": table.index % 32,
        "micrometres": 5.1 * table.Position + 0.3,
        "shot": table.Time.rank(method="dense"),
        "Track ID": random.integers(10**6, size=len(table)),
        "slide": random.choice(["e1", "E2", "3"], len(table)),
        "day": "2027-01-04",
        "wg_sd": random.uniform(size=len(table)),
        "blank": np.nan,
    }
    counts = {"Id1": random.poisson(20 * table.wg.abs()), "row": table.wg + 0.5}
    table = table.assign(**others, **counts).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "a.csv")
    circuit = jp.circuit_from_table(tmp_path / "a.csv" if as_file else table, **OPTIONS)
    assert circuit.gene_names == [*GENES, *counts]
    fitted, left_out = jp.circuit_problem(circuit).notes[:2]
    assert all(repr(name) in fitted for name in circuit.gene_names)
    assert all(repr(name) in left_out for name in ["fly", *others])


def test_a_gene_that_is_off_in_the_first_genotype_is_still_a_gene():
    assert jp.circuit_from_table({"mutant": embryo("wg"), "wild": embryo()}, **OPTIONS).gene_names == GENES


def test_a_level_of_minus_one_survives_in_a_circuit_file():
    table = embryo()
    table.loc[table.Time == 60, "wg"] = -1
    circuit = jp.circuit_from_table(table, **OPTIONS)
    written = jp.CircuitFile.from_circuit(circuit).circuit
    np.testing.assert_allclose(written.genotypes[0].facts.values, circuit.genotypes[0].facts.values)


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
        (lambda table: table.assign(note="x"), {"genes": ["wg", "note"]}, "'note' is not all numbers"),
        (lambda table: table, {"maternal": "ssh"}, "Did you mean 'shh'"),
        (lambda table: table.assign(wg=1e30 * table.wg), {}, "other units"),
        (lambda table: table, {"divisions": [20, 10]}, "in order"),
    ],
)
def test_a_wrong_table_gets_a_message(change, options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.circuit_from_table(change(embryo()), time="Time", position="Position", **options)
