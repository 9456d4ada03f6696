"""The χ² test of standard deviations that were given, as no fitted noise level makes up for small ones."""

from collections.abc import Iterator

import numpy as np

from jaxpde.findings import Finding, doubt
from jaxpde.inference.estimate import Estimate
from jaxpde.problem.assembly import label_of
from jaxpde.problem.experiment import Experiment

_BY_CHANCE = 0.001
_TOO_WIDE = 1.25  # errors that are too small by this factor turn a 95% interval into one of 88%


def known_sigma_findings(estimate: Estimate, inflation: float) -> Iterator[Finding]:
    """A doubt for each experiment that scatters more than it should. `inflation` values count as one."""
    from scipy.special import chdtrc

    for index, experiment in enumerate(estimate.problem.experiments):
        squares = _standard_squares(experiment, estimate.predictions[index])
        if not squares.size:
            continue
        ratio, degrees = np.sqrt(squares.mean()), max(squares.size / inflation, 1)
        if ratio > _TOO_WIDE and chdtrc(degrees, degrees * ratio**2) < _BY_CHANCE:
            text = (
                f"The residuals are {ratio:.1f} times as wide as the sigma that was given, so the standard "
                "errors may be too small. Check that sigma and the model, or let sigma be fitted."
            )
            yield doubt("noise_model", text).about(label_of(experiment, index))


def _standard_squares(experiment: Experiment, prediction: np.ndarray) -> np.ndarray:
    """Each uncensored residual's square over its variance. There are none unless that is known."""
    noise = experiment.noise
    with np.errstate(all="ignore"):
        scale = np.log if noise.log else np.asarray
        if (sigma := noise.known_sigma(scale(prediction))) is None:
            return np.zeros(0)
        low, high = map(scale, experiment.bounds())
        weights = 1.0 if experiment.weights is None else experiment.weights
        rounding = (high - low) ** 2 / 12
        squares = experiment.residuals(prediction) ** 2 / ((sigma / weights) ** 2 + rounding)
    return squares[np.isfinite(squares) & np.isfinite(rounding)]
