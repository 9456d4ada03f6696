"""A fit's parameters as a table, and the fit as plain text."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxpde.findings import Finding
from jaxpde.report.figures import with_unit
from jaxpde.results.record import Record
from jaxpde.text import aligned, listed, printable, rounded

_MOST_ROWS = 12  # of one array; summary.json has them all
_MOST_COLUMNS = 12


class Block(NamedTuple):
    """One parameter of a record, or one experiment's share of a local one. The arrays have its shape.

    Those of a tree are flat.
    """

    name: str
    label: str
    unit: str
    is_shared: bool
    values: np.ndarray
    free: np.ndarray
    errors: np.ndarray | None
    is_tree: bool = False

    @property
    def tree_summary(self) -> str:
        """What stands in a table for all of a tree's weights."""
        fixed = f", {np.sum(~self.free):,} fixed" if self.free.any() and not self.free.all() else ""
        return f"{self.values.size:,} weights{fixed}"

    def label_at(self, index: tuple[int, ...]) -> str:
        return self.label + (str(list(index)) if index else "")


class Entry(NamedTuple):
    """One number of a parameter. `at_bound` is "lower", "upper" or empty."""

    parameter: str
    value: float
    standard_error: float
    unit: str
    is_free: bool
    at_bound: str


def entries_of(record: Record, blocks: Iterable[Block], most: int | None = None) -> Iterator[Entry]:
    """Up to `most` of each parameter's. A tree has one, without a value."""
    for block in blocks:
        if block.is_tree:
            side = record.at_bound.get(block.label, "")
            yield Entry(block.label, np.nan, np.nan, block.tree_summary, bool(block.free.any()), side)
            continue
        for at in itertools.islice(np.ndindex(block.values.shape), most):
            label, is_free = block.label_at(at), bool(block.free[at])
            error = block.errors[at] if block.errors is not None and is_free else np.nan
            yield Entry(
                label,
                float(block.values[at]),
                float(error),
                block.unit,
                is_free,
                record.at_bound.get(label, ""),
            )


def blocks_of(record: Record) -> Iterator[Block]:
    """The parameters, shared ones first, without those of outliers if the mixture fell back.

    An undetermined error is infinite.
    """
    all_values = record.arrays(record.parameters)
    all_errors = record.standard_errors and record.arrays(record.standard_errors, missing=np.inf)
    for entry in record.layout:
        name, index = entry.name, entry.index
        if record.mixture_fell_back and name.startswith("outlier_"):
            continue
        values, errors = all_values[name], all_errors[name] if all_errors else None
        if index is not None:
            values, errors = values[index], errors and errors[index]
        if is_tree := isinstance(values, Mapping):
            values, errors = np.concatenate([np.ravel(leaf) for leaf in values.values()]), None
        yield Block(
            name,
            name if index is None else f"{name}[{index}]",
            record.units.get(name, ""),
            index is None,
            values,
            np.broadcast_to(np.array(entry.free, bool), values.shape),
            errors,
            is_tree,
        )


def format_fit(record: Record) -> str:
    """The table of parameters, then how well they fit and how far to trust them."""
    return "\n".join([*_parameter_table(record), *_derived_table(record), "", *_verdict(record)])


def _derived_table(record: Record) -> list[str]:
    rows = [
        [
            with_unit(name, record.units.get(name, "")),
            f"{own.value:.5g}",
            format_error(own.standard_error),
            format_span(own.lower, own.upper),
        ]
        for name, own in record.derived.items()
    ]
    return ["", *aligned([["derived", "value", "standard error", "95% interval"], *rows])] if rows else []


def _parameter_table(record: Record) -> list[str]:
    hidden = record.nuisance if len(record.experiments) > 1 else []
    blocks = [block for block in blocks_of(record) if block.values.size and block.name not in hidden]
    has_column = any(block.errors is not None and not block.values.ndim for block in blocks)
    rows = [["parameter", "value", "standard error"] if has_column else ["parameter", "value"]]
    for block in blocks:
        rows += _rows(block, record.at_bound)
    marks = {"*": "* fixed", "!": "! at a bound"}
    used = [
        text for mark, text in marks.items() if any(cell.endswith(mark) for row in rows for cell in row[1:])
    ]
    if hidden:
        used.append(f"The result also has each experiment's {listed(hidden)}.")
    return [*aligned(rows), *(["   ".join(used)] if used else [])]


def _rows(block: Block, at_bound: Mapping[str, str]) -> Iterator[list[str]]:
    if block.is_tree:
        mark = "!" if block.label in at_bound else "" if block.free.any() else "*"
        yield [block.label, block.tree_summary + mark]
        return
    shape = block.values.shape
    count = block.values.size // (shape[-1] if shape else 1)
    for row in range(min(count, _MOST_ROWS)):
        stem = tuple(map(int, np.unravel_index(row, shape[:-1])))
        line = [(*stem, column) for column in range(min(shape[-1], _MOST_COLUMNS))] if shape else [()]
        cells = [
            f"{block.values[at]:.5g}"
            + ("!" if block.label_at(at) in at_bound else "" if block.free[at] else "*")
            for at in line
        ]
        label = f"{block.label}[{', '.join(map(str, stem))}, :]" if stem else block.label
        errors = block.errors if block.free[stem].any() else None
        spreads = [] if errors is None else [format_error(errors[at]) if block.free[at] else "" for at in line]
        if not shape:
            cells += spreads
        elif shape[-1] > _MOST_COLUMNS:
            cells.append("…")
        yield [with_unit(label, block.unit), *cells]
        if shape and spreads:
            yield ["", *spreads]
    if count > _MOST_ROWS:
        yield [f"… {count - _MOST_ROWS} more rows of {block.name}"]


def format_error(error: float | None) -> str:
    return f"± {rounded(error, 2)}" if error is not None and np.isfinite(error) else "± ∞"


def format_span(lower: float | None, upper: float | None) -> str:
    return " to ".join("open" if end is None else f"{end:.5g}" for end in (lower, upper))


def format_score(record: Record) -> str:
    rms = "" if record.rms is None else f", RMS {record.rms:.4g}"
    return (
        f"Objective {record.objective:.9g}{rms}, BIC {record.bic:.9g}, "
        f"from {record.n_data:,} values and {record.n_parameters} parameters."
    )


def format_findings(findings: Iterable[Finding]) -> list[str]:
    """A line for each, with the doubts marked and last, where the eye comes to rest."""
    ordered = sorted(findings, key=lambda finding: finding.severity == "doubt")
    return [printable(f"! {each.text}" if each.severity == "doubt" else each.text) for each in ordered]


def _verdict(record: Record) -> list[str]:
    seconds = record.seconds
    return [
        format_score(record),
        f"{record.evaluations:,} evaluations in {seconds.total:.1f} s, "
        f"{seconds.compile:.1f} s of it compiling.",
        *format_findings(record.findings),
        "The fit passes every check that could be made."
        if record.trusted
        else "Take care before you use this fit: see the lines marked !.",
    ]
