"""Predictions and other fields as TIFF or CSV, for other programs to open."""

import csv
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.io.atomic import replacing
from jaxpde.io.images import write_image
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.problem import Problem
from jaxpde.results.result_file import MAPS


def write_fields(paths: Sequence[Path], problem: Problem, index: int, fields: Mapping[str, np.ndarray]) -> None:
    """Fields shaped like an experiment's data: a TIFF each for an image, or one table with the data."""
    experiment = problem.experiments[index]
    if image := experiment.image:
        for path, field in zip(paths, fields.values(), strict=True):
            write_image(path, field, image.grid.spacing, interval=image.interval, compress=True)
        return
    columns = {"value": np.asarray(experiment.data), **fields}
    coordinates = problem.model.coordinates(index)
    if coordinates and columns["value"].shape == (coordinates[1].size, coordinates[0].size):
        time, position = np.meshgrid(*coordinates)
        columns = {"position": position, "time": time} | columns
    elif experiment.positions is not None and experiment.positions.shape == (columns["value"].size, 1):
        columns = {"position": experiment.positions} | columns
    write_csv(
        paths[0], list(columns), zip(*(column.ravel().tolist() for column in columns.values()), strict=True)
    )


def band_paths(folder: Path, experiment: Experiment, index: int) -> list[Path]:
    names = [f"band_{end}_{index + 1}.tif" for end in ("lower", "upper")]
    return [folder / name for name in (names if experiment.image else [f"band_{index + 1}.csv"])]


def map_paths(folder: Path, experiment: Experiment, index: int) -> list[Path]:
    names = [f"{name}_{index + 1}.tif" for name in MAPS] if experiment.image else [f"points_{index + 1}.csv"]
    return [folder / name for name in names]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(itertools.chain([header], rows))
