"""ImageJ's outlines, filled as ImageJ fills them."""

import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from jaxpde.errors import InputError, unknown

if TYPE_CHECKING:
    from roifile import ImagejRoi

_AREAS = ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED")
# A composite outline is a list of these steps, each followed by as many points as its number says.
_MOVE, _LINE, _QUADRATIC, _CUBIC, _CLOSE = range(5)
_LARGEST_OUTLINE = 2**26  # in bytes
_FLATNESS = 0.01  # in pixels: how far ImageJ lets a chord stray from its curve
_NUDGE = 1e-8  # to the right, so that rounding does not decide for a centre that lies on an edge
_ARC_HANDLE = 4 / 3 * (np.sqrt(2) - 1)  # of the cubic curve that stands for a quarter of a unit circle
_SPLINE_OVERLAP = 7  # the nodes by which ImageJ continues a spline at each end, to close it smoothly


def read_outlines(path: Path, name: str | None) -> list["ImagejRoi"]:
    """All outlines in a .roi or .zip file, or those called `name`."""
    try:
        entries = _entries(path)
    except Exception as error:  # damaged files raise errors of every type
        raise InputError(f"the file does not hold ImageJ outlines ({error}).") from error
    if not entries:
        raise InputError("the file does not hold ImageJ outlines. Save them from the ROI Manager.")
    outlines = [outline for _, outline in entries]
    if name is not None:
        # The ROI Manager shows the name of the entry, which need not be the one in the outline.
        named = [entries, [(outline.name, outline) for outline in outlines]]
        wanted = name.strip().removesuffix(".roi")
        matches = (
            [outline for own, outline in pairs if spelling(own) == spelling(wanted)]
            for spelling in (str, str.lower)
            for pairs in named
        )
        if not (outlines := next(filter(None, matches), [])):
            raise unknown("outline", name, [own for own, _ in entries])
    for each in outlines:
        if each.roitype.name not in _AREAS:
            raise InputError(f"{each.name!r} is a line or a point, and encloses nothing. Name an area.")
    return outlines


def _entries(path: Path) -> list[tuple[str, "ImagejRoi"]]:
    """Each outline with the name of its file. A set that was packed by hand may hold other files too."""
    from roifile import ImagejRoi

    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return [(path.stem, ImagejRoi.frombytes(file.read(_LARGEST_OUTLINE)))]
    entries = []
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = PurePosixPath(member.filename)
            if name.suffix.lower() == ".roi" and not name.name.startswith("._"):
                with archive.open(member) as packed:
                    entries.append((name.stem, ImagejRoi.frombytes(packed.read(_LARGEST_OUTLINE))))
    return entries


def filled(outline: "ImagejRoi", shape: Sequence[int]) -> np.ndarray:
    """The pixels of an image that the outline encloses."""
    rows, columns = (np.arange(cells) + 0.5 for cells in shape)
    if outline.roitype.name == "OVAL":
        left, top, width, height = _box(outline)
        across = (columns - left - width / 2) ** 2 / (width / 2) ** 2
        down = (rows - top - height / 2) ** 2 / (height / 2) ** 2
        return down[:, None] + across <= 1
    # A pixel is inside if an odd number of edges cross its row to the left of its centre.
    is_crossed = np.zeros((len(rows), len(columns) + 1), bool)
    for corners in _polygons(outline):
        (x, y), (next_x, next_y) = corners.T, np.roll(corners, -1, axis=0).T
        row, edge = np.nonzero((y < rows[:, None]) != (next_y < rows[:, None]))
        place = x[edge] + (rows[row] - y[edge]) * (next_x - x)[edge] / (next_y - y)[edge]
        np.logical_xor.at(is_crossed, (row, np.searchsorted(columns, place + _NUDGE)), True)
    return np.logical_xor.accumulate(is_crossed, axis=1)[:, :-1]


def _box(outline: "ImagejRoi") -> tuple[int, int, int, int]:
    """The left, top, width and height of a rectangle or an oval, which ImageJ fills on whole pixels."""
    if outline.subpixelrect:
        return int(outline.xd), int(outline.yd), int(np.ceil(outline.widthd)), int(np.ceil(outline.heightd))
    return outline.left, outline.top, outline.right - outline.left, outline.bottom - outline.top


