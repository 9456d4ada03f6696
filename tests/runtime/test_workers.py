import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import jaxpde as jp
from tests.support.waves import answer, write_waves

STARTS = 60
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


@pytest.fixture(scope="module")
def waves(tmp_path_factory):
    return write_waves(tmp_path_factory.mktemp("waves"))


@pytest.fixture(scope="module")
def problem(waves):
    return jp.read_problem(waves)


@pytest.fixture(scope="module")
def alone(problem):
    return jp.fit(problem, starts=STARTS, progress=False)


def ends(result):
    return [(start.objective, start.iterations, start.parameters) for start in result.starts]


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_fit(cli, waves, tmp_path):
    distributed = pytest.importorskip("distributed")
    cli("fit", waves, "--starts", STARTS, "--out", tmp_path / "alone")
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as background,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads=1", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        workers = [subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2)
            arguments = "fit", waves, "--starts", STARTS, "--out", tmp_path / "run"
            fit = background.submit(cli, *arguments, "--scheduler", cluster.scheduler_address)
            while not (saved := len(list(tmp_path.glob("run/checkpoints/fit/*.npz")))) and not fit.done():
                time.sleep(0.002)
            workers[0].kill()
            fit.result()
            assert 0 < saved < STARTS and len(client.nthreads()) == 1
        finally:
            for worker in workers:
                worker.kill(), worker.wait()
    remote, local = (json.loads((tmp_path / name / "summary.json").read_text()) for name in ("run", "alone"))
    assert answer(remote) == answer(local)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_pool_gives_the_same_fit_and_profile(problem, alone):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        result = jp.fit(problem, starts=STARTS, executor=pool, progress=False)
        profiles = jp.profile(result, "rate", executor=pool, progress=False)
    assert ends(result) == ends(alone)
    assert profiles.intervals() == jp.profile(alone, "rate", progress=False).intervals()


class Failing(Executor):
    def __init__(self, error):
        self.error = error

    def submit(self, *_):
        raise self.error


def test_a_broken_pool_costs_nothing_and_failing_workers_are_explained(problem, alone):
    assert ends(jp.fit(problem, starts=STARTS, executor=Failing(BrokenExecutor()), progress=False)) == ends(
        alone
    )
    with pytest.raises(jp.WorkerError, match="No module named 'jaxpde'"):
        jp.fit(problem, executor=Failing(ImportError("No module named 'jaxpde'")), progress=False)


def test_several_devices_share_the_starts_and_give_the_same_fit(waves, alone):
    code = f"""
import sys, jaxpde
from jaxpde.runtime import programs
used, run = set(), programs.Program.launch
programs.Program.launch = lambda *call: (used.add(programs._own_device()), run(*call))[1]
starts = jaxpde.fit(sys.argv[1], starts={STARTS}).starts
print(len(starts), len(used), starts[-1].objective)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.run(
        [sys.executable, "-c", code, waves], env=environment, capture_output=True, check=True
    )
    assert printed.stdout.decode().split() == [str(STARTS), "3", str(alone.starts[-1].objective)]


def test_a_lost_scheduler_is_one_message(problem, caplog):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        distributed.Client(cluster.scheduler_address, set_as_default=False, timeout=2) as client,
        ThreadPoolExecutor(1) as background,
    ):
        fit = background.submit(jp.fit, problem, executor=client, progress=False)
        while not cluster.scheduler.tasks and not fit.done():
            time.sleep(0.01)
        cluster.close()
        with pytest.raises(jp.WorkerError, match="connection to the Dask scheduler was lost"):
            fit.result()
    assert {record.name for record in caplog.records if record.exc_info} <= {"distributed.scheduler"}
