"""A fit as plain text."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxpde.inference.combinations import Identifiability
from jaxpde.report.text import aligned, printable

Summary = Mapping[str, Any]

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


def blocks_of(summary: Summary) -> Iterator[Block]:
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
    blocks = [block for block in blocks_of(summary) if block.values.size]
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
    shape, unit = block.values.shape, f" ({block.unit})" * bool(block.unit)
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
        yield [label + unit, *cells, *(["…"] * (shape[-1] > _MOST_COLUMNS) if shape else spreads)]
        if shape and spreads:
            yield ["", *spreads]
    if count > _MOST_ROWS:
        yield [f"… {count - _MOST_ROWS} more rows of {block.name}"]


def format_error(error: float) -> str:
    return f"± {float(f'{error:.2g}'):g}" if np.isfinite(error) else "± ∞"


def _verdict(summary: Summary) -> list[str]:
    statuses = Counter(start["status"] for start in summary["starts"])
    rms = f", RMS {summary['rms']:.4g}" if "rms" in summary else ""
    seconds, censored = summary["seconds"], summary["censored"]
    lines = [
        f"Objective {summary['objective']:.9g}{rms}, BIC {summary['bic']:.9g}, "
        f"from {summary['n_data']:,} values and {summary['n_parameters']} parameters.",
        f"{summary['starts_at_best']} of {statuses.total()} starts reached the best value "
        f"({', '.join(f'{count} {status}' for status, count in statuses.most_common())}).",
    ]
    if summary["at_bound"]:
        flagged = [f"{label} ({side})" for label, side in summary["at_bound"].items()]
        more = f" and {len(flagged) - _MOST_ROWS} more" if len(flagged) > _MOST_ROWS else ""
        lines.append(f"At a bound: {', '.join(flagged[:_MOST_ROWS])}{more}.")
    if any(censored.values()):
        lines.append(
            f"Censored: {censored['below']:,} values too dark to measure and {censored['above']:,} saturated."
        )
    if summary["mixture_fell_back"]:
        lines.append(
            "The outlier mixture does not beat plain log-normal noise by BIC, so this is the plain fit."
        )
    if summary["dependence"] and any(summary["dependence"]["blocks"]):
        lines.append(
            f"Neighbouring values share noise: about {summary['dependence']['inflation']:.3g} count as one. "
            "The standard errors allow for that."
        )
    lines += Identifiability(**summary["identifiability"]).sentences() if summary["identifiability"] else []
    lines += summary["notes"]
    lines.append(
        f"{summary['evaluations']:,} evaluations in {seconds['total']:.1f} s, "
        f"{seconds['compile']:.1f} s of it compiling."
    )
    return lines
