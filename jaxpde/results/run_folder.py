"""A run folder: who may write to it, and how a result enters it whole."""

import filecmp
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import filelock

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import UNFINISHED, replacing, write_text
from jaxpde.results.checkpoints import CHECKPOINTS, CheckpointFolder
from jaxpde.results.summary import SUMMARY, read_summary, to_json
from jaxpde.results.written import is_edited, record

RESULT = "result.h5"
REPORT = "report.html"
SAMPLES = "samples.nc"
BEST_CIRCUIT = "best.circuit"
EARLIER = "earlier"

_CLAIM = f"{CHECKPOINTS}/run.json"
_LOCK = ".lock"
_SAME_PROBE = 1e-6


def folder_of(run: str | PathLike[str]) -> Path:
    """A run is named by its folder, or by the summary in it."""
    return Path(run) if Path(run).is_dir() else Path(run).parent


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes and threads out. The system lifts the lock of a process that dies."""
    with located(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / _LOCK).exists() and (folder / _LOCK).stat().st_size:  # locking would empty it
            raise in_the_way(folder, [_LOCK])
        lock = filelock.FileLock(folder.resolve() / _LOCK, blocking=False, is_singleton=True)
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


def in_the_way(folder: Path, names: Sequence[str]) -> InputError:
    return InputError(
        f"{folder}: the run would replace {', '.join(names)}, which it did not write. "
        "Rename that, or choose a new folder."
    )


def refuse_other_problem(folder: Path, origin: Mapping[str, Any]) -> None:
    """`origin` has the `problem_sha256`, and perhaps the objective's `probes`, which tell models apart."""
    owners = [read_summary(folder)] if (folder / SUMMARY).exists() else []
    if (folder / _CLAIM).exists():
        claimant = _read_claim(folder)
        if not CheckpointFolder(folder, "fit").is_empty():
            owners.append(claimant)
    if not all(is_same_problem(owner, origin) for owner in owners):
        raise InputError(f"{folder}: the folder holds the run of another problem. Choose a new folder.")


def is_same_problem(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    is_same_hash = first.get("problem_sha256") == second.get("problem_sha256")
    return is_same_hash and have_same_probes(first, second, _SAME_PROBE)


def have_same_probes(first: Mapping[str, Any], second: Mapping[str, Any], tolerance: float) -> bool:
    probes = zip(first.get("probes", ()), second.get("probes", ()), strict=False)
    return all(
        one == other if None in (one, other) else math.isclose(one, other, rel_tol=tolerance)
        for one, other in probes
    )


def claim(folder: Path, origin: Mapping[str, Any]) -> None:
    """Mark a locked folder as that of one problem, before it has a result."""
    refuse_other_problem(folder, origin)
    write_text(folder / _CLAIM, to_json(origin) + "\n")


@contextmanager
def staged(folder: Path, own: Sequence[Path], *, is_new_fit: bool, revises: bool) -> Iterator[Path]:
    """Yield a folder whose files enter the locked `folder` once all are written, with the summary last.

    `own` are the run's files so far, all of which a new fit displaces. They are first copied to a numbered
    folder under `earlier` if anything would be lost: a file's contents, or entries that the summary `revises`.
    """
    stage = folder / f"{UNFINISHED}result"
    try:
        yield stage
        with located(folder):
            new = sorted(stage.iterdir(), key=lambda path: path.name == SUMMARY)
            if own and (is_new_fit or revises or any(_would_be_lost(path, stage) for path in own)):
                _copy_to_earlier(folder, own)
            record(folder, new)
            if is_new_fit:
                for path in sorted(own, key=lambda path: path.name != SUMMARY):
                    path.unlink()
            for path in new:
                path.replace(folder / path.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _would_be_lost(path: Path, stage: Path) -> bool:
    if path.name == REPORT:  # it is drawn again from the rest
        return is_edited(path)
    successor = stage / path.name
    return path.name != SUMMARY and successor.exists() and not filecmp.cmp(path, successor, shallow=False)


def _copy_to_earlier(folder: Path, paths: Sequence[Path]) -> None:
    copy = folder / f"{UNFINISHED}{EARLIER}"
    try:
        for path in paths:
            with replacing(copy / path.name) as temporary:
                shutil.copyfile(path, temporary)
        (folder / EARLIER).mkdir(exist_ok=True)
        numbers = [int(path.name) for path in (folder / EARLIER).iterdir() if path.name.isdecimal()]
        copy.rename(folder / EARLIER / str(max(numbers, default=0) + 1))
    finally:
        shutil.rmtree(copy, ignore_errors=True)


def _read_claim(folder: Path) -> dict[str, Any]:
    with located(folder / _CLAIM), suppress(ValueError):
        content = json.loads((folder / _CLAIM).read_bytes())
        if isinstance(content, dict) and "problem_sha256" in content:
            return content
    raise in_the_way(folder, [_CLAIM])


def _remove_unfinished(folder: Path) -> None:
    """What a killed process was writing."""
    with located(folder):
        for place in ("", f"{CHECKPOINTS}/**/", "inputs-*/**/"):
            for path in folder.glob(f"{place}{UNFINISHED}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
