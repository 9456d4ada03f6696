"""Fits of a user's own models beside SciPy and the release 0.1.0, in CPU seconds."""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.common import with_cache
from benchmarks.peers import least_squares
from benchmarks.speed import notebook, own_models
from benchmarks.speed.row import Row
from jaxpde.optimize.starts import latin_hypercube
from tests.support.paths import TOP

STARTS = 20
RELEASE = "514c133"  # 0.1.0


class _Targets(NamedTuple):
    title: str
    peer: str
    first: float
    edited: float
    compiled: float


_TARGETS = {
    "fisher": _Targets("Fisher–KPP in 1D", "banded odeint", 1, 2, 10),
    "stiff": _Targets("Three stiff species in 1D", "banded odeint", 1, 2, 10),
    "steady": _Targets("A nonlinear steady state in 1D", "banded Newton", 4, 8, 3),
    "movie": _Targets("Fisher–KPP on a movie", "Heun in numba", 2, 2, 4),
    "two_species": _Targets("Two species on a mask of 128²", "Heun in numba", 2, 2, 4),
    "ode": _Targets("An ODE of ten states", "solve_ivp", 1, 2, 10),
    "flow": _Targets("A flow in 1D", "banded odeint", 1, 2, 10),
    "taxis": _Targets("Taxis in 1D", "banded odeint", 1, 2, 10),
}


def _afresh(job: Callable[..., Any], *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        return with_cache(cache, job, *arguments)


def _in_release(job: Callable[..., Any], *arguments: Any) -> Any:
    archive = subprocess.run(["git", "archive", RELEASE, "jaxpde"], cwd=TOP, check=True, stdout=subprocess.PIPE)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(Path(folder), filter="data")
        # A new process takes its search path from this one.
        with mock.patch.object(sys, "path", [folder, *sys.path]):
            return _afresh(job, *arguments)


def _described(parameters: Mapping[str, float], sum_of_squares: float, at_best: int, starts: int) -> str:
    values = ", ".join(f"{name} {value:.5g}" for name, value in parameters.items())
    return f"{values}, sum of squares {sum_of_squares:.6g}, from {at_best} of {starts} starts"


def beside_scipy(name: str, seed: int, starts: int = STARTS) -> list[Row]:
    """The first fit, the fit after an edit, and the compiled fit, each with its printed table."""
    targets, job = _TARGETS[name], own_models.PEERS[name](seed)
    steps = ("compiled", "unchanged", "edited") if name == "fisher" else ("compiled", "edited")
    with tempfile.TemporaryDirectory() as cache:
        ours = with_cache(cache, notebook.fit_own_model, name, steps, starts, seed)
        if name == "fisher":
            next_process = with_cache(cache, notebook.fit_own_model, name, (), starts, seed)
    # The model's parameters come before those of the noise.
    points = latin_hypercube(getattr(own_models, name)(0, seed).layout, starts, seed)[:, : len(job.bounds)]
    peer = least_squares.fit(job, points)
    timed = len(peer.sums_of_squares)
    theirs, least = peer.seconds * starts / timed, min(peer.sums_of_squares)
    at_best = sum(own < 1.001 * least for own in peer.sums_of_squares)
    note = (
        f"jaxpde: {_described(ours.parameters, ours.sum_of_squares, ours.starts_at_best, starts)}. "
        f"Peer: {_described(peer.parameters, least, at_best, timed)}"
    )
    if timed < starts:
        note += f", and its time scaled to {starts}"
    rival, rivals = targets.peer, {"first": theirs, "edited": theirs}
    if name == "steady":
        rival, rivals = "0.1.0", _in_release(notebook.fit_own_model, name, ("edited",), starts, seed).seconds
    title, seconds = targets.title, ours.seconds
    rows = [
        Row(f"{title}, first; {rival}", seconds["first"], rivals["first"], targets.first, note),
        Row(f"{title}, after an edit; {rival}", seconds["edited"], rivals["edited"], targets.edited),
        Row(f"{title}, compiled; {targets.peer}", seconds["compiled"], theirs, targets.compiled),
    ]
    if name == "fisher":
        # With nothing to compile, it must at least match the fit after an edit.
        unchanged = {"the same process": seconds["unchanged"], "the next": next_process.seconds["first"]}
        rows += [
            Row(f"{title}, the unchanged cell in {where}; {rival}", own, theirs, targets.edited)
            for where, own in unchanged.items()
        ]
    return rows


def shapes(seed: int, starts: int = STARTS) -> list[Row]:
    """Ten times the shapes must cost little more, as they share their programs."""
    builders = {"Diffusion on 20 grids": notebook.bacteria, "A curve on 20 tables": notebook.recovery_curves}
    rows = []
    for title, build in builders.items():
        many, few = (_afresh(notebook.fit_jointly, build, count, starts, seed) for count in (20, 2))
        rows.append(Row(f"{title} of unequal length, first; on 2", many, few, 2, at_most=True))
    return rows


def sampling(seed: int, starts: int = STARTS) -> list[Row]:
    """Seconds for each effective draw."""
    builders = {"a scratch assay": notebook.scratch_assay, "an image of 509 × 487": notebook.large_image}
    rows = []
    for title, build in builders.items():
        ours, size = _afresh(notebook.sample_after_fit, build, starts, seed)
        theirs, old_size = _in_release(notebook.sample_after_fit, build, starts, seed)
        note = f"{size:.0f} effective draws in {ours:.3g} s, and {old_size:.0f} in {theirs:.3g} s"
        rows.append(Row(f"An effective draw on {title}; 0.1.0", ours / size, theirs / old_size, 5, note))
    return rows
