"""The keys of a circuit's problem file, and the problem that they describe."""

from pathlib import Path
from typing import Any

from jaxpde.errors import InputError, located
from jaxpde.io.schema import Keys, Word
from jaxpde.models.circuit.files.file import read_circuit
from jaxpde.models.circuit.files.from_table import circuit_from_table
from jaxpde.models.circuit.fitting import circuit_problem
from jaxpde.models.document import Document
from jaxpde.problem.noise import Noise
from jaxpde.problem.problem import Problem


class _CircuitOptions(Keys):
    regulation: Word | None = None


class _TableCircuitOptions(_CircuitOptions):
    time: str | None = None
    position: str | None = None
    genes: list[str] | None = None
    inputs: list[str] | None = None
    maternal: str | None = None
    divisions: list[float] | None = None
    mitoses: list[float] | None = None
    nuclei: int | None = None


class _CircuitExperiment(Keys):
    circuit: str


class _CircuitTable(Keys):
    table: str
    knock_out: tuple[str, ...] = ()


def read(document: Document) -> Problem:
    experiments: list[Any] = document.experiments(_CircuitExperiment, with_table=_CircuitTable)
    if all(isinstance(keys, _CircuitTable) for keys in experiments):
        options = document.options(_TableCircuitOptions, circuit_from_table)
        noise, tables = options.pop("noise"), {keys.table: document.path(keys.table) for keys in experiments}
        knock_outs = {keys.table: keys.knock_out for keys in experiments}
        return circuit_problem(circuit_from_table(tables, knock_outs=knock_outs, **options), noise=noise)
    if len(experiments) > 1:
        raise InputError("a circuit file is the only [[experiment]]. List further genotypes in it.")
    return from_circuit_file(
        document.path(experiments[0].circuit), **document.options(_CircuitOptions, from_circuit_file)
    )


def from_circuit_file(path: Path, regulation: Any = None, noise: Noise | None = None) -> Problem:
    file = read_circuit(path)
    with located(path):
        file = file.with_regulation(regulation or file.circuit.regulation)
        return circuit_problem(file, noise=noise)
