import dataclasses
import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxpde as jp
from jaxpde.models.circuit.embryo import lay_out
from tests.support.toy_circuit import ToyCircuit

CLEAN = ToyCircuit().text()


def content(file):
    """Every number that the file contributes to a fit."""
    circuit = file.circuit
    genotypes = [(each.facts, each.weights, lay_out(circuit, each)) for each in circuit.genotypes]
    return genotypes, circuit.ranges, circuit.fixed, circuit.maxima(), circuit.penalty_strength


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", "  \n\n  "),
        lambda text: text.replace("$$\n", ""),
        lambda text: text.rstrip(),
        lambda text: text.upper(),
        lambda text: text.lower(),
        lambda text: "Notes above the first section\n" + text,
        lambda text: re.sub(r"(?m)^(\d+ .*)$", r"\1  # checked\n// a comment", text),
        lambda text: re.sub(r"(?<=\d) (?=[-\d])", "; ", text),
        lambda text: re.sub(r"(?m)^\w+_label:\n", "", text),
        lambda text: text.replace("Lambda:\n0.01\n", "").replace(
            "(5, 20) (5, 20)", "(5,20)(5,20)\nLambda:\n0.01"
        ),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(change, tmp_path):
    (tmp_path / "toy").write_bytes(change(CLEAN).encode())
    file, clean = jp.read_circuit(tmp_path / "toy"), jp.CircuitFile(CLEAN)
    assert_same((content(file), file.parameters()), (content(clean), clean.parameters()))


def test_the_old_format_reads_like_the_new_and_stays_old():
    old, new = (jp.CircuitFile(ToyCircuit(inputs=False).text(old_format=flag)) for flag in (True, False))
    assert_same(content(old), content(new))
    assert "external" not in old.with_parameters(old.parameters()).text


def test_a_rewrite_keeps_other_sections_and_foreign_bytes(tmp_path):
    (tmp_path / "toy").write_bytes(CLEAN.replace("invented", "Krüppel").encode("latin-1"))
    file = jp.read_circuit(tmp_path / "toy")
    file.with_parameters(file.parameters() | {"R": [1 / 3, 2 / 3]}).write(tmp_path / "copy")
    before, after = (
        re.sub(rb"(?s)\$eqparms.*?\$\$", b"", (tmp_path / name).read_bytes()) for name in ("toy", "copy")
    )
    assert after.startswith(before) and after.removeprefix(before).startswith(b"\n$hist\n")


@given(arrays(float, (2, 2), elements=st.floats(allow_nan=False, allow_infinity=False)), st.booleans())
def test_parameters_survive_a_round_trip_to_the_last_bit(weights, had_section):
    file = jp.CircuitFile(CLEAN if had_section else CLEAN.replace("$eqparms", "$notes"))
    values = file.parameters("input") | {"W": weights}
    assert_same(jp.CircuitFile(file.with_parameters(values).text).parameters(), values)


@pytest.mark.parametrize("options", [{}, {"inputs": False, "diffusion": "C", "divisions": 2, "alleles": "RT"}])
def test_a_circuit_survives_being_written_from_scratch(options):
    toy = ToyCircuit(**options)
    facts = toy.solve()
    facts[2, 3] = -1
    text = (
        toy.text(facts, np.abs(facts)).replace("W:\nN/A", "W:\n(-1, 1) N/A\nN/A (0, 2)")
        + "$penalty_data.0\n8192 9 400 3"
    )
    file = jp.CircuitFile(text)
    assert_same(content(jp.CircuitFile.from_circuit(file.circuit)), content(file))


@pytest.mark.parametrize("inputs", [False, True])
def test_a_written_file_holds_every_section_that_it_names(inputs, tmp_path):
    file = jp.CircuitFile(ToyCircuit(inputs=inputs).text())
    for each in (file, jp.CircuitFile.from_circuit(file.circuit)):
        each.write(tmp_path / "copy")
        text = (tmp_path / "copy").read_text()
        *names, _ = re.search(r"\$genotypes\n(.*)", text)[1].split()
        assert len(names) == 5 and all(text.count(f"\n${name}\n") == 1 for name in names)
        assert_same(content(jp.read_circuit(tmp_path / "copy")), content(file))


