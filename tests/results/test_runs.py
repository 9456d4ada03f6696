import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.results.run_folder import locked
from jaxpde.runtime.programs import Batching, Program
from tests.support.linear_model import DATA, DESIGN, fitted, linear_problem
from tests.support.waves import answer, write_waves


@pytest.fixture(scope="module")
def waves(tmp_path_factory):
    return write_waves(tmp_path_factory.mktemp("waves"))


@pytest.fixture
def legs(monkeypatch):
    """Counts the calls that advance a search or a chain."""
    calls, run, advance = [], Program.run, jp.BoundedNewton.advance
    monkeypatch.setattr(Program, "run", lambda self, lanes: (calls.append(self), run(self, lanes))[1])

    def counted(self, evaluator, state, *more):
        calls.extend([self] * np.count_nonzero(state.status == 0))
        return advance(self, evaluator, state, *more)

    monkeypatch.setattr(jp.BoundedNewton, "advance", counted)
    return calls


def stored(folder):
    return answer(json.loads((folder / "summary.json").read_text()))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stop_at_random(arguments, checkpoints, more, how, dice):
    """Run a command until it has saved up to `more` further states, and a moment longer."""
    wanted = len(list(checkpoints.glob("[!.]*.npz"))) + dice.randint(1, more)
    command = [sys.executable, "-m", "jaxpde", *map(str, arguments), "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while len(list(checkpoints.glob("[!.]*.npz"))) < wanted and process.poll() is None:
            time.sleep(0.002)
        time.sleep(dice.uniform(0, 0.004))
        process.send_signal(how)
        message = process.stderr.read()
    assert process.returncode == (-9 if how == signal.SIGKILL else 130), message
    assert how == signal.SIGKILL or "The same command resumes" in message


@pytest.mark.parametrize(
    ("options", "more", "signals"),
    [
        (["--starts", 300], 80, [signal.SIGKILL, signal.SIGINT]),
        (["--method", "es", "--starts", 8, "--generations", 300, "--no-polish"], 3, [signal.SIGKILL]),
    ],
    ids=["multistart", "strategy"],
)
def test_a_killed_fit_resumes_to_the_unbroken_result(cli, waves, tmp_path, legs, options, more, signals):
    cli("fit", waves, *options, "--out", tmp_path / "whole")
    unbroken, dice, command = len(legs), random.Random(1), ["fit", waves, *options, "--out", tmp_path / "run"]
    for how in signals:
        stop_at_random(command, tmp_path / "run" / "checkpoints" / "fit", more, how, dice)
        assert not (tmp_path / "run" / "summary.json").exists()
    with pytest.raises(jp.InputError, match="another problem"):
        fitted(linear_problem(), out=tmp_path / "run")
    cli(*command)
    assert stored(tmp_path / "run") == stored(tmp_path / "whole")
    assert len(legs) - unbroken < unbroken and not list(tmp_path.rglob(".unfinished*"))


def test_a_killed_profile_resumes_to_the_unbroken_result(cli, waves, tmp_path, legs):
    cli("fit", waves, "--out", tmp_path / "whole")
    shutil.copytree(tmp_path / "whole", tmp_path / "run")
    before = len(legs)
    cli("profile", tmp_path / "whole", "--level", 0.9999)
    unbroken, command = len(legs) - before, ["profile", tmp_path / "run", "--level", 0.9999]
    stop_at_random(command, tmp_path / "run" / "checkpoints" / "profile", 8, signal.SIGKILL, random.Random(2))
    assert "intervals" not in stored(tmp_path / "run")
    cli(*command)
    assert stored(tmp_path / "run") == stored(tmp_path / "whole")
    assert len(legs) - before < 2 * unbroken


def test_longer_runs_extend_shorter_ones_and_no_result_is_lost(tmp_path, legs):
    problem, folder = linear_problem(), tmp_path / "run"
    few = fitted(problem, 3, out=folder)
    short = jp.sample(few, chains=1, draws=10, warmup=20, sampler="nuts", progress=False, out=folder)
    before = len(legs)
    longer = jp.sample(few, chains=1, draws=30, warmup=20, sampler="nuts", progress=False, out=folder)
    assert len(legs) - before == 3  # the first gradient, and two legs of ten draws
    np.testing.assert_array_equal(longer.draws["beta"][:, :10], short.draws["beta"])

    files, before = contents(folder), len(legs)
    assert fitted(problem, 3, out=folder).objective == few.objective
    assert len(legs) == before and contents(folder) == files

    more = fitted(problem, 5, out=folder)
    assert len(list(folder.glob("checkpoints/fit/*.npz"))) == 5
    assert [start.objective for start in more.starts] == [
        start.objective for start in fitted(problem, 5).starts
    ]
    assert "posterior" in jp.read_result(folder / "earlier" / "1").summary()
    assert (folder / "earlier" / "1" / "samples.nc").exists() and not (folder / "samples.nc").exists()


@pytest.mark.parametrize("writes", [0, 2, 5, 7])
def test_a_full_disk_is_explained_and_the_run_resumes(tmp_path, monkeypatch, writes):
    problem, replace, left = linear_problem(), Path.replace, iter(range(writes))

    def filling(self, target):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(jp.StorageError, match="Make room"):
        patch.setattr(Path, "replace", filling)
        fitted(problem, 4, out=tmp_path / "run")
    assert not (tmp_path / "run" / "summary.json").exists()
    for path in list(tmp_path.rglob("*.npz"))[:1]:
        path.write_bytes(path.read_bytes()[:-40])
    fitted(problem, 4, out=tmp_path / "run"), fitted(problem, 4, out=tmp_path / "whole")
    assert stored(tmp_path / "run") == stored(tmp_path / "whole")


def test_a_compiled_program_that_was_cut_short_is_replaced(tmp_path):
    code = "import jax; from jaxpde.runtime.cache import keep_compiled_programs as k; k(); jax.jit(abs)(1.0)"

    def run():
        environment = os.environ | {"JAXPDE_CACHE": str(tmp_path)}
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True)

    run()
    (entry,) = tmp_path.glob("compiled/jit_abs-*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert b"persistent" not in run().stderr and entry.stat().st_size > 50


def test_another_model_of_the_same_data_is_another_problem(tmp_path):
    fitted(linear_problem(), out=tmp_path)
    files = contents(tmp_path)
    experiment = jp.Experiment(lambda p, s: 2 * s.inputs["design"] @ p["beta"], DATA, inputs={"design": DESIGN})
    other = linear_problem().replace(experiments=[experiment])
    for attempt in (lambda: fitted(other, out=tmp_path), lambda: fitted(other).save(tmp_path)):
        with pytest.raises(jp.InputError, match="another problem"):
            attempt()
    assert contents(tmp_path) == files


def test_checkpoints_tell_apart_programs_that_differ_in_a_hidden_array():
    from jaxpde.runtime.programs import Job

    def identity(hidden):
        inner = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: x * hidden, x))
        return Program(Job(lambda _, x: inner(x), None, np.ones(5000)), Batching()).identity

    assert identity(np.arange(5000.0)) == identity(np.arange(5000.0)) != identity(np.arange(5000.0) % 4999)


def test_a_folder_in_use_is_refused(tmp_path):
    with locked(tmp_path), ThreadPoolExecutor(1) as other, pytest.raises(jp.InputError, match="is working in"):
        other.submit(fitted, linear_problem(), out=tmp_path).result()
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_opening_a_result_runs_no_code_and_loads_no_jax(cli, waves, tmp_path):
    cli("fit", waves, "--out", tmp_path)
    (model,) = tmp_path.rglob("model.py")
    model.write_text("raise SystemExit(3)")
    code = "import sys, jaxpde; r = jaxpde.read_result('.'); "
    code += "print(r, r.predictions[0].shape, 'jax' in sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "height" in printed.stdout and printed.stdout.endswith("(400,) False\n")
