"""Whether a folder's result.h5 is the one that its record describes."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from jaxpde.errors import located
from jaxpde.io.atomic import sha256_of
from jaxpde.problem.fields import Fields
from jaxpde.results.record import ExperimentRecord, Record
from jaxpde.results.result_file import Arrays, noise_mismatch, not_the_runs, read_arrays

_ROUNDING = 1e-5  # relative; images are stored in single precision


def read_checked(path: Path, record: Record) -> Arrays:
    """Format 1 has no hash of the file, so its record is compared with the arrays themselves."""
    with located(path):
        if record.result_sha256:
            if sha256_of(path) != record.result_sha256:
                raise not_the_runs("its SHA-256 is not the one in the summary")
            return read_arrays(path)
        arrays = read_arrays(path)
        with np.errstate(all="ignore"):
            if not _agree(path.parent, record, arrays):
                raise not_the_runs("its arrays disagree with the summary or with each other")
        return arrays


def _agree(folder: Path, record: Record, arrays: Arrays) -> bool:
    fields, runs = arrays.fields, arrays.convergence
    generations = [start.generations for start in record.starts if start.generations is not None]
    if len(fields) != len(record.experiments) or [np.size(run.values) for run in runs] != generations:
        return False
    for number, (own, experiment) in enumerate(zip(fields, record.experiments, strict=True), start=1):
        if not _matches_record(own, experiment):
            return False
        weights = _implied_weights(own, experiment.log_residuals)
        if not np.all(np.isfinite(weights) & (weights > 0)):
            return False
        # Weights are not stored, so other weights than 1 are either the user's or a sign of damage.
        if not np.allclose(weights, 1, rtol=0.01) and not _matches_export(folder, number, own):
            return False
    return _matches_sums(record, fields)


def _matches_record(fields: Fields, record: ExperimentRecord) -> bool:
    like_data = fields.prediction, fields.residuals, fields.outlier_probability
    return (
        all(np.shape(array) == np.shape(fields.data) for array in like_data)
        and np.isfinite(fields.data).sum() == record.n_values
        and np.sum(fields.outlier_probability > 0.5) == record.n_outliers
        and np.shape(fields.histogram)[1:] == (5,)
        and math.isclose(noise_mismatch(fields.histogram), record.noise_mismatch, abs_tol=1e-9)
    )


def _implied_weights(fields: Fields, is_log: bool) -> np.ndarray:
    """The stored residuals over those of the stored data and prediction, where rounding does not decide."""
    data, prediction = fields.data.astype(float), fields.prediction.astype(float)
    unweighted = np.log(data / prediction) if is_log else data - prediction
    rounding = 10 * _ROUNDING * (1 if is_log else np.abs(data))
    is_representable = np.abs(prediction) > np.finfo(fields.prediction.dtype).tiny
    # A prediction that underflowed has a vast log residual, unlike one that was overwritten with zeros.
    has_underflowed = ~is_representable & (fields.residuals > -np.log(_ROUNDING)) & is_log
    is_telling = np.isfinite(fields.residuals) & ~(np.abs(unweighted) <= rounding) & ~has_underflowed
    return (fields.residuals / unweighted)[is_telling]


def _matches_export(folder: Path, number: int, fields: Fields) -> bool:
    """Whether the copy for other programs, if it can be read, has the same values."""
    import tifffile

    try:
        if fields.spacing is not None:
            # Sorted, as a TIFF orders its axes for ImageJ.
            pixels = tifffile.imread(folder / f"prediction_{number}.tif")
            return _is_close(np.sort(pixels, axis=None), np.sort(fields.prediction, axis=None))
        table = np.genfromtxt(folder / f"points_{number}.csv", delimiter=",", names=True)
        data = np.where(np.isfinite(fields.data).ravel(), table["value"], np.nan)
        return _is_close(data, fields.data.ravel()) and _is_close(
            table["prediction"].ravel(), fields.prediction.ravel()
        )
    except (OSError, ValueError):
        return True


def _is_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=_ROUNDING, atol=0, equal_nan=True)


def _matches_sums(record: Record, fields: Sequence[Fields]) -> bool:
    """Some fits record their sums of squares."""
    if record.sse is None or any(each.log_residuals for each in record.experiments):
        return True
    rounding = _ROUNDING**2 * _squares(each.data for each in fields)
    sums = {"weighted_sse": _squares(each.residuals for each in fields)}
    # Values of zero weight count in `sse`, and are not stored.
    if record.n_data == sum(each.n_values for each in record.experiments):
        sums["sse"] = _squares(each.data - each.prediction for each in fields)
    return all(
        math.isclose(total, getattr(record, key), rel_tol=1e-3, abs_tol=rounding) for key, total in sums.items()
    )


def _squares(arrays: Iterable[np.ndarray]) -> float:
    return sum(float(np.nansum(array.astype(float) ** 2)) for array in arrays)
