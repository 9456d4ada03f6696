"""Whether the model misses something in the data that could move an answer, in words."""

import numpy as np

from jaxpde.findings import Finding, doubt, note
from jaxpde.inference.cells import ValueScores, pool
from jaxpde.inference.estimate import Estimate
from jaxpde.inference.lack_of_fit import OwnFit, is_gross
from jaxpde.inference.moves import Move
from jaxpde.inference.regions import where_it_misses
from jaxpde.problem.assembly import label_of
from jaxpde.text import listed

_LARGE, _WORTH_A_NOTE = 0.1, 0.04  # of an answer's size
# Where misfit stands out from the noise, by this share of the residuals, half as large a move is doubted.
_VISIBLE = 0.1
_BEYOND = 2.0  # standard errors
_ADVICE = "Look at the residuals there, and extend the model or leave that part out."


def misfit_findings(estimate: Estimate, *, has_uncertainty: bool) -> list[Finding]:
    """Without `has_uncertainty`, the model's Jacobian is too costly or does not exist."""
    experiments = estimate.problem.experiments
    if not has_uncertainty:
        fits = [_without_jacobian(estimate, index) for index in range(len(experiments))]
        text = "Whether misfit could move an answer is not checked, as that needs the standard errors."
        return [*_gross_misfit(estimate, fits), note("misfit_unchecked", text)]
    fits, moves = estimate.own_fits, estimate.moves
    findings = _misfit(estimate, moves) or _gross_misfit(estimate, fits) or _harmless(estimate, moves)
    return [*findings, *_unchecked(estimate), *_extreme_values(estimate, moves)]


def _misfit(estimate: Estimate, moves: list[Move]) -> list[Finding]:
    large = [move for move in moves if move.by_misfit > (_LARGE / 2 if move.visibility > _VISIBLE else _LARGE)]
    if not large:
        return []
    # A model's main parameter is mostly its first.
    worst = min(large, key=lambda move: move.entry)
    effect = f"which could change {_label(estimate, worst)} by {worst.by_misfit:.0%} or more"
    return [_doubt_in(estimate, worst.experiment, estimate.own_fits[worst.experiment], effect)]


def _gross_misfit(estimate: Estimate, fits: list[OwnFit]) -> list[Finding]:
    if not is_gross(fits):
        return []
    worst = int(np.argmax([fit.pattern() for fit in fits]))
    return [_doubt_in(estimate, worst, fits[worst], "and misses much of their shape")]


def _harmless(estimate: Estimate, moves: list[Move]) -> list[Finding]:
    if not moves:
        return []
    worst = max(moves, key=lambda move: move.by_misfit)
    if worst.by_misfit < _WORTH_A_NOTE:
        return [note("residuals", "The residuals show no misfit that could change an answer.")]
    text = (
        f"The model misses a little of the data, which could change {_label(estimate, worst)} by about "
        f"{worst.by_misfit:.0%}, and the other parameters by less."
    )
    return [note("residuals", text)]


def _unchecked(estimate: Estimate) -> list[Finding]:
    experiments = estimate.problem.experiments
    few = [label_of(experiments[i], i) for i, fit in enumerate(estimate.own_fits) if not fit.can_be_tested]
    if few:
        where = f" in {listed(few)}" if len(experiments) > 1 else ""
        text = f"Misfit is not checked{where}: there are too few values for the parameters."
    elif not estimate.moves:
        text = "Whether misfit could move an answer is not checked, as the data determine no single parameter."
    else:
        return []
    return [note("misfit_unchecked", text)]


def _extreme_values(estimate: Estimate, moves: list[Move]) -> list[Finding]:
    """Noise of another form than its model's matters only if it moves an answer."""
    pulled = [move for move in moves if move.by_extremes > max(_LARGE, _BEYOND * move.error)]
    if not pulled:
        return []
    first = min(pulled, key=lambda move: move.entry)
    text = (
        f"Values far from the rest pull {_label(estimate, first)} by {first.by_extremes:.0%} or more. "
        "Mask them, or use a noise model with outliers or heavy tails."
    )
    return [doubt("noise_model", text)]


def _without_jacobian(estimate: Estimate, index: int) -> OwnFit:
    """As least squares would see the experiment, with nothing to refit."""
    experiments = estimate.problem.experiments
    experiment, residuals = experiments[index], estimate.ordinary_residuals(index).ravel()
    position = np.flatnonzero(np.isfinite(residuals))
    weights = np.ones(position.size) if experiment.weights is None else experiment.weights.ravel()[position]
    levels = estimate.predictions[index].ravel()[position]
    levels = np.log(levels) if experiment.noise.log else levels
    slopes = -residuals[position] * weights
    values = ValueScores(position, slopes, slopes, weights**2, levels, rows=[])
    return OwnFit(pool(experiment, values, len(experiments)))


def _doubt_in(estimate: Estimate, index: int, fit: OwnFit, effect: str) -> Finding:
    experiments = estimate.problem.experiments
    finding = doubt("misfit", f"The model lies {where_it_misses(experiments[index], fit)}, {effect}. {_ADVICE}")
    return finding.about(label_of(experiments[index], index)) if len(experiments) > 1 else finding


def _label(estimate: Estimate, move: Move) -> str:
    return estimate.problem.layout.free_labels()[move.entry]
