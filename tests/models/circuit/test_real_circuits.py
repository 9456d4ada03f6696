"""The public circuits, against the values of the labs' own simulator."""

import json

import jax
import numpy as np
import pytest

import jaxpde as jp

B6 = "dm_hkgn53_wls_5_003"


@pytest.fixture(scope="module")
def expected(reference):
    return json.loads((reference / "circuit_scores.json").read_text())


@pytest.fixture(scope="module")
def files(data, expected, tmp_path_factory):
    paths = {name: data / "circuits" / name for name in jp.datasets.NAMES}
    six = jp.six_gene_circuit(jp.read_circuit(paths["hkgn58c13k1_oldformat"]).circuit)
    paths["six_gene"] = tmp_path_factory.mktemp("circuits") / "six_gene"
    jp.CircuitFile.from_circuit(six).with_parameters(expected["six_gene"]["parameters"]).write(
        paths["six_gene"]
    )
    return paths


@pytest.mark.parametrize("name", ["six_gene", B6, "hkgn58c13k1_oldformat", "tllg58c13-v5.4"])
def test_scores(cli, files, expected, name):
    wanted = expected[name]
    found = json.loads(cli("score", files[name], "--section", wanted.get("section", "eqparms")).stdout)
    for key in {"n_data", "sse", "weighted_sse", "rms"} & wanted.keys():
        assert found[key] == pytest.approx(wanted[key], rel=1e-6)
    assert round(found["penalty"], len(str(wanted["penalty"]).split(".")[1])) == wanted["penalty"]


@pytest.mark.parametrize(
    ("name", "table"), [("six_gene", "six_gene_trajectory.csv"), (B6, "b6_trajectory.csv")]
)
def test_trajectories(cli, files, reference, tmp_path, name, table):
    cli("simulate", files[name], "--out", tmp_path / table)
    found, wanted = (
        np.genfromtxt(folder / table, delimiter=",", names=True) for folder in (tmp_path, reference)
    )
    assert found.dtype.names == wanted.dtype.names
    np.testing.assert_allclose(found.tolist(), wanted.tolist(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("mitosis", "objective"), [(5.1, 108_478.4), (9.0, 391_288.9)])
def test_a_file_with_its_own_times_scores_as_in_the_labs_program(files, tmp_path, mitosis, objective):
    times = f"\n$times\n2\n50.0 71.1\n0 -21.1\n21.1 0.0\n{mitosis} 3.3\n$$\n"
    (tmp_path / "b6").write_text(files[B6].read_text() + times)
    assert jp.score(tmp_path / "b6")["objective"] == pytest.approx(objective, abs=0.05)


def test_the_six_gene_problem_has_the_papers_size_and_an_exact_gradient(files, expected):
    source = jp.read_circuit(files["hkgn58c13k1_oldformat"]).circuit
    assert jp.circuit_problem(jp.six_gene_circuit(source, threshold=None)).n_parameters == 66
    problem = jp.read_problem(files["six_gene"])
    assert problem.n_parameters == 62
    x = np.asarray(problem.pack(expected["six_gene"]["parameters"]))
    gradient = jax.grad(problem.objective)(x)
    for move in 1e-7 * problem.layout.box.unit * np.random.default_rng(0).normal(size=(4, 62)):
        difference = (problem.objective(x + move) - problem.objective(x - move)) / 2
        np.testing.assert_allclose(gradient @ move, difference, rtol=1e-4)


@pytest.mark.slow
def test_the_gap_gene_demo_reaches_a_good_fit(cli, data, tmp_path):
    cli("demo", "gap-genes", "--out", tmp_path, "--starts", 4, "--iterations", 120)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["rms"] <= 9.0 and summary["parameters"]["E"] == []
    assert json.loads(cli("score", tmp_path / "best.circuit").stdout)["objective"] == pytest.approx(
        summary["objective"], rel=1e-9
    )


@pytest.mark.slow
def test_b6_passes_its_value_to_reach(files):
    assert (
        jp.fit(files[B6], starts=4, local=jp.BoundedNewton(max_iterations=120), progress=False).objective
        <= 95_000
    )


def test_both_genotypes_of_a_file_are_fitted(cli, data, tmp_path):
    cli("fit", data / "circuits" / "tllg58c13-v5.4", "--out", tmp_path, "--starts", 2, "--iterations", 40)
    fitted = jp.read_circuit(tmp_path / "best.circuit")
    predictions = jp.simulate(tmp_path / "best.circuit")
    assert len(predictions) == 2
    for genotype, levels in zip(fitted.circuit.genotypes, predictions, strict=True):
        assert np.nanstd(levels - genotype.facts.values) < 0.5 * np.nanstd(genotype.facts.values)
