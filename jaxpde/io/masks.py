"""Masks and label images, from pictures or from ImageJ outlines."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.io.formats import picture_format
from jaxpde.io.outlines import filled, read_outlines
from jaxpde.io.parts import OUTLINES, split_part
from jaxpde.io.pixels import read_pixels
from jaxpde.io.stored import Stored, distinct


def read_labels(path: str | PathLike[str], shape: Sequence[int] | None = None) -> np.ndarray:
    """Read the label image at `path`: 0 for the background, and a whole number or a colour for each object.

    ImageJ outlines need the image's `shape`. `rois.zip` numbers them all, and `rois.zip:NAME` takes one.
    A picture must have the rows and columns of that `shape`, if it is given.
    """
    file, part = split_part(path)
    with located(file):
        if file.suffix.lower() in OUTLINES and not picture_format(file):
            return _drawn(file, part, shape)
        stored = read_pixels(file, are_labels=True)
        if stored.is_lossy:
            raise InputError("JPEG blurs a mask's edges into false labels. Save the mask as PNG or plain TIFF.")
        planes = "".join(
            axis for axis in stored.axes if axis == "Z" or (axis in "QI" and len(shape or ()) == 3)
        )
        labels = _labels(_as_shown(stored), planes)
        if stored.opacity is not None:
            opacity = np.broadcast_to(stored.opacity, stored.pixels.shape)
            labels = _opaque_part(labels, stored._replace(pixels=opacity).channels(planes)[0])
        if shape is not None and len(shape) > 1 and labels.shape[-2:] != tuple(shape[-2:]):
            raise InputError(
                f"the mask has the shape {labels.shape}, but the image has {tuple(shape)}. They must match."
            )
        return labels


def read_mask(path: str | PathLike[str], shape: Sequence[int] | None = None) -> np.ndarray:
    """Read a mask: true wherever `read_labels` of the same `path` and `shape` is not 0."""
    return read_labels(path, shape) > 0


def _as_shown(stored: Stored) -> Stored:
    """With 0 for black. Of ImageJ's functions, only the one for signed data says anything about labels."""
    if stored.black is not None:
        return stored._replace(pixels=stored.black - stored.pixels)
    if stored.function and stored.function.marks_signed_data:
        return stored._replace(pixels=stored.function(stored.pixels))
    return stored


def _labels(stored: Stored, planes: str) -> np.ndarray:
    channels = stored.channels(planes)
    if len(distinct(channels)) < 2:
        labels = stored.channel(None, planes).pixels
    elif "S" in stored.axes and len(channels) == 3:
        labels = np.tensordot([2**32, 2**16, 1], channels.astype(np.int64), axes=1)
    else:
        raise InputError(f"a mask must have one channel, and this has {len(channels)}. Save it alone.")
    labels = np.where(np.isnan(labels), 0, labels)
    if not np.all((labels >= 0) & (labels == np.floor(labels)) & np.isfinite(labels)):
        raise InputError("a mask must hold whole numbers, with 0 for the background. Threshold it first.")
    return labels.astype(np.int64)


def _opaque_part(labels: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """A soft edge ends at half the opacity. What is drawn on a clear layer in black alone counts too."""
    is_opaque = opacity > opacity.max() / 2
    if is_opaque.all() or labels[is_opaque].any():
        return np.where(is_opaque, labels, 0)
    return is_opaque.astype(np.int64)


def _drawn(file: Path, name: str | None, shape: Sequence[int] | None) -> np.ndarray:
    outlines = read_outlines(file, name)
    if shape is None or len(shape) != 2:
        raise InputError("outlines need the shape of a flat image to be drawn on. Give shape.")
    labels = np.zeros(shape, np.int64)
    for label, outline in enumerate(outlines, start=1):
        labels[filled(outline, shape)] = label
    return labels
