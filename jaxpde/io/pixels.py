"""The pixels and the calibration in a TIFF, PNG or JPEG file, or in one of NumPy's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.formats import picture_format
from jaxpde.io.numpy_files import NUMPY_SUFFIXES, read_array
from jaxpde.io.ome import full_path
from jaxpde.io.stored import SELECTABLE, Selection, Stored
from jaxpde.io.tiff import data_set_files, open_series, read_series
from jaxpde.problem.limits import check_memory, check_size


def read_pixels(path: Path, select: Selection = None, *, volume: str = "", are_labels: bool = False) -> Stored:
    """`volume` has the letters of the axes whose planes would be fitted together."""
    choices, kind = _choices(select), picture_format(path)
    if path.suffix.lower() in NUMPY_SUFFIXES:
        with _decoding("NumPy"):
            return read_array(path).selected(choices)
    if kind is None:
        raise InputError("the file is not a readable TIFF, PNG or JPEG image. Save it as one of them.")
    with _decoding(kind):
        if kind == "TIFF":
            selected = "".join(SELECTABLE[name] for name in choices)
            with open_series(path, choices.get("series")) as series:
                stored = read_series(series, "YX" + "".join(axis for axis in volume if axis not in selected))
            if "R" not in stored.axes:
                choices.pop("series", None)
        else:
            stored = _read_picture(path, is_png=kind == "PNG")
    stored = stored._replace(pixels=stored.pixels.astype(np.uint8)) if stored.pixels.dtype == bool else stored
    return stored.selected(choices).coloured(are_labels=are_labels)


def linked_files(paths: Iterable[Path], select: Selection = None) -> list[Path]:
    """All files that reading these ones opens, as full paths."""
    found: dict[Path, None] = {}
    for path in paths:
        with located(path):
            if full_path(path) not in found and picture_format(path) == "TIFF":
                with _decoding("TIFF"), open_series(path, _choices(select).get("series")) as series:
                    found |= dict.fromkeys(series.files)
    return list(found)


def data_set_of(path: Path) -> set[Path]:
    """The full paths of all files in the OME data set that this one belongs to, if any."""
    with located(path), _decoding("TIFF"):
        return data_set_files(path) if path.is_file() and picture_format(path) == "TIFF" else set()


def _choices(select: Selection) -> dict[str, int]:
    choices = {name.lower(): place for name, place in (select or {}).items()}
    if strangers := sorted(choices.keys() - SELECTABLE.keys()):
        raise unknown("axis to select", strangers[0], SELECTABLE)
    return choices


@contextmanager
def _decoding(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # decoders raise errors of every type on damaged files
        raise InputError(f"the file is not a readable {kind} image ({error}).") from error


def _read_picture(path: Path, *, is_png: bool) -> Stored:
    import imagecodecs
    from PIL import JpegImagePlugin, PngImagePlugin

    # Not `Image.open`, whose own limit on the size would come before ours.
    with (PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile)(path) as picture:
        check_size((*picture.size, len(picture.getbands())))
        check_memory(picture.width * picture.height)
        if getattr(picture, "n_frames", 1) > 1:
            raise InputError(
                "the picture is an animation. Save its frames as a TIFF stack, or as numbered files."
            )
        is_transparent = picture.has_transparency_data
        if picture.mode == "P":
            palette = np.reshape(picture.getpalette() or [], (-1, 3))
            opacity = np.asarray(picture.convert("RGBA"))[..., -1] if is_transparent else None
            return Stored(np.asarray(picture), "YX", palette=palette, opacity=opacity)
        # Pillow would cut 16-bit colour to 8 bits, and give no alpha for a colour that is named transparent.
        is_beyond_pillow = is_png and (picture.mode == "RGB" or is_transparent)
        pixels = imagecodecs.png_decode(path.read_bytes()) if is_beyond_pillow else np.asarray(picture)
    if pixels.ndim == 2:
        return Stored(pixels, "YX", is_lossy=not is_png)
    samples = np.moveaxis(pixels, -1, 0)
    if is_transparent:
        return Stored(samples[:-1], "SYX", opacity=samples[-1])
    return Stored(samples, "SYX", is_lossy=not is_png)
