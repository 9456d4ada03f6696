"""The memory that this process may use: the machine's, or less in a container or a SLURM job."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    """In bytes. `holder` names, for a message, what has only `total`."""

    total: int
    free: int
    holder: str


class _Controller(NamedTuple):
    """Where one version of Linux's control groups (cgroups) keeps its figures."""

    folder: str
    limit: str
    usage: str
    file_cache: tuple[str, str]  # keys in memory.stat; it counts as used, but the system gives it up on demand


_V1 = _Controller(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_V2 = _Controller("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def memory() -> Memory:
    """The tightest of all allowances."""
    machine = psutil.virtual_memory()
    allowances = [Memory(machine.total, machine.available, "this machine"), *_of_cgroups(), *_of_slurm()]
    tightest = min(allowances, key=lambda each: each.total)
    return tightest._replace(free=max(0, min(each.free for each in allowances)))


def _of_cgroups() -> Iterator[Memory]:
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        controller = _V1 if controllers else _V2
        # Each group above sets a limit too. A container sees its own group at the top.
        own = PurePosixPath(group.lstrip("/"))
        for folder in (_CGROUPS / controller.folder / each for each in (own, *own.parents)):
            if limit := _number(_text(folder / controller.limit)):
                words = _text(folder / "memory.stat").split()
                figures = dict(zip(words[::2], words[1::2], strict=False))
                cached = sum(_number(figures.get(key, "")) for key in controller.file_cache)
                used = max(0, _number(_text(folder / controller.usage)) - cached)
                yield Memory(limit, limit - used, "this container or job")


def _of_slurm() -> Iterator[Memory]:
    """Some clusters watch a job's memory and kill it, and set no cgroup."""

    def given(name: str) -> int:
        return _number(os.environ.get(f"SLURM_{name}", ""))

    cpus = given("CPUS_ON_NODE") or given("CPUS_PER_TASK") or 1
    mebibytes = (
        given("MEM_PER_NODE") or given("MEM_PER_CPU") * cpus or given("MEM_PER_GPU") * given("GPUS_ON_NODE")
    )
    if limit := mebibytes * 2**20:
        yield Memory(limit, limit - psutil.Process().memory_info().rss, "this SLURM job")


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _number(text: str) -> int:
    """0 for "max", or for no text."""
    return int(text) if text.strip().isdecimal() else 0
