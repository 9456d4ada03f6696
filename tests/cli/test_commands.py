import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import jaxpde as jp
from tests.support.toy_circuit import ToyCircuit

PROBLEM = """\
model = "ccl21"
noise = "lognormal"

[options]
heparan = "uniform"
border = 10

[[experiment]]
image = "images/ear.tif"
vessels = "images/vessels.tif"

[parameters]
kappa = { value = 3 }
D_over_gamma = { lower = 1, upper = 1e5 }
"""


@pytest.fixture(scope="module")
def made():
    return jp.artificial_image((61, 48), pixel_size=4.0, spots=0, dtype=np.uint16)


@pytest.fixture
def file(tmp_path, made):
    jp.write_image(tmp_path / "images" / "ear.tif", made.image, 4.0)
    jp.write_image(tmp_path / "images" / "vessels.tif", made.vessels.astype(np.uint8), 4.0)
    jp.write_image(tmp_path / "images" / "empty.tif", np.zeros((61, 48), np.uint8), 4.0)
    jp.write_image(tmp_path / "images" / "small.tif", np.eye(5, dtype=np.uint8), 4.0)
    (tmp_path / "ear.toml").write_text(PROBLEM)
    return tmp_path / "ear.toml"


def python(*arguments, **options):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("JAX_ENABLE_X64", "JAXPDE_DATA")
    }
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True, env=environment, **options
    )


def test_the_image_demo_runs_in_a_new_process_without_data(tmp_path):
    printed = python("-m", "jaxpde", "demo", "ccl21", cwd=tmp_path)
    summary = json.loads((tmp_path / "runs" / "ccl21" / "summary.json").read_text())
    assert summary["parameters"]["D_over_gamma"] == pytest.approx(600, rel=0.03)
    assert len(summary["starts"]) == 20 < summary["evaluations"]
    assert 0 <= summary["seconds"]["compile"] < summary["seconds"]["total"]
    assert "D_over_gamma" in printed.stdout and "exploring" in printed.stderr


@pytest.mark.parametrize("imports", ["jaxpde, jax", "jax, jaxpde"])
def test_results_are_float64_in_either_order_of_import(imports):
    assert python("-c", f"import {imports}; print(jax.numpy.ones(1).dtype)").stdout.strip() == "float64"


def test_help_does_not_import_jax():
    assert python("-c", "import sys, jaxpde.cli.main; print('jax' in sys.modules)").stdout.strip() == "False"


def test_fit_then_simulate(cli, file, made, tmp_path):
    table = cli("fit", file, "--out", tmp_path / "run", "--starts", 3, "--seed", 1).stdout
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["parameters"]["kappa"], summary["parameters"]["scale"], summary["n_parameters"]) == (
        3,
        [1],
        4,
    )
    assert summary["objective"] == jp.fit(file, starts=3, seed=1, progress=False).objective
    assert "3*" in table
    cli("simulate", file, "--parameters", tmp_path / "run", "--out", tmp_path / "model.tif")
    np.testing.assert_allclose(tifffile.imread(tmp_path / "model.tif"), made.clean, rtol=0.05)


def test_simulate_needs_the_models_values_but_not_the_noises(cli, file, made, tmp_path):
    assert (
        "no value for D_over_gamma, S0, background"
        in cli("simulate", file, "--out", tmp_path / "a.tif", status=2).stderr
    )
    file.write_text(
        PROBLEM.replace("lower = 1, upper = 1e5", "value = 600") + "S0.value = 200\nbackground.value = 15"
    )
    cli("simulate", file, "--out", tmp_path / "a.tif")
    np.testing.assert_allclose(tifffile.imread(tmp_path / "a.tif"), made.clean, rtol=1e-6)


def test_no_command_replaces_an_input_or_another_result(cli, file, tmp_path):
    cli("fit", file, "--out", tmp_path / "run", "--starts", 2)
    cli("fit", file, "--out", tmp_path / "run", "--starts", 3)
    (tmp_path / "best.circuit").write_text(ToyCircuit().text())
    (tmp_path / "image.tif").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments in [
        ("fit", tmp_path / "best.circuit", "--out", tmp_path / "run"),
        ("fit", tmp_path / "best.circuit", "--out", tmp_path),
        ("simulate", tmp_path / "best.circuit", "--out", tmp_path / "best.circuit"),
        ("simulate", file, "--parameters", tmp_path / "run", "--out", tmp_path / "images" / "ear.tif"),
        ("demo", "ccl21", "--out", tmp_path),
    ]:
        assert "Choose a" in cli(*arguments, status=2).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_problem_file_can_wrap_a_circuit(cli, tmp_path):
    toy = ToyCircuit(regulation="tanh")
    (tmp_path / "toy").write_text(toy.text(toy.solve()))
    (tmp_path / "toy.toml").write_text(
        'model = "circuit"\noptions.regulation = "tanh"\n[[experiment]]\ncircuit = "toy"'
    )
    assert json.loads(cli("score", tmp_path / "toy.toml").stdout)["rms"] < 1e-6


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: (
            text.replace("ccl21", "CCL21").replace("lognormal", "LogNormal").replace("border", "Border")
        ),
        lambda text: text.replace('"images/ear.tif"', r"'images\ear.tif'").replace(
            "[[experiment]]", "[experiment]"
        ),
    ],
)
def test_a_problem_file_as_people_type_it_reads_the_same(file, change):
    x = np.log([500, 180, 12, 0.2])
    clean = jp.read_problem(file).objective(x)
    file.write_bytes(change(PROBLEM).encode())
    assert jp.read_problem(file).objective(x) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ccl21", "ccl12", "Did you mean 'ccl21'"),
        ("lognormal", "pink", "unknown noise"),
        ("uniform", "per_vessel", "Did you mean 'per-vessel'"),
        ("border", "boarder", "Did you mean 'border'"),
        ("border = 10", "border = 500", "leaves nothing"),
        ("border = 10", 'border = "wide"', "valid number"),
        ("border = 10", "border = ", "line 6"),
        ("vessels =", "#", "'vessels' is missing"),
        ("ear.tif", "nose.tif", "nose.tif: No such file"),
        ("vessels.tif", "empty.tif", "mask is empty"),
        ("vessels.tif", "small.tif", "shape (5, 5)"),
        ("kappa", "Kapa", "Did you mean 'kappa'"),
        ("{ value = 3 }", "3", "expected a table"),
        ("value = 3", "value = [1, 2]", "kappa: bounds and values"),
        ("lower = 1,", "lower = 1e6,", "D_over_gamma: the lower bound"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_file_and_the_cause(cli, file, tmp_path, old, new, message):
    file.write_text(PROBLEM.replace(old, new))
    error = cli("fit", file, "--out", tmp_path / "run", status=2).stderr
    assert "ear.toml" in error and message in error
    assert not (tmp_path / "run").exists()
