"""A run folder: who may write to it, and how a result enters it whole."""

import json
import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import filelock

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import UNFINISHED, write_text
from jaxpde.io.checkpoints import CHECKPOINTS, CheckpointFolder
from jaxpde.io.summary import SUMMARY, read_summary, to_json

RESULT = "result.h5"
REPORT = "report.html"
SAMPLES = "samples.nc"
BEST_CIRCUIT = "best.circuit"
EARLIER = "earlier"

_CLAIM = f"{CHECKPOINTS}/run.json"
_ANALYSES = (REPORT, SAMPLES, "band_*[0-9].tif", "band_*[0-9].csv")
_SAME_PROBE = 1e-6


def folder_of(run: str | PathLike[str]) -> Path:
    """A run is named by its folder, or by the summary in it."""
    return Path(run) if Path(run).is_dir() else Path(run).parent


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes and threads out. The system lifts the lock of a process that dies."""
    with located(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder.resolve() / ".lock", blocking=False, is_singleton=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                "another process is working in the folder. Wait for it, or choose a new one."
            ) from None
    try:
        if lock.lock_counter == 1:
            _remove_unfinished(folder)
        yield
    finally:
        lock.release()


def refuse_other_problem(folder: Path, origin: Mapping[str, Any]) -> None:
    """`origin` has the `problem_sha256`, and perhaps the objective's `probes`, which tell models apart."""
    owners = [read_summary(folder)] if (folder / SUMMARY).exists() else []
    if (folder / _CLAIM).exists() and not CheckpointFolder(folder, "fit").is_empty():
        with located(folder / _CLAIM):
            owners.append(_read_claim(folder / _CLAIM))
    if not all(is_same_problem(owner, origin) for owner in owners):
        raise InputError(
            f"{folder}: the folder holds the run of another problem. Choose a new folder, or delete it."
        )


def is_same_problem(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    probes = zip(first.get("probes", ()), second.get("probes", ()), strict=False)
    return first.get("problem_sha256") == second.get("problem_sha256") and all(
        one == other if None in (one, other) else math.isclose(one, other, rel_tol=_SAME_PROBE)
        for one, other in probes
    )


def claim(folder: Path, origin: Mapping[str, Any]) -> None:
    """Mark a locked folder as that of one problem, before it has a result."""
    refuse_other_problem(folder, origin)
    write_text(folder / _CLAIM, to_json(origin) + "\n")


@contextmanager
def staged(folder: Path, *, is_new_fit: bool) -> Iterator[Path]:
    """Yield a folder whose files enter the locked `folder` once all are written, with the summary last.

    A new fit moves what it would replace, and the analyses of that, to a numbered folder under `earlier`.
    """
    stage = folder / f"{UNFINISHED}result"
    try:
        yield stage
        with located(folder):
            new = sorted(stage.iterdir(), key=lambda path: path.name == SUMMARY)
            if is_new_fit:
                analyses = [path for pattern in _ANALYSES for path in folder.glob(pattern)]
                _set_aside(folder, [*(folder / path.name for path in reversed(new)), *analyses])
            for path in new:
                path.replace(folder / path.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _set_aside(folder: Path, paths: list[Path]) -> None:
    if present := [path for path in dict.fromkeys(paths) if path.exists()]:
        numbers = [int(path.name) for path in folder.glob(f"{EARLIER}/*") if path.name.isdecimal()]
        (place := folder / EARLIER / str(max(numbers, default=0) + 1)).mkdir(parents=True)
        for path in present:
            path.rename(place / path.name)


def _read_claim(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise InputError(f"the file is damaged. Delete the folder {CHECKPOINTS} to start afresh.") from None


def _remove_unfinished(folder: Path) -> None:
    """What a killed process was writing."""
    with located(folder):
        for place in ("", f"{CHECKPOINTS}/**/", "inputs-*/**/"):
            for path in folder.glob(f"{place}{UNFINISHED}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
