"""The mean intensity by distance from the nearest vessel, as data and as an observable (Hross et al., 3.3)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located
from jaxpde.models.ccl21 import fitting
from jaxpde.models.ccl21.variants import predict_profile
from jaxpde.models.lines import line_experiment
from jaxpde.models.regions import per_image, region, require_image, used_pixels
from jaxpde.numerics.setting import Setting
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_models import LogNormal
from jaxpde.problem.problem import Problem


class DistanceSummary(NamedTuple):
    """For each ring around the vessels: the mean `distance` and `intensity`, and the number of `pixels`.

    `rings` has each pixel's ring, or −1 where it is left out. The first ring is the inside of the vessels.
    """

    distance: np.ndarray
    intensity: np.ndarray
    pixels: np.ndarray
    rings: np.ndarray


def distance_summary(
    image: Image, vessels: ArrayLike, *, border: float = 0.0, exclude: ArrayLike | None = None
) -> DistanceSummary:
    """Average an `image`, above its dark level, in rings that are one pixel wide.

    Distances are from the wall of the `vessels`. `border` and `exclude` are as in `ccl21_problem`.
    """
    from scipy import ndimage

    require_image(image, frames=False)
    spacing, values = image.grid.spacing, image.values - image.offset
    # In pixels, and from centre to centre.
    steps = ndimage.distance_transform_edt(~region(image, "vessel mask", vessels), spacing / spacing.min())
    used = used_pixels(image, border, exclude) & ~np.isnan(values)
    rings = np.full(image.shape, -1, np.int32)
    _, rings[used], count = np.unique(np.round(steps[used]), return_inverse=True, return_counts=True)
    distance = np.maximum(steps[used] - 0.5, 0) * spacing.min()
    distance, intensity = (np.bincount(rings[used], each) / count for each in (distance, values[used]))
    return DistanceSummary(distance, intensity, count, rings)


def mean_by_ring(field: ArrayLike, rings: ArrayLike, count: int) -> Array:
    """A field's mean in each of the `count` rings of a `DistanceSummary`. It is differentiable in the field."""
    index, values = jnp.ravel(jnp.asarray(rings)), jnp.ravel(jnp.asarray(field, float))
    return jax.ops.segment_sum(values, index, count) / jax.ops.segment_sum(jnp.ones_like(values), index, count)


def _predict_rings(p: Mapping[str, Any], setting: Setting) -> Array:
    return mean_by_ring(fitting.predict(p, setting), setting.inputs["rings"], len(setting.inputs["position"]))


def ccl21_distance_problem(
    images: Image | Sequence[Image],
    vessels: ArrayLike | Sequence[ArrayLike],
    *,
    dimensions: int = 2,
    weighted: bool = True,
    heparan: fitting.Heparan = "uniform",
    border: float = 40.0,
    noise: Noise | None = None,
    exclude: ArrayLike | Sequence[ArrayLike | None] | None = None,
    names: Sequence[str] | None = None,
) -> Problem:
    """The problem of fitting each image's `distance_summary`, by default with log-normal noise.

    - `dimensions`: 2 solves on the image's own vessels and averages the same rings. 1 is the 1D model.
    - `weighted`: whether a ring's noise falls with the root of its number of pixels, or is the same for all.

    `images`, `vessels`, `heparan`, `border`, `noise`, `exclude` and `names` are as in `ccl21_problem`.
    """
    if dimensions not in (1, 2):
        raise InputError(f"dimensions must be 1 or 2; got {dimensions!r}.")
    if dimensions == 1 and heparan != "uniform":
        raise InputError("the 1D model has no vessels, so its heparan sulfate is uniform.")
    experiments = []
    for name, (image, drawn, excluded) in per_image(names, images, vessels, exclude):
        with located(name):
            distance, intensity, count, rings = distance_summary(image, drawn, border=border, exclude=excluded)
            if len(distance) < 4:
                raise InputError("the pixels lie at fewer than four distances from the vessels.")
            options: Any = {
                "noise": noise or LogNormal(),
                "weights": np.sqrt(count) if weighted else None,
                "name": name,
            }
            inputs = fitting.vessel_inputs(image, drawn) | {"rings": rings, "position": distance[:, None]}
            experiments.append(
                Experiment(
                    _predict_rings, intensity, inputs=inputs, positions=distance, grid=image.grid, **options
                )
                if dimensions == 2
                else line_experiment(predict_profile, distance, intensity, (0.0, distance.max()), **options)
            )
    return fitting.steady_problem(experiments, heparan, "by the distance from the vessels")
