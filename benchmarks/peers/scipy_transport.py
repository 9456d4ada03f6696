"""A flow and taxis on a line, on SciPy's banded `odeint`. They also make the artificial data.

Their fluxes have no limiter, which would cost them more than it gains on such smooth profiles.
"""

from functools import cache, partial

import numpy as np
from scipy.integrate import odeint

from benchmarks.peers.least_squares import Job, with_noise
from benchmarks.peers.scipy_models import DIFFERENCE, TIGHT, TOLERANCE, centres

CELLS = 100


def _gains(flux: np.ndarray) -> np.ndarray:
    """From the fluxes between cells, along the first axis, with none at the ends."""
    change = np.zeros((len(flux) + 1, *flux.shape[1:]))
    change[1:] = flux
    change[:-1] -= flux
    return change


# A photoactivated protein is carried along an axon, in three pulses of different widths. In µm and s.
AXON_SPACING, AXON_TIMES = 1.0, (10.0, 20.0, 40.0, 60.0)
PULSES = np.exp(-0.5 * ((centres(CELLS, 1.0) - 30) / np.array([[6.0], [8.0], [10.0]])) ** 2)


def carry_pulses(D: float, speed: float, decay: float, tolerance: float = TOLERANCE) -> np.ndarray:
    def rate(u: np.ndarray, t: float) -> np.ndarray:
        rise = u[1:] - u[:-1]
        carried = u[:-1] + rise / 3
        carried[1:] += rise[:-1] / 6
        change = _gains(speed / AXON_SPACING * carried - D / AXON_SPACING**2 * rise) - decay * u
        change[-1] -= speed / AXON_SPACING * u[-1]
        return change

    solve = partial(odeint, rate, t=(0, *AXON_TIMES), ml=2, mu=1, rtol=tolerance, atol=0.1 * tolerance)
    return np.array([solve(first, mxstep=10_000)[1:] for first in PULSES])


@cache
def flow(seed: int) -> Job:
    bounds = {"D": (0.01, 10), "speed": (0.02, 2), "decay": (1e-3, 0.3)}
    return Job(bounds, carry_pulses, with_noise(carry_pulses(0.3, 0.5, 0.01, TIGHT), 0.02, seed), DIFFERENCE)


# Cells eat an attractant, and follow the gradient that this makes. In mm and hours.
BAND_SPACING, BAND_TIMES = 0.1, (2.0, 4.0, 6.0, 8.0, 10.0)
INOCULUM = np.exp(-0.5 * centres(CELLS, 0.1) ** 2)


def chase(D_cells: float, D_food: float, chi: float, uptake: float, tolerance: float = TOLERANCE) -> np.ndarray:
    diffusion = np.array([D_cells, D_food])

    def rate(y: np.ndarray, t: float) -> np.ndarray:
        u = y.reshape(-1, 2)
        rise = u[1:] - u[:-1]
        flux = -diffusion * rise
        flux[:, 0] += chi * rise[:, 1] * (u[1:, 0] + u[:-1, 0]) / 2
        change = _gains(flux / BAND_SPACING**2)
        change[:, 1] -= uptake * u[:, 0] * u[:, 1]
        return change.ravel()

    first = np.column_stack([INOCULUM, np.ones(CELLS)]).ravel()
    states = odeint(
        rate, first, (0, *BAND_TIMES), ml=2, mu=3, rtol=tolerance, atol=0.1 * tolerance, mxstep=10_000
    )
    return states[1:, ::2]


@cache
def taxis(seed: int) -> Job:
    bounds = {"D_cells": (0.01, 1), "D_food": (0.03, 3), "chi": (0.1, 10), "uptake": (0.1, 10)}
    return Job(bounds, chase, with_noise(chase(0.1, 0.5, 1.5, 2.0, TIGHT), 0.01, seed), DIFFERENCE)
