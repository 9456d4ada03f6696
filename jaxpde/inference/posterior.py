"""A fit's posterior, with a prior that is flat on the search scale within the bounds."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.inference.spectrum import Spectrum
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.multistart import Run
from jaxpde.problem.expansion import Quadratic, exact_expansion
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.programs import Job

PROBES = 24
_WIDEST = 30.0  # of a local approximation, as a multiple of that at the fit
_REMOTE = 10.0  # in log-density
GUIDE_ERROR = 0.4  # in log-density: about four proposals in five are then accepted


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
    """The log-density of u, where the search vector is centre + whitener·u, bent into the box.

    The bend is a softplus at each bound, on the scale `softness`. Further in it changes nothing, so a normal
    posterior stays normal however far away the other bound is.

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
    softness: np.ndarray
    tolerance: np.ndarray
    guide: _Guide | None = None

    def point(self, u: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The search vector, and the logarithm of the map's Jacobian up to a constant. On the host, of rows."""
        module, (lower, upper, _) = jnp if isinstance(u, jax.Array) else np, self.box
        unbent = self.centre + u @ self.whitener.T
        below, above = (module.logaddexp(0, past / self.softness) for past in (lower - unbent, unbent - upper))
        x = module.clip(unbent + self.softness * (below - above), lower, upper)
        return x, -(below + above).sum(axis=-1)

    def flattening(self, x: AnyArray) -> AnyArray:
        """The factor on the log-likelihood at a search vector."""
        textbook, adjusted = (
            (((x - self.best) @ root) ** 2).sum(axis=-1) for root in (self.textbook_root, self.adjusted_root)
        )
        # The constant keeps the ratio smooth at the fit, and along directions that the data leave flat.
        return (adjusted + 0.1 / self.inflation) / (textbook + 0.1)

    def log_density(self, objective: Callable[[Any], AnyArray], u: AnyArray) -> Any:
        """That of u, if `objective` gives the objective at a search vector."""
        x, log_jacobian = self.point(u)
        return log_jacobian - self.flattening(x) * self.objective.deviance_between(self.least, objective(x)) / 2

    def expansion(self, objective: Callable[[np.ndarray], Quadratic], unbent: np.ndarray) -> Quadratic:
        """A rough model of the negative log-density in centre + whitener·u, whose curvature is positive.

        `objective` gives the objective's model at a search vector. The flattening counts as constant.
        """
        (lower, upper, _), to_u = self.box, np.linalg.inv(self.whitener)
        x = np.asarray(self.point(u := to_u @ (unbent - self.centre))[0])
        value, gradient, curvature = objective(x)
        factor = self.flattening(x) / self.objective.likelihood_unit(value)
        if not np.isfinite(factor + value + gradient.sum() + curvature.sum()):
            return Quadratic(np.asarray(np.inf), gradient, curvature)
        below, above = (
            (1 + np.tanh(past / self.softness / 2)) / 2 for past in (lower - unbent, unbent - upper)
        )
        rate = 1 - below - above
        root = Spectrum.of(factor * curvature).root * rate[:, None]
        bend = (below * (1 - below) + above * (1 - above)) / self.softness**2
        return Quadratic(
            -self.log_density(lambda _: value, u),
            factor * rate * gradient + (above - below) / self.softness,
            root @ root.T + np.diag(bend) + to_u.T @ to_u / _WIDEST**2,
        )

    def steering(self, u: Array) -> Array:
        """The log-density that trajectories follow: the guide's, if there is one."""
        return self._log_density(self.guide or self.objective, u)

    def guide_error(self, u: Array) -> Array:
        """What the true log-density adds to `steering`."""
        return self._log_density(self.objective, u) - self.steering(u) if self.guide else jnp.zeros(())

    def _log_density(self, objective: Objective | _Guide, u: Array) -> Array:
        return self.log_density(lambda x: objective(x, jnp.asarray(self.tolerance)), u)


def posterior_of(
    problem: Problem, best: Run, uncertainty: Uncertainty, adjust: bool, tolerance: float
) -> Posterior:
    """In coordinates where the normal approximation at the fit is the standard one."""
    adjust = adjust and (uncertainty.is_correlated or uncertainty.scatter is not None)
    (lower, upper, unit), width = problem.layout.box, problem.layout.box.upper - problem.layout.box.lower
    root, inflation = uncertainty.precision_root(adjust), uncertainty.inflation if adjust else 1.0
    # Where the data do not confine an entry, its range does, or the slope that presses it against a bound.
    confinement = np.where(np.isfinite(width), 12**0.5 / width, 1e-3 / unit)
    slope = np.abs(uncertainty.gradient) / inflation
    spread = np.linalg.norm(_whitener(root, np.hypot(confinement, slope)), axis=1)
    softness = spread / 2
    # A chain cannot start on a bound, which lies at infinity.
    margin = 0.5 / (np.linalg.norm(root, axis=1) + slope + 2 / np.minimum(width, unit))
    x = np.clip(best.x, lower + margin, upper - margin)
    from_lower, from_upper = (-np.expm1(-gap / softness) for gap in (x - lower, upper - x))
    # Beside a bound the map's own Jacobian confines an entry, and the data do so less.
    rate = from_lower * from_upper
    whitener = _whitener(root * rate[:, None], np.hypot(confinement, (1 - rate) / spread))
    return Posterior(
        problem.full,
        problem.layout.box,
        best.x,
        np.asarray(best.objective),
        uncertainty.precision_root(adjust=False),
        root,
        np.asarray(inflation),
        x + softness * np.log(from_lower / from_upper),
        whitener,
        softness,
        np.asarray(tolerance),
    )


def _whitener(root: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """W with W·Wᵀ the inverse of root·rootᵀ + diagonal²."""
    return np.linalg.inv(np.linalg.qr(np.vstack([root.T, np.diag(diagonal)]), mode="r"))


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
    probes = np.random.default_rng(0).normal(size=(PROBES, size))
    errors, densities = np.transpose(
        lanes.map(lanes.compile(Job(_probe, candidate, probes[0]))[0], list(probes))
    )
    # Near a bound a probe can land far out in a tail, where no chain would go.
    is_remote = np.maximum(densities, densities + errors) < np.median(densities) - _REMOTE
    return candidate if np.std(errors[~is_remote]) < GUIDE_ERROR else posterior


def _probe(posterior: Posterior, u: Array) -> tuple[Array, Array]:
    return posterior.guide_error(u), posterior.steering(u)


def _expansion(shared: tuple[_Guide, Array], x: Array) -> Quadratic:
    guide, tolerance = shared
    return exact_expansion(lambda x: guide(x, tolerance), x)
