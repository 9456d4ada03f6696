"""Cells that move at random and divide until they are crowded.

    ∂u/∂t = ∇·(D (u/K)^m ∇u) + r u (1 − (u/K)^gamma)          signal = u + background

Fisher's equation has m = 0 and gamma = 1. The porous one frees m, and that of Richards gamma.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxpde.numerics.equation import ReactionDiffusion
from jaxpde.numerics.observation import interpolate
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.time_course import time_course

Equation = Literal["fisher", "porous", "richards"]

# Of K. A power has no finite slope at 0.
_NEXT_TO_NONE = 1e-30
# The porous wave's speed, times (1 + m) / √(D r), as a polynomial in ∛(m / (1 + m)). It is within 0.1% of the
# speeds found by shooting, for m from 0 to 8.
_POROUS_SPEED = (0.1733, -0.5822, 2.2597, -2.444, 0.0, 2.0)


class Invasion(eqx.Module):
    """The signal at the `times`: as frames, or with a row for each `position`.

    The first frame is `first` above a `floor`. What part of the floor is not `background` is cells too.
    `floor_factor` is 1, but for a floor that was measured again. `tail` lifts the cells that the first frame's
    noise hides, by their `depth` in the tail, and `stray` ones lie evenly beyond it.
    """

    equation: Equation = eqx.field(static=True)

    def __call__(self, p: Mapping[str, Any], setting: Setting) -> Array:
        inputs = setting.inputs
        background = p.get("background", 0.0)
        first = inputs["first"] * jnp.exp(p["tail"] * inputs["depth"]) if "tail" in p else inputs["first"]
        # At its upper bound the background must still have a slope.
        seeds = jnp.where(background > inputs["floor"], 0, inputs["floor"] - background)
        first += seeds * inputs["floor_factor"]
        if "stray" in p:
            first += p["stray"] * jnp.minimum(inputs["depth"], 1)
        pde = ReactionDiffusion(
            self._diffusion(p), reaction=lambda u, x, t: self._growth(p, u), domain=inputs.get("domain")
        )
        cells = time_course(pde, first, inputs["times"][:, 0] - inputs["start"], setting)
        if "position" in inputs:
            cells = jnp.maximum(interpolate(cells, inputs["position"] - inputs["origin"], setting.cells).T, 0)
        return cells + background * inputs["floor_factor"] + inputs["lift"]

    def _diffusion(self, p: Mapping[str, Any]) -> Any:
        if self.equation == "porous":
            return lambda u, x, t: p["D"] * _power(u / p["K"], p["m"])
        return p["D"]

    def _growth(self, p: Mapping[str, Any], u: Array) -> Array:
        crowding = _power(u / p["K"], p["gamma"]) if self.equation == "richards" else u / p["K"]
        # A rounding error below zero would grow without bound.
        return p["r"] * jnp.where(u < 0, 0, u) * (1 - crowding)


def _power(density: Array, exponent: Array) -> Array:
    return jnp.maximum(density, _NEXT_TO_NONE) ** exponent


def front_speed(p: Mapping[str, Any]) -> Any:
    """The speed that a straight front settles to."""
    if "m" not in p:
        return 2 * (p["D"] * p["r"]) ** 0.5
    # The slope of the root is infinite at m = 0.
    root = ((p["m"] + 1e-6) / (1 + p["m"])) ** (1 / 3)
    factor = sum(each * root**power for power, each in enumerate(reversed(_POROUS_SPEED))) / (1 + p["m"])
    return factor * (p["D"] * p["r"]) ** 0.5


def doubling_time(p: Mapping[str, Any]) -> Any:
    """That of cells with room to grow."""
    return math.log(2) / p["r"]