@pytest.mark.parametrize(
    ("options", "regulation"),
    [
        ("-s kr -t -i 0.2", "sqrt"),
        ("-g t", "tanh"),
        ("-ge", "tanh"),
        ("-tg h -a 0.001", "step"),
        ("-g t -g s", "sqrt"),
        ("-so -wlog-go # -g t", "sqrt"),
    ],
)
def test_the_command_line_names_the_regulation(options, regulation):
    file = jp.CircuitFile(f"$version\nfly_sa version 9.3\n/home//fly-go/fly_sa.mpi {options} toy\n$$\n{CLEAN}")
    assert file.circuit.regulation == regulation
    assert file.with_regulation("step").with_regulation("sqrt").circuit.regulation == "sqrt"


def test_a_schedule_of_its_own_is_written_as_the_labs_read_it():
    circuit = jp.CircuitFile(ToyCircuit(divisions=2).text()).circuit
    own = circuit.schedule._replace(divisions=(12.0, 33.0), mitoses=(2.0, 6.0), gastrulation=80.0)
    file = jp.CircuitFile.from_circuit(dataclasses.replace(circuit, schedule=own))
    assert "\n47.0 68.0 80.0\n" in file.text and "\n33.0 12.0 0.0\n" in file.text and "$jaxpde" not in file.text
    assert file.circuit.schedule == own


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("$problem", "$other", r"no \$problem section"),
        ("$bcd", "$gone", r"\$bcd is missing"),
        ("$limits", "$gone", r"Add a \$limits"),
        ("$comment", "$facts", "again on line"),
        ("HK", "HKG", "2 genes, but 3 letters"),
        ("genes:\n2", "genes:\n5000", "at most 64 genes"),
        ("divisions:\n1", "divisions:\n2", "number of divisions"),
        ("divisions:\n1", "divisions:\n7", "0 to 4"),
        ("nuclei:\n14", "nuclei:\n15", "spans 14 nuclei"),
        ("schedule:\nB", "schedule:\nZ", "unknown diffusion schedule"),
        (" WW", " WX", "alleles"),
        ("12 18", "12", r"line \d+: expected 2 numbers \(a row of R\)"),
        ("0.05 -0.02", "0,05 -0,02", "with a point"),
        ("4101 5 50 50", "4101 5 50 x", "'x' is not a finite number"),
        ("4102 5 50 50", "4101 5 50 50", "repeats"),
        ("4102 5 50 50", "4190 5 50 50", "no ancestor"),
        ("4102 0 10 3\n", "", "bias: lineage 4102 has no value"),
        ("(10, 30) (10, 30)", "(30, 10) (10, 30)", "reversed"),
        ("$comment", "$version\nfly_sa -g k toy\n$comment", "-g 'k'"),
        ("$comment", "$version\nfly_sa -o toy\n$comment", "three divisions"),
        ("$comment", "$times\n1\n50\n0\n5.1\n$comment", "times end at those for 0"),
        ("$comment", "$times\n2\n50\n0\n21.1\n5.1\n$comment", r"line \d+: expected at least 2 gastrulation"),
        ("$comment", "$times\n3\n50 71.1\n0\n21.1\n33.5 12.4\n$comment", "do not go with"),
        ("Lambda:\n0.01", "Lambda:\nN/A", "need a Λ"),
    ],
)
def test_faults_are_named_with_their_file(old, new, message, tmp_path):
    assert old in CLEAN
    (tmp_path / "toy").write_text(CLEAN.replace(old, new))
    with pytest.raises(jp.InputError, match=f"toy: .*{message}"):
        jp.read_problem(tmp_path / "toy")


@given(st.integers(0, CLEAN.count("\n") - 1), st.integers(0, 12), st.text("0123456789 -.$()N/Ae\n", max_size=6))
def test_damage_gives_only_the_packages_own_error(row, kept, inserted):
    lines = CLEAN.split("\n")
    lines[row] = lines[row][:kept] + inserted
    try:
        file = jp.CircuitFile("\n".join(lines))
        assert file.parameters()["W"].shape == (2, 2)
        assert np.isfinite(content(file)[0][0][2]["initial"]).all()
    except jp.InputError as error:
        assert str(error)
