"""Profiles, samples and comparisons as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxpde.report.table import format_findings, format_span
from jaxpde.results.checks import sampler_findings
from jaxpde.results.record import PosteriorRecord, ProfileRecord
from jaxpde.text import aligned, printable, rounded

Rows = Sequence[Mapping[str, Any]]

SUBSTANTIAL = 10  # the difference in BIC that Hross et al. ask for


def format_profiles(profiles: Mapping[str, ProfileRecord], gain: float) -> str:
    level = next(iter(profiles.values())).level
    rows = [["quantity", "estimate", f"{100 * level:g}% interval", "textbook interval"]]
    rows += [
        [
            label,
            f"{own.estimate:.5g}",
            format_span(own.lower, own.upper),
            format_span(own.textbook.lower, own.textbook.upper),
        ]
        for label, own in profiles.items()
    ]
    notes = [
        printable(f"{label} has no {end} end: {reason}.")
        for label, own in profiles.items()
        for end, reason in own.open.items()
    ]
    if any(map(_is_wider_than_textbook, profiles.values())):
        notes.append("The textbook intervals take the values to be many and independent.")
    else:
        rows = [row[:-1] for row in rows]
    if gain:
        notes.append(f"The profiles found a better optimum. The fit is moved there, which gains {gain:.4g}.")
    return "\n".join([*aligned(rows), "", *notes] if notes else aligned(rows))


def _is_wider_than_textbook(own: ProfileRecord) -> bool:
    plain = own.textbook
    if own.lower is None or own.upper is None or plain.lower is None or plain.upper is None:
        return (own.lower is None, own.upper is None) != (plain.lower is None, plain.upper is None)
    return bool(own.upper - own.lower > 1.01 * (plain.upper - plain.lower))


def sample_rows(posterior: PosteriorRecord) -> list[list[str]]:
    def cell(value: float | None, form: str) -> str:
        return "nan" if value is None else format(value, form)

    return [["parameter", "median", "sd", "95% interval", "R-hat", "ESS"]] + [
        [
            label,
            cell(own.median, ".5g"),
            cell(own.sd, ".2g"),
            format_span(own.lower, own.upper),
            cell(own.r_hat, ".3f"),
            cell(own.ess, ".0f"),
        ]
        for label, own in posterior.parameters.items()
    ]


def format_samples(posterior: PosteriorRecord) -> str:
    counts = (
        f"{posterior.chains} chains of {posterior.draws:,} draws, with {posterior.divergences} divergences."
    )
    return "\n".join(
        [*aligned(sample_rows(posterior)), "", counts, *format_findings(sampler_findings(posterior))]
    )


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
