"""Making the record of a fit: its statistics and its findings."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxpde.api.derived import derived_records
from jaxpde.api.scoring import scores
from jaxpde.errors import SolveError
from jaxpde.findings import Finding, doubt, note
from jaxpde.inference.beside_trees import identify_beside_trees
from jaxpde.inference.estimate import Estimate
from jaxpde.inference.known_sigma import known_sigma_findings
from jaxpde.inference.misfit import misfit_findings
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.resolution import depends_on_grid
from jaxpde.optimize.search import Outcome
from jaxpde.problem import criteria
from jaxpde.problem.assembly import label_of
from jaxpde.problem.fields import Fields
from jaxpde.problem.neighbours import pattern_share
from jaxpde.problem.problem import Problem
from jaxpde.results.checks import fit_findings
from jaxpde.results.provenance import data_hash, versions
from jaxpde.results.record import (
    FORMAT_VERSION,
    BlockRecord,
    CensoredCounts,
    Combinations,
    Dependence,
    ExperimentRecord,
    FileOptions,
    Record,
    Seconds,
    Settings,
    Side,
    StartRecord,
)
from jaxpde.results.result_file import noise_mismatch

_SMALL = 2**22  # values
_NEAR_BEST = 0.5  # in units of log-likelihood


def record_of(
    outcome: Outcome,
    estimate: Estimate,
    fields: Callable[[], Sequence[Fields]],
    settings: Settings,
    seconds: Seconds,
) -> Record:
    """`fields` is called beside the standard errors, as both mostly compile, each on one core."""
    problem, best = outcome.problem, best_of(outcome.runs)
    with ThreadPoolExecutor(1) as beside:
        if problem.full.count < _SMALL:
            beside.submit(fields)
        statistics, absence = _statistics(estimate)
    own_scores: dict[str, Any] = scores(problem, estimate.values, best.loss, best.penalty)
    on_setup = list(dict.fromkeys([*problem.findings, *absence, *_model_findings(estimate, fields())]))
    below, above = np.sum([each.bounds().censored() for each in problem.experiments], axis=0)
    bic, aic = information_criteria(estimate)
    record = Record(
        format_version=FORMAT_VERSION,
        **own_scores,
        **statistics,
        n_parameters=problem.n_parameters,
        n_estimated=problem.n_estimated,
        bic=bic,
        aic=aic,
        nat=_likelihood_unit(problem, best),
        parameters=problem.layout.by_path(estimate.values),
        findings=[],
        notes=[finding.text for finding in on_setup],
        experiments=_experiments(estimate, fields()),
        at_bound=at_bound(estimate),
        censored=CensoredCounts(below=below, above=above),
        mixture_fell_back=outcome.mixture_fell_back,
        grids=problem.grids,
        starts_at_best=starts_at_best(outcome),
        starts=_starts(outcome, has_rms="rms" in own_scores),
        evaluations=outcome.evaluations,
        seconds=seconds,
        settings=settings,
        resolved=FileOptions(**problem.resolved) if problem.resolved else None,
        versions=versions(),
        description=problem.description,
        units=problem.units,
        nuisance=[name for name in problem.layout.names if name in problem.model.nuisance],
        layout=_layout(problem),
        model=problem.model.name,
        details=problem.model.details(),
    )
    findings = [
        *fit_findings(record, problem.model.natural_bounds),
        *misfit_findings(estimate, has_uncertainty=not absence),
        *_unchecked_grid(problem, settings),
        *known_sigma_findings(estimate, record.dependence.inflation if record.dependence else 1.0),
        *on_setup,
    ]
    return record.replace(findings=findings)


def best_of(runs: Sequence[Run]) -> Run:
    return min(runs, key=lambda run: run.objective)


def starts_at_best(outcome: Outcome) -> int:
    best = best_of(outcome.runs)
    limit = best.objective + _NEAR_BEST * _likelihood_unit(outcome.problem, best)
    return sum(bool(run.objective <= limit) for run in outcome.runs)


def at_bound(estimate: Estimate) -> dict[str, Side]:
    layout = estimate.problem.layout
    sides = zip(layout.free_labels(whole_trees=True), layout.box.touched(estimate.x), strict=True)
    return {label: "upper" if side > 0 else "lower" for label, side in sides if side}


def information_criteria(estimate: Estimate) -> tuple[float, float]:
    """BIC and AIC."""
    problem = estimate.problem
    arguments = problem.deviance(estimate.loss), problem.n_estimated, problem.full.count
    return criteria.bic(*arguments), criteria.aic(*arguments)


def _likelihood_unit(problem: Problem, best: Run) -> float:
    return float(max(problem.full.likelihood_unit(best.objective), np.finfo(float).eps))


def _statistics(estimate: Estimate) -> tuple[dict[str, Any], list[Finding]]:
    """The record's keys on uncertainty, or else a finding on why they are empty."""
    problem = estimate.problem
    absent = dict.fromkeys(("standard_errors", "textbook_errors", "dependence", "identifiability"))
    if not problem.affords_jacobian:
        text = "Standard errors take a solve for each parameter. In Python, standard_errors() gives them."
        return absent, [note("standard_errors", text)]
    try:
        uncertainty = estimate.uncertainty
    except SolveError as error:
        return absent, [doubt("standard_errors", f"There are no standard errors: {error}")]
    dependence = Dependence(inflation=estimate.noise_inflation, blocks=uncertainty.block_lengths)
    if uncertainty.scatter:
        labels, axes = problem.layout.free_labels(whole_trees=True), np.eye(problem.n_parameters)
        widening = {
            labels[entry]: uncertainty.widening_by_scatter(axes[entry]) for entry in uncertainty.scatter.place
        }
        dependence = dependence.model_copy(update={"scatter": widening})
    derived = derived_records(estimate)
    return {
        **({"derived": derived} if derived else {}),
        "standard_errors": problem.layout.by_path(estimate.standard_errors()),
        "textbook_errors": problem.layout.by_path(estimate.standard_errors(adjust=False)),
        "dependence": dependence,
        "identifiability": Combinations(**identify_beside_trees(problem, estimate.x, uncertainty)._asdict()),
    }, []


