"""The grey level at which a camera clipped, as its pixels show it."""

import numpy as np

_FEWEST_BITS = 6
_FEWEST_LEVELS = 16  # in anything but a drawing
_NEIGHBOURS = 4  # the levels below the brightest that it is compared with
_SIGNED_ZERO = 2**15  # where unsigned files keep the zero of signed data
_CLEAR_PILE = 10  # pixels


def clipping_level(values: np.ndarray, offset: float) -> float:
    """The brightest level if pixels were clipped to it, and otherwise infinity.

    Without clipping, a histogram falls towards its end. A slight pile-up there counts at a camera's full scale.
    At any other level it takes a clear one, and noise to tell it from a plateau in a computed picture.
    """
    brightest = np.fmax.reduce(values, axis=None)
    if values.dtype.kind != "f" and brightest == np.iinfo(values.dtype).max:
        return float(brightest)
    top, at_top = float(brightest), int(np.count_nonzero(values == brightest))
    if at_top < 2 or not np.isfinite(top):
        return np.inf
    is_whole = values.dtype.kind != "f" or np.array_equal(values, np.round(values), equal_nan=True)
    if is_whole:  # most images are decided here, without sorting their pixels
        if not _is_piled_up(at_top, int(np.count_nonzero(values >= top - _NEIGHBOURS)) - at_top):
            return np.inf
        if _is_full_scale(top):
            return top
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(levels) < _FEWEST_LEVELS:
        return np.inf
    just_below = counts[-1 - _NEIGHBOURS : -1].sum()
    if is_whole and any(_ends_at_full_scale(levels.astype(float) - zero) for zero in (0, offset, _SIGNED_ZERO)):
        return top if _is_piled_up(at_top, just_below) else np.inf
    return top if at_top > _CLEAR_PILE + just_below and _is_noisy(values[values < top]) else np.inf


def _is_piled_up(at_top: int, just_below: int) -> bool:
    return at_top > 1 + just_below / 2


def _is_full_scale(level: float) -> bool:
    return level + 1 >= 2**_FEWEST_BITS and np.log2(level + 1).is_integer()


def _ends_at_full_scale(levels: np.ndarray) -> bool:
    """Once the bits are shifted back to the right, as 12 are that were stored in the upper part of 16."""
    while not np.any(levels % 2):
        levels = levels / 2
    return _is_full_scale(levels[-1])


def _is_noisy(pixels: np.ndarray) -> bool:
    """Pure noise turns up or down at two pixels of three, and a smooth picture hardly ever."""
    rises, falls = pixels[1:] > pixels[:-1], pixels[1:] < pixels[:-1]
    turns = (rises[1:] & falls[:-1]) | (falls[1:] & rises[:-1])
    return bool(turns.mean() > 1 / 4)
