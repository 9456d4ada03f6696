"""A fit's posterior, with a prior that is flat on the search scale within the bounds."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.optimize.multistart import Run
from jaxpde.problem.expansion import Quadratic, exact_expansion
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.programs import Job

_PROBES = 24
_REMOTE = 10.0  # in log-density
_GUIDE_ERROR = 0.4  # in log-density: about four proposals in five are then accepted


class _Guide(eqx.Module):
    """The objective on a sample of the pixels, scaled up, plus the `correction` that matches it to the fit."""

    sample: Objective
    scale: np.ndarray
    best: np.ndarray
    correction: Quadratic

    def __call__(self, x: Array, tolerance: Array) -> Array:
        loss, regularisation = self.sample.parts(self.sample.coordinates.natural(x), tolerance)
        (value, gradient, curvature), move = self.correction, x - self.best
        return self.scale * loss + regularisation + value + move @ (gradient + curvature @ move / 2)


class Posterior(eqx.Module):
    """The log-density of u, where the search vector is the image of centre + whitener·u in the box.

    Shared noise and scatter between experiments flatten the likelihood by the vertical scaling of Chandler and
    Bate (2007). That keeps the course of a curved ridge, and makes the curvature at the fit the sandwich's.
    """

    objective: Objective
    box: Box
    best: np.ndarray
    least: np.ndarray
    textbook_root: np.ndarray
    adjusted_root: np.ndarray
    inflation: np.ndarray
    centre: np.ndarray
    whitener: np.ndarray
    tolerance: np.ndarray
    guide: _Guide | None = None

    def point(self, u: Array) -> tuple[Array, Array]:
        """The search vector, and the logarithm of the map's Jacobian up to a constant."""
        z, (lower, upper, unit) = self.centre + self.whitener @ u, self.box
        has_lower, has_upper = jnp.isfinite(lower), jnp.isfinite(upper)
        lower, upper = jnp.where(has_lower, lower, 0), jnp.where(has_upper, upper, 0)
        between = lower + (upper - lower) * jax.nn.sigmoid(z)
        above, below = lower + unit * jax.nn.softplus(z), upper - unit * jax.nn.softplus(-z)
        x = jnp.select([has_lower & has_upper, has_lower, has_upper], [between, above, below], unit * z)
        return x, jnp.sum(has_lower * jax.nn.log_sigmoid(z) + has_upper * jax.nn.log_sigmoid(-z))

    def steering(self, u: Array) -> Array:
        """The log-density that trajectories follow: the guide's, if there is one."""
        return self._log_density(self.guide or self.objective, u)

    def guide_error(self, u: Array) -> Array:
        """What the true log-density adds to `steering`."""
        return self._log_density(self.objective, u) - self.steering(u) if self.guide else jnp.zeros(())

    def _log_density(self, objective: Objective | _Guide, u: Array) -> Array:
        x, log_jacobian = self.point(u)
        rise = self.objective.deviance_between(self.least, objective(x, jnp.asarray(self.tolerance)))
        textbook, adjusted = (
            jnp.sum(((x - self.best) @ root) ** 2) for root in (self.textbook_root, self.adjusted_root)
        )
        # The constant keeps the ratio smooth at the fit, and along directions that the data leave flat.
        flattening = (adjusted + 0.1 / self.inflation) / (textbook + 0.1)
        return log_jacobian - flattening * rise / 2


def posterior_of(
    problem: Problem, best: Run, uncertainty: Uncertainty, adjust: bool, tolerance: float
) -> Posterior:
    """In coordinates where the normal approximation at the fit is the standard one."""
    (lower, upper, unit), root = problem.layout.box, uncertainty.precision_root(adjust)
    inflation = uncertainty.inflation if adjust else 1.0
    # A chain cannot start on a bound, which lies at infinity.
    margin = 0.5 / (
        np.linalg.norm(root, axis=1)
        + np.abs(uncertainty.gradient) / inflation
        + 2 / np.minimum(upper - lower, unit)
    )
    x = np.clip(best.x, lower + margin, upper - margin)
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    gap = np.where(has_lower | has_upper, np.minimum(x - lower, upper - x), unit) / unit
    beyond = np.where(has_lower, 1, -1) * (gap + np.log(-np.expm1(-gap)))
    kinds = [has_lower & has_upper, has_lower | has_upper]
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = np.select(kinds, [np.log((x - lower) / (upper - x)), beyond], x / unit)
        rate = np.select(kinds, [(x - lower) * (upper - x) / (upper - lower), -unit * np.expm1(-gap)], unit)
    # The map's own Jacobian confines a bounded entry, even if the data do not.
    confined = np.select(kinds, [0.3, 0.3 * np.exp(-gap) + 1e-6], 1e-6)
    triangle = np.linalg.qr(np.vstack([(root * rate[:, None]).T, np.diag(np.sqrt(confined))]), mode="r")
    return Posterior(
        problem.full,
        problem.layout.box,
        best.x,
        np.asarray(best.objective),
        uncertainty.precision_root(adjust=False),
        root,
        np.asarray(inflation),
        centre,
        np.linalg.inv(triangle),
        np.asarray(tolerance),
    )


def guided(
    posterior: Posterior, surrogates: list[Objective], uncertainty: Uncertainty, lanes: Lanes
) -> Posterior:
    """The posterior with a guide, if the coarsest surrogate follows it closely."""
    # Matching the guide takes second derivatives, which reverse mode alone does not give.
    if not surrogates or any(stack.passes.mode == "reverse" for stack in surrogates[0].stacks):
        return posterior
    sample, best, size = surrogates[0], posterior.best, posterior.best.size
    guide = _Guide(sample, np.asarray(posterior.objective.count / sample.count), best, Quadratic.zero(size))
    ((value, gradient, curvature),) = lanes.compile(Job(_expansion, (guide, posterior.tolerance), best))[0](
        [best]
    )
    unit, root = posterior.objective.likelihood_unit(posterior.least), posterior.textbook_root
    correction = Quadratic(
        posterior.least - value, unit * uncertainty.gradient - gradient, unit * root @ root.T - curvature
    )
    candidate = dataclasses.replace(posterior, guide=dataclasses.replace(guide, correction=correction))
    probes = np.random.default_rng(0).normal(size=(_PROBES, size))
    errors, densities = np.transpose(
        lanes.map(lanes.compile(Job(_probe, candidate, probes[0]))[0], list(probes))
    )
    # Near a bound a probe can land far out in a tail, where no chain would go.
    is_remote = np.maximum(densities, densities + errors) < np.median(densities) - _REMOTE
    return candidate if np.std(errors[~is_remote]) < _GUIDE_ERROR else posterior


def _probe(posterior: Posterior, u: Array) -> tuple[Array, Array]:
    return posterior.guide_error(u), posterior.steering(u)


def _expansion(shared: tuple[_Guide, Array], x: Array) -> Quadratic:
    guide, tolerance = shared
    return exact_expansion(lambda x: guide(x, tolerance), x)
