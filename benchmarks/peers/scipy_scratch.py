"""The scratch assays on SciPy, with the authors' nodes: banded `odeint` under `least_squares`."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.integrate import odeint
from scipy.optimize import least_squares

from benchmarks.peers.scipy_models import DIFFERENCE, TOLERANCE
from tests.support.published.scratch import BOUNDS, POSITIONS, TIMES, K

NODES = 200


def residuals(
    p: Mapping[str, float], profiles: np.ndarray, nodes: int = NODES, tolerance: float = TOLERANCE
) -> np.ndarray:
    x, spacing = np.linspace(POSITIONS[0], POSITIONS[-1], nodes, retstep=True)
    D, D0, m, r = p["D"] / spacing**2, p.get("D0", 0) / spacing**2, p.get("m"), p["r"]
    flux = np.zeros(nodes + 1)

    # In units of K.
    def rate(u: np.ndarray, t: float) -> np.ndarray:
        if m is None:
            flux[1:-1] = D * (u[1:] - u[:-1])
        else:
            crowding = np.abs(u) ** m
            flux[1:-1] = (D0 + D / 2 * (crowding[1:] + crowding[:-1])) * (u[1:] - u[:-1])
        flux[0], flux[-1] = -flux[1], -flux[-2]
        change = flux[1:] - flux[:-1] + r * u * (1 - u)
        return change / (1 + math.exp(-p["b0"] - p["b1"] * t)) if "b0" in p else change

    first = np.interp(x, POSITIONS, profiles[0]) / K
    states = odeint(rate, first, TIMES, ml=1, mu=1, rtol=tolerance, atol=0.1 * tolerance, mxstep=100_000)
    model = np.array([profiles[0], *(K * np.interp(POSITIONS, x, state) for state in states[1:])])
    return ((model - profiles) * np.maximum(np.abs(model), 1) ** -0.2).ravel()


def error(p: Mapping[str, float], profiles: np.ndarray, nodes: int = NODES) -> float:
    """The authors' measure of a fit, without the error of the steps in time."""
    return float(np.mean(residuals(p, profiles, nodes, 1e-9) ** 2))


def fit(model: str, profiles: np.ndarray, start: np.ndarray) -> dict[str, float]:
    lower, upper = np.array(list(BOUNDS[model].values())).T

    # Every range is mapped to 1–2, as SciPy's differences and first trust region scale with the values.
    def named(scaled: np.ndarray) -> dict[str, float]:
        return dict(zip(BOUNDS[model], (lower + (scaled - 1) * (upper - lower)).tolist(), strict=True))

    end = least_squares(
        lambda scaled: residuals(named(scaled), profiles),
        1 + (start - lower) / (upper - lower),
        bounds=(1, 2),
        diff_step=DIFFERENCE,
        ftol=1e-6,
    )
    return named(end.x)
