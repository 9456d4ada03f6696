"""One series of a TIFF file, or of the linked files that it is one of."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpde.errors import InputError
from jaxpde.io.calibration import Calibration, tagged_calibration
from jaxpde.io.grey_levels import INVERTED_GREYS, calibration_function
from jaxpde.io.ome import DataSet, OmeImage, full_path, lost_file
from jaxpde.io.stored import Stored, check_place
from jaxpde.problem.limits import check_frames, check_memory, check_size

_MICRO_MANAGER_TAG = 51123
_THUMBNAIL = 1 / 4  # of the first series' area, at most
# A frame saved on its own often keeps the header of its stack, and missing planes are refused here.
_NO_NEWS = ("ImageJ series metadata invalid", "Missing data are zeroed")


class Series(NamedTuple):
    """The header of what is to be read, while its file is open."""

    tiff: Any
    parts: list[Any]  # tifffile's series: one, or one for each frame if they were appended one at a time
    files: tuple[Path, ...]
    ome: OmeImage | None = None
    remark: str = ""  # why the file's OME metadata are of no use

    @property
    def axes(self) -> str:
        first = self.parts[0]
        # tifffile takes a stack of three or four frames for the planes of one colour image.
        return "I" + ("QYX" if first.axes == "SYX" and self.tiff.is_shaped else first.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.parts), *self.parts[0].shape)


@contextmanager
def open_series(path: Path, chosen: int | None) -> Iterator[Series]:
    import tifffile

    logging.getLogger("tifffile").addFilter(_is_news)
    # Left to itself, tifffile would follow OME's links, and put zeros in the place of a lost file.
    with tifffile.TiffFile(path) as tiff:
        if not tiff.is_ome:
            yield _without_ome(path, tiff, chosen, None)
            return
        data_set = DataSet(path, tiff.ome_metadata or "")
        image = _ome_image(data_set, chosen, tiff)
    if image:
        first, xml = data_set.alone(image)
        with tifffile.TiffFile(first, omexml=xml, is_mmstack=False, is_shaped=False) as tiff:
            if tiff.series[0].kind == "ome":
                files = (data_set.path, data_set.metadata_file or data_set.path, *image.links)
                yield Series(tiff, tiff.series[:1], tuple(dict.fromkeys(files)), image)
                return
    with tifffile.TiffFile(path, is_ome=False) as tiff:
        yield _without_ome(path, tiff, chosen, data_set)


def _without_ome(path: Path, tiff: Any, chosen: int | None, unused: DataSet | None) -> Series:
    parts = _plain_series(tiff, chosen)
    is_linked = parts[0].kind in ("mmstack", "ndtiff")
    pages = [page for page in parts[0] if page is not None] if is_linked else []
    files = (full_path(path), *(full_path(Path(page.parent.filehandle.path)) for page in pages))
    return Series(tiff, parts, tuple(dict.fromkeys(files)), remark=_why_unused(unused))


def data_set_files(path: Path) -> set[Path]:
    """The files of all series that a TIFF file's OME metadata name."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        return DataSet(path, tiff.ome_metadata or "").files if tiff.is_ome else set()


def _is_news(record: logging.LogRecord) -> bool:
    return not any(text in record.getMessage() for text in _NO_NEWS)


def _ome_image(data_set: DataSet, chosen: int | None, tiff: Any) -> OmeImage | None:
    """The series chosen, or the only one with planes in this file."""
    images = data_set.images
    if not images:
        # Nothing else tells frames from channels, except in a file that describes itself to ImageJ too.
        if data_set.metadata_file and tiff.pages.is_multipage and not (tiff.is_imagej or tiff.is_mmstack):
            raise lost_file(data_set.metadata_file.name)
        return None
    own = [image for image in images if data_set.path in image.links]
    if tiff.is_mmstack and not own:
        return None  # renamed, but each page states the same size and time
    if chosen is not None:
        check_place("series", chosen, len(images))
        return images[chosen]
    own = own or images
    if _count_pictures([image.size("X") * image.size("Y") for image in own]) > 1:
        raise _several_series(len(images))
    return own[0]


def _plain_series(tiff: Any, chosen: int | None) -> list[Any]:
    every = tiff.series
    if "R" in every[0].axes:
        return every[:1]  # Micro-Manager's positions are an axis, on which the choice is made later
    if chosen is not None:
        check_place("series", chosen, len(every))
        return [every[chosen]]
    alike = [each for each in every if each.shape == every[0].shape]
    if _count_pictures([each.keyframe.size for each in every]) > len(alike):
        raise _several_series(len(every))
    return alike


def _count_pictures(areas: list[int]) -> int:
    return sum(area > _THUMBNAIL * areas[0] for area in areas)


def _several_series(count: int) -> InputError:
    return InputError(f"the file holds {count} series of images. Choose one with select = {{ series = 0 }}.")


def _why_unused(data_set: DataSet | None) -> str:
    if data_set is None:
        return ""
    if data_set.metadata_file and not data_set.images:
        return f"its metadata are in {data_set.metadata_file.name}, which is missing"
    return "its OME metadata describe other pixels"


