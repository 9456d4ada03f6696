"""Profiles, samples and comparisons as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxpde.text import aligned, printable, rounded

Rows = Sequence[Mapping[str, Any]]

# Vehtari et al. 2021
_HIGHEST_R_HAT, _LEAST_ESS = 1.01, 400
SUBSTANTIAL = 10  # the difference in BIC that Hross et al. ask for


def format_span(lower: float | None, upper: float | None) -> str:
    return " to ".join("open" if end is None else f"{end:.5g}" for end in (lower, upper))


def format_profiles(
    curves: Mapping[str, Any],
    intervals: Mapping[str, Any],
    textbook: Mapping[str, Any],
    open_ends: Mapping[str, Mapping[str, str]],
    gain: float,
) -> str:
    def is_wider(own: Any, plain: Any) -> bool:
        if None in own or None in plain:
            return (own.lower is None, own.upper is None) != (plain.lower is None, plain.upper is None)
        return bool(own.upper - own.lower > 1.01 * (plain.upper - plain.lower))

    level = next(iter(intervals.values())).level
    differs = any(is_wider(own, textbook[label]) for label, own in intervals.items())
    rows = [["quantity", "estimate", f"{100 * level:g}% interval", *["textbook interval"] * differs]]
    rows += [
        [
            label,
            f"{curve.estimate:.5g}",
            format_span(*intervals[label][:2]),
            *[format_span(*textbook[label][:2])] * differs,
        ]
        for label, curve in curves.items()
    ]
    notes = [
        printable(f"{label} has no {end} end: {reason}.")
        for label, own in open_ends.items()
        for end, reason in own.items()
    ]
    if differs:
        notes.append("The textbook intervals take the values to be many and independent.")
    if gain:
        notes.append(f"The profiles found a better optimum. The fit is moved there, which gains {gain:.4g}.")
    return "\n".join([*aligned(rows), *[""] * bool(notes), *notes])


def sample_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    def cell(value: float | None, form: str) -> str:
        return "nan" if value is None else format(value, form)

    return [["parameter", "median", "sd", "95% interval", "R-hat", "ESS"]] + [
        [
            label,
            cell(own["median"], ".5g"),
            cell(own["sd"], ".2g"),
            format_span(own["lower"], own["upper"]),
            cell(own["r_hat"], ".3f"),
            cell(own["ess"], ".0f"),
        ]
        for label, own in summary["parameters"].items()
    ]


def format_samples(summary: Mapping[str, Any]) -> str:
    statistics, rows = summary["parameters"], sample_rows(summary)
    lines = [
        f"{summary['chains']} chains of {summary['draws']:,} draws, with {summary['divergences']} divergences."
    ]
    if not all(own["r_hat"] <= _HIGHEST_R_HAT and own["ess"] >= _LEAST_ESS for own in statistics.values()):
        lines.append(
            f"The chains mixed poorly: an R-hat is above {_HIGHEST_R_HAT}, or an ESS below {_LEAST_ESS}. "
            "Take more draws, or use profiles."
        )
    if summary["divergences"]:
        lines.append("Divergences mean that part of the posterior may be missed. Check it with profiles.")
    return "\n".join([*aligned(rows), "", *lines])


def format_comparison(rows: Rows, per_experiment: Mapping[str, Rows], inflation: float, adjust: bool) -> str:
    columns = {"bic": "BIC", "delta_bic": "ΔBIC", "delta_aic": "ΔAIC"}
    if inflation > 1:
        columns |= {"delta_adjusted_bic": "adjusted ΔBIC", "delta_adjusted_aic": "adjusted ΔAIC"}
    table = [[row["run"], str(row["n_parameters"]), *(f"{row[key]:.1f}" for key in columns)] for row in rows]
    lines, deciding = [*aligned([["run", "parameters", *columns.values()], *table]), ""], "delta_bic"
    if inflation > 1:
        deciding = "delta_adjusted_bic" if adjust else deciding
        lines.append(
            f"Neighbouring values share noise: about {rounded(inflation, 3)} count as one in the adjusted "
            f"criteria. The order is by {columns[deciding]}."
        )
    lead = rows[1][deciding]
    verdict = (
        "is substantial" if lead >= SUBSTANTIAL else f"is below the {SUBSTANTIAL} that would be substantial"
    )
    lines.append(printable(f"{rows[0]['run']} leads by {lead:.1f}, which {verdict}."))
    if len(per_experiment) > 1:
        runs = [row["run"] for row in rows]
        for key in dict.fromkeys((deciding, "delta_bic")):
            table = [[columns[key], *runs]]
            for name, own in per_experiment.items():
                deltas = {row["run"]: row[key] for row in own}
                table.append([name, *(f"{deltas[run] - min(deltas.values()):.1f}" for run in runs)])
            lines += ["", *aligned(table)]
    return "\n".join(lines)
