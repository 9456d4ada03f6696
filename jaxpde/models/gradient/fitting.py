"""A morphogen that is made at a source, diffuses and decays.

    (1 − decay_length²·Δ) v = source        intensity = scale · (amplitude·v + background)

A source region has the strength 1. A source at one side is a flux that gives v = exp(−x / decay_length) in
a long tissue.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located, unknown
from jaxpde.findings import note
from jaxpde.models.lines import line_experiment, open_end, stretch_of, table_of
from jaxpde.models.ranges import add_scales, around, length_parameter, levels_of
from jaxpde.models.regions import region, require_image, used_pixels
from jaxpde.numerics.boundary import SIDES, Flux
from jaxpde.numerics.equation import ReactionDiffusion
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.observation import interpolate
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.steady import steady_state
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.problem import Problem


@dataclasses.dataclass(frozen=True)
class GradientData:
    """An image, or values at positions along one axis, such as a profile or a row for each nucleus.

    - `values`, `position`: the image; or the values, with the position of each.
    - `source`: a side, such as `"left"`; a mask, for an image; or a `(from, to)` stretch, for positions.
      By default the brightest side.
    - `domain`: the tissue, whose edge is closed: a mask, or a `(from, to)` stretch. Without one, the tissue
      goes on beyond the data, except around an image with a source mask.
    - `exclude`: a mask of pixels to leave out.
    - `name`: for tables and messages.
    """

    values: Image | ArrayLike
    position: ArrayLike | None = None
    _: dataclasses.KW_ONLY
    source: str | ArrayLike | None = None
    domain: ArrayLike | None = None
    exclude: ArrayLike | None = None
    name: str | None = None


class _Gradient(eqx.Module):
    """`side` is that of the source, if it is at one. An open tissue is solved along one axis only."""

    side: str | None = eqx.field(static=True)
    is_open: bool = eqx.field(static=True)

    def __call__(self, p: Mapping[str, Any], setting: Setting) -> Array:
        inputs, length, side = setting.inputs, p["decay_length"], self.side
        line, axis = setting, SIDES[side][0] if side else -1
        if self.is_open:
            line, side = (
                Setting(setting.cells.along(axis), dtype=setting.dtype),
                side and ("left", "right")[SIDES[side][1]],
            )
        boundary = dict.fromkeys(("left", "right"), open_end(length)) if self.is_open else {}
        if side:
            boundary[side] = Flux(length)
        source = _covered(inputs["stretch"], line.cells) if "stretch" in inputs else inputs.get("source", 0)
        v = steady_state(
            ReactionDiffusion(length**2, 1.0, source, domain=inputs.get("domain"), boundary=boundary), line
        )
        if "position" in inputs:
            v = interpolate(v, inputs["position"] - inputs["origin"], line.cells)
        elif self.is_open:
            v = jnp.broadcast_to(v.reshape(-1, *[1] * (-axis - 1)), setting.cells.shape)
        return p["scale"] * (p["amplitude"] * v + p["background"])


def _covered(stretch: Array, line: Grid) -> Array:
    """The part of each cell that lies within a stretch."""
    below = jnp.clip(stretch / line.spacing[None] - jnp.arange(line.shape[0])[None], 0, 1)
    return below[1] - below[0]


def gradient_problem(data: GradientData | Sequence[GradientData], *, noise: Noise | None = None) -> Problem:
    """The problem of fitting one decay length to all the `data`. The default `noise` is `OutlierMixture()`."""
    experiments, notes = [], []
    for index, each in enumerate([data] if isinstance(data, GradientData) else data):
        name = each.name or f"experiment {index + 1}"
        with located(name):
            if isinstance(each.source, str):
                each = dataclasses.replace(each, source=each.source.strip().lower())
            experiment = (_from_image if each.position is None else _from_points)(
                each, noise or OutlierMixture(), name
            )
        experiments.append(experiment)
        if each.source is None and isinstance(model := experiment.predict, _Gradient):
            notes.append(
                note("assumed", f"the source is taken to be at the brightest side, the {model.side}.").about(
                    name
                )
            )
    if not experiments:
        raise InputError("a problem needs at least one experiment.")
    dim, _, bright = levels_of(experiments[0])
    add_scales(experiments)
    shared = {
        "decay_length": length_parameter(experiments),
        "amplitude": around(bright, 0.5, 5),
        "background": around(dim, 0.1, 1),
    }
    units = {"decay_length": "µm"} if experiments[0].image else {}
    description = "The model is the steady gradient of synthesis at a source, diffusion and linear decay."
    return Problem(shared, experiments, notes=notes, units=units, description=description)


def _from_points(data: GradientData, noise: Noise, name: str) -> Experiment:
    if data.exclude is not None:
        raise InputError("only an image takes a mask to exclude. Leave the values out, or blank.")
    position, values = table_of(np.asarray(data.position), np.asarray(data.values))
    side = data.source if isinstance(data.source, str) else None
    stretch = None if data.source is None or side else stretch_of("source", data.source)
    reach = np.append(position, [] if stretch is None else stretch)
    ends = np.array([reach.min(), reach.max()]) if data.domain is None else stretch_of("domain", data.domain)
    if reach.min() < ends[0] or reach.max() > ends[1]:
        raise InputError(
            f"the data and the source reach from {reach.min():g} to {reach.max():g}, beyond the domain."
        )
    if stretch is None:
        side = _side(side, values[np.argsort(position)])
    inputs = {} if stretch is None else {"stretch": (stretch - ends[0])[:, None]}
    predict = _Gradient(side, is_open=data.domain is None)
    return line_experiment(predict, position, values, ends.tolist(), inputs, noise=noise, name=name)


def _from_image(data: GradientData, noise: Noise, name: str) -> Experiment:
    image: Any = data.values
    require_image(image, frames=False)
    inputs = {} if data.domain is None else {"domain": region(image, "domain", data.domain)}
    inside = inputs.get("domain", np.ones(image.shape, bool))
    used, side = inside & used_pixels(image, 0, data.exclude), None
    if data.source is None or isinstance(data.source, str):
        side = _side(data.source, np.where(used, image.values, np.nan))
        axis, is_far = SIDES[side]
        if not inside.take(-is_far, axis).any():
            raise InputError(f"the domain does not reach the image's {side} side. Give the source as a mask.")
    else:
        inputs["source"] = region(image, "source", data.source)
        if not (inputs["source"] & inside).any():
            raise InputError("the source lies outside the domain. Let the domain include it.")
    return Experiment(
        _Gradient(side, is_open=not inputs), image, inputs=inputs, noise=noise, mask=used, name=name
    )


def _side(given: str | None, values: np.ndarray) -> str:
    """The side given, or else that whose half of the data is brightest."""
    sides = [side for side, (axis, _) in SIDES.items() if -axis <= values.ndim]
    if given is not None and given not in sides:
        raise unknown("side", given, sides)

    def brightness(side: str) -> float:
        half = np.array_split(values, 2, SIDES[side][0])[SIDES[side][1]]
        present = half[~np.isnan(half)]
        return present.mean() if present.size else -np.inf

    return given or max(sides, key=brightness)
