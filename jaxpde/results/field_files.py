"""Predictions and other fields as TIFF or CSV, for other programs to open."""

import csv
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.io.atomic import replacing
from jaxpde.io.images import write_image
from jaxpde.models.circuit.description import Circuit
from jaxpde.problem.experiment import Experiment

MAPS = ("prediction", "outlier_probability")


def write_fields(paths: Sequence[Path], experiment: Experiment, fields: Mapping[str, np.ndarray]) -> None:
    """Fields shaped like the data: a TIFF each for an image, or one table with the data and positions."""
    if image := experiment.image:
        for path, field in zip(paths, fields.values(), strict=True):
            write_image(path, field, image.grid.spacing, interval=image.interval)
        return
    columns = {"value": np.asarray(experiment.data), **fields}
    if experiment.positions is not None and experiment.positions.shape == (columns["value"].size, 1):
        columns = {"position": experiment.positions} | columns
    _write_csv(
        paths[0], list(columns), zip(*(column.ravel().tolist() for column in columns.values()), strict=True)
    )


def band_paths(folder: Path, experiment: Experiment, index: int) -> list[Path]:
    names = [f"band_{end}_{index + 1}.tif" for end in ("lower", "upper")]
    return [folder / name for name in (names if experiment.image else [f"band_{index + 1}.csv"])]


def map_paths(folder: Path, experiment: Experiment, index: int) -> list[Path]:
    names = [f"{name}_{index + 1}.tif" for name in MAPS] if experiment.image else [f"points_{index + 1}.csv"]
    return [folder / name for name in names]


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(itertools.chain([header], rows))


def write_levels(path: Path, circuit: Circuit, levels: Sequence[np.ndarray]) -> None:
    """Each genotype's levels at its facts, as CSV. A column numbers the genotypes if there are several."""
    several = len(circuit.genotypes) > 1
    rows = (
        [lineage, time, *row, *[index] * several]
        for index, (genotype, values) in enumerate(zip(circuit.genotypes, levels, strict=True))
        for lineage, time, row in zip(
            genotype.facts.lineage.tolist(), genotype.facts.time.tolist(), values.tolist(), strict=True
        )
    )
    _write_csv(path, ["lineage", "time", *map(_as_text, circuit.gene_names), *["genotype"] * several], rows)


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that looks like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
