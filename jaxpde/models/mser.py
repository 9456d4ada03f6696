"""Finding bright spots as maximally stable extremal regions: the filtering approach of Hross et al."""

from typing import NamedTuple

import numpy as np

from jaxpde.errors import InputError, optional
from jaxpde.models.spots import Spots
from jaxpde.problem.image import Image

_GREY_LEVEL = 0.02  # in the logarithm of the intensity
_RIM = 3  # pixels


class FoundSpots(NamedTuple):
    """`labels` numbers the spots from 1, and the other arrays have a row for each. Sizes are in pixels.

    `semi_axes` are the long and the short one of the ellipse with the same second moments. `gain` is a spot's
    median intensity over that of its surroundings. Spots that touch count as one.
    """

    labels: np.ndarray
    area: np.ndarray
    semi_axes: np.ndarray
    gain: np.ndarray

    @property
    def mask(self) -> np.ndarray:
        """The pixels to `exclude` from a fit."""
        return self.labels > 0

    def generator(self, count: int | None = None) -> Spots:
        """Spots of these sizes, shapes and gains for `artificial_image`: by default as many."""
        if not self.area.size:
            raise InputError("no spot was found, so there is none to imitate.")
        return Spots(
            len(self.area) if count is None else count,
            gain=float(np.median(self.gain)),
            log_sd=float(np.log(self.gain).std()),
            shapes=tuple((long, short) for long, short in self.semi_axes.tolist()),
        )


def find_spots(
    image: Image,
    *,
    min_area: int = 10,
    max_area: int = 800,
    min_gain: float = 1.5,
    delta: float = 0.1,
    smoothing: float = 1.0,
) -> FoundSpots:
    """The bright spots of a 2D image, by OpenCV's MSER on its logarithm. It needs the extra `mser`.

    - `min_area`, `max_area`: of a spot, in pixels.
    - `min_gain`: how many times as bright as its surroundings a spot must be.
    - `delta`: the relative change of the threshold over which a spot must keep its size.
    - `smoothing`: the standard deviation, in pixels, of a Gaussian against the noise.
    """
    from scipy import ndimage

    if not isinstance(image, Image) or len(image.shape) != 2 or min(image.shape) < 3:
        raise InputError("spots are found in one 2D Image of at least 3 × 3 pixels.")
    if not (1 <= min_area < max_area and min_gain >= 1 and 0 < delta <= 1 and smoothing >= 0):
        raise InputError("MSER needs 1 ≤ min_area < max_area, min_gain ≥ 1, 0 < delta ≤ 1 and smoothing ≥ 0.")
    values = image.values - image.offset
    faintest = np.quantile(values[values > 0], 0.01) if np.any(values > 0) else 1.0
    logarithm = np.log(np.fmax(values, faintest) / faintest)
    smooth = ndimage.gaussian_filter(logarithm, smoothing)
    step = max(_GREY_LEVEL, smooth.max() / 255)
    detector = optional("cv2", extra="mser").MSER_create(
        delta=max(1, round(delta / step)),
        min_area=min_area,
        max_area=max_area,
        max_variation=0.5,
        min_diversity=0.0,
    )
    detector.setPass2Only(True)  # bright regions alone
    mask = np.zeros(image.shape, bool)
    for points in detector.detectRegions(np.round(smooth / step).astype(np.uint8))[0]:
        pixels = points[:, 1], points[:, 0]
        if not mask[pixels].all() and _gain(logarithm, pixels) >= min_gain:
            mask[pixels] = True
    labels = ndimage.label(mask)[0]
    spots = list(ndimage.value_indices(labels, ignore_value=0).values())
    # A pixel is a square, whose own variance is 1/12.
    variances = [np.linalg.eigvalsh(np.cov(pixels, bias=True)) + 1 / 12 for pixels in spots]
    return FoundSpots(
        labels,
        np.array([len(rows) for rows, _ in spots], int),
        2 * np.sqrt(np.reshape(variances, (-1, 2))[:, ::-1]),
        np.array([_gain(logarithm, pixels) for pixels in spots]),
    )


def _gain(logarithm: np.ndarray, pixels: tuple[np.ndarray, np.ndarray]) -> float:
    from scipy import ndimage

    window = tuple(slice(max(index.min() - _RIM, 0), index.max() + _RIM + 1) for index in pixels)
    inside = np.zeros(logarithm[window].shape, bool)
    inside[tuple(index - cut.start for index, cut in zip(pixels, window, strict=True))] = True
    rim = ndimage.binary_dilation(inside, iterations=_RIM) & ~inside
    return float(np.exp(np.median(logarithm[pixels]) - np.median(logarithm[window][rim]))) if rim.any() else 1.0
