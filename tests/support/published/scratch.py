"""Scratch assays of Jin et al. 2016, as fitted in github.com/jlager/BINNs. In mm, days and cells/mm²."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxpde as jp

SEEDED = (10_000, 12_000, 14_000, 16_000, 18_000, 20_000)
THEIR_ERRORS = {
    "fisher": (786.80, 557.28, 616.76, 619.12, 685.17, 964.19),
    "porous": (681.18, 540.29, 418.57, 566.89, 744.44, 928.38),
    "delayed": (557.01, 317.18, 410.79, 393.15, 307.74, 386.52),
}
K, POSITIONS, TIMES = 1700.0, np.linspace(0, 1.8, 37), np.linspace(0, 2, 5)
BOUNDS = {
    "fisher": {"D": (0, 0.096), "r": (0, 2.4)},
    "porous": {"D": (0, 0.096), "m": (0, 4), "r": (0, 2.4)},
    "delayed": {
        "D0": (0, 0.096),
        "D": (0, 0.096),
        "m": (0, 4),
        "r": (0, 2.4),
        "b0": (-10, 10),
        "b1": (-10, 10),
    },
}


class TheirError(jp.LeastSquares):
    def loss(self, residuals, p):
        return residuals.low**2 * jnp.maximum(jnp.abs(residuals.location), 1) ** -0.4


def predict(p, setting):
    def pace(t):
        return jax.nn.sigmoid(p["b0"] + p["b1"] * t) if "b0" in p else 1

    def crowded(u, x, t):
        return pace(t) * (p.get("D0", 0) + p["D"] * (u / K) ** p["m"])

    pde = jp.ReactionDiffusion(
        crowded if "m" in p else p["D"], reaction=lambda u, x, t: pace(t) * p["r"] * u * (1 - u / K)
    )
    first = setting.inputs["first"]
    later = jp.time_course(pde, jnp.interp(setting.grid.centres()[0], POSITIONS, first), TIMES[1:], setting)
    return jnp.vstack([first, jp.interpolate(later, POSITIONS, setting.grid)])


def problem(model, profiles, cells=200):
    grid = jp.Grid((cells,), 1.8 / cells)
    experiment = jp.Experiment(predict, profiles, inputs={"first": profiles[0]}, grid=grid, noise=TheirError())
    return jp.Problem({name: jp.Parameter(*ends) for name, ends in BOUNDS[model].items()}, [experiment])


def read_profiles(data: Path, seeded: int) -> np.ndarray:
    """The mean of the replicates, with a row for each time. The authors leave out the first position."""
    table = pd.read_csv(data / "scratch_assay" / "density.csv")
    means = table[table.seeded_cells == seeded].pivot_table("density_per_um2", "time_h", "x_um")
    return 1e6 * means.to_numpy()[:, 1:]


def their_parameters(data: Path, model: str, seeded: int) -> dict[str, float]:
    """The file has a row for each density, and the models follow each other."""
    lines = (data / "scratch_assay" / "published_parameters.txt").read_text().splitlines()
    rows = [line.split()[1:] for line in lines if line.startswith(str(seeded))]
    return dict(zip(BOUNDS[model], map(float, rows[list(BOUNDS).index(model)]), strict=True))
