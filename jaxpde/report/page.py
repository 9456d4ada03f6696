"""The report: one HTML page that needs nothing but itself."""

import base64
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from importlib import resources
from typing import Any

import numpy as np

from jaxpde.problem.model import Model
from jaxpde.report.analyses import sample_rows
from jaxpde.report.analysis_plots import plot_profiles
from jaxpde.report.convergence import plot_runs
from jaxpde.report.figures import as_png
from jaxpde.report.fit_plots import plot_fit, plot_residuals, plot_starts
from jaxpde.report.image_plots import is_series, plot_recovery
from jaxpde.report.methods import methods_of
from jaxpde.report.state_plots import plot_states
from jaxpde.report.table import Block, blocks_of, entries_of, format_error, format_score, format_span
from jaxpde.results.record import Record
from jaxpde.results.result_file import Arrays
from jaxpde.text import printable

_MOST_PICTURED = 4  # experiments
_MOST_ENTRIES, _MOST_IN_SIGHT, _MOST_PROFILES = 400, 16, 24

Captioned = tuple[str, Callable[[], Any]]


def render_report(record: Record, arrays: Arrays, model: Model, p: Mapping[str, Any] | None = None) -> str:
    """`p` are the values for the model's plots, if they are more than the record's arrays."""
    methods, references = methods_of(record)
    shared, local = _parameter_tables(record)
    return _template().render(
        record=record,
        score=format_score(record),
        doubts=[finding for finding in record.findings if finding.severity == "doubt"],
        shared=shared,
        local=local,
        is_local_in_sight=len(local) <= _MOST_IN_SIGHT,
        sections=[
            (title, [(caption, _data_url(draw)) for caption, draw in pictures])
            for title, pictures in _sections(record, arrays, model, p or record.arrays(record.parameters))
        ],
        experiments=_experiment_rows(record),
        posterior=record.posterior and sample_rows(record.posterior),
        methods=methods,
        references=references,
    )


def _data_url(draw: Callable[[], Any]) -> str:
    return "data:image/png;base64," + base64.b64encode(as_png(draw)).decode()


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


def _parameter_tables(record: Record) -> tuple[list[list[str]], list[list[str]]]:
    """That of the shared parameters and derived quantities, and that of the experiments' own parameters."""
    profiles = dict(record.profiles)

    def interval(label: str) -> str:
        own = profiles.pop(label, None)
        return f"{format_span(own.lower, own.upper)} ({100 * own.level:g}%)" if own else ""

    def rows(blocks: Iterator[Block]) -> Iterator[list[str]]:
        for entry in entries_of(record, blocks, _MOST_ENTRIES):
            remark = f"at its {entry.at_bound} bound" if entry.at_bound else "" if entry.is_free else "fixed"
            if np.isnan(entry.value):  # a tree
                yield [entry.parameter, entry.unit, "", "", "", remark]
                continue
            error = format_error(entry.standard_error) if entry.is_free and record.standard_errors else ""
            yield [entry.parameter, f"{entry.value:.5g}", error, entry.unit, interval(entry.parameter), remark]

    shared = list(rows(block for block in blocks_of(record) if block.is_shared))
    local = list(rows(block for block in blocks_of(record) if not block.is_shared))
    for name, derived in record.derived.items():
        error, unit = format_error(derived.standard_error), record.units.get(name, "")
        shared.append([name, f"{derived.value:.5g}", error, unit, interval(name), "derived"])
    shared += [
        [label, f"{own.estimate:.5g}", "", "", interval(label), "derived"]
        for label, own in list(profiles.items())
    ]
    return _without_empty_columns(shared), _without_empty_columns(local)


def _without_empty_columns(rows: list[list[str]]) -> list[list[str]]:
    header = ["Parameter", "Value", "Standard error", "Unit", "Profile interval", ""]
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return [[row[column] for column in kept] for row in [header, *rows]]


def _experiment_rows(record: Record) -> list[list[str]]:
    if len(record.experiments) == 1:
        return []
    return [["Experiment", "Values", "Outliers", "Residual variance in patterns"]] + [
        [own.name, f"{own.n_values:,}", f"{own.n_outliers:,}", f"{own.pattern_share:.1%}"]
        for own in record.experiments
    ]


def _sections(
    record: Record, arrays: Arrays, model: Model, p: Mapping[str, Any]
) -> Iterator[tuple[str, list[Captioned]]]:
    experiments, fields = record.experiments, arrays.fields
    # Of many, the first and those whose residuals have most structure.
    worst = 1 + np.argsort([-own.pattern_share for own in experiments[1:]], kind="stable")
    for index in sorted([0, *worst[: _MOST_PICTURED - 1]]):
        own = record, index, fields[index]
        pictures: list[Captioned] = [("The data beside the best model.", partial(plot_fit, *own, model))]
        if is_series(fields[index]):
            pictures.append(("The course in time, without outliers.", partial(plot_recovery, fields[index])))
        if states := arrays.states.get(index):
            pictures.append(("The best model's states, and its inputs.", partial(plot_states, states)))
        if fields[index].histogram.size:
            pictures.append(("The residuals against the fitted noise model.", partial(plot_residuals, *own)))
        yield f"The fit to {experiments[index].name}", pictures
    for plot in model.plots(p, fields).values():
        yield plot.title, [(plot.caption, plot.draw)]
    if profiles := dict(list(record.profiles.items())[:_MOST_PROFILES]):
        caption = "An interval, shaded, ends where its profile crosses the dashed threshold."
        yield "Profiles", [(caption, partial(plot_profiles, profiles, record.units))]
    search: list[Captioned] = [
        ("Where each start ended. A level step is an optimum.", partial(plot_starts, record))
    ]
    if arrays.convergence:
        search.append(
            ("Each run's best value so far, and their mean.", partial(plot_runs, {"": arrays.convergence}))
        )
    yield "The search", search
