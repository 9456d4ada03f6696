"""A run folder loses nothing, touches nothing that is not its own, and trusts nothing that has changed."""

import json
import shutil
import subprocess
import sys

import h5py
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from tests.support.linear_model import COUNT, DATA, fitted, linear_problem
from tests.support.paths import FORMAT_1

COMPILE_BOUND = True


@pytest.fixture(scope="module")
def fits():
    """Two fits of one problem."""
    return [fitted(linear_problem(), starts) for starts in (1, 2)]


@pytest.fixture(scope="module")
def samples(fits):
    return [jp.sample(fits[0], chains=1, draws=draws, warmup=20, progress=False) for draws in (30, 10)]


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_summary(folder, **changes):
    summary = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").write_text(json.dumps(summary | changes))


def test_a_users_files_stay_where_they_are(tmp_path, fits):
    plant(tmp_path, "band_wt1.csv", "band_1.csv", "band_lower_1.tif", "samples.nc", "points_2.csv")
    plant(tmp_path, ".unfinished-notes", "earlier/notes.txt", "checkpoints/fit/weights.npz")
    mine = contents(tmp_path)
    failing = jp.Experiment(lambda p, _: jnp.nan * p["beta"], DATA[:3])
    with pytest.raises(jp.SolveError):
        fitted(linear_problem().replace(experiments=[failing]), out=tmp_path)
    for fit in fits:
        fit.save(tmp_path)
    assert mine.items() <= contents(tmp_path).items()
    with pytest.raises(jp.InputError, match=r"replace samples\.nc, band_1\.csv, which it did not write"):
        jp.sample(fits[1], out=tmp_path)


@pytest.mark.parametrize(
    "name", ["report.html", "result.h5", "points_1.csv", "summary.json", ".lock", "checkpoints/run.json"]
)
def test_a_users_file_with_a_name_that_the_run_needs_is_refused(tmp_path, name):
    plant(tmp_path, name)
    with pytest.raises(jp.InputError, match=name) as refusal:
        fitted(linear_problem(), out=tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"mine"} and "delete" not in str(refusal.value).lower()


def test_a_folder_without_its_summary_still_knows_its_files(tmp_path, fits):
    fits[0].save(tmp_path)
    (tmp_path / "summary.json").unlink()
    fits[0].save(tmp_path)
    assert jp.read_result(tmp_path).predictions[0].shape == (COUNT,)


def test_a_second_sample_keeps_the_first_and_the_same_one_adds_nothing(tmp_path, samples):
    for each in (*samples, samples[1]):
        each.save(tmp_path)
    assert [path.name for path in (tmp_path / "earlier").iterdir()] == ["1"]
    for folder, draws in ((tmp_path / "earlier" / "1", 30), (tmp_path, 10)):
        with h5py.File(folder / "samples.nc") as file:
            assert file["posterior/beta"].shape == (1, draws, 3)
        result = jp.read_result(folder)
        assert result.summary()["posterior"]["draws"] == draws and len(result.fields) == 1


def test_a_second_profile_keeps_the_first(tmp_path, fits):
    for level in (0.95, 0.5):
        jp.profile(fits[0], "sigma", level=level, progress=False, out=tmp_path)
    folders = tmp_path / "earlier" / "1", tmp_path
    assert [jp.read_result(each).summary()["intervals"]["sigma"]["level"] for each in folders] == [0.95, 0.5]


@pytest.mark.parametrize("name", ["report.html", "band_1.csv"])
def test_an_edit_of_a_runs_file_is_kept(tmp_path, samples, name):
    samples[0].save(tmp_path)
    plant(tmp_path, name)
    samples[0].save(tmp_path)
    assert (tmp_path / "earlier" / "1" / name).read_text() == "mine"


def test_a_full_disk_during_the_samples_is_explained(tmp_path):
    pytest.importorskip("resource")
    code = """
import pathlib, resource, numpy, jaxpde
from jaxpde.results.samples_file import write_samples
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for write in (
    lambda: write_samples(pathlib.Path("samples.nc"), {"posterior": {"a": numpy.ones((4, 5000))}}),
    lambda: jaxpde.write_image("band.tif", numpy.ones((200, 200)), 1.0),
):
    try:
        write()
    except jaxpde.StorageError as error:
        print(error)
"""
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.count("Make room")) == (0, 2), ended.stderr
    assert not contents(tmp_path)