def _model_findings(estimate: Estimate, fields: Sequence[Fields]) -> list[Finding]:
    try:
        findings = list(estimate.problem.model.check(estimate.values, fields) or ())
        if not all(isinstance(each, Finding) for each in findings):
            raise TypeError("it must give Finding objects")
    except Exception as error:  # A fault in a user's check must not cost them the fit.
        return [doubt("model_check", f"The model's own check failed: {type(error).__name__}: {error}")]
    return findings


def _unchecked_grid(problem: Problem, settings: Settings) -> list[Finding]:
    if (settings.refine and settings.local) or not any(
        map(depends_on_grid, problem.experiments, problem.terms)
    ):
        return []
    return [
        note("grid_unchecked", "The grid is not checked, as the fit was run without refining or polishing.")
    ]


def _experiments(estimate: Estimate, fields: Sequence[Fields]) -> list[ExperimentRecord]:
    problem = estimate.problem
    columns = problem.experiments, problem.parameters_seen(), problem.deviances(estimate.losses), fields
    return [
        ExperimentRecord(
            name=label_of(experiment, index),
            noise=type(experiment.noise).__name__,
            noise_description=experiment.noise.description,
            noise_has_outliers=experiment.noise.has_outliers,
            noise_has_shape=experiment.noise.has_shape,
            log_residuals=experiment.noise.log,
            n_values=experiment.used.sum(),
            n_outliers=int(np.count_nonzero(estimate.outlier_probabilities[index] > 0.5)),
            pattern_share=pattern_share(estimate.ordinary_residuals(index), experiment.positions),
            noise_mismatch=noise_mismatch(own.histogram),
            n_estimated=seen if problem.is_likelihood else seen + 1,
            deviance=deviance,
            data_sha256=data_hash(experiment),
            symmetry=experiment.symmetry,
            has_noisy_inputs=experiment.remeasure is not None,
        )
        for index, (experiment, seen, deviance, own) in enumerate(zip(*columns, strict=True))
    ]


def _starts(outcome: Outcome, *, has_rms: bool) -> list[StartRecord]:
    problem, starts = outcome.problem, []
    for index, run in enumerate(outcome.runs):
        values, more = problem.layout.named(problem.layout.natural(run.x)), dict[str, Any]()
        if has_rms and np.isfinite(run.objective):
            more["rms"] = scores(problem, values, run.loss, run.penalty)["rms"]
        if index < len(outcome.evolved):
            more |= {
                "generations": len(outcome.evolved[index].curve),
                "unpolished": outcome.evolved[index].run.objective,
            }
        starts.append(
            StartRecord(
                objective=run.objective,
                status=str(run.status),
                parameters=problem.layout.by_path(values),
                iterations=run.iterations,
                penalty=run.penalty,
                **more,
            )
        )
    return starts


def _layout(problem: Problem) -> list[BlockRecord]:
    def briefly(free: np.ndarray) -> Any:
        return bool(free.all()) if free.all() or not free.any() else free

    layout = problem.layout
    return [
        BlockRecord(name=each.name, index=layout.index_of(each), free=briefly(each.parameter.free))
        for each in layout.blocks
    ]
