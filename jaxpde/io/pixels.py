"""The pixels and the calibration in a TIFF, PNG or JPEG file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpde.errors import InputError, unknown
from jaxpde.io.calibration import Calibration, calibration_of
from jaxpde.problem.limits import check_frames, check_size

SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg")

Selection = Mapping[str, int] | None

_COLOURS = ("red", "green", "blue")
_INVERTED = np.arange(256)[::-1].repeat(3).reshape(256, 3)
_SELECTABLE = {"t": "T", "z": "Z", "series": "R", "page": "IQ"}


class Stored(NamedTuple):
    """A file's pixels, with a letter for each axis as tifffile names them. The last two are Y and X.

    With a `palette`, which has a row of red, green and blue for each, the pixels are its indices.
    """

    pixels: np.ndarray
    axes: str
    calibration: Calibration = Calibration()
    palette: np.ndarray | None = None

    def coloured(self, *, are_labels: bool) -> "Stored":
        """The colours in place of the indices, if the palette only saves space.

        Under a lookup table, a smooth ramp of 256 colours, the indices are the measurement. So they are for
        labels in colours, and for ImageJ's inverted greys.
        """
        if self.palette is None:
            return self
        palette = np.pad(self.palette, ((0, 256 - len(self.palette)), (0, 0))).astype(int)
        shown = palette[np.unique(self.pixels)]
        is_grey = not np.ptp(shown, axis=1).any()
        is_ramp = len(np.unique(palette, axis=0)) > 128 and palette[-2:].any()
        is_ramp &= np.median(np.abs(np.diff(palette, axis=0)).max(axis=1)) <= 8
        if np.array_equal(palette, _INVERTED) or (not is_grey and (is_ramp or are_labels)):
            return self
        colours = palette.astype(np.uint8).T[: 1 if is_grey else 3, self.pixels]
        return (
            Stored(colours[0], self.axes, self.calibration)
            if is_grey
            else Stored(colours, "S" + self.axes, self.calibration)
        )

    def selected(self, choices: Mapping[str, int]) -> "Stored":
        """With one place on each of the axes named."""
        pixels, axes = self.pixels, self.axes
        for name, place in choices.items():
            axis = next((axes.index(letter) for letter in _SELECTABLE[name] if letter in axes), None)
            _check_place(name, place, 1 if axis is None else pixels.shape[axis])
            if axis is not None:
                pixels, axes = pixels.take(place, axis), axes[:axis] + axes[axis + 1 :]
        return self._replace(pixels=pixels, axes=axes)

    def channels(self, kept: str = "") -> np.ndarray:
        """The pixels with one leading axis of channels, and after it only the axis `kept`, rows and columns."""
        others = [axis for axis in self.axes[:-2] if axis != kept]
        if len(others) > 1 or not set(others) <= set("CSQI"):
            names = [name for name, letters in _SELECTABLE.items() if set(letters) & set(others)]
            choice = ", ".join(f"{name} = 0" for name in names)
            advice = f"Choose a part with select = {{ {choice} }}." if names else "Save one channel of it."
            raise InputError(f"the file is a stack with the axes {self.axes} of {self.pixels.shape}. {advice}")
        channels = np.moveaxis(self.pixels, self.axes.index(others[0]), 0) if others else self.pixels[None]
        # Transparency is no channel.
        return channels[: 3 if len(channels) > 2 else 1] if others == ["S"] and self.has_alpha else channels

    @property
    def has_alpha(self) -> bool:
        return "S" in self.axes and self.pixels.shape[self.axes.index("S")] in (2, 4)

    def channel(self, choice: int | str | None, kept: str = "") -> np.ndarray:
        """The channel asked for, or the only one that holds a picture."""
        channels = self.channels(kept)
        is_colour = "S" in self.axes.replace(kept, "") and len(channels) == 3
        choices = f"0 to {len(channels) - 1}" + (", or red, green or blue" if is_colour else "")
        if choice is None:
            if len(pictures := distinct(channels)) > 1:
                raise InputError(
                    f"the file has {len(channels)} different channels or planes. Give channel: {choices}."
                )
            return (pictures or channels)[0]
        index = _COLOURS.index(name) if (name := str(choice).lower()) in _COLOURS and is_colour else choice
        if index not in range(len(channels)):
            raise InputError(f"there is no channel {choice!r}. Choose {choices}.")
        return channels[int(index)]


def distinct(channels: np.ndarray) -> list[np.ndarray]:
    """Up to two channels that are neither blank nor a copy of an earlier one."""
    kept: list[np.ndarray] = []
    for plane in channels:
        if len(kept) < 2 and plane.any() and not any(np.array_equal(plane, other) for other in kept):
            kept.append(plane)
    return kept


def read_pixels(path: Path, select: Selection = None, *, are_labels: bool = False) -> Stored:
    choices = {name.lower(): place for name, place in (select or {}).items()}
    for name in choices.keys() - _SELECTABLE.keys():
        raise unknown("axis to select", name, _SELECTABLE)
    with path.open("rb"):
        pass  # a missing file is reported as such, not as a damaged one
    try:
        is_tiff = path.suffix.lower() in SUFFIXES[:2]
        stored = _read_tiff(path, choices.pop("series", None)) if is_tiff else _read_picture(path)
    except InputError:
        raise
    except Exception as error:  # decoders raise errors of every type on damaged files
        raise InputError(f"the file is not a readable TIFF, PNG or JPEG image ({error}).") from error
    stored = stored._replace(pixels=stored.pixels.astype(np.uint8)) if stored.pixels.dtype == bool else stored
    return stored.selected(choices).coloured(are_labels=are_labels)


def _check_place(name: str, place: int, count: int) -> None:
    if place not in range(count):
        raise InputError(f"there is no {name} = {place} to select. Choose 0 to {count - 1}.")


def _is_news(record: logging.LogRecord) -> bool:
    """A frame saved on its own often keeps the header of its stack, which is harmless."""
    return "ImageJ series metadata invalid" not in record.getMessage()


def _read_tiff(path: Path, chosen: int | None) -> Stored:
    import tifffile

    logging.getLogger("tifffile").addFilter(_is_news)
    with tifffile.TiffFile(path) as tiff:
        every = tiff.series
        if chosen is not None:
            _check_place("series", chosen, len(every))
        series = every[chosen or 0]
        # Frames that were appended one at a time are each a series of their own. Small ones are thumbnails.
        alike = [each for each in every if each.shape == series.shape and not tiff.is_ome and chosen is None]
        alike = alike or [series]
        rivals = [each for each in every if each.keyframe.size * 4 > series.keyframe.size]
        if chosen is None and len(rivals) > len(alike):
            raise InputError(
                f"the file holds {len(every)} series of images. Choose one with select = {{ series = 0 }}."
            )
        check_size((len(alike), *series.shape))
        check_frames(
            max(
                [
                    len(alike),
                    *(size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YX"),
                ]
            )
        )
        pixels, axes = np.stack([each.asarray() for each in alike]), "I" + series.axes
        pixels = np.moveaxis(pixels, [axes.index("Y"), axes.index("X")], [-2, -1])
        others = [axis for axis in axes if axis not in "YX"]
        long = [place for place in range(len(others)) if pixels.shape[place] > 1]
        pixels = pixels.reshape(*(pixels.shape[place] for place in long), *pixels.shape[-2:])
        names = "".join(others[place] for place in long) + "YX"
        # tifffile takes a stack of three or four frames for the planes of one colour image.
        names = names.replace("S", "Q") if series.axes == "SYX" and tiff.is_shaped else names
        has_palette = series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE and pixels.dtype == np.uint8
        # ImageJ's palette is always a lookup table.
        palette = (
            np.transpose(np.asarray(series.keyframe.colormap)) >> 8
            if has_palette and not tiff.is_imagej
            else None
        )
        return Stored(pixels, names, calibration_of(tiff, chosen or 0), palette)


def _read_picture(path: Path) -> Stored:
    import imagecodecs
    from PIL import JpegImagePlugin, PngImagePlugin

    with path.open("rb") as file:
        is_png = file.read(4) == b"\x89PNG"
    # Not `Image.open`, whose own limit on the size would come before ours.
    with (PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile)(path) as picture:
        check_size((*picture.size, len(picture.getbands())))
        if getattr(picture, "n_frames", 1) > 1:
            raise InputError(
                "the picture is an animation. Save its frames as a TIFF stack, or as numbered files."
            )
        if picture.mode == "P":
            return Stored(np.asarray(picture), "YX", palette=np.reshape(picture.getpalette() or [], (-1, 3)))
        # Pillow would cut 16-bit colour to 8 bits.
        is_deep = is_png and picture.mode.startswith("RGB")
        pixels = imagecodecs.png_decode(path.read_bytes()) if is_deep else np.asarray(picture)
    return Stored(pixels, "YX") if pixels.ndim == 2 else Stored(np.moveaxis(pixels, -1, 0), "SYX")
