"""What a fit leaves in its folder."""

import csv
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import replacing, spare_inputs
from jaxpde.io.circuit.file import CircuitFile
from jaxpde.io.images import write_image
from jaxpde.io.summary import SUMMARY, read_summary, to_json
from jaxpde.models.circuit.description import Circuit
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.problem import Problem

SAMPLES = "samples.nc"
BEST_CIRCUIT = "best.circuit"
MAPS = ("prediction", "outlier_probability")


def data_hash(experiment: Experiment) -> str:
    """A hash of the values that enter the likelihood, and of their places in the array."""
    used = np.where(experiment.used, np.asarray(experiment.data, dtype=float), np.nan)
    return hashlib.sha256(repr(used.shape).encode() + used.tobytes()).hexdigest()


def fingerprint(problem: Problem) -> str:
    """A hash of a problem's data, masks, inputs, noise models and parameter ranges, and of a user's model."""
    digest = hashlib.sha256()
    for path in problem.files:
        if path.suffix == ".py":
            digest.update(path.read_bytes())
    for experiment in problem.experiments:
        digest.update(repr((experiment.noise, getattr(experiment.predict, "regulation", None))).encode())
        for array in jax.tree.leaves((experiment.values(), experiment.weights, experiment.setting)):
            digest.update(np.ascontiguousarray(array).data)
    for name, _, parameter, _ in problem.layout.blocks:
        limits = np.stack([parameter.lower, parameter.upper, parameter.value]).astype(np.float32)
        digest.update(f"{name} {limits.tolist()}".encode())
    return digest.hexdigest()


def claim(folder: Path, problem: Problem, problem_hash: str) -> None:
    """Make the folder. Refuse one where a result would replace an input, or the result of another problem."""
    with located(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for path in [
        folder / BEST_CIRCUIT,
        *(path for index, each in enumerate(problem.experiments) for path in _map_paths(folder, each, index)),
    ]:
        spare_inputs(path, problem.files)
    if (folder / SUMMARY).exists() and read_summary(folder).get("problem_sha256") != problem_hash:
        raise InputError(
            f"{folder}: the folder holds the result of another problem. Choose a new folder, or delete it."
        )


def write_run(
    folder: Path, problem: Problem, summary: Mapping[str, Any], maps: Mapping[str, Sequence[np.ndarray]]
) -> None:
    """Write the best circuit, each experiment's `maps`, and last the summary."""
    if (file := circuit_file_of(problem)) is not None:
        file.with_parameters(summary["parameters"]).write(folder / BEST_CIRCUIT)
    for index, experiment in enumerate(problem.experiments if maps else ()):
        write_fields(
            _map_paths(folder, experiment, index), experiment, {name: maps[name][index] for name in MAPS}
        )
    write_text(folder / SUMMARY, to_json(summary) + "\n")


def write_fields(paths: Sequence[Path], experiment: Experiment, fields: Mapping[str, np.ndarray]) -> None:
    """Fields shaped like the data: a TIFF each for an image, or one table with the data and positions."""
    if image := experiment.image:
        for path, field in zip(paths, fields.values(), strict=True):
            write_image(path, field, image.grid.spacing)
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


def _map_paths(folder: Path, experiment: Experiment, index: int) -> list[Path]:
    names = [f"{name}_{index + 1}.tif" for name in MAPS] if experiment.image else [f"points_{index + 1}.csv"]
    return [folder / name for name in names]


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(itertools.chain([header], rows))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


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


def circuit_file_of(problem: Problem) -> CircuitFile | None:
    if isinstance(problem.source, Circuit):
        return CircuitFile.from_circuit(problem.source)
    return problem.source if isinstance(problem.source, CircuitFile) else None
