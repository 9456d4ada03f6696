"""What later frames show to be no cells in the first: dim places that stay as they are, and fixed specks.

The `later` frames are in order, and at the same `places`. They may hold NaN.
"""

from collections.abc import Sequence

import numpy as np

from jaxpde.models.invasion.smoothing import Places

DIM = 0.25  # of the contrast

_UNDER_WAY = 0.25  # of the whole change, by when any cells should have shown themselves
_BY_NOISE = 3.0  # standard deviations of a change
_FLICKER = 0.35  # of the light of a speck
_GROWTH_BY_THE_END, _GROWTH_ON_THE_WAY = 2.0, 5.0
_ROUNDING = 1e-4  # of the highest level
_FEWEST = 8  # places


def empty_region(places: Places, first: np.ndarray, later: Sequence[np.ndarray]) -> np.ndarray:
    """A mask. Whatever is seen there, be it grain or uneven light, is what cells must stand out from."""
    is_known, excess = places.is_known, _excess(places, first)
    is_dim = is_known & (excess <= DIM * excess[is_known].max())
    changes = [places.blurred(np.nan_to_num(frame - first), _width(places)) for frame in later]
    sizes = np.array([np.abs(change[is_known]).sum() for change in changes])
    reference = int(np.argmax(sizes >= _UNDER_WAY * sizes.max()))
    # Where it is dim, cells only come. So what falls there is noise.
    falls = changes[reference][is_dim & (changes[reference] < 0)]
    noise = np.sqrt(np.mean(falls**2)) if falls.size else 0.0
    empty = is_dim & (np.abs(changes[reference]) <= _BY_NOISE * noise) & ~np.isnan(later[reference])
    empty &= _bright_patches(places, first) == 0
    return empty if empty.sum() >= _FEWEST else np.zeros(first.shape, bool)


def stays_empty(
    places: Places, first: np.ndarray, later: Sequence[np.ndarray], cells: np.ndarray, variance: float
) -> bool:
    """Whether the places farthest from the `cells` stay as they are, while those multiply.

    `variance` is that of one value there. Any cells among them would have multiplied at least as much.
    """
    is_known, is_occupied = places.is_known, cells > DIM * cells.max() / 4
    count = max(_FEWEST, np.sum(is_known & ~is_occupied) // 10)
    if not is_occupied.any() or np.sum(is_known & ~is_occupied) < count:
        return False
    distance = places.nearest(is_occupied)[0]
    is_far = is_known & (distance >= np.sort(distance[is_known])[-count])
    allowed = _BY_NOISE * np.sqrt(2 * variance / is_far.sum()) + _ROUNDING * cells.max()
    for frame in later:
        change = np.nan_to_num(frame - first)
        growth = 1 + change[is_known].sum() / cells[is_known].sum()
        is_unchanged = change[is_far].mean() <= allowed and not np.isnan(frame[is_far]).all()
        if is_unchanged and growth >= (_GROWTH_BY_THE_END if frame is later[-1] else _GROWTH_ON_THE_WAY):
            return True
    return False


def debris_in(places: Places, first: np.ndarray, later: Sequence[np.ndarray]) -> np.ndarray:
    """A mask of the bright patches whose outline stays in every frame. That of cells blurs, or moves on."""
    patches = _bright_patches(places, first)

    def detail(frame: np.ndarray) -> np.ndarray:
        frame = np.nan_to_num(np.where(np.isnan(frame), first, frame))
        return frame - places.blurred(frame, _width(places))

    own = detail(first)
    power, *kept = (np.bincount(patches.ravel(), (own * detail(frame)).ravel()) for frame in (first, *later))
    debris = np.all(np.abs(np.array(kept) - power) < _FLICKER * power, axis=0)[patches] & (patches > 0)
    if 2 * debris.sum() > np.count_nonzero(patches):  # the cells have hardly moved either
        return np.zeros(first.shape, bool)
    return debris


def _width(places: Places) -> float:
    return float(places.widths[min(places.is_known.ndim, places.widths.size - 1)])


def _excess(places: Places, first: np.ndarray) -> np.ndarray:
    level = places.blurred(first, _width(places))
    return level - level[places.is_known].min()


def _bright_patches(places: Places, first: np.ndarray) -> np.ndarray:
    """A label image of them, each with a margin."""
    from scipy import ndimage

    is_known, excess = places.is_known, _excess(places, first)
    least = DIM * excess[is_known].max()
    floor = np.median(first[is_known & (excess <= least)])
    is_bright = is_known & (places.blurred(first, places.widths[0]) - floor > least)
    return ndimage.label(ndimage.binary_dilation(is_bright, iterations=2) & is_known)[0]
