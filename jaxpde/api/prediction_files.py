"""A stored fit's prediction, as files for other programs."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.api.predicting import index_of
from jaxpde.api.stored_result import StoredResult
from jaxpde.errors import InputError, located
from jaxpde.io.images import write_image
from jaxpde.results.field_files import write_csv

_TIFFS = ("", "_lower", "_upper", "_standard_error")


def write_prediction(folder: Path, out: Path, experiment: str, **options: Any) -> list[Path]:
    """It gives the files written. `experiment` is a name or a number from 1. `options` are `predict`'s."""
    is_table = out.suffix.lower() == ".csv"
    if not is_table and out.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"{out}: a prediction is written as CSV or TIFF. End its name in .csv or .tif.")
    paths = [out] if is_table else [out.with_stem(out.stem + ending) for ending in _TIFFS]
    # It could be a run's own file, or the data's.
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InputError(f"{taken[0]}: the file exists. Remove it, or choose another name.")
    result = StoredResult(folder).rebuild()
    count = len(result.problem.experiments)
    with located(folder):
        is_number = experiment.isdecimal() and 1 <= int(experiment) <= count
        index = index_of(result.problem, int(experiment) - 1 if is_number else experiment)
        prediction = result.predict(experiment=index, **options)
    if is_table:
        columns = prediction.columns()
        write_csv(out, list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))
        return paths
    if prediction.spacing is None:
        raise InputError(f"{out}: the prediction is no field, so it is written as CSV. End its name in .csv.")
    fields = prediction.value, prediction.lower, prediction.upper, prediction.standard_error
    for path, field in zip(paths, fields, strict=True):
        write_image(path, field.astype(np.float32), prediction.spacing, compress=True)
    return paths
