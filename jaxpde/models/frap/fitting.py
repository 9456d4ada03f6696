"""The recovery from the first frame after the bleach.

    frame(t) = scale · fading(t) · flat field · c(t)

c is the concentration relative to that before the bleach. Each of its diffusion modes recovers on its own.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.errors import InputError, located, unknown
from jaxpde.findings import note
from jaxpde.models.frap.series import FrapSeries, Recovery, prepare
from jaxpde.numerics.setting import Setting
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.model import Model
from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_models import Poisson
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.parameter import Parameter
from jaxpde.problem.problem import Problem

Kinetics = Literal["diffusion", "immobile", "binding"]


def _diffusion(p: Mapping[str, Any], rate: Array, t: Array) -> Array:
    return jnp.exp(-rate * t)


def _immobile(p: Mapping[str, Any], rate: Array, t: Array) -> Array:
    return p["mobile_fraction"] * jnp.exp(-rate * t) + 1 - p["mobile_fraction"]


def _binding(p: Mapping[str, Any], rate: Array, t: Array) -> Array:
    """Free molecules diffuse and bind to fixed sites. Both kinds begin equally bleached."""
    off = 1 / p["residence_time"]
    on = off * (1 / p["free_fraction"] - 1)
    gap = jnp.sqrt((rate + on - off) ** 2 + 4 * on * off)
    fast = (rate + on + off + gap) / 2
    slow, share = rate * off / fast, (fast - rate * p["free_fraction"]) / gap
    return share * jnp.exp(-slow * t) + (1 - share) * jnp.exp(-fast * t)


# What is left at the time t of a mode that free diffusion removes at a given rate.
_KINETICS: dict[str, Callable[[Mapping[str, Any], Array, Array], Array]] = {
    "diffusion": _diffusion,
    "immobile": _immobile,
    "binding": _binding,
}
_IN_WORDS = {
    "diffusion": "free diffusion",
    "immobile": "diffusion with an immobile fraction",
    "binding": "diffusion with reversible binding",
}


class _Frames(eqx.Module):
    kinetics: Kinetics = eqx.field(static=True)

    def __call__(self, p: Mapping[str, Any], setting: Setting) -> Array:
        inputs = setting.inputs
        left = _KINETICS[self.kinetics](p, p["D"] * inputs["rates"][None, :], inputs["times"][:, None])
        # The bleach conserves mass afterwards, so each frame's total light tells how much it has faded.
        fading = 1 / jnp.sum(left * inputs["shares"][..., 0], axis=1, keepdims=True)
        return jnp.maximum(jnp.tensordot(p["scale"] * fading * left, inputs["patterns"], 1), inputs["darkest"])


class _Frap(Model):
    natural_bounds = frozenset({("mobile_fraction", "upper")})  # nothing is immobile

    def inputs_following(
        self, inputs: Mapping[str, np.ndarray], changed: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The fading is measured in each frame. It is linear between them, and stays as it is beyond."""
        if "times" not in changed:
            return {}
        between = partial(np.interp, changed["times"], inputs["times"])
        return {"shares": np.apply_along_axis(between, 0, inputs["shares"])}


def frap_problem(
    series: FrapSeries | Sequence[FrapSeries], *, kinetics: Kinetics = "immobile", noise: Noise | None = None
) -> Problem:
    """The problem of fitting the frames that follow the first after the bleach, in one series or several.

    - `kinetics`: `"immobile"` fits `D` and `mobile_fraction`. `"diffusion"` takes all to be mobile.
      `"binding"` fits `D`, `free_fraction` and `residence_time`.
    - `noise`: by default `Poisson()` if the frames are photon-limited, and `OutlierMixture()` if not.
    """
    if kinetics not in _KINETICS:
        raise unknown("kinetics", kinetics, _KINETICS)
    recoveries: dict[str, Recovery] = {}
    for index, each in enumerate([series] if isinstance(series, FrapSeries) else series):
        name = each.name or f"series {index + 1}"
        with located(name := f"{name} ({index + 1})" if name in recoveries else name):
            recoveries[name] = prepare(each)
    if not recoveries:
        raise InputError("a problem needs at least one series.")
    notes = [finding.about(name) for name, recovery in recoveries.items() for finding in recovery.notes]
    if noise is None and any(recovery.is_photon_limited for recovery in recoveries.values()):
        noise = Poisson()
        notes.append(note("assumed", "The frames are photon-limited, so the noise model is Poisson's."))
    experiments = [
        Experiment(
            _Frames(kinetics),
            recovery.frames,
            inputs=recovery.inputs,
            noise=noise or OutlierMixture(),
            mask=recovery.used,
            parameters={"scale": Parameter(0.1, 10, start=(0.95, 1.05))},
            pointwise=True,
            name=name,
        )
        for name, recovery in recoveries.items()
    ]
    return Problem(
        _parameters(next(iter(recoveries.values())), kinetics),
        experiments,
        model=_Frap(),
        notes=notes,
        units={"D": "µm²/s", "residence_time": "s"},
        description=f"The model is recovery after photobleaching by {_IN_WORDS[kinetics]} in a closed domain, "
        "from the first frame after the bleach, and corrected for uneven light and for fading.",
    )


def _parameters(recovery: Recovery, kinetics: Kinetics) -> dict[str, Parameter]:
    """Starts are such that the bleach recovers between the first frame and the last."""
    first, last = recovery.inputs["times"][[0, -1]]
    slowest, fastest = np.array([0.3 / last, 1 / first]) / recovery.typical_rate
    parameters = {"D": Parameter(1e-4 * slowest, 1e4 * fastest, start=(slowest, fastest))}
    if kinetics == "immobile":
        parameters["mobile_fraction"] = Parameter(0, 1, start=(0.3, 1))
    if kinetics == "binding":
        parameters["free_fraction"] = Parameter(1e-4, 1 - 1e-4, scale="linear", start=(0.2, 0.9))
        parameters["residence_time"] = Parameter(first / 100, 1e3 * last, start=(first, last))
    return parameters
