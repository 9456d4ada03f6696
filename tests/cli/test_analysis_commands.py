import json
import shutil

import numpy as np
import pytest
import tifffile
from scipy import stats

import jaxpde as jp

COMPILE_BOUND = True
PROBLEM = 'model = "ccl21"\nnoise = "lognormal"\n[options]\nborder = 0\nheparan = "{heparan}"\n'
EXPERIMENT = "[[experiment]]\nimage = \"../images/{0}.tif\"\nvessels = '{1}'\n"


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def runs(tmp_path_factory, cli):
    """Fits to two images with blurred noise. Their inputs are then deleted, and their folders moved."""
    top = tmp_path_factory.mktemp("analysis")
    work, experiments = top / "work", ""
    for seed in (1, 2):
        made = jp.artificial_image(
            (72, 72), pixel_size=4, spots=0, noise_blur=1.0, parameters={"scale": seed, "sigma": 0.1}, seed=seed
        )
        jp.write_image(work / "images" / f"ear{seed}.tif", made.image, 4.0)
        jp.write_image(vessels := work / "images" / f"vessels{seed}.tif", made.vessels.astype(np.uint8), 4.0)
        experiments += EXPERIMENT.format(f"ear{seed}", vessels)
    texts = {name: PROBLEM.format(heparan=name) + experiments for name in ("uniform", "per-vessel")}
    texts["cropped"] = texts["uniform"].replace("border = 0", "border = 8")
    (work / "problems").mkdir()
    for name, text in texts.items():
        (work / "problems" / "ear.toml").write_text(text)
        cli("fit", work / "problems" / "ear.toml", "--out", work / "runs" / name, "--starts", 2, "--no-refine")
    shutil.move(work / "runs", top / "runs")
    shutil.rmtree(work)
    return top / "runs"


def test_profile_adds_intervals_to_a_folder_that_stands_alone(cli, runs):
    before = summary_of(runs / "uniform")
    assert "textbook interval" in cli("profile", runs / "uniform").stdout
    after = summary_of(runs / "uniform")
    assert after["findings"].pop()["code"] == "profiles" and {key: after[key] for key in before} == before
    assert list(after["intervals"]) == ["D_over_gamma", "kappa", "S0", "background", "sigma", "scale"]
    for name in ("D_over_gamma", "kappa", "S0"):
        lower, upper, level = after["intervals"][name].values()
        textbook = after["profiles"][name]["textbook"]
        assert level == 0.95 and lower < before["parameters"][name] < upper
        assert (upper - lower) / 4 == pytest.approx(before["standard_errors"][name], rel=0.15)
        assert (upper - lower) / (textbook["upper"] - textbook["lower"]) == pytest.approx(
            np.sqrt(4 * np.pi), rel=0.35
        )
    assert after["intervals"]["scale"]["lower"][0] == 1 < after["intervals"]["scale"]["lower"][1] < 2.05


def test_sample_writes_draws_and_bands(cli, runs):
    assert "R-hat" in cli("sample", runs / "uniform", "--chains", 2, "--draws", 100, "--warmup", 40).stdout
    summary = summary_of(runs / "uniform")
    assert summary["posterior"]["parameters"]["kappa"]["sd"] == pytest.approx(
        summary["standard_errors"]["kappa"], rel=0.3
    )
    lower, best, upper = (
        tifffile.imread(runs / "uniform" / f"{name}_2.tif")
        for name in ("band_lower", "prediction", "band_upper")
    )
    assert np.all((lower < best) & (best < upper)) and (runs / "uniform" / "samples.nc").exists()


def test_compare_ranks_by_the_adjusted_bic_and_shows_the_plain_one(cli, runs, monkeypatch):
    monkeypatch.chdir(runs)
    rows = json.loads(cli("compare", "per-vessel", "./uniform/", "--json").stdout)
    plain = [summary_of(runs / name)["bic"] for name in ("uniform", "per-vessel")]
    assert [(row["run"], row["bic"], row["delta_bic"]) for row in rows] == [
        ("./uniform/", pytest.approx(plain[0]), 0),
        ("per-vessel", pytest.approx(plain[1]), pytest.approx(plain[1] - plain[0])),
    ]
    assert rows[1]["delta_adjusted_bic"] > 10
    unadjusted = json.loads(cli("compare", "per-vessel", "uniform", "--json", "--no-adjust").stdout)
    assert unadjusted[0]["bic"] == pytest.approx(min(plain))
    table = cli("compare", "per-vessel", "uniform").stdout
    assert "adjusted ΔBIC" in table and "../images/ear2.tif" in table


def test_each_image_has_its_own_likelihood(runs):
    result = jp.read_result(runs / "uniform").rebuild()
    for own, experiment, prediction in zip(
        summary_of(runs / "uniform")["experiments"], result.problem.experiments, result.predictions, strict=True
    ):
        density = stats.lognorm(result.parameters["sigma"], scale=prediction).logpdf(experiment.values())
        assert own["deviance"] == pytest.approx(-2 * density.sum())


def test_what_cannot_be_done_is_explained(cli, runs, tmp_path):
    assert (
        "different data (10,368 and 9,248 values)"
        in cli("compare", runs / "uniform", runs / "cropped", status=2).stderr
    )
    assert "at least two" in cli("compare", runs / "uniform", status=2).stderr
    assert "No such file" in cli("profile", tmp_path, status=2).stderr
    assert "between 0 and 1" in cli("profile", runs / "uniform", "--level", 95, status=2).stderr
    shutil.copytree(runs / "cropped", tmp_path / "run")
    (copy,) = (tmp_path / "run").rglob("ear.toml")
    copy.write_text(copy.read_text().replace("border = 8", "border = 4"))
    assert "not the one that was fitted" in cli("profile", tmp_path / "run", status=2).stderr
    (tmp_path / "run" / "summary.json").write_text(
        json.dumps(summary_of(runs / "cropped") | {"experiments": 3})
    )
    assert "experiments is wrong" in cli("compare", tmp_path / "run", runs / "cropped", status=2).stderr


def test_a_users_model_is_kept_with_its_helpers_and_refitted(cli, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "shape_of_wells.py").write_text("def wells(a):\n    return [1.5 * (a * a - 1), (a - 1) / 2]\n")
    (work / "model.py").write_text(
        "import jax.numpy as jnp, jaxpde as jp\nfrom shape_of_wells import wells\n"
        "predict = lambda p, _: jnp.array(wells(p['a']))\n"
        "def build():\n"
        "    parameters = {'a': jp.Parameter(-3, 3, start=(-1.1, -1)), 'sigma': jp.Parameter(value=1)}\n"
        "    return jp.Problem(parameters, [jp.Experiment(predict, [0.0, 0.0])])\n"
    )
    (work / "wells.toml").write_text('model = "model.py"')
    cli("fit", work / "wells.toml", "--out", tmp_path / "run", "--starts", 1)
    shutil.rmtree(work)
    assert list((tmp_path / "run").rglob("shape_of_wells.py"))
    cli("profile", tmp_path / "run", "a", "exp(a)")
    summary = summary_of(tmp_path / "run")
    assert summary["parameters"]["a"] == pytest.approx(1, abs=0.02) and len(summary["starts"]) == 2
    assert summary["intervals"]["exp(a)"]["upper"] == pytest.approx(
        np.exp(summary["intervals"]["a"]["upper"]), rel=0.01
    )
    assert jp.read_result(tmp_path / "run").objective == pytest.approx(summary["objective"])
