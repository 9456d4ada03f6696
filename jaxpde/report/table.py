"""A fit's parameters as a table, and the fit as plain text."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxpde.report.figures import with_unit
from jaxpde.results.checks import Summary, checks_of
from jaxpde.text import aligned, printable, rounded

_MOST_ROWS = 12  # of one array; summary.json has them all
_MOST_COLUMNS = 12


class Block(NamedTuple):
    """One parameter of a summary, or one experiment's share of a local one. The arrays have its shape."""

    name: str
    label: str
    unit: str
    values: np.ndarray
    free: np.ndarray
    errors: np.ndarray | None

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


def entries_of(summary: Summary, most: int | None = None) -> Iterator[Entry]:
    """Up to `most` of each parameter's."""
    for block in _blocks(summary):
        for at in itertools.islice(np.ndindex(block.values.shape), most):
            label, is_free = block.label_at(at), bool(block.free[at])
            error = block.errors[at] if block.errors is not None and is_free else np.nan
            yield Entry(
                label,
                float(block.values[at]),
                float(error),
                block.unit,
                is_free,
                summary["at_bound"].get(label, ""),
            )


def _blocks(summary: Summary) -> Iterator[Block]:
    """The parameters, without those of outliers if the mixture fell back. An undetermined error is infinite."""
    for entry in summary["layout"]:
        name, index = entry["name"], entry["index"]
        if summary["mixture_fell_back"] and name.startswith("outlier_"):
            continue
        values, errors = (
            table and np.array(table[name] if index is None else table[name][index], float)
            for table in (summary["parameters"], summary["standard_errors"])
        )
        yield Block(
            name,
            name if index is None else f"{name}[{index}]",
            summary["units"].get(name, ""),
            values,
            np.broadcast_to(np.array(entry["free"], bool), values.shape),
            None if errors is None else np.where(np.isnan(errors), np.inf, errors),
        )


def format_fit(summary: Summary) -> str:
    """The table of parameters, then how well they fit and how far to trust them."""
    return "\n".join([*_parameter_table(summary), "", *map(printable, _verdict(summary))])


def _parameter_table(summary: Summary) -> list[str]:
    blocks = [block for block in _blocks(summary) if block.values.size]
    has_column = any(block.errors is not None and not block.values.ndim for block in blocks)
    rows = [["parameter", "value", *["standard error"] * has_column]]
    for block in blocks:
        rows += _rows(block, summary["at_bound"])
    marks = {"*": "* fixed", "!": "! at a bound"}
    used = [
        text for mark, text in marks.items() if any(cell.endswith(mark) for row in rows for cell in row[1:])
    ]
    return [*aligned(rows), *(["   ".join(used)] if used else [])]


def _rows(block: Block, at_bound: Mapping[str, str]) -> Iterator[list[str]]:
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
        spreads = [] if errors is None else [format_error(errors[at]) * bool(block.free[at]) for at in line]
        yield [
            with_unit(label, block.unit),
            *cells,
            *(["…"] * (shape[-1] > _MOST_COLUMNS) if shape else spreads),
        ]
        if shape and spreads:
            yield ["", *spreads]
    if count > _MOST_ROWS:
        yield [f"… {count - _MOST_ROWS} more rows of {block.name}"]


def format_error(error: float) -> str:
    return f"± {rounded(error, 2)}" if np.isfinite(error) else "± ∞"


def format_score(summary: Summary) -> str:
    rms = f", RMS {summary['rms']:.4g}" if "rms" in summary else ""
    return (
        f"Objective {summary['objective']:.9g}{rms}, BIC {summary['bic']:.9g}, "
        f"from {summary['n_data']:,} values and {summary['n_parameters']} parameters."
    )


def _verdict(summary: Summary) -> list[str]:
    seconds = summary["seconds"]
    return [
        format_score(summary),
        *("! " * (not check.is_sound) + check.text for check in checks_of(summary)),
        *summary["notes"],
        f"{summary['evaluations']:,} evaluations in {seconds['total']:.1f} s, "
        f"{seconds['compile']:.1f} s of it compiling.",
    ]
