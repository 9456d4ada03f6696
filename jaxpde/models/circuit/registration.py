"""The gene circuit as the rest of the package knows it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxpde.models.registry import BuiltIn, Template

if TYPE_CHECKING:
    import numpy as np

    from jaxpde.models.document import Document
    from jaxpde.problem.model import Model
    from jaxpde.problem.problem import Problem

_BODY = """
[options]
# regulation = "sqrt"  # or "tanh", or "step"; by default "sqrt", or what a circuit file states
# time = "time"  # the names of the table's columns
# position = "position"
# genes = ["a", "b"]  # by default the other columns of numbers, except indices and IDs
# inputs = []  # regulators that are measured, and not fitted

[[experiment]]  # repeat this table for each genotype, or give one circuit file as circuit = "FILE"
table = "expression.csv"  # a row for each time and position, and a column for each gene
# knock_out = []  # the genes that this genotype lacks
"""


class _Circuit(BuiltIn):
    templates: ClassVar = {"circuit": Template("least-squares", _BODY, "half_life")}
    demos: ClassVar = {"gap-genes": "a download"}
    own_file = "a circuit file"

    def read(self, name: str, document: "Document") -> "Problem":
        from jaxpde.models.circuit.problem_file import read

        return read(document)

    def write_demo(self, name: str, folder: Path) -> Path:
        from jaxpde.models.circuit.datasets import fetch
        from jaxpde.models.circuit.files.file import CircuitFile, read_circuit
        from jaxpde.models.circuit.gap_genes import six_gene_circuit

        circuit = six_gene_circuit(read_circuit(fetch("hkgn58c13k1_oldformat")).circuit)
        CircuitFile.from_circuit(circuit).write(path := folder / "gap_genes.circuit")
        return path

    def read_own_file(self, path: Path) -> "Problem":
        from jaxpde.models.circuit.problem_file import from_circuit_file

        return from_circuit_file(path)

    def simulate_own_file(
        self, path: Path, parameters: Mapping[str, Any] | str | None
    ) -> tuple["Model", list["np.ndarray"]]:
        from jaxpde.models.circuit.files.file import read_circuit
        from jaxpde.models.circuit.fitting import simulate_circuit
        from jaxpde.models.circuit.model import CircuitModel

        model = CircuitModel(read_circuit(path))
        values = parameters if isinstance(parameters, Mapping) else model.stored_values(parameters)
        return model, [table.values for table in simulate_circuit(model.circuit, values)]

    def restore(self, details: Mapping[str, Any]) -> "Model":
        from jaxpde.models.circuit.plots import CircuitPlots

        return CircuitPlots(details["regulators"], details["peaks"], details["is_fly"])


MODEL = _Circuit()
