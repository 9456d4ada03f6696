"""Rules on the layout of the code that the check of layers does not cover."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys

import jaxpde as jp
from jaxpde.models.registry import built_ins, by_demo
from tests.support.paths import TOP

PACKAGE = TOP / "jaxpde"


def modules_in(folder):
    return {".".join(path.relative_to(TOP).with_suffix("").parts): path for path in folder.rglob("*.py")}


def imports_of(path):
    """All of them, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_import_runs_in_a_circle():
    modules = modules_in(PACKAGE)
    graph = {name: modules.keys() & set(imports_of(path)) for name, path in modules.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)


def test_no_module_outside_its_folder_imports_a_model():
    for model in built_ins():
        own = f"jaxpde.models.{model}"
        outside = (path for name, path in modules_in(PACKAGE).items() if not name.startswith(own))
        assert [path for path in outside if any(name.startswith(own) for name in imports_of(path))] == []


def test_no_module_outside_models_names_a_model():
    # Every optimiser has a gradient, so that model counts only in quotes, or under its own names.
    words = [*(built_ins().keys() - {"gradient"}), *by_demo(), '"gradient"', "gradient_problem", "GradientData"]
    named = re.compile("|".join(words), re.IGNORECASE)
    outside = (path for name, path in modules_in(PACKAGE).items() if not name.startswith("jaxpde.models"))
    assert [path for path in outside if named.search(path.read_text())] == []


def test_no_test_imports_another_or_a_benchmark():
    forbidden = re.compile(r"benchmarks\b|(.*\.)?test_")
    assert [path for path in (TOP / "tests").rglob("*.py") if any(map(forbidden.match, imports_of(path)))] == []


def test_the_tests_mirror_the_package():
    folders = {path.parent.relative_to(TOP / "tests") for path in (TOP / "tests").rglob("test_*.py")}
    assert [folder for folder in folders if not (PACKAGE / folder).is_dir()] == []


LINE = """
import jaxpde as jp
from jaxpde.io.schema import TableKeys
from jaxpde.models.registry import BuiltIn, Template
from jaxpde.models.template_keys import TABLE

class Line(BuiltIn):
    templates = {"line": Template("normal", TABLE, "slope")}

    def read(self, name, document):
        (keys,) = document.experiments(TableKeys)
        x, y = document.columns(keys.table, keys.position, keys.value)
        return jp.Problem({"slope": jp.Parameter(-9, 9)}, [jp.Experiment(lambda p, _: p["slope"] * x, y)])

MODEL = Line()
"""


def test_a_new_model_is_one_folder(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "jaxpde")
    (tmp_path / "jaxpde/models/line").mkdir()
    (tmp_path / "jaxpde/models/line/registration.py").write_text(LINE)
    (tmp_path / "table.csv").write_text("position,intensity\n1,2.1\n2,3.9\n3,6.1\n4,7.9\n")
    for command in (["init", "line"], ["fit", "problem.toml", "--out", "run", "--starts", "2"]):
        subprocess.run(
            [sys.executable, "-m", "jaxpde", *command], cwd=tmp_path, check=True, capture_output=True
        )
    assert round(jp.read_result(tmp_path / "run").parameters["slope"], 3) == round(59.8 / 30, 3)
