"""An experiment's data beside its best model. It needs no JAX, so stored results can use it."""

from typing import NamedTuple

import numpy as np


class Fields(NamedTuple):
    """One experiment. The first four are shaped like its data, which lie above the dark level.

    `data` is NaN where it is not used. `residuals` are on the noise's scale, times any weights. `histogram`
    has a row for each bin of those: its centre, then the density of ordinary values and of outliers as seen,
    and then as the noise model expects them. `spacing` is an image's pixel size in µm. `times` are those of
    its frames or its rows, and `positions` has a row for each point.
    """

    data: np.ndarray
    prediction: np.ndarray
    residuals: np.ndarray
    outlier_probability: np.ndarray
    histogram: np.ndarray
    spacing: np.ndarray | None = None
    times: np.ndarray | None = None
    positions: np.ndarray | None = None


class State(NamedTuple):
    """A hidden state of a model, or one of its inputs.

    If it lies on a grid, that has its last axes, whose cells have the sizes `spacing`. `times` or `positions`
    are those along its first axis, if they are known.
    """

    name: str
    is_input: bool
    values: np.ndarray
    spacing: np.ndarray | None = None
    times: np.ndarray | None = None
    positions: np.ndarray | None = None


class Censored(NamedTuple):
    """How many values are known only to lie below, or above, some level."""

    below: int
    above: int


def residuals_of(data: np.ndarray, prediction: np.ndarray, is_log: bool) -> np.ndarray:
    """Data minus prediction on the noise's scale, and NaN where either is missing or too dark for it."""
    with np.errstate(all="ignore"):
        residuals = np.log(data / prediction) if is_log else data - prediction
    return np.where(np.isfinite(residuals), residuals, np.nan)
