"""The cell cycle, as fitted in github.com/carlesfalco/InferenceCellCyclePDE. In µm, hours and cells/mm²."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxpde as jp

THEIR_MEANS = {"D": 1396.9, "k1": 0.6168, "k2": 0.4607, "K1": 4959.4, "K2": 5427.0}
THEIR_SECONDS = 4651
RADII, FRAMES, INTERVAL = 100.0 * np.arange(40), np.array([5, 15, 25, 35]), 0.98952
BOUNDS = {"D": (100, 1e4), "k1": (0.03, 3), "k2": (0.03, 3), "K1": (2e3, 2e4), "K2": (2e3, 2e4)}


def predict(p, setting):
    def cycle(u, x, t):
        density = u["G1"] + u["G2"]
        entry = p["k1"] * u["G1"] * jnp.maximum(1 - density / p["K1"], 0)
        division = p["k2"] * u["G2"] * jnp.maximum(1 - density / p["K2"], 0)
        return {"G1": 2 * division - entry, "G2": entry - division}

    pde = jp.ReactionDiffusion({"G1": p["D"], "G2": p["D"]}, reaction=cycle)
    first = {name: jnp.interp(setting.grid.centres()[0], RADII, setting.inputs[name]) for name in ("G1", "G2")}
    states = jp.time_course(pde, first, INTERVAL * FRAMES, setting)
    return jp.interpolate(jnp.where(setting.inputs["is_G1"], states["G1"], states["G2"]), RADII, setting.grid)


def problem(phases):
    grid, first = jp.Grid((101,), 39.0, symmetry="circular"), {name: own[0] for name, own in phases.items()}
    shared = {
        "grid": grid,
        "weights": np.sqrt(2e-3 * np.pi * RADII),
        "parameters": {"sigma": jp.Parameter(1, 1e4)},
    }
    experiments = [
        jp.Experiment(predict, own[FRAMES], inputs=first | {"is_G1": name == "G1"}, name=name, **shared)
        for name, own in phases.items()
    ]
    return jp.Problem({name: jp.Parameter(*ends) for name, ends in BOUNDS.items()}, experiments)


def read_phases(data: Path) -> dict[str, np.ndarray]:
    """The densities of cells before and after they begin to copy their DNA, with a row for each frame."""
    table = pd.read_csv(data / "fucci" / "mean_profiles.csv").pivot(index="frame", columns="r_mm")
    return {
        "G1": (table["red"] + table["dark"]).to_numpy(),
        "G2": (table["green"] + table["yellow"]).to_numpy(),
    }
