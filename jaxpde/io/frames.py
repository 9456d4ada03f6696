"""Series of frames: a stack, or numbered files."""

import glob
import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.io.formats import picture_format
from jaxpde.io.images import measured, pixel_size_of, stack_axis
from jaxpde.io.ome import full_path
from jaxpde.io.pixels import data_set_of, read_pixels
from jaxpde.io.stored import Selection, Stored
from jaxpde.io.timing import Stacks, stated_times
from jaxpde.problem.image import Image
from jaxpde.problem.limits import check_frames, check_size

_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg")
_SAME_SIZE = 1e-3  # relative, as programs round a pixel size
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
    own_times: bool = True,
) -> Image:
    """Read a TIFF stack, a folder of numbered frames, a pattern such as `t*.png`, or a list of files.

    - `path`: any of those.
    - `interval`: in seconds. By default the times are the files' own, and faulty ones are refused.
    - `own_times`: false leaves those unread, for frames whose times you give later.
    - `pixel_size`, `channel`, `select`, `offset`, `saturation`: as for `read_image`.

    For example:

        read_frames("bleach/t*.png", pixel_size=0.2, interval=0.5)
    """
    is_listed = not isinstance(path, str | PathLike)
    files = frame_files(Path(path), evenly=False) if isinstance(path, str | PathLike) else list(map(Path, path))
    if not files:
        raise InputError("the list of frames is empty.")
    stacks = _read_stacks(files, channel, select)
    with located(files[0]):
        size = pixel_size_of(stacks[0][1], pixel_size)
    if pixel_size is None:
        _check_pixel_sizes(stacks, size)
    with located(files[0]):
        values, clipped_at = measured([stack for _, stack in stacks], offset)
    times = stated_times(stacks) if own_times and not interval else None
    is_evenly_timed = bool(interval) or (times is not None and stacks[0][1].stamps is None)
    if is_evenly_timed and not is_listed:
        with located(path):
            _check_numbers([file for file, _ in stacks], evenly=True)
    saturation = clipped_at if saturation is None else saturation
    return Image(values, size, offset=offset, saturation=saturation, interval=interval, times=times)


def _read_stacks(files: list[Path], channel: int | str | None, select: Selection) -> Stacks:
    """Each file's frames along its first axis. Linked files are read once, through the first of them."""
    named = {full_path(file) for file in files}
    stacks: list[tuple[Path, Stored]] = []
    linked: set[Path] = set()
    frames = 0
    for file in files:
        if full_path(file) in linked:
            continue
        with located(file):
            stored = read_pixels(file, select)
            data_set = data_set_of(file) if len(named) > 1 else set()
            if len(data_set & named) > 1:
                _check_named_together(stored, data_set, named, select)
                linked |= data_set
            stack = _frames_in(stored, channel, is_alone=len(files) == 1 or named <= linked)
            if stacks:
                _check_alike(stack, *stacks[0])
            frames += len(stack.pixels)
            # Judged by the first file, too many are refused before the rest are read.
            expected = frames if stacks or linked else frames * len(files)
            check_frames(expected)
            check_size((expected, *stack.pixels.shape[1:]))
        stacks.append((file, stack))
    return stacks


def _check_named_together(stored: Stored, data_set: set[Path], named: set[Path], select: Selection) -> None:
    """Several files of a data set stand for one series of it, and must be the whole of that."""
    is_chosen = "series" in map(str.lower, select or {})
    if not is_chosen and (others := sorted((data_set & named) - set(stored.files))):
        raise InputError(
            f"{others[0].name} is another series of the same data set, such as another position. "
            "Name one file, or choose with select = { series = 0 }."
        )
    if left_out := [file for file in stored.files if file not in named and picture_format(file)]:
        raise InputError(
            f"the file is linked to {left_out[0].name}, which is not among those named. "
            "Name all files of the data set, or any one of them."
        )


def _frames_in(stored: Stored, channel: int | str | None, *, is_alone: bool) -> Stored:
    if "T" in stored.axes:
        return stored.channel(channel, "T")
    if is_alone:
        # ImageJ calls the frames of a plain stack slices, and tifffile calls them channels.
        return stored.channel(channel, stack_axis(stored, "IQZC"))
    return stored.channel(channel).rearranged(lambda array: array[None], "TYX")


def _check_alike(stack: Stored, first_file: Path, first: Stored) -> None:
    own, expected = (f"{each.pixels.dtype} of {each.pixels.shape[1:]}" for each in (stack, first))
    if own != expected:
        raise InputError(f"the frame is {own}, but {first_file.name} is {expected}. All must be alike.")


def _check_pixel_sizes(stacks: Stacks, expected: float | Sequence[float]) -> None:
    for file, stack in stacks[1:]:
        with located(file):
            size = pixel_size_of(stack, None)
            if not np.allclose(size, expected, rtol=_SAME_SIZE, atol=0):
                own, first = (" × ".join(f"{side:g}" for side in np.ravel(each)) for each in (size, expected))
                raise InputError(
                    f"the pixels measure {own} µm, but those of {stacks[0][0].name} {first} µm. "
                    "If one of them is wrong, give pixel_size."
                )


def frame_files(path: Path, *, evenly: bool, ignored: Collection[Path] = ()) -> list[Path]:
    """The files that `path` stands for, in the order of their numbers. With `evenly`, none may be missing."""
    if not path.is_dir() and (path.exists() or not glob.has_magic(path.name)):
        return [path]
    with located(path):
        candidates = path.iterdir() if path.is_dir() else path.parent.glob(path.name)
        skipped = {other.resolve() for other in ignored}
        files = _pictures(
            sorted(
                file for file in candidates if not file.name.startswith(".") and file.resolve() not in skipped
            )
        )
        if not files:
            raise InputError("there is no TIFF, PNG or JPEG file here.")
    if data_set_of(files[0]) >= set(map(full_path, files)):
        return files  # their metadata give the order
    with located(path):
        for file in files:
            if _words(file) != _words(files[0]) or (len(files) > 1 and not _numbers(file)):
                raise InputError(
                    f"the order of {files[0].name} and {file.name} is unclear. Frames must differ in a number "
                    "only. Give a pattern such as frames/t*.tif, or a list of files."
                )
        files.sort(key=_numbers)
        _check_numbers(files, evenly=evenly)
        return files


def _pictures(files: list[Path]) -> list[Path]:
    """Beside files with a picture's suffix, others count only if they are named like them."""
    usual = [file for file in files if file.suffix.lower() in _SUFFIXES]
    others = [file for file in files if file.suffix.lower() not in _SUFFIXES and file.is_file()]
    if usual:
        others = [file for file in others if _words(file) == _words(usual[0])]
    return usual + [file for file in others if picture_format(file)]


def _name_parts(file: Path) -> list[str]:
    """Words and numbers in turn. A suffix such as .001 is one of the numbers."""
    return _NUMBER.split((file.name if file.suffix[1:].isdigit() else file.stem).lower())


def _words(file: Path) -> list[str]:
    return _name_parts(file)[::2]


def _numbers(file: Path) -> list[float]:
    return [float(number) for number in _name_parts(file)[1::2]]


def _check_numbers(files: list[Path], *, evenly: bool) -> None:
    """The first number that changes counts the frames."""
    if len(files) < 2:
        return
    names = [file.name for file in files]
    steps = np.diff([_numbers(file) for file in files], axis=0)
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
