"""What a circuit brings to a result: its check, its coordinates and its files."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.findings import Finding, note
from jaxpde.models.circuit.description import Circuit
from jaxpde.models.circuit.files.file import CircuitFile
from jaxpde.models.circuit.mutants import positions_of
from jaxpde.models.circuit.penalty import RegulatoryPenalty
from jaxpde.models.circuit.plots import CircuitPlots
from jaxpde.problem.fields import Fields
from jaxpde.results.field_files import write_csv

BEST_CIRCUIT = "best.circuit"


class CircuitModel(CircuitPlots):
    """`circuit` is the description that the problem was built from."""

    result_file = BEST_CIRCUIT
    reports_rms = True

    def __init__(self, source: Circuit | CircuitFile, penalties: Sequence[RegulatoryPenalty] = ()):
        self._source, self._penalties = source, penalties
        self.circuit = circuit = source.circuit if isinstance(source, CircuitFile) else source
        peaks = np.concatenate(list(circuit.maxima().values()))
        super().__init__(circuit.regulator_names, peaks.tolist(), is_fly=circuit.axis is None)

    def check(self, p: Mapping[str, Any], fields: Sequence[Fields]) -> Iterator[Finding]:
        if any(penalty.is_active(p) for penalty in self._penalties):
            yield note(
                "penalty_active",
                "The circuit's penalty on large weights is active. It pulls the weights and their intervals "
                "towards zero. To see what the data alone say, lower Λ in $limits.",
            )

    def coordinates(self, experiment: int) -> tuple[np.ndarray, np.ndarray]:
        facts = self.circuit.genotypes[experiment].facts
        return facts.time, positions_of(self.circuit, facts.lineage)[:, None]

    def stored_values(self, section: str | None) -> Mapping[str, Any]:
        return self._file.parameters(section or "eqparms")

    def write_result(self, path: Path, p: Mapping[str, Any]) -> None:
        self._file.with_parameters(p).write(path)

    def write_predictions(self, path: Path, predictions: Sequence[np.ndarray]) -> None:
        """Each genotype's levels at its facts, as CSV. A column numbers the genotypes if there are several."""
        header = ["lineage", "time", *map(_as_text, self.circuit.gene_names), "genotype"]
        rows = [
            [lineage, time, *row, index]
            for index, (genotype, levels) in enumerate(zip(self.circuit.genotypes, predictions, strict=True))
            for lineage, time, row in zip(
                genotype.facts.lineage.tolist(), genotype.facts.time.tolist(), levels.tolist(), strict=True
            )
        ]
        columns = slice(None) if len(predictions) > 1 else slice(-1)
        write_csv(path, header[columns], (row[columns] for row in rows))

    @cached_property
    def _file(self) -> CircuitFile:
        return self._source if isinstance(self._source, CircuitFile) else CircuitFile.from_circuit(self._source)


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that looks like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
