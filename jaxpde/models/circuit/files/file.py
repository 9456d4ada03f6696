"""A circuit file: its text, the circuit that it describes, and its stored parameters."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.atomic import replacing
from jaxpde.models.circuit.description import Circuit, Regulation
from jaxpde.models.circuit.files.extras import EXTRAS, extras_with_regulation
from jaxpde.models.circuit.files.parameters import format_values
from jaxpde.models.circuit.files.reader import parse_circuit, stored_values
from jaxpde.models.circuit.files.sections import Sections
from jaxpde.models.circuit.files.writer import format_absent_sections, format_circuit

_MAX_BYTES = 100_000_000
_PARAMETER_SECTIONS = ("eqparms", "input")


class CircuitFile:
    """A circuit in the labs' format. Its text is kept whole, so unknown sections survive a rewrite."""

    def __init__(self, text: str):
        self.text = text
        self._sections = Sections(text)
        self.circuit = parse_circuit(self._sections)

    @classmethod
    def from_circuit(cls, circuit: Circuit) -> "CircuitFile":
        return cls(format_circuit(circuit))

    def parameters(self, section: str = "eqparms") -> dict[str, np.ndarray]:
        """The fitted parameters, or with `"input"` the starting ones."""
        if section not in _PARAMETER_SECTIONS:
            raise unknown("section", section, _PARAMETER_SECTIONS)
        if section == "eqparms" and section not in self._sections:
            raise InputError(
                "there is no $eqparms section. Fit the circuit first, or use its $input (--section input)."
            )
        values = stored_values(self._sections, section, self.circuit.shapes)
        return {name: values[name] for name in self.circuit.shapes}

    def with_parameters(self, values: Mapping[str, Any]) -> "CircuitFile":
        """A copy whose $eqparms holds these values, at full precision. Stored delays stay as they are."""
        shapes = self.circuit.shapes
        for name, shape in shapes.items():
            if shape != (0,) and not (
                np.shape(values.get(name, np.nan)) == shape and np.isfinite(values[name]).all()
            ):
                raise InputError(f"{name} must be given, as finite numbers of the shape {shape}.")
        source = next((name for name in _PARAMETER_SECTIONS if name in self._sections), None)
        stored = stored_values(self._sections, source, shapes) if source else {}
        given = {name: np.asarray(values[name], float) for name, shape in shapes.items() if shape != (0,)}
        # Files without inputs either have an empty E under its label, or no trace of one.
        has_label = bool(self.circuit.inputs) or "delays" in stored
        merged = {name: array for name, array in (stored | given).items() if name != "E" or has_label}
        return CircuitFile(self._sections.text_with("eqparms", format_values(merged)))

    def with_regulation(self, regulation: Regulation) -> "CircuitFile":
        """A copy that states another Φ."""
        if regulation == self.circuit.regulation:
            return self
        lines = self._sections.lines(EXTRAS) if EXTRAS in self._sections else []
        return CircuitFile(self._sections.text_with(EXTRAS, extras_with_regulation(lines, regulation)))

    def write(self, path: str | PathLike[str]) -> None:
        """Write the text, and any section that a genotype names but the text lacks."""
        text = self.text + format_absent_sections(self._sections, self.circuit)
        with replacing(path) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="surrogateescape")


def read_circuit(path: str | PathLike[str]) -> CircuitFile:
    """Read a file in the format of the Reinitz and Jaeger labs."""
    with located(path):
        if Path(path).stat().st_size > _MAX_BYTES:
            raise InputError(f"a circuit file may have at most {_MAX_BYTES // 10**6} MB.")
        return CircuitFile(Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape"))
