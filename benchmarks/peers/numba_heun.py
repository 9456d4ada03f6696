"""Two models on images, by Heun's method in numba, at a step just inside its limit of stability."""

import math
import os
from functools import cache, partial
from pathlib import Path

import numba
import numpy as np

from benchmarks.peers.least_squares import Job, with_noise

STABLE = 0.9  # of the longest stable step
PER_REACTION = 0.1  # the longest step, times the fastest reaction's rate

# The tissue `xy2` of Liu, Suh, Maini, Cohen and Baker. In µm, hours and cells/mm².
MOVIE_SPACING, MOVIE_INTERVAL = 29.2, 1 / 3


@numba.njit(fastmath=True)
def _copy_edges(u: np.ndarray) -> None:
    u[0], u[-1] = u[1], u[-2]
    u[:, 0], u[:, -1] = u[:, 1], u[:, -2]


@numba.njit(fastmath=True)
def _fisher_stage(out, base, share, u, dt, coupling, r, K) -> None:
    """out = share · base + (1 − share) · (an Euler step from u). All have a rim of ghost cells."""
    _copy_edges(u)
    crowding = 1 / K
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            own = u[i, j]
            spread = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * own
            euler = own + dt * (coupling * spread + r * own * (1 - own * crowding))
            out[i, j] = share * base[i, j] + (1 - share) * euler


@numba.njit(fastmath=True)
def _fisher_frames(u, count, steps, coupling, r, K) -> np.ndarray:
    frames, stage, after = np.empty((count, u.shape[0] - 2, u.shape[1] - 2)), u.copy(), u.copy()
    for frame in range(count):
        for _ in range(steps):
            _fisher_stage(stage, u, 0.0, u, MOVIE_INTERVAL / steps, coupling, r, K)
            _fisher_stage(after, u, 0.5, stage, MOVIE_INTERVAL / steps, coupling, r, K)
            u, after = after, u
        for i in range(frames.shape[1]):
            for j in range(frames.shape[2]):
                frames[frame, i, j] = u[i + 1, j + 1]
    return frames


def expand_tissue(first: np.ndarray, count: int, D: float, r: float, K: float) -> np.ndarray:
    coupling, reaction = D / MOVIE_SPACING**2, r * max(1, 2 * first.max() / K - 1)
    # The first frame is noisy, and its finest pattern must die out as it should: hence half the stable step.
    longest = min(1 / (8 * coupling + reaction), PER_REACTION / r)
    return _fisher_frames(np.pad(first, 1), count, math.ceil(MOVIE_INTERVAL / longest), coupling, r, K)


@cache
def movie_frames() -> np.ndarray:
    """All 77, with zeros outside the tissue."""
    with np.load(Path(os.environ["JAXPDE_DATA"], "tissue_movies", "xy2.npz")) as file:
        return np.nan_to_num(file["density"].astype(float))


def movie(seed: int) -> Job:
    frames = movie_frames()
    bounds = {"D": (100, 1e4), "r": (0.01, 1), "K": (1e3, 1e4)}
    return Job(bounds, partial(expand_tissue, frames[0], len(frames) - 1), frames[1:])


# A colony spreads through a chamber with two pillars, and eats its nutrient. In µm and hours.
CHAMBER_SPACING, CHAMBER_INTERVAL, CHAMBER_FRAMES, HALF_SATURATION = 10.0, 4.0, 6, 0.5
_Y, _X = (np.mgrid[:128, :128] + 0.5) * CHAMBER_SPACING
CHAMBER = (
    (np.hypot(_Y - 640, _X - 640) < 620)
    & (np.hypot(_Y - 450, _X - 800) > 110)
    & (np.hypot(_Y - 850, _X - 600) > 90)
)
INOCULUM = 0.5 * np.exp(-((np.hypot(_Y - 600, _X - 520) / 120) ** 2)) * CHAMBER


@numba.njit(fastmath=True, inline="always")
def _spread(u, inside, i, j) -> float:
    own = u[i, j]
    along = inside[i, j - 1] * (u[i, j - 1] - own) + inside[i, j + 1] * (u[i, j + 1] - own)
    across = inside[i - 1, j] * (u[i - 1, j] - own) + inside[i + 1, j] * (u[i + 1, j] - own)
    return inside[i, j] * (along + across)


@numba.njit(fastmath=True, error_model="numpy")
def _colony_stage(out, base, share, u, inside, dt, rates) -> None:
    """As `_fisher_stage`, for cells and nutrient."""
    motility, diffusion, growth, uptake = rates
    cells, nutrient = u[0], u[1]
    for i in range(1, inside.shape[0] - 1):
        for j in range(1, inside.shape[1] - 1):
            feeding = cells[i, j] * nutrient[i, j] / (HALF_SATURATION + nutrient[i, j])
            more = cells[i, j] + dt * (motility * _spread(cells, inside, i, j) + growth * feeding)
            out[0, i, j] = share * base[0, i, j] + (1 - share) * more
        for j in range(1, inside.shape[1] - 1):
            feeding = cells[i, j] * nutrient[i, j] / (HALF_SATURATION + nutrient[i, j])
            less = nutrient[i, j] + dt * (diffusion * _spread(nutrient, inside, i, j) - uptake * feeding)
            out[1, i, j] = share * base[1, i, j] + (1 - share) * less


@numba.njit(fastmath=True)
def _colony_interval(u, inside, steps, rates) -> np.ndarray:
    u, stage, after = u.copy(), u.copy(), u.copy()
    for _ in range(steps):
        _colony_stage(stage, u, 0.0, u, inside, CHAMBER_INTERVAL / steps, rates)
        _colony_stage(after, u, 0.5, stage, inside, CHAMBER_INTERVAL / steps, rates)
        u, after = after, u
    return u


def grow_colony(D_cells: float, D_nutrient: float, growth: float, uptake: float, finer: int = 1) -> np.ndarray:
    """Species × frames × pixels, with steps that are `finer` times shorter than they need be."""
    rates = (D_cells / CHAMBER_SPACING**2, D_nutrient / CHAMBER_SPACING**2, growth, uptake)
    inside = CHAMBER.astype(float)  # It does not touch the border, which serves as the rim.
    frames = [np.stack([INOCULUM, inside])]
    for _ in range(CHAMBER_FRAMES):
        eating = (uptake * frames[-1][0].max() + growth) / HALF_SATURATION
        longest = min(2 * STABLE / (8 * max(rates[:2]) + eating), PER_REACTION / growth)
        frames.append(
            _colony_interval(frames[-1], inside, finer * math.ceil(CHAMBER_INTERVAL / longest), rates)
        )
    return np.stack(frames[1:], axis=1)


@cache
def two_species(seed: int) -> Job:
    bounds = {"D_cells": (10, 1e3), "D_nutrient": (30, 3e3), "growth": (0.01, 1), "uptake": (0.01, 1)}
    data = with_noise(grow_colony(200, 600, 0.25, 0.2, finer=4), 0.03, seed)
    return Job(bounds, grow_colony, np.where(CHAMBER, data, np.nan))
