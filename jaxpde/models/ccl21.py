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
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.steady import ReactionDiffusion, steady_state
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise, OutlierMixture
from jaxpde.problem.parameter import Parameter
from jaxpde.problem.problem import Problem

Heparan = Literal["uniform", "vessel-tissue", "per-vessel"]


def predict(p: Mapping[str, Any], setting: Setting) -> Array:
    """The intensity. The names in `p` choose the model of heparan sulfate; `inputs_of` makes the inputs."""
    pde = ReactionDiffusion(diffusion=p["D_over_gamma"], decay=1.0, source=setting.inputs["vessels"])
    free = p["kappa"] * steady_state(pde, setting)
    if "S0" in p:
        sites = p["S0"]
    else:
        levels = jnp.append(jnp.asarray(p["S_tissue"]), jnp.asarray(p["S_vessel"]))
        sites = jnp.take(levels, setting.inputs["labels"], mode="clip")
    return p["scale"] * (sites * (free / (1 + free)) + p["background"])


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

    - `heparan`: `"uniform"` fits `S0`. `"vessel-tissue"` fits `S_tissue` and `S_vessel`. `"per-vessel"`
      gives `S_vessel` an entry for each vessel of each image.
    - `border`: pixels within this many µm of the edge are left out, as the edge is not really closed.
    - `noise`: by default `OutlierMixture()`.
    - `exclude`: masks of further pixels to leave out.
    """
    if heparan not in get_args(Heparan):
        raise unknown("heparan model", heparan, get_args(Heparan))
    if not border >= 0:
        raise InputError(f"the border must not be negative; got {border}.")
    columns: Any = (
        (images, vessels, exclude) if isinstance(images, list | tuple) else ([images], [vessels], [exclude])
    )
    images, vessels, exclude = (
        columns[0],
        columns[1],
        [None] * len(columns[0]) if columns[2] is None else columns[2],
    )
    if not len(images) == len(vessels) == len(exclude) > 0:
        raise InputError(
            f"each of the {len(images)} images needs its own masks; got {len(vessels)} of vessels."
        )
    experiments = []
    for index, files in enumerate(zip(images, vessels, exclude, strict=True)):
        name = names[index] if names else f"image {index + 1}"
        with located(name):
            experiments.append(_experiment(*files, border, noise or OutlierMixture(), name))
    return Problem(_add_parameters(experiments, heparan), experiments)


def _experiment(
    image: Image, vessels: ArrayLike, exclude: ArrayLike | None, border: float, noise: Noise, name: str
) -> Experiment:
    if not isinstance(image, Image):
        raise InputError("the pixel size is needed. Wrap the array as Image(values, pixel_size).")
    if image.shape != image.grid.shape:
        raise InputError(f"the image has the shape {image.shape}, but this model takes a single plane.")
    for role, mask in (("vessel mask", vessels), ("mask to exclude", exclude)):
        if mask is not None and np.shape(mask) != image.shape:
            raise InputError(
                f"the {role} has the shape {np.shape(mask)}, but the image has {image.shape}. They must match."
            )
    inputs = inputs_of(vessels)
    if inputs["vessels"].all():
        raise InputError("the vessel mask covers the whole image. It must be 0 outside the vessels.")
    used = _inside_border(image.grid, border)
    if not used.any():
        size = " × ".join(f"{length:g}" for length in image.grid.extent)
        raise InputError(
            f"a border of {border:g} µm leaves nothing of {size} µm. Lower it, or check the pixel size."
        )
    if exclude is not None:
        used &= ~np.asarray(exclude, dtype=bool)
    return Experiment(predict, image, inputs=inputs, noise=noise, mask=used, name=name)


def _inside_border(grid: Grid, border: float) -> np.ndarray:
    """The pixels whose centres are at least `border` from every edge."""
    inside = np.zeros(grid.shape, bool)
    margins = np.ceil(np.minimum(border / grid.spacing - 0.5 - 1e-9, grid.shape)).astype(int)
    inside[tuple(slice(margin, cells - margin) for margin, cells in zip(margins, grid.shape, strict=True))] = (
        True
    )
    return inside


def _add_parameters(experiments: list[Experiment], heparan: Heparan) -> dict[str, Parameter]:
    """Give each experiment its own parameters and return the shared ones, with ranges that follow the data."""
    grids = [experiment.data.grid for experiment in experiments]  # type: ignore[union-attr]
    pixel, extent = min(grid.spacing.min() for grid in grids), max(grid.extent.max() for grid in grids)
    levels = [_levels(experiment) for experiment in experiments]
    dim, typical, bright = levels[0]

    def around(level: float, low: float, high: float, **options: Any) -> Parameter:
        return Parameter(1e-4 * level, 1e4 * level, start=(low * level, high * level), **options)

    shared = {
        "D_over_gamma": Parameter(
            (pixel / 10) ** 2, (10 * extent) ** 2, start=((extent / 100) ** 2, (extent / 4) ** 2)
        ),
        "kappa": around(1.0, 0.1, 30),
    }
    for name in {"uniform": ["S0"], "vessel-tissue": ["S_tissue", "S_vessel"], "per-vessel": ["S_tissue"]}[
        heparan
    ]:
        shared[name] = around(bright, 0.5, 10)
    shared["background"] = around(dim, 0.3, 2)
    for index, experiment in enumerate(experiments):
        if heparan == "per-vessel":
            labels = experiment.setting.inputs["labels"]
            experiment.parameters["S_vessel"] = around(bright, 0.5, 10, shape=labels.max())
        # Only products with the scale can be told from the data, so the first image sets the unit.
        experiment.parameters["scale"] = around(
            levels[index][1] / typical, 0.5, 2, value=None if index else 1.0
        )
    return shared


def _levels(experiment: Experiment) -> np.ndarray:
    """A dim, a typical and a bright intensity."""
    values = experiment.values()
    positive = values[values > 0]
    return (
        np.quantile(positive[:: 1 + positive.size // 20_000], [0.1, 0.6, 0.98]) if positive.size else np.ones(3)
    )
