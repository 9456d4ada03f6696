"""The quantities that a model derives from its parameters, for a fit, its profiles and its samples."""

from collections.abc import Mapping
from contextlib import suppress

import jax
import numpy as np

from jaxpde.errors import InputError
from jaxpde.inference.estimate import Estimate
from jaxpde.inference.quantities import Quantity, Wanted, quantities_of
from jaxpde.inference.uncertainty import student_quantile
from jaxpde.problem.problem import Problem
from jaxpde.results.record import DerivedRecord

_LEVEL = 0.95


def derived_quantities(problem: Problem, x: np.ndarray) -> list[Quantity]:
    """Those that are finite at `x`, and that some free parameter changes."""
    found = []
    for name, function in problem.model.derived().items():
        with suppress(InputError):
            found += quantities_of(problem, x, {name: function})
    return found


def with_derived(problem: Problem, x: np.ndarray, wanted: Wanted) -> list[Quantity]:
    """The quantities to profile. By default they are the parameters but any nuisance, and all derived ones."""
    model = problem.model
    if wanted is None:
        own = [
            each for each in quantities_of(problem, x, None) if each.label.split("[")[0] not in model.nuisance
        ]
        return [*own, *derived_quantities(problem, x)]
    if not isinstance(wanted, Mapping):
        wanted = {text: text for text in ([wanted] if isinstance(wanted, str) else wanted)}
    known = model.derived()
    return quantities_of(
        problem,
        x,
        {
            label: known.get(given, given) if isinstance(given, str) else given
            for label, given in wanted.items()
        },
    )


def derived_records(estimate: Estimate) -> dict[str, DerivedRecord]:
    """By the delta method, which for a positive quantity is applied to its logarithm."""
    records, uncertainty = {}, estimate.uncertainty
    for quantity in derived_quantities(estimate.problem, estimate.x):
        position, direction = quantity.locate(estimate.problem.layout.coordinates, estimate.x)
        value, error = quantity.value(position), uncertainty.standard_error(direction)
        reach = np.inf
        if np.isfinite(error):
            deviation = np.sqrt(direction @ uncertainty.covariance() @ direction)
            reach = student_quantile(_LEVEL, uncertainty.degrees(direction)) * deviation
        with np.errstate(over="ignore"):
            records[quantity.label] = DerivedRecord(
                value=value,
                standard_error=error * value if quantity.is_log else error,
                lower=quantity.value(position - reach),
                upper=quantity.value(position + reach),
            )
    return records


def derived_draws(problem: Problem, x: np.ndarray, natural: np.ndarray) -> dict[str, np.ndarray]:
    """Their values at `natural` values of the parameters, as chains × draws. `x` is the fit."""

    def at_draws(quantity: Quantity) -> np.ndarray:
        def position(row: np.ndarray) -> jax.Array:
            return quantity.position(problem.layout.coordinates.named(row))

        return quantity.value(np.asarray(jax.jit(jax.vmap(jax.vmap(position)))(natural)))

    return {quantity.label: at_draws(quantity) for quantity in derived_quantities(problem, x)}
