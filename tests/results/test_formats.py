"""Run folders of every format version, and what a new one stores."""

import inspect
import json
import shutil

import h5py
import numpy as np
import pytest
import tifffile

import jaxpde as jp
from tests.support.artificial_frap import plain_series
from tests.support.linear_model import COUNT, fitted, linear_problem
from tests.support.paths import FORMAT_1, FORMATS

COMPILE_BOUND = True


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.fixture(params=sorted(path.name for path in FORMATS.iterdir()))
def run(request, tmp_path):
    return shutil.copytree(FORMATS / request.param, tmp_path / "run")


def test_a_stored_folder_opens_whole(run):
    result = jp.read_result(run)
    assert contains(result.summary(), json.loads((run / "summary.json").read_text()))
    assert result.parameters["D_over_gamma"] == pytest.approx(
        600, abs=3 * result.standard_errors()["D_over_gamma"]
    )
    assert len(result.convergence[0].values) == 5 and result.fields[0].spacing.tolist() == [8, 8]
    assert "D_over_gamma (µm²)" in repr(result) and result.record.posterior.draws == 20
    # Twenty draws are too few.
    assert [each.code for each in result.findings if each.severity == "doubt"] == ["sampler"]
    assert "Profile interval" in jp.write_report(run).read_text()
    np.testing.assert_allclose(result.rebuild().predictions[0], result.predictions[0], rtol=1e-6)


def test_a_stored_folder_compares_and_profiles(run):
    before = jp.read_result(run).record
    simpler = fitted(
        jp.read_result(run).rebuild().problem.with_parameters(kappa={"value": 30}), 2, refine=False
    )
    assert jp.compare({"stored": run, "simpler": simpler}).best == "stored"
    jp.profile(run, "kappa*S0", progress=False)
    lower, upper, _ = jp.profile(run, "kappa", progress=False).intervals()["kappa"]
    assert (lower, upper) == pytest.approx(
        (before.profiles["kappa"].lower, before.profiles["kappa"].upper), rel=1e-3
    )
    after = jp.read_result(run)
    assert after.record.profiles.keys() == {*before.profiles, "kappa*S0"} and after.fields
    assert after.record.posterior == before.posterior and after.record.starts == before.starts


def test_a_later_format_is_refused(run):
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"format_version": 3}))
    with pytest.raises(jp.InputError, match="Update jaxpde"):
        jp.read_result(run)


def test_the_notes_of_format_1_count_in_its_verdict(tmp_path):
    summary = json.loads((FORMAT_1 / "summary.json").read_text())
    del summary["posterior"]
    verdicts = []
    for notes in (
        [],
        ["a.tif: the grid's error is about 9.0% of the contrast, and finer ones do not converge."],
    ):
        (tmp_path / "summary.json").write_text(json.dumps(summary | {"notes": notes}))
        verdicts.append(jp.read_result(tmp_path).trusted)
    assert verdicts == [True, False]


@pytest.fixture(scope="module")
def movie(tmp_path_factory):
    """The folder of a fit to a movie with the default options."""
    folder = tmp_path_factory.mktemp("movie")
    frames = np.asarray(plain_series(30, seed=0))
    jp.write_image(folder / "frames.tif", frames, 0.5, interval=1)
    (folder / "a.toml").write_text("model = 'frap'\n[[experiment]]\nimage = 'frames.tif'\npre_bleach = 1")
    return jp.fit(folder / "a.toml", starts=2, progress=False, out=folder / "run"), folder / "run"


def test_a_large_image_is_stored_once_and_read_whole(movie, tmp_path):
    result, run = movie
    with h5py.File(run / "result.h5") as file:
        assert file["experiments/1"].keys() == {"data", "histogram", "spacing", "times"}
    for fresh, stored in zip(result.fields[0], jp.read_result(run).fields[0], strict=True):
        assert fresh is stored is None or np.allclose(fresh, stored, rtol=1e-6, atol=1e-4, equal_nan=True)
    changed = shutil.copytree(run, tmp_path / "run")
    tifffile.imwrite(changed / "prediction_1.tif", np.zeros_like(result.fields[0].prediction))
    with pytest.raises(jp.InputError, match=r"prediction_1\.tif, which is missing or changed"):
        jp.read_result(changed).plot()


def test_a_later_default_does_not_change_a_runs_model(movie, monkeypatch):
    result, run = movie
    assert inspect.signature(jp.frap_problem).parameters["kinetics"].default == "immobile"
    monkeypatch.setitem(jp.frap_problem.__kwdefaults__, "kinetics", "binding")
    assert "free_fraction" in jp.read_problem(run.parent / "a.toml").parameters
    assert jp.read_result(run).rebuild().parameters["mobile_fraction"] == result.parameters["mobile_fraction"]


@pytest.mark.parametrize(
    "other",
    [
        lambda: linear_problem(positions=np.arange(COUNT)[::-1] ** 2),
        lambda: linear_problem().with_parameters(beta={"prior": jp.Gaussian(0, 1e9)}),
        lambda: linear_problem().with_parameters(beta={"start": (0, 1)}),
    ],
    ids=["positions", "prior", "starts"],
)
def test_whatever_changes_an_answer_makes_another_problem(tmp_path, other):
    fitted(linear_problem(), out=tmp_path)
    with pytest.raises(jp.InputError, match="another problem"):
        fitted(other(), out=tmp_path)
