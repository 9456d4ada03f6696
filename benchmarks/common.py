"""What the benchmarks share: a clock, the command line, and a description of the machine."""

import json
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jaxpde as jp
from jaxpde.runtime.cache import keep_compiled_programs


def timed(job: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """The job's result, and the least of its times in seconds."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - began)
    return result, min(times)


class Process(NamedTuple):
    seconds: float
    gigabytes: float  # at the peak
    printed: str


def run_command(*arguments: object, cache: Path | None = None) -> Process:
    """A command of jaxpde in a new process, with the compiled programs in `cache`."""
    # The system's own count for a child would include its parent's memory.
    peak = "print(*(line for line in open('/proc/self/status') if 'VmHWM' in line), file=sys.stderr)"
    code = f"import atexit, sys; atexit.register(lambda: {peak}); from jaxpde.cli.main import app; app()"
    environment = os.environ | ({"JAXPDE_CACHE": str(cache)} if cache else {})
    command = [sys.executable, "-c", code, *map(str, arguments)]
    ended, seconds = timed(lambda: subprocess.run(command, capture_output=True, text=True, env=environment))
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return Process(seconds, int(ended.stderr.split()[-2]) * 1024 / 1e9, ended.stdout)


def run_fit(*arguments: object, out: Path, cache: Path | None = None) -> tuple[dict[str, Any], Process]:
    """The summary of a fit from the command line."""
    process = run_command(*arguments, "--out", out, "--quiet", cache=cache)
    return json.loads((out / "summary.json").read_text()), process


def in_new_process(job: Callable[..., Any], *arguments: Any, cores: int | None = None) -> Any:
    """`job(*arguments)` with nothing compiled yet, on so many cores or on all."""
    every = os.sched_getaffinity(0)
    # Before the process starts, as libraries count the cores when they are loaded.
    os.sched_setaffinity(0, sorted(every)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(job, *arguments).result()
    finally:
        os.sched_setaffinity(0, every)


def with_cache(cache: str, job: Callable[..., Any], *arguments: Any) -> Any:
    """`in_new_process`, with compiled programs kept in the folder `cache`."""
    with mock.patch.dict(os.environ, JAXPDE_CACHE=cache):
        return in_new_process(job, *arguments)


def on_every_core(study: Callable[..., Any], cases: Sequence[tuple]) -> list[Any]:
    """`study(*case)` for each case, with a process bound to each core. It is for counts, not for timings."""
    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    for core in (available := sorted(os.sched_getaffinity(0))):
        cores.put(core)
    with ProcessPoolExecutor(len(available), context, _settle, (cores,)) as pool:
        return list(pool.map(study, *zip(*cases, strict=True)))


def _settle(cores: Any) -> None:
    os.sched_setaffinity(0, {cores.get()})
    keep_compiled_programs()


def machine() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    processor = model[1] if model else platform.processor()
    return f"{os.cpu_count()} cores of {processor}; Python {platform.python_version()}, jax {version('jax')}"


def six_genes(threshold: float | None = -2.5) -> "jp.Problem":
    source = jp.read_circuit(jp.datasets.fetch("hkgn58c13k1_oldformat")).circuit
    return jp.circuit_problem(jp.six_gene_circuit(source, threshold=threshold))
