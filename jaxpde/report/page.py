"""The report: one HTML page that needs nothing but itself."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib import resources
from typing import Any

import numpy as np

from jaxpde.models.circuit.plots import plot_network
from jaxpde.report.analyses import format_span, sample_rows
from jaxpde.report.analysis_plots import plot_profiles
from jaxpde.report.convergence import plot_runs
from jaxpde.report.figures import as_data_url
from jaxpde.report.fit_plots import plot_fit, plot_residuals, plot_starts
from jaxpde.report.image_plots import is_series, plot_recovery
from jaxpde.report.methods import methods_of
from jaxpde.report.table import entries_of, format_error, format_score
from jaxpde.results.checks import Summary, checks_of
from jaxpde.results.result_file import Convergence, Fields
from jaxpde.text import printable

_MOST_PICTURED = 4  # experiments
_MOST_ENTRIES, _MOST_IN_SIGHT, _MOST_PROFILES = 400, 16, 24

Picture = tuple[str, Callable[[], Any]]


def render_report(summary: Summary, fields: Sequence[Fields], runs: Sequence[Convergence]) -> str:
    checks, (methods, references) = checks_of(summary), methods_of(summary)
    header, *rows = _parameter_rows(summary)
    return _template().render(
        summary=summary,
        score=format_score(summary),
        checks=checks,
        doubts=[check.topic.lower() for check in checks if not check.is_sound],
        parameters=[header, *rows],
        is_long=len(rows) > _MOST_IN_SIGHT,
        sections=[
            (title, [(caption, as_data_url(draw)) for caption, draw in pictures])
            for title, pictures in _sections(summary, fields, runs)
        ],
        experiments=_experiment_rows(summary),
        posterior="posterior" in summary and sample_rows(summary["posterior"]),
        methods=methods,
        references=references,
    )


@cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,  # not its own markup
        trim_blocks=True,
    )
    return environment.from_string((resources.files(__package__) / "page.html").read_text(encoding="utf-8"))


def _parameter_rows(summary: Summary) -> list[list[str]]:
    profiles, rows = dict(summary.get("profiles", {})), []

    def interval(label: str) -> str:
        own = profiles.pop(label, None)
        return f"{format_span(own['lower'], own['upper'])} ({100 * own['level']:g}%)" if own else ""

    for entry in entries_of(summary, _MOST_ENTRIES):
        remark = f"at its {entry.at_bound} bound" if entry.at_bound else "" if entry.is_free else "fixed"
        error = format_error(entry.standard_error) if entry.is_free and summary["standard_errors"] else ""
        rows.append(
            [entry.parameter, f"{entry.value:.5g}", error, entry.unit, interval(entry.parameter), remark]
        )
    rows += [
        [label, f"{own['estimate']:.5g}", "", "", interval(label), "derived"]
        for label, own in list(profiles.items())
    ]
    header = ["Parameter", "Value", "Standard error", "Unit", "Profile interval", ""]
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return [[row[column] for column in kept] for row in [header, *rows]]


def _experiment_rows(summary: Summary) -> list[list[str]]:
    rows = [
        [own["name"], f"{own['n_values']:,}", f"{own['n_outliers']:,}", f"{own['pattern_share']:.1%}"]
        for own in summary["experiments"]
    ]
    return [["Experiment", "Values", "Outliers", "Residual variance in patterns"], *rows] * (len(rows) > 1)


def _sections(
    summary: Summary, fields: Sequence[Fields], runs: Sequence[Convergence]
) -> Iterator[tuple[str, list[Picture]]]:
    experiments = summary["experiments"]
    # Of many, the first and those whose residuals have most structure.
    worst = 1 + np.argsort([-own["pattern_share"] for own in experiments[1:]], kind="stable")
    for index in sorted([0, *worst[: _MOST_PICTURED - 1]]):
        own = summary, index, fields[index]
        pictures: list[Picture] = [("The data beside the best model.", partial(plot_fit, *own))]
        if is_series(fields[index]):
            pictures.append(("The course in time, without outliers.", partial(plot_recovery, fields[index])))
        if fields[index].histogram.size:
            pictures.append(("The residuals against the fitted noise model.", partial(plot_residuals, *own)))
        yield f"The fit to {experiments[index]['name']}", pictures
    if summary["circuit"]:
        caption = "The best circuit. Others may fit as well with other weights: compare them in an Ensemble."
        yield "The network", [(caption, partial(plot_network, summary))]
    if profiles := dict(list(summary.get("profiles", {}).items())[:_MOST_PROFILES]):
        caption = "An interval, shaded, ends where its profile crosses the dashed threshold."
        yield "Profiles", [(caption, partial(plot_profiles, profiles, summary["units"]))]
    search: list[Picture] = [
        ("Where each start ended. A level step is an optimum.", partial(plot_starts, summary))
    ]
    if runs:
        search.append(("Each run's best value so far, and their mean.", partial(plot_runs, {"": runs})))
    yield "The search", search
