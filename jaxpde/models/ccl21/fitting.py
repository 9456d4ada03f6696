"""Gradients of CCL21 bound to heparan sulfate around lymphatic vessels (Hross et al. 2018).

At equilibrium their system 3.1 reduces to

    (1 − (D/γ) Δ) v = q        q is 1 in a vessel and 0 outside; no flux at the edge
    intensity = scale · (s0(x) · κv / (1 + κv) + background)
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located, unknown
from jaxpde.models.ranges import add_scales, around, length_parameter, levels_of
from jaxpde.models.regions import matching, per_image, require_image, used_pixels
from jaxpde.numerics.equation import ReactionDiffusion
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.steady import steady_state
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise
from jaxpde.problem.outliers import SpotMixture
from jaxpde.problem.parameter import Parameter
from jaxpde.problem.problem import Problem

Heparan = Literal["uniform", "vessel-tissue", "per-vessel"]


def predict(p: Mapping[str, Any], setting: Setting) -> Array:
    """The intensity. `inputs_of` makes the inputs."""
    pde = ReactionDiffusion(diffusion=p["D_over_gamma"], decay=1.0, source=setting.inputs["vessels"])
    free = p["kappa"] * steady_state(pde, setting)
    return p["scale"] * (binding_sites(p, setting) * (free / (1 + free)) + p["background"])


def binding_sites(p: Mapping[str, Any], setting: Setting) -> Array:
    """s0(x). The names in `p` choose the model of heparan sulfate."""
    if "S0" in p:
        return p["S0"]
    levels = jnp.append(jnp.asarray(p["S_tissue"]), jnp.asarray(p["S_vessel"]))
    return jnp.take(levels, setting.inputs["labels"], mode="clip")


def inputs_of(vessels: ArrayLike) -> dict[str, np.ndarray]:
    """The model's inputs: the vessels' mask, and their labels from 1 upwards.

    A binary mask has its connected parts as vessels, corners included, numbered row by row. In a label
    image each value other than 0 is a vessel, in ascending order.
    """
    from scipy import ndimage

    drawn = np.asarray(vessels)
    if drawn.dtype.kind not in "buif" or not np.all(drawn >= 0):
        raise InputError("a vessel mask must hold 0 outside the vessels and positive numbers inside.")
    inside = drawn > 0
    names = np.unique(drawn[inside])
    if not names.size:
        raise InputError("the vessel mask is empty. Mark at least one vessel.")
    if names.size == 1:
        labels = ndimage.label(inside, np.ones((3,) * inside.ndim))[0]
    else:
        labels = np.searchsorted(names, drawn, side="right")
    return {"vessels": inside, "labels": labels.astype(np.int32)}


def ccl21_problem(
    images: Image | Sequence[Image],
    vessels: ArrayLike | Sequence[ArrayLike],
    *,
    heparan: Heparan = "uniform",
    border: float = 40.0,
    noise: Noise | None = None,
    exclude: ArrayLike | Sequence[ArrayLike | None] | None = None,
    names: Sequence[str] | None = None,
) -> Problem:
    """The problem of fitting one image, or a list of images, each with its vessel mask.

    - `images`, `vessels`: in a label image each label is a vessel, and in a mask each connected part.
    - `heparan`: `"uniform"` fits `S0`. `"vessel-tissue"` fits `S_tissue` and `S_vessel`. `"per-vessel"`
      gives `S_vessel` an entry for each vessel of each image.
    - `border`: pixels within this many µm of the edge are left out, as the edge is not really closed.
    - `noise`: by default `SpotMixture()`.
    - `exclude`: masks of further pixels to leave out.
    - `names`: of the images, for tables and messages.
    """
    experiments = []
    for name, (image, drawn, excluded) in per_image(names, images, vessels, exclude):
        with located(name):
            require_image(image, frames=False)
            inputs, used = vessel_inputs(image, drawn), used_pixels(image, border, excluded)
            experiments.append(
                Experiment(predict, image, inputs=inputs, noise=noise or SpotMixture(), mask=used, name=name)
            )
    return steady_problem(experiments, heparan)


def steady_problem(experiments: list[Experiment], heparan: Heparan, seen: str = "pixel by pixel") -> Problem:
    """Experiments on the steady state, with its parameters. `seen` says how the data show it."""
    shared = {"D_over_gamma": length_parameter(experiments, power=2), "kappa": around(1.0, 0.1, 30)}
    description = (
        "The model is the steady state of CCL21 that is secreted by lymphatic vessels, diffuses, decays and "
        f"binds to {heparan} heparan sulfate (Hross et al. 2018), fitted {seen}."
    )
    parameters = shared | intensity_parameters(experiments, heparan)
    return Problem(parameters, experiments, units={"D_over_gamma": "µm²"}, description=description)


def vessel_inputs(image: Image, vessels: ArrayLike) -> dict[str, np.ndarray]:
    inputs = inputs_of(matching(image, "vessel mask", vessels))
    if inputs["vessels"].all():
        raise InputError("the vessel mask covers the whole image. It must be 0 outside the vessels.")
    return inputs


def intensity_parameters(experiments: list[Experiment], heparan: Heparan) -> dict[str, Parameter]:
    """Give each experiment its own parameters of the intensity, and return the shared ones."""
    if heparan not in get_args(Heparan):
        raise unknown("heparan model", heparan, get_args(Heparan))
    dim, _, bright = levels_of(experiments[0])
    names = {"uniform": ["S0"], "vessel-tissue": ["S_tissue", "S_vessel"], "per-vessel": ["S_tissue"]}[heparan]
    for experiment in experiments if heparan == "per-vessel" else ():
        count = experiment.setting.inputs["labels"].max()
        experiment.parameters["S_vessel"] = around(bright, 0.5, 10, shape=count)
    add_scales(experiments)
    return {name: around(bright, 0.5, 10) for name in names} | {"background": around(dim, 0.3, 2)}
