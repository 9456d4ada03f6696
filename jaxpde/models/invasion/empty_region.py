"""The part of a first frame that later frames show to be empty: it is dim, and stays as it is.

Whatever is seen there is no cells, be it grain, uneven light or debris. So it tells what cells must stand out from.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxpde.models.invasion.smoothing import Places

DIM = 0.25  # of the contrast

_UNDER_WAY = 0.25  # of the whole change, by when any cells should have shown themselves
_BY_NOISE = 3.0  # standard deviations of a change
_FLICKER = 0.2  # of the light of a speck
_FEWEST = 8  # places


class EmptyRegion(NamedTuple):
    """Masks of its `clear` part, and of the bright specks in it."""

    clear: np.ndarray
    debris: np.ndarray


def empty_region(places: Places, first: np.ndarray, later: Sequence[np.ndarray]) -> EmptyRegion:
    """The `later` frames are in order, and at the same `places`. They may hold NaN."""
    from scipy import ndimage

    is_known, nowhere = places.is_known, np.zeros(first.shape, bool)
    width = places.widths[min(first.ndim, places.widths.size - 1)]
    level = places.blurred(first, width)
    excess = level - level[is_known].min()
    is_dim = is_known & (excess <= DIM * excess[is_known].max())

    changes = [places.blurred(np.nan_to_num(frame - first), width) for frame in later]
    sizes = np.array([np.abs(change[is_known]).sum() for change in changes])
    reference = int(np.argmax(sizes >= _UNDER_WAY * sizes.max()))
    change = changes[reference]
    # Where it is dim, cells only come. So what falls there is noise.
    falls = change[is_dim & (change < 0)]
    noise = _BY_NOISE * np.sqrt(np.mean(falls**2)) if falls.size else 0.0
    is_still = (np.abs(change) <= noise) & ~np.isnan(later[reference])
    if np.sum(is_dim & is_still) < _FEWEST:
        return EmptyRegion(nowhere, nowhere)

    # Cells that are crowded stay as they are too, but the edge of their patch moves.
    typical = np.median(first[is_dim & is_still])
    is_bright = is_known & (places.blurred(first, places.widths[0]) - typical > DIM * excess[is_known].max())
    patches = ndimage.label(ndimage.binary_dilation(is_bright, iterations=2) & is_known)[0]
    moves = np.abs(change) > 2 * noise + _FLICKER * excess
    debris = (patches > 0) & ~np.isin(patches, patches[moves])
    if debris.sum() > np.sum(patches > 0) / 2:
        debris = nowhere  # nothing moves much
    clear = is_dim & is_still & (patches == 0)
    return EmptyRegion(clear if clear.sum() >= _FEWEST else nowhere, debris)
