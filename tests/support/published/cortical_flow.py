"""Cortical flow, as simulated in github.com/goehringlab/2023-Illukkumbura-JCB-modelling. In µm and seconds."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.integrate import odeint

import jaxpde as jp

LENGTH, DURATION, TOTAL, SURFACE_TO_VOLUME = 60.0, 500.0, 1.56, 0.174
UNIFORM = TOTAL / (1 + SURFACE_TO_VOLUME)


def speed(x):
    """Towards the anterior, at x = 0. It vanishes at both poles."""

    def measured(X):
        return X / 74 * jnp.exp(-(X**2) / 391) + (X - 60) / 1000 * jnp.exp(-((X - 60) ** 2) / 100)

    return measured(LENGTH - x) - measured(0) * x / LENGTH - measured(LENGTH) * (1 - x / LENGTH)


def predict(p, setting):
    pde = jp.ReactionDiffusion(
        p["D"],
        velocity=lambda m, x, t: (-speed(x[0]),),
        reaction=lambda m, x, t: p["k"] * (TOTAL - SURFACE_TO_VOLUME * m.mean() - m),
    )
    return jp.time_course(pde, UNIFORM, [DURATION], setting)[0]


def asymmetry(m) -> float:
    anterior, posterior = m[: len(m) * 3 // 10].mean(), m[-(len(m) * 3 // 10) :].mean()
    return float((anterior - posterior) / (2 * (anterior + posterior)))


def checked_profile(p) -> np.ndarray:
    """On the authors' 100 cells, from a grid that has passed the check. The data only give the shape."""
    experiment = jp.Experiment(predict, np.zeros(100), grid=jp.Grid((100,), LENGTH / 100))
    return jp.simulate(jp.Problem({name: jp.Parameter(0, 1) for name in p}, [experiment]), p)[0]


def by_their_scheme(p, cells: int) -> np.ndarray:
    """Central differences in SciPy. The speeds run from pole to pole, up to half a cell off the centres."""
    spacing, speeds = LENGTH / cells, np.asarray(speed(np.linspace(0, LENGTH, cells)))

    def rate(m, t):
        flow = np.pad(speeds * m, 1)
        transport = p["D"] * np.diff(np.pad(m, 1, "edge"), 2) / spacing**2 + (flow[2:] - flow[:-2]) / (
            2 * spacing
        )
        return transport + p["k"] * (TOTAL - SURFACE_TO_VOLUME * m.mean() - m)

    # The band leaves out the weak coupling through the mean, which only the iterations need.
    return odeint(rate, np.full(cells, UNIFORM), [0, DURATION], ml=1, mu=1, rtol=1e-9, atol=1e-9, mxstep=10**5)[
        1
    ]


def limit_of_their_scheme(coarse: float, fine: float) -> float:
    """From two values, the second on four times the cells. The scheme is of first order."""
    return fine + (fine - coarse) / 3


def their_asymmetries(data: Path) -> list[tuple[dict[str, float], float]]:
    """Each pair of parameters, with its asymmetry at the end of the flow."""
    table = pd.read_csv(data / "par_flow" / "Summary_measurements.csv")
    return [({"D": D, "k": k}, value) for D, k, value in table[["D", "koff", "End of flow ASI"]].to_numpy()]
