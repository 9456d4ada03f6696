"""A file's pixels as it stores them, and the choice of planes and a channel among them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpde.errors import InputError
from jaxpde.io.calibration import Calibration
from jaxpde.io.grey_levels import INVERTED_GREYS, CalibrationFunction

Selection = Mapping[str, int] | None

SELECTABLE = {"t": "T", "z": "Z", "series": "R", "page": "IQ"}

_COLOURS = ("red", "green", "blue")


class Stored(NamedTuple):
    """A file's pixels, with a letter for each axis as tifffile names them. The last two are Y and X.

    `stamps` and `opacity` broadcast against the pixels.
    """

    pixels: np.ndarray
    axes: str
    calibration: Calibration = Calibration()
    palette: np.ndarray | None = None  # red, green and blue for each index, if the pixels are indices
    stamps: np.ndarray | None = None  # each plane's time in seconds, or NaN
    opacity: np.ndarray | None = None  # 0 where the picture is transparent
    function: CalibrationFunction | None = None
    black: float | None = None  # the level that is shown as black, if 0 is shown as white
    is_lossy: bool = False
    files: tuple[Path, ...] = ()  # those of a linked data set that were read, as full paths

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
        if np.array_equal(palette, INVERTED_GREYS) or (not is_grey and (is_ramp or are_labels)):
            return self
        colours = palette.astype(np.uint8).T[: 1 if is_grey else 3, self.pixels]
        if is_grey:
            return self._replace(pixels=colours[0], palette=None)
        return self._replace(pixels=colours, axes="S" + self.axes, palette=None)

    def selected(self, choices: Mapping[str, int]) -> "Stored":
        """With one place on each of the axes named."""
        stored = self
        for name, place in choices.items():
            axis = next((letter for letter in SELECTABLE[name] if letter in stored.axes), None)
            check_place(name, place, stored.length(axis) if axis else 1)
            stored = stored._at(axis, place) if axis else stored
        return stored

    def length(self, axis: str) -> int:
        return self.pixels.shape[self.axes.index(axis)]

    def channels(self, kept: str = "") -> np.ndarray:
        """The pixels with one leading axis of channels, and after it only the axis `kept`, rows and columns."""
        axis = self._channel_axis(kept)
        return np.moveaxis(self.pixels, self.axes.index(axis), 0) if axis else self.pixels[None]

    def channel(self, choice: int | str | None, kept: str = "") -> "Stored":
        """The channel asked for, or the only one that holds a picture."""
        axis, channels = self._channel_axis(kept), self.channels(kept)
        is_colour = axis == "S" and len(channels) >= 3
        choices = f"0 to {len(channels) - 1}" + (", or red, green or blue" if is_colour else "")
        if choice is None:
            if len(pictures := distinct(channels)) > 1:
                raise InputError(
                    f"the file has {len(channels)} different channels or planes. Give channel: {choices}."
                )
            choice = pictures[0] if pictures else 0
        index = _COLOURS.index(name) if (name := str(choice).lower()) in _COLOURS and is_colour else choice
        if index not in range(len(channels)):
            raise InputError(f"there is no channel {choice!r}. Choose {choices}.")
        return self._at(axis, int(index)) if axis else self

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray], axes: str) -> "Stored":
        """With the same change of axes made to the pixels and to what goes with them."""
        stamps, opacity = (
            None if array is None else change(np.broadcast_to(array, self.pixels.shape))
            for array in (self.stamps, self.opacity)
        )
        return self._replace(pixels=change(self.pixels), axes=axes, stamps=stamps, opacity=opacity)

    def _at(self, axis: str, place: int) -> "Stored":
        index = (slice(None),) * self.axes.index(axis) + (place,)
        return self.rearranged(lambda array: array[index], self.axes.replace(axis, "", 1))

    def _channel_axis(self, kept: str) -> str | None:
        others = [axis for axis in self.axes[:-2] if axis != kept]
        if len(others) > 1 or not set(others) <= set("CSQI"):
            names = [name for name, letters in SELECTABLE.items() if set(letters) & set(others)]
            choice = ", ".join(f"{name} = 0" for name in names)
            advice = f"Choose a part with select = {{ {choice} }}." if names else "Save one channel of it."
            raise InputError(f"the file is a stack with the axes {self.axes} of {self.pixels.shape}. {advice}")
        return others[0] if others else None


def distinct(channels: np.ndarray) -> list[int]:
    """The places of up to two channels that are neither blank nor a copy of an earlier one."""
    kept: list[int] = []
    for place, plane in enumerate(channels):
        if len(kept) < 2 and plane.any() and not any(np.array_equal(plane, channels[other]) for other in kept):
            kept.append(place)
    return kept


def check_place(name: str, place: int, count: int) -> None:
    if place not in range(count):
        raise InputError(f"there is no {name} = {place} to select. Choose 0 to {count - 1}.")
