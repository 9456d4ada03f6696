"""Masks and label images, from pictures or from ImageJ outlines."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.parts import OUTLINES, split_part
from jaxpde.io.pixels import distinct, read_pixels


def read_labels(path: str | PathLike[str], shape: Sequence[int] | None = None) -> np.ndarray:
    """Read a label image: 0 for the background, and one whole number or one colour for each object.

    ImageJ outlines need the image's `shape`. `rois.zip` numbers them all, and `rois.zip:NAME` takes one.
    """
    file, part = split_part(path)
    with located(file):
        if file.suffix.lower() in OUTLINES:
            return _drawn(_outlines(file, part), shape)
        if Path(path).suffix.lower() in (".jpg", ".jpeg"):
            raise InputError("JPEG blurs a mask's edges into false labels. Save the mask as PNG or TIFF.")
        stored = read_pixels(Path(path), are_labels=True)
        planes = "".join(
            axis for axis in stored.axes if axis == "Z" or (axis in "QI" and len(shape or ()) == 3)
        )
        channels = stored.channels(planes)
        if len(distinct(channels)) < 2:
            labels = stored.channel(None, planes)
        elif "S" in stored.axes and len(channels) == 3:
            labels = np.tensordot([2**32, 2**16, 1], channels.astype(np.int64), axes=1)
        else:
            raise InputError(f"a mask must have one channel, and this has {len(channels)}. Save it alone.")
        labels = np.where(np.isnan(labels), 0, labels)
        if not np.all((labels >= 0) & (labels == np.floor(labels)) & np.isfinite(labels)):
            raise InputError("a mask must hold whole numbers, with 0 for the background. Threshold it first.")
        return labels.astype(np.int64)


def read_mask(path: str | PathLike[str], shape: Sequence[int] | None = None) -> np.ndarray:
    """Read a mask: true wherever `read_labels` is not 0."""
    return read_labels(path, shape) > 0


def _outlines(path: Path, name: str | None) -> list[Any]:
    import roifile

    path.stat()
    try:
        read = roifile.roiread(path)
    except Exception as error:  # damaged files raise errors of every type
        raise InputError(f"the file does not hold ImageJ outlines ({error}).") from error
    outlines = read if isinstance(read, list) else [read]
    if name is not None:
        wanted = name.strip().removesuffix(".roi")
        chosen = [each for each in outlines if each.name == wanted]
        if not (chosen := chosen or [each for each in outlines if each.name.lower() == wanted.lower()]):
            raise unknown("outline", name, [each.name for each in outlines])
        outlines = chosen
    for each in outlines:
        if each.roitype.name not in ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED"):
            raise InputError(f"{each.name!r} is a line or a point, and encloses nothing. Name an area.")
    return outlines


def _drawn(outlines: list[Any], shape: Sequence[int] | None) -> np.ndarray:
    if shape is None or len(shape) != 2:
        raise InputError("outlines need the shape of a flat image to be drawn on. Give shape.")
    labels = np.zeros(shape, np.int64)
    rows, columns = (np.arange(cells) + 0.5 for cells in shape)
    for label, outline in enumerate(outlines, start=1):
        if outline.roitype.name == "OVAL":
            across = (2 * columns - outline.left - outline.right) / (outline.right - outline.left)
            down = (2 * rows - outline.top - outline.bottom) / (outline.bottom - outline.top)
            labels[np.hypot(down[:, None], across) <= 1] = label
            continue
        # A pixel is inside if an odd number of edges cross its row to the left of its centre.
        crossings = np.zeros((shape[0], shape[1] + 1), np.int32)
        for corners in outline.coordinates(multi=True):
            (x, y), (next_x, next_y) = corners.T.astype(float), np.roll(corners, -1, axis=0).T
            row, edge = np.nonzero((y <= rows[:, None]) != (next_y <= rows[:, None]))
            place = x[edge] + (rows[row] - y[edge]) * (next_x - x)[edge] / (next_y - y)[edge]
            np.add.at(crossings, (row, np.searchsorted(columns, place)), 1)
        labels[crossings.cumsum(axis=1)[:, :-1] % 2 == 1] = label
    return labels
