"""What a user does in a notebook, timed in CPU seconds. Each function is meant for a process of its own.

It uses the public interface alone, so it also runs on the release 0.1.0.
"""

import importlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas

import jaxpde as jp
from benchmarks.peers.least_squares import with_noise
from benchmarks.speed import own_models


class Session(NamedTuple):
    """The seconds of each step, and the best fit of the first."""

    seconds: dict[str, float]
    parameters: dict[str, float]
    sum_of_squares: float
    starts_at_best: int


def _cpu_timed(job: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    result = job()
    return result, time.process_time() - began


def _import_everything() -> None:
    for name in jp.__all__:
        getattr(jp, name)
    importlib.import_module("diffrax")


def _fit_and_print(problem: "jp.Problem", starts: int, seed: int) -> "jp.FitResult":
    result = jp.fit(problem, starts=starts, seed=seed, progress=False)
    str(result)
    return result


def fit_own_model(name: str, steps: tuple[str, ...], starts: int, seed: int) -> Session:
    """The first fit, and then `steps`, of "compiled", "unchanged" and "edited"."""
    _import_everything()
    own_models.PEERS[name](seed)  # makes or reads the data
    build = getattr(own_models, name)
    first, seconds = _cpu_timed(lambda: _fit_and_print(build(0, seed), starts, seed))
    problems = {
        "compiled": lambda: first.requested,
        "unchanged": lambda: build(0, seed),
        "edited": lambda: build(1, seed),
    }
    later = {step: _cpu_timed(lambda s=step: _fit_and_print(problems[s](), starts, seed))[1] for step in steps}
    pairs = zip(first.predictions, first.requested.experiments, strict=True)
    squares = sum(np.nansum((prediction - np.asarray(own.data)) ** 2) for prediction, own in pairs)
    parameters = {key: float(first.parameters[key]) for key in own_models.PEERS[name](seed).bounds}
    return Session({"first": seconds} | later, parameters, squares, first.starts_at_best)


def bacteria(count: int, seed: int) -> "jp.Problem":
    """Half of each cell is bleached. The cells have 20 to 60 bins, and share a diffusion coefficient."""
    times, spacing = 120.0 * np.arange(1, 6), 0.1

    def predict(p, setting):
        return jp.time_course(jp.ReactionDiffusion(p["D"]), setting.inputs["first"], times, setting)

    experiments = []
    for bins in np.linspace(20, 60, count).round().astype(int).tolist():
        wave = np.cos(np.pi * (np.arange(bins) + 0.5) / bins)
        clean = 1 + 0.8 * np.outer(np.exp(-1.4e-3 * (np.pi / (bins * spacing)) ** 2 * times), wave)
        frames, grid = with_noise(clean, 0.05, seed + bins), jp.Grid((bins,), spacing)
        experiments.append(jp.Experiment(predict, frames, inputs={"first": 1 + 0.8 * wave}, grid=grid))
    return jp.Problem({"D": jp.Parameter(1e-5, 1e-2)}, experiments)


def recovery_curves(count: int, seed: int) -> "jp.Problem":
    """Tables of 30 to 400 rows share a closed-form recovery."""

    def predict(p, setting):
        return p["plateau"] * (1 - jnp.exp(-p["rate"] * setting.inputs["t"]))

    experiments = []
    for rows in np.linspace(30, 400, count).round().astype(int).tolist():
        t = np.linspace(0, 10, rows)
        measured = with_noise(0.85 * (1 - np.exp(-0.7 * t)), 0.03, seed + rows)
        experiments.append(jp.Experiment(predict, measured, inputs={"t": t}))
    return jp.Problem({"plateau": jp.Parameter(0.1, 10), "rate": jp.Parameter(0.01, 10)}, experiments)


def fit_jointly(build: Callable[[int, int], "jp.Problem"], count: int, starts: int, seed: int) -> float:
    _import_everything()
    return _cpu_timed(lambda: _fit_and_print(build(count, seed), starts, seed))[1]


def scratch_assay() -> "jp.Problem":
    """Fisher–KPP on the mean of Jin et al.'s replicates, from its first profile. In µm, hours and cells/mm²."""
    table = pandas.read_csv(Path(os.environ["JAXPDE_DATA"], "scratch_assay", "density.csv"))
    means = 1e6 * table.query("seeded_cells == 20000").pivot_table("density_per_um2", "time_h", "x_um")
    profiles, times = means.to_numpy(), means.index.to_numpy(float)

    def predict(p, setting):
        pde = jp.ReactionDiffusion(p["D"], reaction=lambda u, x, t: p["r"] * u * (1 - u / p["K"]))
        return jp.time_course(pde, setting.inputs["first"], times[1:], setting)

    grid = jp.Grid(profiles.shape[1:], 50.0)
    parameters = {"D": jp.Parameter(10, 1e4), "r": jp.Parameter(0.003, 1), "K": jp.Parameter(300, 1e4)}
    return jp.Problem(
        parameters, [jp.Experiment(predict, profiles[1:], inputs={"first": profiles[0]}, grid=grid)]
    )


def large_image() -> "jp.Problem":
    made = jp.artificial_image((509, 487), pixel_size=512 / 487, spots=487**2 // 800, dtype=np.uint16)
    return jp.ccl21_problem(made.image, made.vessels, border=0)


def sample_after_fit(build: Callable[[], "jp.Problem"], starts: int, seed: int) -> tuple[float, float]:
    """The seconds of `sample`, with its compiling, and the least effective size of any parameter."""
    _import_everything()
    result = _fit_and_print(build(), starts, seed)
    statistics, seconds = _cpu_timed(lambda: jp.sample(result, seed=seed, progress=False).statistics())
    return seconds, min(own["ess"] for own in statistics.values())
