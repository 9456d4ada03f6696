import os
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import jaxpde as jp
from jaxpde.problem import memory
from jaxpde.problem.limits import working_memory

GB = 10**9
NO_LIMIT_V1 = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A machine of 64 GB. The function gives it control groups."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GB, available=60 * GB))
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/", "memory.max": 2 * GB},
        {"own": "0::/job/step", "job/memory.max": 2 * GB, "job/step/memory.max": "max"},
        {"own": "5:cpu:/\n4:memory:/docker/abc\n0::/", "memory/memory.limit_in_bytes": 2 * GB},
        {
            "own": "4:cpu,memory:/slurm/job/step",
            "memory/slurm/job/memory.limit_in_bytes": 2 * GB,
            "memory/slurm/job/step/memory.limit_in_bytes": NO_LIMIT_V1,
        },
    ],
    ids=["v2 container", "v2 job", "v1 container", "v1 job"],
)
def test_a_cgroups_limit_counts(system, files):
    system(files)
    assert working_memory() == GB
    with pytest.raises(jp.InputError, match=r"about 2\.5 GB of memory, and this container or job has 2\.0 GB"):
        jp.Experiment(lambda p, _: p["a"], np.broadcast_to(1.0, 10**7))


def test_what_a_group_uses_is_not_free_unless_it_is_cached_files(system):
    system({"own": "0::/", "memory.max": 4 * GB, "memory.current": 4 * GB})
    assert working_memory() == 0
    system({"memory.stat": f"anon {GB}\nactive_file {GB}\ninactive_file {2 * GB}"})
    assert memory.memory().free == 3 * GB


@pytest.mark.parametrize(
    ("variables", "total"),
    [
        ({"MEM_PER_NODE": "4096"}, 2**32),
        ({"MEM_PER_CPU": "1024", "CPUS_ON_NODE": "4"}, 2**32),
        ({"MEM_PER_GPU": "2048", "GPUS_ON_NODE": "2"}, 2**32),
        ({"MEM_PER_NODE": "0"}, 64 * GB),  # SLURM's way to ask for all
        ({}, 64 * GB),
    ],
)
def test_a_slurm_jobs_allowance_counts(system, monkeypatch, variables, total):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.memory().total == total and memory.memory().free < total
