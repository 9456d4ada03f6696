"""Series of frames: a stack, or numbered files."""

import glob
import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.io.images import pixel_size_of, stack_axis
from jaxpde.io.pixels import SUFFIXES, Selection, Stored, read_pixels
from jaxpde.problem.image import Image
from jaxpde.problem.limits import check_frames, check_size

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def read_frames(
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    pixel_size: float | Sequence[float] | None = None,
    interval: float | None = None,
    channel: int | str | None = None,
    select: Selection = None,
    offset: float = 0.0,
    saturation: float | None = None,
) -> Image:
    """Read a TIFF stack, a folder of numbered frames, a pattern such as `t*.png`, or a list of files.

    `interval` is in seconds. By default the times are the files' own. See `read_image` for the rest.
    """
    files = (
        frame_files(Path(path), evenly=interval is not None)
        if isinstance(path, str | PathLike)
        else list(map(Path, path))
    )
    if not files:
        raise InputError("the list of frames is empty.")
    with located(files[0]):
        first = read_pixels(files[0], select)
        size, values = pixel_size_of(first, pixel_size), _frames_in(first, channel, len(files) == 1)
        check_frames(len(files) * len(values))
        check_size((len(files), *values.shape))
    parts, stamps = [values], [first.calibration.times]
    for file in files[1:]:
        with located(file):
            parts.append(_frames_in(stored := read_pixels(file, select), channel, False))
            stamps.append(stored.calibration.times)
            if (parts[-1].shape[1:], parts[-1].dtype) != (values.shape[1:], values.dtype):
                raise InputError(
                    f"the frame is {parts[-1].dtype} of {parts[-1].shape[1:]}, but {files[0].name} is "
                    f"{values.dtype} of {values.shape[1:]}. All must be alike."
                )
    frames = np.concatenate(parts)
    times = np.concatenate([np.zeros(0) if own is None else own for own in stamps])
    if interval or len(times) != len(frames) or not np.all(np.diff(times) > 0):
        interval = interval or first.calibration.interval
        times = interval * np.arange(len(frames)) if interval else None  # type: ignore[assignment]
    return Image(
        frames, size, offset=offset, saturation=saturation, times=None if times is None else times - times[0]
    )


def _frames_in(stored: Stored, channel: int | str | None, is_alone: bool) -> np.ndarray:
    if is_alone:
        # ImageJ calls the frames of a plain stack slices, and tifffile calls them channels.
        return stored.channel(channel, stack_axis(stored, "T" if "T" in stored.axes else "IQZC"))
    return stored.channel(channel, "T") if "T" in stored.axes else stored.channel(channel)[None]


def frame_files(path: Path, *, evenly: bool, ignored: Collection[Path] = ()) -> list[Path]:
    """The files that `path` stands for, in the order of their numbers. With `evenly`, none may be missing."""
    if not path.is_dir() and (path.exists() or not glob.has_magic(path.name)):
        return [path]
    with located(path):
        candidates = path.iterdir() if path.is_dir() else path.parent.glob(path.name)
        skipped = {other.resolve() for other in ignored}
        files = sorted(
            file
            for file in candidates
            if file.suffix.lower() in SUFFIXES
            and not file.name.startswith(".")
            and file.resolve() not in skipped
        )
        if not files:
            raise InputError("there is no TIFF, PNG or JPEG file here.")
        parts = [_NUMBER.split(file.stem.lower()) for file in files]
        numbers = [tuple(map(float, each[1::2])) for each in parts]
        for file, each in zip(files, parts, strict=True):
            if each[::2] != parts[0][::2] or (len(each) == 1 < len(files)):
                raise InputError(
                    f"the order of {files[0].name} and {file.name} is unclear. Frames must differ in a number "
                    "only. Give a pattern such as frames/t*.tif, or a list of files."
                )
        ordered = sorted(zip(numbers, files, strict=True))
        _check_numbers(np.array([number for number, _ in ordered]), [file.name for _, file in ordered], evenly)
        return [file for _, file in ordered]


def _check_numbers(numbers: np.ndarray, names: list[str], evenly: bool) -> None:
    """The first number that changes counts the frames."""
    if len(names) < 2:
        return
    steps = np.diff(numbers, axis=0)
    counter = steps[:, np.argmax(steps.any(axis=0))]
    if (repeats := np.flatnonzero(counter == 0)).size:
        raise InputError(
            f"{names[repeats[0]]} and {names[repeats[0] + 1]} seem to be of several channels or series. "
            "Choose one with a pattern such as frames/t*_c1.tif."
        )
    if evenly and (gaps := np.flatnonzero(counter > 1.5 * counter.min())).size:
        raise InputError(
            f"frames seem to be missing between {names[gaps[0]]} and {names[gaps[0] + 1]}. "
            "Add them, or give times in place of the interval."
        )
