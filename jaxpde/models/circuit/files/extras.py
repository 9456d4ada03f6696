"""The section $jaxpde, for what the labs' format has no place for. Their programs skip it."""

import json
from typing import Any

from jaxpde.models.circuit.description import Circuit, Regulation, Schedule
from jaxpde.models.circuit.files.sections import Line

EXTRAS = "jaxpde"


def format_extras(circuit: Circuit) -> str:
    """A line of JSON for each entry that differs from the labs' conventions."""
    entries = {
        "regulation": circuit.regulation != "sqrt" and circuit.regulation,
        "names": circuit.names,
        "axis": circuit.axis,
    }
    text = "\n".join(f"{key}: {json.dumps(entry)}" for key, entry in entries.items() if entry)
    # In a name, these would begin a comment.
    return text.replace("#", "\\u0023").replace("/", "\\u002f")


def extras_with_regulation(lines: list[Line], regulation: Regulation) -> str:
    """The same entries with this Φ, which overrides that of $version."""
    others = [line.text for line in lines if not line.text.lower().startswith("regulation")]
    return "\n".join([f"regulation: {json.dumps(regulation)}", *others])


def read_extras(lines: list[Line]) -> dict[str, Any]:
    readers: dict[str, Any] = {
        "regulation": str,
        "schedule": lambda entry: Schedule(*entry).checked(),
        "names": lambda entry: tuple(map(str, entry)),
        "axis": lambda entry: (float(entry[0]), float(entry[1])),
    }
    extras = {}
    for line in lines:
        key, _, entry = (part.strip() for part in line.text.partition(":"))
        try:
            extras[key.lower()] = readers[key.lower()](json.loads(entry))
        except (LookupError, TypeError, ValueError) as error:
            raise line.error(f"expected one of {', '.join(readers)}, a colon, and JSON ({error}).") from None
    return extras
