"""The sections that are shaped like the parameters: $input, $eqparms, $tweak and $limits.

Labels are spelt in several ways, so the order of the lines decides what each holds.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxpde.errors import InputError
from jaxpde.models.circuit.files.sections import Line

Shapes = Mapping[str, tuple[int, ...]]
Ranges = dict[str, tuple[np.ndarray, np.ndarray]]

_LABELS = {
    "R": ("promoter_strengths", "promoter_strength_ranges"),
    "W": ("genetic_interconnect_matrix", "interconnect_matrix_ranges"),
    "E": ("external_input_strengths", "external_input_ranges"),
    "m": ("maternal_connection_strengths", "maternal_connection_ranges"),
    "h": ("promoter_thresholds", "promoter_threshold_ranges"),
    "D": ("diffusion_parameter(s)", "diffusion_parameter_range(s)"),
    "half_life": ("protein_half_lives", "protein_half_life_ranges"),
    "delays": ("translational_transcriptional_delays", "translational_transcriptional_delays"),
}
_NO_RANGE = re.compile(r"N/?A\b", re.IGNORECASE)
_RANGE = re.compile(r"\(([^()]*)\)|N/?A\b", re.IGNORECASE)


def read_values(lines: list[Line], shapes: Shapes) -> dict[str, np.ndarray]:
    """The arrays in a section's lines of numbers. `delays` is among them if the section has that line."""
    rows = iter(lines)
    genes = shapes["R"][0]
    values = {}
    for name, shape in shapes.items():
        block = []
        for _ in range(_row_count(shape)):
            line = _next(rows, name)
            shared = name == "D" and len(set(line.numbers())) == 1 and len(line.fields()) == genes
            block.append(line.numbers()[: shape[-1]] if shared else line.numbers(shape[-1], f"a row of {name}"))
        values[name] = np.reshape(block, shape)
    if delays := next(rows, None):
        values["delays"] = np.array(delays.numbers(genes, "the delays"))
    if surplus := next(rows, None):
        raise surplus.error("there are more rows than the genes and inputs in $problem call for.")
    return values


def format_values(values: Mapping[str, Any]) -> str:
    """The body of a section, with every digit that tells two doubles apart."""
    lines = []
    for name, (label, _) in _LABELS.items():
        if name in values:
            lines += [
                f"{label}:",
                *(" ".join(map(repr, row)) for row in np.atleast_2d(values[name]).tolist() if row),
            ]
    return "\n".join(lines)


def read_limits(lines: list[Line], shapes: Shapes) -> tuple[Ranges, tuple[float, ...]]:
    """Each parameter's bounds, infinite where it has no range, and the values of Λ."""
    strength = tuple(number for line in lines if line.holds_numbers() for number in line.numbers())
    if strength and strength[0] <= 0:
        raise InputError("Λ must be positive.")
    rows = [line for line in lines if line.text.startswith("(") or _NO_RANGE.match(line.text)]
    if rows and _NO_RANGE.match(rows[0].text) and not strength:
        del rows[0]  # an absent Λ, as R must have ranges
    ranges = {}
    for name, shape in shapes.items():
        if shape == (0,) and _holds_place_of_inputs(lines, rows):
            del rows[0]
        if rows and _NO_RANGE.fullmatch(rows[0].text) and shape != (0,):
            bounds = np.broadcast_to([-np.inf, np.inf], (*shape, 2))
            del rows[0]
        else:
            taken = iter(rows[: _row_count(shape)])
            bounds = np.reshape(
                [_ranges(_next(taken, name), name, shape[-1]) for _ in range(_row_count(shape))], (*shape, 2)
            )
            del rows[: _row_count(shape)]
        if name in ("R", "D", "half_life") and np.isinf(bounds).any():
            raise InputError(f"{name} needs ranges, such as (5, 20). Only W, E, m and h may read N/A.")
        ranges[name] = bounds[..., 0], bounds[..., 1]
    return ranges, strength


def format_limits(ranges: Mapping[str, tuple[np.ndarray, np.ndarray]], strength: tuple[float, ...]) -> str:
    lines = ["Lambda_for_penalty:", " ".join(map(repr, strength)) or "N/A"]
    for name, (lower, upper) in ranges.items():
        rows = np.stack(np.atleast_2d(lower, upper), axis=-1).tolist()
        written = [
            " ".join(f"({low!r}, {high!r})" if np.isfinite(low) else "N/A" for low, high in row) for row in rows
        ]
        lines += [f"{_LABELS[name][1]}:", *(["N/A"] if np.isinf(lower).all() else written)]
    return "\n".join(lines)


def _row_count(shape: tuple[int, ...]) -> int:
    return shape[0] if len(shape) == 2 else min(shape[0], 1)


def _next(rows: Iterator[Line], name: str) -> Line:
    if (line := next(rows, None)) is None:
        raise InputError(f"the section ends before {name} is complete. Its order is {', '.join(_LABELS)}.")
    return line


def _holds_place_of_inputs(lines: list[Line], rows: list[Line]) -> bool:
    """Whether the next row is an N/A for E in a circuit that has no inputs, and not the N/A of m."""
    if not rows or not _NO_RANGE.fullmatch(rows[0].text):
        return False
    label = lines[lines.index(rows[0]) - 1].text
    return "ext" in label.lower() or (len(rows) > 4 and bool(_NO_RANGE.match(rows[2].text)))


def _ranges(line: Line, name: str, count: int) -> list[list[float]]:
    found = [
        [-np.inf, np.inf] if match[1] is None else Line(line.number, match[1]).numbers(2, f"a range of {name}")
        for match in _RANGE.finditer(line.text)
    ]
    if name == "D" and found and all(pair == found[0] for pair in found):
        found = found[:1] * count
    if len(found) != count:
        raise line.error(
            f"expected {count} ranges of {name}, each as (low, high) or N/A, but found {len(found)}."
        )
    if any(low > high for low, high in found):
        raise line.error(f"a range of {name} is reversed. Write it as (low, high).")
    return found
