"""A fit as plain text."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpde.inference.identifiability import Identifiability
from jaxpde.problem.layout import Layout
from jaxpde.report.text import aligned

_MOST_ROWS = 12  # of one array; summary.json has them all
_MOST_COLUMNS = 12


def format_fit(summary: Mapping[str, Any], layout: Layout) -> str:
    """The table of parameters, then how well they fit and how far to trust them."""
    return "\n".join([*_parameter_table(summary, layout), "", *_verdict(summary)])


def _parameter_table(summary: Mapping[str, Any], layout: Layout) -> list[str]:
    values, labels = np.asarray(layout.flatten(summary["parameters"])), layout.labels()
    errors = summary["standard_errors"] and np.asarray(layout.flatten(summary["standard_errors"]))
    rows = [
        [
            "parameter",
            "value",
            *["standard error"] * (errors is not None and any(not block.slots.ndim for block in layout.blocks)),
        ]
    ]
    for name, _, _, slots in layout.blocks:
        if summary["mixture_fell_back"] and name.startswith("outlier_"):
            continue
        lines = slots.reshape(-1, max(1, slots.shape[-1] if slots.ndim else 1))
        for line in lines[:_MOST_ROWS]:
            cells = [
                f"{values[slot]:.5g}"
                + ("!" if labels[slot] in summary["at_bound"] else "" if layout.is_free[slot] else "*")
                for slot in line[:_MOST_COLUMNS]
            ]
            label = labels[line[0]]
            label = label.removesuffix("[0]") if slots.ndim == 1 else label.replace(", 0]", ", :]")
            rows.append([label, *cells, *["…"] * (len(line) > _MOST_COLUMNS)])
            if errors is not None and layout.is_free[line].any():
                spreads = [_error(errors[slot], layout.is_free[slot]) for slot in line[:_MOST_COLUMNS]]
                rows[-1:] = [rows[-1], ["", *spreads]] if slots.ndim else [rows[-1] + spreads]
        if len(lines) > _MOST_ROWS:
            rows.append([f"… {len(lines) - _MOST_ROWS} more rows of {name}"])
    marks = {"*": "* fixed", "!": "! at a bound"}
    used = [
        text for mark, text in marks.items() if any(cell.endswith(mark) for row in rows for cell in row[1:])
    ]
    return [*aligned(rows), *(["   ".join(used)] if used else [])]


def _error(error: float, is_free: bool) -> str:
    return "" if not is_free else f"± {float(f'{error:.2g}'):g}" if np.isfinite(error) else "± ∞"


def _verdict(summary: Mapping[str, Any]) -> list[str]:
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
