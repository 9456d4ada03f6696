"""A run folder: who may write to it, and how a result enters it whole."""

import filecmp
import json
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

import filelock
from pydantic import ValidationError

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import UNFINISHED, replacing, write_text
from jaxpde.results.checkpoints import CHECKPOINTS, CheckpointFolder
from jaxpde.results.record import Identity, Settings
from jaxpde.results.summary import SUMMARY, read_summary, to_json
from jaxpde.results.written import is_edited, mark_as_written

RESULT = "result.h5"
REPORT = "report.html"
SAMPLES = "samples.nc"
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


def refuse_other_problem(folder: Path, identity: Identity) -> None:
    owners = [_identity_in(read_summary(folder))] if (folder / SUMMARY).exists() else []
    if (folder / _CLAIM).exists():
        claimant = _read_claim(folder)
        if not CheckpointFolder(folder, "fit").is_empty():
            owners.append(claimant)
    if not all(
        has_same_hash(owner, identity) and have_same_probes(owner, identity, _SAME_PROBE) for owner in owners
    ):
        raise InputError(f"{folder}: the folder holds the run of another problem. Choose a new folder.")


def has_same_hash(first: Identity, second: Identity) -> bool:
    if first.data_and_ranges_sha256 and second.data_and_ranges_sha256:
        return first.problem_sha256 == second.problem_sha256
    # Format 1 hashed only the data and the ranges, and called that the problem's hash.
    return len({each.data_and_ranges_sha256 or each.problem_sha256 for each in (first, second)}) == 1


def have_same_probes(first: Identity, second: Identity, tolerance: float) -> bool:
    return all(
        one == other if one is None or other is None else math.isclose(one, other, rel_tol=tolerance)
        for one, other in zip(first.probes, second.probes, strict=False)
    )


def claim(folder: Path, identity: Identity, settings: Settings) -> None:
    """Mark a locked folder as that of one problem, before it has a result."""
    refuse_other_problem(folder, identity)
    write_text(folder / _CLAIM, to_json(identity.as_dict() | {"settings": settings.as_dict()}) + "\n")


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
            mark_as_written(folder, new)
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


def _read_claim(folder: Path) -> Identity:
    with located(folder / _CLAIM), suppress(ValueError):
        identity = _identity_in(json.loads((folder / _CLAIM).read_bytes()))
        if identity.problem_sha256:
            return identity
    raise in_the_way(folder, [_CLAIM])


def _identity_in(content: object) -> Identity:
    """A file that jaxpde did not write has an empty one, which matches no problem."""
    try:
        return Identity.model_validate(content)
    except ValidationError:
        return Identity()


def _remove_unfinished(folder: Path) -> None:
    """What a killed process was writing."""
    with located(folder):
        for place in ("", f"{CHECKPOINTS}/**/", "inputs-*/**/"):
            for path in folder.glob(f"{place}{UNFINISHED}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