def read_series(series: Series, fitted_axes: str) -> Stored:
    """Decode the pixels, if the header allows it. All values along the `fitted_axes` must fit in memory."""
    import tifffile

    axes, lengths = series.axes, list(zip(series.axes, series.shape, strict=True))
    check_size(series.shape)
    check_frames(max(length for axis, length in lengths if axis not in "YX"))
    check_memory(math.prod(length for axis, length in lengths if axis in fitted_axes))
    _check_complete(series)
    page = series.parts[0].keyframe
    calibration, stamps = _calibration_and_stamps(series)
    if stamps is not None:
        stamps = stamps.reshape([1 if axis in "YXS" else length for axis, length in lengths])
    pixels = np.stack([each.asarray() for each in series.parts])
    stored = Stored(
        pixels,
        axes,
        calibration,
        stamps=stamps,
        is_lossy=page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG),
        files=series.files,
    )
    stored = _with_meaning(_without_alpha(stored, page), page, series.tiff.imagej_metadata)
    return _squeezed(stored)


def _check_complete(series: Series) -> None:
    first = series.parts[0]
    if first.kind not in ("ome", "mmstack", "ndtiff"):
        return
    if missing := [number for number, page in enumerate(first, start=1) if page is None or not page.offset]:
        cause = f", and {series.remark}" if series.remark else ""
        raise InputError(
            f"{len(missing)} of the {len(first)} planes are missing, first number {missing[0]}{cause}. "
            "Copy the data set again, or save the planes that were acquired as a stack of their own."
        )


def _calibration_and_stamps(series: Series) -> tuple[Calibration, np.ndarray | None]:
    """Both come from one source: OME's metadata, or else Micro-Manager's, or else ImageJ's and the tags."""
    first, imagej = series.parts[0], series.tiff.imagej_metadata
    if series.ome:
        return series.ome.calibration, series.ome.stamps(len(first))
    if series.remark and not imagej:
        return Calibration(remark=series.remark), None
    tagged = tagged_calibration(first.keyframe, imagej or {})
    if first.kind not in ("mmstack", "ndtiff") or _MICRO_MANAGER_TAG not in first.keyframe.tags:
        return tagged, None
    notes = [_micro_manager_notes(page) for page in first]
    size = float(notes[0].get("PixelSizeUm", notes[0].get("PixelSize_um", np.nan)))
    stamps = np.array([float(each.get("ElapsedTime-ms", np.nan)) for each in notes]) / 1000
    return tagged._replace(pixel_size=(size, size) if size > 0 else None), stamps


def _micro_manager_notes(page: Any) -> dict[str, Any]:
    handle = page.parent.filehandle
    was_closed = handle.closed
    handle.open()
    try:
        return page.aspage().tags.valueof(_MICRO_MANAGER_TAG, {})
    finally:
        if was_closed:
            handle.close()


def _without_alpha(stored: Stored, page: Any) -> Stored:
    """A further sample is a channel, unless the file calls it alpha or it only pads a colour."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    if "S" not in stored.axes:
        return stored
    axis = stored.axes.index("S")
    others, last = np.split(stored.pixels, [-1], axis)
    if page.extrasamples and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED:
        return stored._replace(pixels=others, opacity=last)
    if page.photometric == PHOTOMETRIC.RGB and stored.length("S") == 4 and last.min() == last.max():
        return stored._replace(pixels=others)
    return stored


def _with_meaning(stored: Stored, page: Any, imagej: dict[str, Any] | None) -> Stored:
    """With what the levels stand for. To ImageJ a palette or WhiteIsZero is only a lookup table."""
    from tifffile import PHOTOMETRIC

    dtype, is_inverted = stored.pixels.dtype, page.photometric == PHOTOMETRIC.MINISWHITE
    has_palette = page.photometric == PHOTOMETRIC.PALETTE and dtype in (np.uint8, bool)
    palette = np.transpose(np.asarray(page.colormap)) >> 8 if has_palette else None
    # tifffile calls every array of booleans WhiteIsZero, and stores it as it is.
    is_array = dtype.kind == "b" and page.software == "tifffile.py"
    if not imagej:
        black = 2**page.bitspersample - 1 if is_inverted and dtype.kind in "bu" and not is_array else None
        return stored._replace(palette=palette, black=black)
    if dtype not in (np.uint8, np.uint16) or page.photometric == PHOTOMETRIC.RGB:
        return stored
    is_inverted |= palette is not None and np.array_equal(palette, INVERTED_GREYS)
    return stored._replace(function=calibration_function(imagej, is_inverted=is_inverted))


def _squeezed(stored: Stored) -> Stored:
    """With Y and X last, and no other axis of length 1."""
    order = sorted(range(len(stored.axes)), key=lambda place: "YX".find(stored.axes[place]))
    long = [place for place in order if stored.axes[place] in "YX" or stored.pixels.shape[place] > 1]
    shape = [stored.pixels.shape[place] for place in long]
    axes = "".join(stored.axes[place] for place in long)
    return stored.rearranged(lambda array: array.transpose(order).reshape(shape), axes)
