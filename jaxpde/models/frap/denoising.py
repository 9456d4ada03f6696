"""Taking the noise out of the first frame.

Noise in the initial state would be predicted to blur away, or to stay if it is immobile. A fit would then
favour whichever kinetics hide it best. With the Wiener estimate in its place, the fit is unbiased.
"""

import numpy as np

from jaxpde.numerics.grid import Grid
from jaxpde.numerics.modes import Modes

_WINDOW = 6.0  # in radians of a mode's wave: about 20 independent values
_CLEAR = 1 + (2 / 20) ** 0.5  # a mode begins to count one standard deviation above the noise's power
_COARSEST_MODES = 8
_BLOCK_LEVELS = 5
_BY_CHANCE = 5.0  # a band that holds few of the domain's modes may be this much stronger


def smoothed(field: np.ndarray, is_known: np.ndarray, width: float) -> np.ndarray:
    """A Gaussian mean of the known pixels, and their plain mean far from any."""
    from scipy import ndimage

    if is_known.all():
        return ndimage.gaussian_filter(field, width)
    total, weight = (
        ndimage.gaussian_filter(part, width) for part in (np.where(is_known, field, 0), 1.0 * is_known)
    )
    return (total + 1e-6 * field[is_known].mean()) / (weight + 1e-6)


def noise_variances(field: np.ndarray, is_known: np.ndarray) -> list[float]:
    """The variance of white noise as strong as this field's: between pixels, then between ever larger blocks.

    Between blocks a median keeps signal out.
    """
    blocks, variances = np.where(is_known, field, np.nan), list[float]()
    for level in range(_BLOCK_LEVELS):
        rows, columns = (size // 2 * 2 for size in blocks.shape)
        a, b, c, d = (blocks[row:rows:2, column:columns:2] for row in (0, 1) for column in (0, 1))
        blocks, detail = (a + b + c + d) / 2, (a - b - c + d) / 2
        squares = detail[~np.isnan(detail)] ** 2
        if squares.size >= 40:
            variances.append(np.median(squares) / 0.455 if level else squares.mean())
    return variances or [0.0]


def without_noise(modes: Modes, variance: float, domain: np.ndarray, grid: Grid) -> tuple[Modes, bool]:
    """Each mode where it stands out from the noise, shrunk by the noise's share, and whether any does.

    A bleach may fill a hundredth of the frame, so this is judged locally. A fine mode counts only where
    coarser ones do, which keeps out specks and texture.
    """
    rates = modes.rates[1:]
    # By Weyl's law, rate / 4π of the domain's own modes lie below a rate, for each unit of area.
    below = np.minimum(np.sqrt(rates[:-1] * rates[1:]) * grid.spacing.prod() / (4 * np.pi), 1)
    noises = variance * np.maximum(np.diff(below, prepend=0, append=1), 1 / domain.sum()) + np.finfo(float).tiny
    patterns, gates, strongest = [modes.patterns[0]], list[np.ndarray](), 0.0
    for rate, pattern, noise in zip(rates, modes.patterns[1:], noises, strict=False):
        window = np.minimum(_WINDOW / np.sqrt(rate + np.finfo(float).tiny), 2 * grid.extent) / grid.spacing
        power = _local_mean(pattern**2, domain, window)
        gate = np.clip((power - _CLEAR * noise) / (_CLEAR * noise + 1e-12 * power), 0, 1) * domain
        if len(gates) >= _COARSEST_MODES:
            gate = np.minimum(gate, np.maximum(*gates[-2:]))
            if not gate.any() and not gates[-1].any():
                break
        gates.append(gate)
        patterns.append(pattern * gate * (1 - noise / np.maximum(power, noise)))
        strongest = max(strongest, power.max() / (noise + _BY_CHANCE * variance / domain.sum()))
    return Modes(modes.rates[: len(patterns)], np.array(patterns)), strongest > 3


def _local_mean(field: np.ndarray, domain: np.ndarray, widths: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    def blurred(field: np.ndarray) -> np.ndarray:
        # Two boxes in a row take the same time at any width.
        sizes = 2 * np.ceil(widths * 1.2).astype(int) + 1
        return ndimage.uniform_filter(ndimage.uniform_filter(field, sizes), sizes)

    return blurred(field) if domain.all() else blurred(field) / np.maximum(blurred(1.0 * domain), 1e-9)
