import importlib
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import jaxpde as jp
from jaxpde.runtime.remote import _packed

COMPILE_BOUND = True
MODEL = """\
import jax.numpy as jnp
import jaxpde as jp
{top}

def predict(p, _):
    {inside}
    return p["a"] * jnp.ones(3) * {factor}

def build():
    return jp.Problem({{"a": jp.Parameter(0.1, 100)}}, [jp.Experiment(predict, [11.0, 12.0, 13.0])])
"""
OWN_PATH = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / '{}'))\nimport rates"
# The model's imports at its top and in a function, how it names the factor, the factor's file, and other files.
LAYOUTS = {
    "beside": ("from rates import K", "", "K", "rates.py", {}),
    "package": ("import lib", "", "lib.K", "lib/rates.py", {"lib/__init__.py": "from .rates import K"}),
    "namespace": ("import lib.deep.rates", "", "lib.deep.rates.K", "lib/deep/rates.py", {}),
    "in a function": ("", "import rates", "rates.K", "rates.py", {}),
    "in a helper's function": (
        "import lib.front",
        "",
        "lib.front.k()",
        "lib/rates.py",
        {"lib/front.py": "import lib\ndef k():\n    from . import rates\n    return rates.K"},
    ),
    "by name": ("import importlib\nrates = importlib.import_module('rates')", "", "rates.K", "rates.py", {}),
    "by name in a function": (
        "import importlib",
        "m = importlib.import_module('rates')",
        "m.K",
        "rates.py",
        {},
    ),
    "cached": (
        "from front import k",
        "",
        "k()",
        "rates.py",
        {"front.py": "import functools, rates\n@functools.cache\ndef k(): return rates.K"},
    ),
    "with resources": (
        "import importlib.resources, lib.rates\nassert (importlib.resources.files(lib) / 'rates.py').is_file()",
        "",
        "lib.rates.K",
        "lib/rates.py",
        {},
    ),
    "on its own path": (OWN_PATH.format("lib"), "", "rates.K", "lib/rates.py", {}),
    "above": (OWN_PATH.format("../common"), "", "rates.K", "../common/rates.py", {}),
}


def write_project(place, layout, k):
    top, inside, factor, file, others = LAYOUTS[layout]
    model = MODEL.format(top=top, inside=inside, factor=factor)
    for name, text in {"model.py": model, file: f"K = {k}", "a.toml": 'model = "model.py"', **others}.items():
        (path := place / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1e9, 1e9))  # cached bytecode knows a file by its size and its second
    return place / "project" / "a.toml"


def factor_of(problem):
    return float(problem.experiments[0].predict({"a": 1.0}, None)[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_project_and_each_edit_has_its_own_helpers(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    path = list(sys.path)
    problems = [
        jp.read_problem(write_project(tmp_path / name, layout, k)) for name, k in (("a", 2), ("b", 3), ("a", 4))
    ]
    assert [factor_of(problem) for problem in problems] == [2, 3, 4]
    assert sys.path == path and not {"rates", "lib"} & set(sys.modules)


def test_an_edit_of_the_model_within_a_second_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    jp.read_problem(file := write_project(tmp_path, "beside", 2))
    model = file.with_name("model.py")
    model.write_text(model.read_text().replace("* K", "/ K"))
    os.utime(model, (1e9, 1e9))
    assert factor_of(jp.read_problem(file)) == 0.5


@pytest.mark.parametrize("layout", ["beside", "namespace", "on its own path"])
def test_a_namesake_that_the_session_imported_is_left_alone(tmp_path, layout, monkeypatch):
    write_project(tmp_path / "session", layout, 7)
    name = "lib.deep.rates" if layout == "namespace" else "rates"
    monkeypatch.syspath_prepend(tmp_path / "session" / "project" / ("lib" if "path" in layout else ""))
    own = importlib.import_module(name)
    try:
        assert factor_of(jp.read_problem(write_project(tmp_path, layout, 2))) == 2
        assert sys.modules[name] is own and own.K == 7
    finally:
        for imported in ("rates", "lib", "lib.deep", "lib.deep.rates"):
            sys.modules.pop(imported, None)


@pytest.mark.parametrize("layout", ["namespace", "in a helper's function", "by name", "above"])
def test_a_run_folder_rebuilds_after_the_originals_are_gone(tmp_path, layout):
    jp.fit(write_project(tmp_path / "work", layout, 2), starts=1, progress=False, out=tmp_path / "run")
    shutil.rmtree(tmp_path / "work")
    jp.read_problem(write_project(tmp_path / "other", layout, 3))
    result = jp.read_result(tmp_path / "run").rebuild()
    assert factor_of(result.problem) == 2 and result.parameters["a"] == pytest.approx(6, rel=1e-4)
    assert not list(tmp_path.rglob("__pycache__"))


def test_helpers_reach_a_worker_that_has_none_of_the_files(tmp_path):
    problems = [
        jp.read_problem(write_project(tmp_path / "work" / str(k), layout, k))
        for k, layout in enumerate(LAYOUTS)
    ]
    parcel = _packed([problem.experiments[0].predict for problem in problems])
    shutil.rmtree(tmp_path / "work")
    code = "import pickle, sys; print(*(f({'a': 1}, 0)[0] for f in pickle.load(sys.stdin.buffer)))"
    worker = subprocess.run([sys.executable, "-c", code], input=parcel, capture_output=True, cwd=tmp_path)
    assert np.array(worker.stdout.split(), float).tolist() == list(range(len(LAYOUTS))), worker.stderr.decode()


def test_a_folder_of_data_does_not_hide_a_library_and_a_helpers_error_names_it(tmp_path):
    file = write_project(tmp_path, "beside", 2)
    (file.parent / "colorsys").mkdir()
    file.with_name("rates.py").write_text("import colorsys\nK = colorsys.ONE_THIRD")
    assert factor_of(jp.read_problem(file)) == pytest.approx(1 / 3)
    file.with_name("rates.py").write_text("\nK = 1 / 0")
    with pytest.raises(jp.InputError, match=r"line 3: rates\.py, line 2: ZeroDivisionError"):
        jp.read_problem(file)
    file.with_name("rates.py").write_text("K = open('rates.txt').read()")
    with pytest.raises(jp.InputError, match=r"rates\.py, line 1: FileNotFoundError.*rates\.txt"):
        jp.read_problem(file)
