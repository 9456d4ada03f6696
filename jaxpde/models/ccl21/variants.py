"""CCL21 in time (Hross et al., system 3.1), and its steady state reduced to the distance from a vessel."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located
from jaxpde.models.ccl21.fitting import (
    Heparan,
    binding_sites,
    intensity_parameters,
    steady_problem,
    vessel_inputs,
)
from jaxpde.models.lines import line_experiment, open_end, table_of
from jaxpde.models.ranges import around, levels_of
from jaxpde.models.regions import frame_times, per_image, require_image, used_pixels
from jaxpde.numerics.boundary import Flux
from jaxpde.numerics.equation import ReactionDiffusion
from jaxpde.numerics.observation import interpolate
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.steady import steady_state
from jaxpde.numerics.time_course import time_course
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_models import LogNormal
from jaxpde.problem.outliers import SpotMixture
from jaxpde.problem.problem import Problem


def ccl21_equations(p: Mapping[str, Any], vessels: ArrayLike) -> ReactionDiffusion:
    """The equations of `free` CCL21, vacant `sites` and `bound` CCL21.

    `p` has D, gamma, alpha, k_on and k_off, and `vessels` is the mask of the source.
    """

    def binding(u: dict[str, Array], x: Any, t: Array) -> dict[str, Array]:
        rate = p["k_on"] * u["free"] * u["sites"] - p["k_off"] * u["bound"]
        return {"free": -rate, "sites": -rate, "bound": rate}

    diffusion = {"free": p["D"], "sites": 0, "bound": 0}
    return ReactionDiffusion(diffusion, {"free": p["gamma"]}, {"free": p["alpha"] * vessels}, reaction=binding)


def predict_frames(p: Mapping[str, Any], setting: Setting) -> Array:
    pde, initial = ccl21_equations(p, setting.inputs["vessels"]), {"sites": binding_sites(p, setting)}
    bound = time_course(pde, initial, setting.inputs["times"][:, 0], setting)["bound"]
    return p["scale"] * (bound + p["background"])


def predict_profile(p: Mapping[str, Any], setting: Setting) -> Array:
    """The flux into x = 0 is such that v = ½·exp(−x/√(D/γ))."""
    length = p["D_over_gamma"] ** 0.5
    ends = {"left": Flux(length / 2), "right": open_end(length)}
    v = steady_state(ReactionDiffusion(p["D_over_gamma"], 1.0, boundary=ends), setting)
    free = p["kappa"] * interpolate(v, setting.inputs["position"], setting.cells)
    return p["scale"] * (p["S0"] * free / (1 + free) + p["background"])


def ccl21_time_problem(
    frames: Image | Sequence[Image],
    vessels: ArrayLike | Sequence[ArrayLike],
    times: ArrayLike | Sequence[ArrayLike | None] | None = None,
    *,
    heparan: Heparan = "uniform",
    border: float = 40.0,
    noise: Noise | None = None,
    exclude: ArrayLike | Sequence[ArrayLike | None] | None = None,
    names: Sequence[str] | None = None,
) -> Problem:
    """The problem of fitting series of frames. Secretion begins at time 0, with all sites vacant.

    `times` are those of each series's `frames`, by default their own. `vessels`, `heparan`, `border`, `noise`,
    `exclude` and `names` are as in `ccl21_problem`.
    """
    experiments = []
    for name, (image, drawn, stamps, excluded) in per_image(names, frames, vessels, times, exclude):
        with located(name):
            require_image(image, frames=True)
            stamps = frame_times(image, stamps)
            if stamps[0] < 0 or stamps[-1] == 0:
                raise InputError("times count from the onset of secretion. None may be negative, nor all 0.")
            inputs, used = (
                vessel_inputs(image, drawn) | {"times": stamps[:, None]},
                used_pixels(image, border, excluded),
            )
            experiments.append(
                Experiment(
                    predict_frames,
                    image.at_times(stamps),
                    inputs=inputs,
                    noise=noise or SpotMixture(),
                    mask=used,
                    name=name,
                )
            )
    rate, bright = 1 / experiments[0].setting.inputs["times"].max(), levels_of(experiments[0])[2]
    reach = experiments[0].setting.cells.extent.max() / 10
    kinetics = {
        "D": around(reach**2 * rate, 1, 10),
        "gamma": around(rate, 1, 10),
        "alpha": around(bright * rate, 1, 10),
        "k_on": around(rate / bright, 1, 10),
        "k_off": around(rate, 1, 10),
    }
    return Problem(
        kinetics | intensity_parameters(experiments, heparan),
        experiments,
        units={"D": "µm²/s", "gamma": "1/s", "k_off": "1/s"},
        description="The model follows CCL21 from the onset of its secretion by lymphatic vessels, as it "
        f"diffuses, decays and binds to {heparan} heparan sulfate (Hross et al. 2018).",
    )


def ccl21_profile_problem(
    distance: ArrayLike, intensity: ArrayLike, *, noise: Noise | None = None, weights: ArrayLike | None = None
) -> Problem:
    """The problem of fitting the `intensity` at each `distance` from a vessel.

    The `noise` is by default log-normal. `weights` are as in `Experiment`.
    """
    distance, intensity = table_of(distance, intensity)
    if distance.min() < 0:
        raise InputError(f"a distance from the vessel cannot be negative; got {distance.min():g}.")
    ends, noise = (0.0, distance.max()), noise or LogNormal()
    return steady_problem(
        [line_experiment(predict_profile, distance, intensity, ends, noise=noise, weights=weights)],
        "uniform",
        "in one dimension",
    )
