"""Taking the noise out of the first frame.

Noise in the initial state would be predicted to blur away, or to stay if it is immobile. A fit would then
favour whichever kinetics hide it best. With the Wiener estimate in its place, the fit is unbiased.
"""

import numpy as np

from jaxpde.numerics.grid import Grid
from jaxpde.numerics.modes import Modes

_CLEAR = 4.0  # a mode's power over that of the noise
_FEWEST_MODES = 4


def smoothed(
    field: np.ndarray, is_known: np.ndarray, width: float, *, where: np.ndarray | None = None
) -> np.ndarray:
    """A Gaussian mean of the known pixels, and their plain mean far from any. Only `where` is sure to be set."""
    from scipy import ndimage

    if where is not None and not where.any():
        return field
    if is_known.all():
        return ndimage.gaussian_filter(field, width)
    total, weight = (
        ndimage.gaussian_filter(part, width) for part in (np.where(is_known, field, 0), 1.0 * is_known)
    )
    return (total + 1e-6 * field[is_known].mean()) / (weight + 1e-6)


def noise_variance(field: np.ndarray, is_known: np.ndarray) -> float:
    """The variance of white noise that would be as strong as this field's, in blocks of up to 8 pixels.

    Cameras and JPEG smooth the finest noise away, so larger blocks count too. There a median keeps signal out.
    """
    blocks, variances = np.where(is_known, field, np.nan), [0.0]
    for level in range(3):
        rows, columns = (size // 2 * 2 for size in blocks.shape)
        a, b, c, d = (blocks[row:rows:2, column:columns:2] for row in (0, 1) for column in (0, 1))
        blocks, detail = (a + b + c + d) / 2, (a - b - c + d) / 2
        squares = detail[~np.isnan(detail)] ** 2
        if squares.size >= 20:
            variances.append(np.median(squares) / 0.455 if level else squares.mean())
    return max(variances)


def without_noise(modes: Modes, variance: float, domain: np.ndarray, grid: Grid) -> tuple[Modes, bool]:
    """The modes that stand out from the noise, shrunk by its share in them, and whether any does."""
    if len(modes.rates) < 2:
        return Modes(np.array([0, 1.0]), np.stack([modes.patterns[0], 1e-9 * modes.patterns[0]])), False
    rates = modes.rates[1:]
    # By Weyl's law, area · rate / 4π of the domain's own modes lie below a rate.
    below = np.sqrt(rates[:-1] * rates[1:]) * domain.sum() * grid.spacing.prod() / (4 * np.pi)
    counts = np.diff(np.minimum(below, domain.sum()), prepend=0, append=domain.sum())
    noise = variance * np.maximum(counts, 1)
    power = np.sum(modes.patterns[1:] ** 2, axis=(1, 2))
    # A band of few modes may be strong by chance.
    clear = np.flatnonzero(power > _CLEAR * noise + 20 * variance)
    count = clear[-1] + 1 if clear.size else min(_FEWEST_MODES, len(rates))
    gains = np.append(1, np.maximum(1 - noise / np.maximum(power, np.finfo(float).tiny), 0.1)[:count])
    return Modes(modes.rates[: count + 1], gains[:, None, None] * modes.patterns[: count + 1]), bool(clear.size)