def _polygons(outline: "ImagejRoi") -> list[np.ndarray]:
    from roifile import ROI_OPTIONS

    if outline.multi_coordinates is not None:
        return _composite(outline.multi_coordinates.astype(float))
    if outline.roitype.name == "RECT":
        return [_rectangle(*_box(outline), outline.rounded_rect_arc_size)]
    corners = np.asarray(outline.coordinates(), float)
    return [_spline(corners) if outline.options & ROI_OPTIONS.SPLINE_FIT else _in_single_precision(corners)]


def _in_single_precision(corners: np.ndarray) -> np.ndarray:
    """As ImageJ keeps corners, measured from their box. This decides for a pixel whose centre is on an edge."""
    origin = corners.min(axis=0)
    return origin + (corners - origin).astype(np.float32)


def _composite(steps: np.ndarray) -> list[np.ndarray]:
    polygons: list[list[np.ndarray]] = []
    place = 0
    while place < len(steps):
        kind = int(steps[place])
        count = {_MOVE: 1, _LINE: 1, _QUADRATIC: 2, _CUBIC: 3, _CLOSE: 0}.get(kind)
        if count is None or place + 2 * count >= len(steps) or (kind != _MOVE and not polygons):
            raise InputError("a composite outline is damaged. Save it again.")
        points = steps[place + 1 : place + 1 + 2 * count].reshape(count, 2)
        place += 1 + 2 * count
        if kind == _MOVE:
            polygons.append([points[0]])
        elif kind == _LINE:
            polygons[-1].append(points[0])
        elif kind == _CLOSE:
            polygons[-1].append(polygons[-1][0])
        else:
            polygons[-1] += _chords(np.vstack([polygons[-1][-1], points]))
    return [_in_single_precision(np.array(corners)) for corners in polygons]


def _rectangle(left: int, top: int, width: int, height: int, corner_diameter: int) -> np.ndarray:
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], float) + np.array([left, top])
    if not (corner_diameter and width and height):
        return corners
    radii = np.minimum(corner_diameter, (width, height)) / 2
    points = []
    for before, corner, after in zip(np.roll(corners, 1, 0), corners, np.roll(corners, -1, 0), strict=True):
        back, forth = np.sign(before - corner) * radii, np.sign(after - corner) * radii
        arc = corner + np.array([back, (1 - _ARC_HANDLE) * back, (1 - _ARC_HANDLE) * forth, forth])
        points += [arc[0], *_chords(arc)]
    return np.array(points)


def _chords(controls: np.ndarray, halvings: int = 10) -> list[np.ndarray]:
    """The ends of the straight pieces of a Bézier curve, which is halved until each piece is flat."""
    chord, handles = controls[-1] - controls[0], controls[1:-1] - controls[0]
    nearest = np.clip(handles @ chord / (chord @ chord or 1), 0, 1)[:, None] * chord
    if not halvings or np.linalg.norm(handles - nearest, axis=1).max() < _FLATNESS:
        return [controls[-1]]
    levels = [controls]
    while len(levels[-1]) > 1:
        levels.append((levels[-1][:-1] + levels[-1][1:]) / 2)
    first, second = np.array([each[0] for each in levels]), np.array([each[-1] for each in levels[::-1]])
    return _chords(first, halvings - 1) + _chords(second, halvings - 1)


def _spline(nodes: np.ndarray) -> np.ndarray:
    """ImageJ's closed spline: nodes are the root of their distance apart, with a corner every 2 pixels."""
    from scipy.interpolate import CubicSpline

    overlap = min(_SPLINE_OVERLAP, len(nodes))
    continued = nodes[np.arange(-overlap, len(nodes) + overlap + 1) % len(nodes)]
    distances = np.linalg.norm(np.diff(continued, axis=0), axis=1)
    knots = np.cumsum([0, *np.maximum(np.sqrt(distances), 1e-3)])  # a repeated node needs a knot of its own
    corners = max(100, int(distances[overlap:-overlap].sum() / 2))
    once_round = np.linspace(knots[overlap], knots[-overlap - 1], corners)
    return CubicSpline(knots, continued, bc_type="natural")(once_round)