def damage(folder, name, factor):
    with h5py.File(folder / "result.h5", "r+") as file:
        file[name][2:6] = factor * file[name][2:6]


def test_a_damaged_result_is_refused_and_the_same_fit_restores_it(tmp_path, fits):
    fits[0].save(tmp_path)
    damage(tmp_path, "experiments/1/prediction", 1 + 1e-9)
    for read in (lambda result: result.predictions, lambda result: result.rebuild(linear_problem())):
        with pytest.raises(jp.InputError, match=r"result\.h5: the file is damaged"):
            read(jp.read_result(tmp_path))
    fits[0].save(tmp_path)
    np.testing.assert_array_equal(jp.read_result(tmp_path).predictions[0], fits[0].predictions[0])


@pytest.mark.parametrize(
    ("name", "factor"),
    [("data", 0), ("prediction", 0), ("prediction", 1.01), ("residuals", 0), ("histogram", 1.01)],
)
def test_damage_shows_in_a_folder_that_has_no_hash(tmp_path, name, factor):
    shutil.copytree(FORMAT_1, tmp_path / "run")
    damage(tmp_path / "run", f"experiments/1/{name}", factor)
    with pytest.raises(jp.InputError, match=r"result\.h5"):
        jp.read_result(tmp_path / "run").plot()


@pytest.mark.parametrize("noise", [jp.Normal(), jp.LeastSquares()], ids=repr)
def test_weights_are_not_taken_for_damage_but_another_fits_arrays_are(tmp_path, noise):
    for name, data in (("run", DATA), ("other", DATA[::-1])):
        fitted(linear_problem(data, noise=noise, weights=np.arange(COUNT)), out=tmp_path / name)
    edit_summary(tmp_path / "run", result_sha256=None)
    assert len(jp.read_result(tmp_path / "run").fields) == 1
    damage(tmp_path / "run", "experiments/1/prediction", 1.01)
    for _ in range(2):
        with pytest.raises(jp.InputError, match=r"result\.h5"):
            jp.read_result(tmp_path / "run").plot()
        shutil.copy(tmp_path / "other" / "result.h5", tmp_path / "run")


def far_penalty(p):
    return jnp.sum(jnp.maximum(jnp.abs(p["beta"]) - 10, 0) ** 2)


@pytest.mark.parametrize(
    ("changed", "difference"),
    [
        (lambda: linear_problem(parameters={"mobile": jp.Parameter(0.1, 1)}), "only one of them has mobile"),
        (lambda: linear_problem(DATA + 1e-6), "data differ"),
        (lambda: linear_problem(weights=np.full(COUNT, 1.1)), "objective at the estimate"),
        (lambda: linear_problem(bounds=(-1, 1)), "bounds"),
        (lambda: linear_problem(bounds=(-50, 50)), "bounds"),
        (lambda: linear_problem().replace(penalties=[far_penalty]), "away from the estimate"),
    ],
)
def test_a_problem_that_has_changed_must_be_fitted_again(tmp_path, fits, changed, difference):
    fits[0].save(tmp_path)
    with pytest.raises(jp.InputError, match=f"{difference}.*must be fitted again"):
        jp.read_result(tmp_path).rebuild(changed())


def test_other_bounds_show_in_a_folder_that_has_no_hash_of_them(tmp_path):
    def within(bound):
        return linear_problem().replace(
            parameters={"beta": jp.Parameter(-bound, bound, shape=3, start=(-1, 1))}
        )

    fitted(within(100), out=tmp_path)
    edit_summary(tmp_path, ranges_sha256=None)
    assert jp.read_result(tmp_path).rebuild(within(100)).problem.n_parameters == 4
    with pytest.raises(jp.InputError, match="must be fitted again"):
        jp.read_result(tmp_path).rebuild(within(10))


def test_other_notes_are_no_change(tmp_path, fits):
    fits[0].save(tmp_path)
    rebuilt = jp.read_result(tmp_path).rebuild(linear_problem().replace(notes=["Newly worded."]))
    assert rebuilt.objective == fits[0].objective
