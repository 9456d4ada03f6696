"""Whether the model misses something in the data that could move an answer."""

from jaxpde.findings import Finding, doubt, note
from jaxpde.inference.estimate import Estimate
from jaxpde.problem.assembly import label_of
from jaxpde.problem.neighbours import pattern_share

_PATTERNED = 0.05  # of the residuals' variance


def misfit_findings(estimate: Estimate, *, has_uncertainty: bool) -> list[Finding]:
    """Without `has_uncertainty`, the model's Jacobian is too costly or does not exist."""
    experiments = estimate.problem.experiments
    shares = [
        pattern_share(estimate.ordinary_residuals(i), each.positions) for i, each in enumerate(experiments)
    ]
    if max(shares) < _PATTERNED:
        return [note("residuals", "The residuals show no large pattern.")]
    worst = shares.index(max(shares))
    text = f"{max(shares):.0%} of the residuals' variance lies in large patterns, which the model misses."
    return [doubt("misfit", text).about(label_of(experiments[worst], worst))]
