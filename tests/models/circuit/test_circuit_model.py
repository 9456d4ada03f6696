import dataclasses
import json

import jax
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.runtime.evaluator import compiled_terms
from tests.support import toy_circuit
from tests.support.differences import central_differences
from tests.support.toy_circuit import ToyCircuit

COMPILE_BOUND = True


@pytest.mark.parametrize(
    "options",
    [
        {"divisions": 0, "diffusion": "A"},
        {"divisions": 1, "diffusion": "E", "alleles": "RW"},
        {"divisions": 1, "diffusion": "B", "alleles": "TW", "regulation": "tanh"},
        {"divisions": 1, "diffusion": "B", "regulation": "step", "inputs": False},
        {"divisions": 2, "diffusion": "C", "alleles": "WS"},
        {"divisions": 3, "diffusion": "D", "inputs": False},
        {"divisions": 4, "diffusion": "B"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_simulation_matches_scipy(options):
    toy = ToyCircuit(**options)
    file = jp.CircuitFile(toy.text())
    problem = jp.circuit_problem(file.with_regulation(options.get("regulation", "sqrt")).circuit)
    np.testing.assert_allclose(jp.simulate(problem, file.parameters())[0], toy.solve()[:, 2:], atol=2e-5)


def test_data_at_the_start_and_at_a_division_belong_to_their_rows_cycle():
    toy = ToyCircuit()
    toy.measured = [21.1]
    before = toy.solve()
    mothers = {int(row[0]): row[2:] for row in before}
    rows = [[4102, 0, *toy.bias(4102)], *before, *([n, 21.1, *mothers[n // 2]] for n in toy.nuclei(14))]
    file = jp.CircuitFile(toy.text(rows))
    assert jp.score(jp.circuit_problem(file.circuit), file.parameters())["rms"] < 1e-6


def test_cost_weights_gaps_and_penalty():
    toy = ToyCircuit()
    exact, random = toy.solve(), np.random.default_rng(0)
    facts, weights = exact.copy(), exact.copy()
    facts[:, 2:] += random.uniform(0, 9, (len(exact), 2))
    weights[:, 2:] = random.uniform(0, 2, (len(exact), 2))
    facts[3, 2], weights[5, 3] = -1, 0
    squares = np.where(facts == -1, 0, facts - exact)[:, 2:] ** 2
    text = (
        toy.text(facts, weights[::-1])
        + "$penalty_data.0\n8192 9 400 -1\n$maternal_penalty_data.WW\n4096 90\n$$\n"
    )
    file = jp.CircuitFile(text)
    peak_input = 20 + 9 * 4 + 51.1
    total = np.sum((toy.p["W"] * np.array([400, facts[:, 3].max()])) ** 2) + np.sum(
        (np.array(toy.p["E"]) * peak_input) ** 2
    )
    total += np.sum((np.array(toy.p["m"]) * 90) ** 2) + np.sum(np.square(toy.p["h"]))
    strong = jp.CircuitFile(text.replace("Lambda:\n0.01", "Lambda:\n0.02"))
    expected = {
        "sse": squares.sum(),
        "weighted_sse": np.sum(squares * weights[:, 2:] ** 2),
        "n_data": squares.size - 1,
    }
    expected |= {"penalty": np.exp(0.02 * total) - np.e, "rms": np.sqrt(squares.sum() / (squares.size - 1))}
    expected["objective"] = expected["weighted_sse"] + expected["penalty"]
    assert expected["penalty"] > 1
    assert jp.score(jp.circuit_problem(strong.circuit), file.parameters()) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("statement", "schedule"),
    [
        ("$version\nfly_sa -to -g e toy", ([12, 28, 52], [4, 4, 4], 88)),
        (
            "$version\nfly_sa -gt toy\n$times\ntotal\n4\ngastrulation\n40 60 75 85\ndivisions\n0 -20 -35 -45\n"
            "20 0 -15 -25\n35 15 0 -10\n45 25 10 0\nmitoses\n7 2 1 1",
            ([10, 25, 45], [1, 2, 7], 85),
        ),
    ],
)
def test_a_file_is_solved_with_the_schedule_and_regulation_that_it_records(statement, schedule, monkeypatch):
    monkeypatch.setitem(toy_circuit.SCHEDULES, 3, schedule)
    toy = ToyCircuit(divisions=3, diffusion="E", regulation="tanh")
    file = jp.CircuitFile(toy.text(toy.solve()) + statement)
    assert jp.score(jp.circuit_problem(file.circuit), file.parameters())["rms"] < 1e-6


def test_of_several_strengths_the_first_counts():
    files = [
        jp.CircuitFile(ToyCircuit().text().replace("Lambda:\n0.01", f"Lambda:\n{strengths}"))
        for strengths in ("0.2", "0.2 0.5")
    ]
    one, several = (jp.circuit_problem(file.circuit) for file in files)
    assert (
        jp.score(one, files[0].parameters())["penalty"]
        == jp.score(several, files[0].parameters())["penalty"]
        > 0
    )
    assert not one.notes and "Only the first" in several.notes[0]


@pytest.mark.parametrize(("strength", "is_active"), [(0.001, False), (0.1, True)])
def test_a_result_says_when_the_penalty_is_active(strength, is_active):
    toy = ToyCircuit()
    file = jp.CircuitFile(toy.text(toy.solve()).replace("Lambda:\n0.01", f"Lambda:\n{strength}"))
    result = jp.fit(jp.circuit_problem(file.circuit), starts=1, initial=toy.p, progress=False)
    assert any("penalty" in note for note in result.summary()["notes"]) == is_active
    assert np.allclose(result.parameters["W"], toy.p["W"], rtol=1e-2) != is_active


def test_single_precision_gives_the_levels_and_the_jacobian_that_steers():
    toy = ToyCircuit()
    file = jp.CircuitFile(toy.text())
    problem = jp.circuit_problem(file.circuit)
    term = dataclasses.replace(problem.terms[0], passes=problem.full.stacks[0].passes)
    natural = problem.layout.flatten(file.parameters())
    rough = dataclasses.replace(term, setting=term.setting.astype(np.float32))
    np.testing.assert_allclose(
        problem.predict_term(rough, file.parameters(), 1e-5), toy.solve()[:, 2:], atol=0.02
    )
    (compiled,) = compiled_terms(problem)
    exact, steering = (
        np.asarray(compiled.expansion(natural[None], tolerance, for_search=is_rough).jacobian[0][0])
        for tolerance, is_rough in ((1e-9, False), (1e-5, True))
    )
    assert np.all(np.linalg.norm(steering - exact, axis=1) < 0.01 * np.linalg.norm(exact, axis=1))


def test_derivatives_match_finite_differences():
    file = jp.CircuitFile(ToyCircuit().text().replace("Lambda:\n0.01", "Lambda:\n0.2"))
    problem = jp.circuit_problem(file.circuit)
    x, unit = np.asarray(problem.pack(file.parameters())), problem.layout.box.unit
    assert problem.parts(x)[1] > 0
    gradient, expected = (
        jax.jit(jax.grad(problem.objective)),
        central_differences(problem.objective, x, 1e-4 * unit),
    )
    np.testing.assert_allclose(gradient(x), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jacfwd(problem.objective)(x), expected, rtol=1e-5)
    np.testing.assert_allclose(
        jax.vmap(problem.objective)(np.stack([x, 1.1 * x])), [problem.objective(x), problem.objective(1.1 * x)]
    )
    scale = np.outer(unit, unit)
    np.testing.assert_allclose(
        jax.hessian(problem.objective)(x) * scale,
        central_differences(gradient, x, 1e-4 * unit) * scale,
        rtol=1e-4,
        atol=0.1,
    )


def test_a_fit_recovers_a_known_circuit_and_writes_it_at_full_precision(cli, tmp_path):
    toy = ToyCircuit()
    (tmp_path / "toy").write_text(toy.text(toy.solve()))
    cli("fit", tmp_path / "toy", "--out", tmp_path / "run", "--starts", 4)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    best = jp.read_circuit(tmp_path / "run" / "best.circuit")
    for name, value in toy.p.items():
        np.testing.assert_allclose(summary["parameters"][name], value, rtol=1e-3)
        assert best.parameters()[name].tolist() == summary["parameters"][name]
    assert "An invented circuit." in best.text and summary["n_parameters"] == 14


def test_stored_parameters_are_used_only_when_asked():
    toy, one_step = ToyCircuit(), jp.BoundedNewton(max_iterations=1)
    file = jp.CircuitFile(toy.text(toy.solve()))
    problem = jp.circuit_problem(file)
    assert jp.fit(problem, starts=1, local=one_step, progress=False).objective > 1e3
    assert jp.fit(problem, starts=1, local=one_step, progress=False, initial="eqparms").objective < 1e-2


def test_a_circuit_that_cannot_be_solved_is_an_error_and_not_a_number(cli, tmp_path):
    toy = ToyCircuit()
    toy.p["half_life"][0] = 1e-9
    (tmp_path / "toy").write_text(toy.text())
    assert "could not be solved" in cli("score", tmp_path / "toy", status=1).stderr
