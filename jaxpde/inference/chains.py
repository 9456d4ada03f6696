"""Choosing the sampler for a fit's posterior: the cheapest one that can follow it."""

import math
from typing import Literal

import numpy as np

from jaxpde.inference.draws import Draws, Plan
from jaxpde.inference.metropolis import Kernel, Metropolis
from jaxpde.inference.posterior import Posterior, guided
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.optimize.descent import Report
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.runtime.lanes import Lanes

Sampler = Literal["metropolis", "nuts"]

_MOST_FOR_METROPOLIS = 20  # parameters


def run_chains(
    problem: Problem,
    posterior: Posterior,
    uncertainty: Uncertainty,
    lanes: Lanes,
    report: Report,
    plan: Plan,
    *,
    only_nuts: bool,
) -> tuple[Draws, Sampler]:
    """The draws as chains × draws, and what made them. Chain i depends on the seed and i alone."""
    report(0, plan.chains * plan.draws, math.nan)
    if not only_nuts and problem.n_parameters <= _MOST_FOR_METROPOLIS:
        metropolis = Metropolis(problem, posterior, lanes, plan)
        if (kernel := _kernel(metropolis, problem, posterior, uncertainty, lanes)) is not None:
            return metropolis.run(kernel, report), "metropolis"
    # blackjax takes longer to import than a small problem takes to sample.
    from jaxpde.inference.nuts import run_nuts

    return run_nuts(problem, posterior, uncertainty, lanes, report, plan), "nuts"


def _kernel(
    metropolis: Metropolis, problem: Problem, posterior: Posterior, uncertainty: Uncertainty, lanes: Lanes
) -> Kernel | None:
    try:
        if not problem.surrogates:
            return metropolis.kernel()
        if (kernel := metropolis.guided_kernel(uncertainty.gradient)) is not None:
            return kernel
        # On large data, NUTS with a guide of its own is cheaper than Metropolis without one.
        return None if _has_guide_for_nuts(problem, posterior, uncertainty, lanes) else metropolis.kernel()
    except np.linalg.LinAlgError:  # a posterior so thin that its covariance is singular
        return None


def _has_guide_for_nuts(problem: Problem, posterior: Posterior, uncertainty: Uncertainty, lanes: Lanes) -> bool:
    try:
        return guided(posterior, problem.surrogates, uncertainty, lanes).guide is not None
    except NO_SUCH_MODE:
        return False
