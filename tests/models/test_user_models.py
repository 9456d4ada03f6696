import json
import re
import runpy
import shutil

import jax
import numpy as np
import pytest
import tifffile

import jaxpde as jp
from tests.support.paths import TOP

EXAMPLE = TOP / "docs" / "examples" / "two_species.py"
TRUTH = {"D_ligand": 400.0, "D_scavenger": 100.0, "uptake": 2.0, "brightness": 300.0}

LINE = """\
import jaxpde as jp

def build(experiments, power=1):
    x, y = experiments[0].points()
    experiment = jp.Experiment(lambda p, _: p["slope"] * x**power, y)
    return jp.Problem({"slope": jp.Parameter(0.1, 10)}, [experiment])
"""
PROBLEM = """\
model = "line.py:build"
noise = "least-squares"
options.power = 2

[[experiment]]
table = "a.csv"
position = "x"
value = "y"
"""


def test_a_nonlinear_model_on_a_mask_is_recovered(cli, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    y, x = np.indices((44, 56))
    tissue = (np.hypot((y - 22) / 21, (x - 28) / 27) < 1) & (np.hypot(y - 16, x - 32) > 6)
    masks = {"tissue": tissue, "source": np.hypot(y - 26, x - 14) < 6}
    clean = jax.jit(runpy.run_path(str(EXAMPLE))["predict"])(TRUTH, jp.Setting(jp.Grid(y.shape, 1.5), masks))
    noisy = np.round(clean * np.random.default_rng(0).lognormal(0, 0.02, clean.shape)).astype(np.uint16)
    for name, image in (masks | {"image": noisy}).items():
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
    shutil.copy(EXAMPLE, tmp_path)
    keys = "".join(f'{name} = "{name}.tif"\n' for name in ("image", *masks))
    (tmp_path / "a.toml").write_text(
        f'model = "two_species.py:build"\n[[experiment]]\npixel_size = 1.5\n{keys}'
    )
    cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run", "--starts", 2, "--no-refine")
    found = json.loads((tmp_path / "run" / "summary.json").read_text())["parameters"]
    np.testing.assert_allclose([found[name] for name in TRUTH], list(TRUTH.values()), rtol=0.03)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,3\n2,12\n3,27\n")
    (tmp_path / "line.py").write_text(LINE)
    (tmp_path / "a.toml").write_text(PROBLEM)
    return tmp_path


def test_options_noise_and_parameters_reach_the_model(folder):
    (folder / "a.toml").write_text(PROBLEM + "[parameters]\nslope.value = 2")
    assert jp.score(folder / "a.toml")["sse"] == pytest.approx(1 + 16 + 81)


def test_an_edited_model_does_not_replace_the_old_result(cli, folder):
    cli("fit", folder / "a.toml", "--out", folder / "run", "--starts", 1)
    (folder / "line.py").write_text(LINE.replace("**power", "**power + 1"))
    assert "another problem" in cli("fit", folder / "a.toml", "--out", folder / "run", status=2).stderr


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("a.toml", "line.py", "lone.py", "lone.py: No such file"),
        ("a.toml", ":build", ":built", "Did you mean 'build'"),
        ("a.toml", "power", "powder", "unexpected keyword argument 'powder'"),
        ("a.toml", 'value = "y"', 'value = "y"\nexclude = "b.png"', "'exclude'"),
        ("a.toml", 'position = "x"', "", "'position' is missing"),
        ("line.py", "x**power", "z", "line.py, line 5: `experiment = .*`: NameError"),
        ("line.py", "def build", "def build def", "line 3"),
        ("line.py", 'p["slope"]', 'p["slop"]', "Did you mean 'slope'"),
        ("line.py", "return jp", "jp", "must return a jaxpde.Problem"),
    ],
)
def test_a_mistake_gets_a_message(cli, folder, file, old, new, message):
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    assert re.search(message, cli("fit", folder / "a.toml", "--out", folder / "run", status=2).stderr)
