"""Three models on a line and a well-mixed one, on SciPy's solvers. They also make the artificial data."""

from functools import cache, partial

import numpy as np
from scipy.integrate import odeint, solve_ivp
from scipy.linalg import solve_banded

from benchmarks.peers.least_squares import Job, with_noise

TOLERANCE, TIGHT = 1e-6, 1e-10
DIFFERENCE = 1e-4


def centres(cells: int, spacing: float) -> np.ndarray:
    return (np.arange(cells) + 0.5) * spacing


def second_differences(u: np.ndarray) -> np.ndarray:
    """Along the first axis, with no flux at the ends."""
    flux, change = u[1:] - u[:-1], np.zeros(u.shape)
    change[:-1] = flux
    change[1:] -= flux
    return change


# A scratch of 800 µm closes, from three seeding densities. In µm, hours and cells/mm².
SCRATCH_SPACING, SCRATCH_TIMES = 20.0, (12.0, 24.0, 36.0, 48.0)
SCRATCHES = np.outer([400, 800, 1200], 0.5 + 0.5 * np.tanh((np.abs(centres(100, 20.0) - 1000) - 400) / 60))


def close_scratches(D: float, r: float, K: float, tolerance: float = TOLERANCE) -> np.ndarray:
    def rate(u: np.ndarray, t: float) -> np.ndarray:
        return D / SCRATCH_SPACING**2 * second_differences(u) + r * u * (1 - u / K)

    solve = partial(odeint, rate, t=(0, *SCRATCH_TIMES), ml=1, mu=1, rtol=tolerance, atol=100 * tolerance)
    return np.array([solve(first)[1:] for first in SCRATCHES])


@cache
def fisher(seed: int) -> Job:
    bounds = {"D": (10, 1e4), "r": (0.003, 1), "K": (300, 1e4)}
    data = with_noise(close_scratches(600, 0.06, 1700, TIGHT), 40, seed)
    return Job(bounds, close_scratches, data, DIFFERENCE)


# Uncaged calcium binds a dye within a millisecond, and is pumped out over seconds. In µm, s and µM.
CALCIUM_SPACING, CALCIUM_TIMES, DYE, K_ON = 1.0, (0.05, 0.2, 0.5, 1.0, 2.0), 20.0, 100.0
UNCAGED = 30 * np.exp(-(((centres(100, 1.0) - 40) / 10) ** 2))


def bound_dye(
    D_calcium: float, D_dye: float, K_d: float, pump: float, tolerance: float = TOLERANCE
) -> np.ndarray:
    coupling = np.array([D_calcium, D_dye, D_dye]) / CALCIUM_SPACING**2

    # The species of a cell lie side by side, which keeps the band narrow.
    def rate(y: np.ndarray, t: float) -> np.ndarray:
        u = y.reshape(-1, 3)
        calcium, dye, bound = u.T
        binding = K_ON * (calcium * dye - K_d * bound)
        change = coupling * second_differences(u)
        change[:, 0] -= binding + pump * calcium
        change[:, 1] -= binding
        change[:, 2] += binding
        return change.ravel()

    first = np.column_stack([UNCAGED, np.full_like(UNCAGED, DYE), np.zeros_like(UNCAGED)]).ravel()
    states = odeint(rate, first, (0, *CALCIUM_TIMES), ml=3, mu=3, rtol=tolerance, atol=tolerance, mxstep=10_000)
    return states[1:, 2::3]


@cache
def stiff(seed: int) -> Job:
    bounds = {"D_calcium": (10, 1e3), "D_dye": (1, 300), "K_d": (0.1, 30), "pump": (0.1, 100)}
    return Job(bounds, bound_dye, with_noise(bound_dye(220, 30, 2, 8, TIGHT), 0.15, seed), DIFFERENCE)


# A morphogen enters at one end, at three known rates, and its uptake saturates. In µm, s and nM.
MORPHOGEN_CELLS, MORPHOGEN_SPACING, MORPHOGEN_DECAY, INFLUXES = 200, 1.0, 1e-3, (3.0, 10.0, 30.0)


def morphogen(D: float, v_max: float, K_m: float) -> np.ndarray:
    coupling = D / MORPHOGEN_SPACING**2
    neighbours = np.r_[1, np.full(MORPHOGEN_CELLS - 2, 2), 1]
    bands = np.full((3, MORPHOGEN_CELLS), -coupling)

    # The uptake is concave, so Newton's method rises from zero to the solution without damping.
    def newton(influx: float) -> np.ndarray:
        u = np.zeros(MORPHOGEN_CELLS)
        for _ in range(100):
            rate = coupling * second_differences(u) - MORPHOGEN_DECAY * u - v_max * u / (K_m + u)
            rate[0] += influx / MORPHOGEN_SPACING
            bands[1] = coupling * neighbours + MORPHOGEN_DECAY + v_max * K_m / (K_m + u) ** 2
            u += (step := solve_banded((1, 1), bands, rate))
            if np.abs(step).max() < TOLERANCE * u.max():
                return u
        return np.full_like(u, np.nan)

    return np.array([newton(influx) for influx in INFLUXES])


@cache
def steady(seed: int) -> Job:
    bounds = {"D": (1, 1e3), "v_max": (0.01, 10), "K_m": (0.3, 300)}
    return Job(bounds, morphogen, with_noise(morphogen(20, 0.5, 10), 0.5, seed))


# A bound receptor starts a cascade of three kinases. The last induces its own phosphatase. In minutes.
PATHWAY_TIMES, PATHWAY_START = np.linspace(4, 120, 30), np.array([2.0, 1.0, *[0.0] * 8])
PATHWAY_OBSERVED = [2, 4, 6, 9]


def pathway(*rates: float, tolerance: float = TOLERANCE) -> np.ndarray:
    k_on, k_in, k_act, k_off, k_feedback, k_decay = rates

    def rate(t: float, y: np.ndarray) -> list[float]:
        ligand, receptor, active, inside, raf, mek, erk, nuclear, mrna, phosphatase = y
        binding = k_on * ligand * receptor - 0.05 * active
        return [
            -binding,
            0.02 * inside - binding,
            binding - k_in * active,
            k_in * active - 0.04 * inside,
            k_act * active * (1 - raf) - k_off * raf,
            2 * raf * (1 - mek) - k_off * mek,
            2 * mek * (1 - erk) - (0.3 + k_feedback * phosphatase) * erk,
            0.2 * (erk - nuclear),
            0.1 * nuclear**2 / (0.25 + nuclear**2) - 0.1 * mrna,
            0.05 * mrna - k_decay * phosphatase,
        ]

    span = (0, PATHWAY_TIMES[-1])
    course = solve_ivp(rate, span, PATHWAY_START, "LSODA", PATHWAY_TIMES, rtol=tolerance, atol=0.01 * tolerance)
    return course.y[PATHWAY_OBSERVED].T


@cache
def ode(seed: int) -> Job:
    bounds = {
        "k_on": (0.003, 3),
        "k_in": (0.003, 1),
        "k_act": (0.03, 10),
        "k_off": (0.03, 10),
        "k_feedback": (0.03, 10),
        "k_decay": (0.001, 1),
    }
    data = with_noise(pathway(0.1, 0.06, 1.0, 0.5, 2.0, 0.03, tolerance=TIGHT), 0.015, seed)
    return Job(bounds, pathway, data, DIFFERENCE)
