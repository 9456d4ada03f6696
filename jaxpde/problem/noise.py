"""Noise models: how probable a measured value is, given the predicted one."""

import abc
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxpde.problem.distributions import StandardNormal, StandardT
from jaxpde.problem.parameter import Parameter

Shifted = Callable[[Array], Mapping[str, Array]]

_TINY = 1e-150


class Residuals(NamedTuple):
    """Data minus prediction, on the noise model's scale.

    A value that stands for an interval runs from `low` to `high`; for an exact one `high` is `None`.
    A weight of w divides the noise by w. `measured` is the value itself, lifted if any is below zero.
    `level` is the prediction minus the data's typical value.
    """

    low: Array
    high: Array | None
    weight: Array
    measured: Array
    level: Array

    def moved(self, move: Array) -> "Residuals":
        """The residuals of a prediction that is higher by `move`."""
        high = None if self.high is None else self.high - move
        return self._replace(low=self.low - move, high=high, level=self.level + move)

    def log_probability(
        self, family: StandardNormal | StandardT, sigma: Array, shift: ArrayLike = 0.0
    ) -> Array:
        """Under `family`, scaled by `sigma` and moved by `shift`. Terms in the data alone are left out."""
        precision = self.weight * (1 / sigma)
        if self.high is None:
            return family.log_density((self.low - shift) * precision) - jnp.log(sigma)
        return family.log_interval((self.low - shift) * precision, (self.high - shift) * precision)


class Expected(NamedTuple):
    """A prediction on the noise's scale, with the `weight` and `level` that `Residuals` has."""

    location: np.ndarray
    weight: np.ndarray
    level: np.ndarray


class Expansion(NamedTuple):
    """The loss of some values to second order, in each one's location and then in the noise's parameters.

    `slopes` and `mixed` have a row for each of those, and a column for each value. `mixed` is the derivative
    of the slopes by the location. `curvature` is that in the noise's parameters, summed as `value` is.
    """

    value: Array
    slopes: Array
    mixed: Array
    curvature: Array


class Noise(eqx.Module):
    """A noise model. Its parameters join the problem's, and declaring one by name overrides its range."""

    name: ClassVar[str]  # its word in a problem file; by default the class's name
    description: ClassVar[str]  # what follows "assuming" in the paragraph on methods
    log: ClassVar[bool]
    has_outliers: ClassVar[bool] = False
    has_shape: ClassVar[bool] = True  # false if only the variance matters, so that no histogram can refute it
    is_likelihood: ClassVar[bool] = True
    # Whether it gives whole numbers and zeros a probability of their own, so that they need be no intervals.
    is_discrete: ClassVar[bool] = False

    def __init_subclass__(cls, **options: bool) -> None:
        # A subclass is another model, so it must not be reported under its parent's name.
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "description" not in vars(cls):
            cls.description = f"the noise model {cls.name}"

    @abc.abstractmethod
    def parameters(self, spread: float) -> dict[str, Parameter]:
        """The default parameters, for data whose standard deviation is `spread`."""

    @abc.abstractmethod
    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        """Each value's share of the objective."""

    @abc.abstractmethod
    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        """New measurements on the noise's scale, before any rounding or clipping."""

    def expansion(self, residuals: Residuals, counted: Array, shifted: Shifted, size: int) -> Expansion:
        """That of the `counted` values. `shifted` gives the `size` parameters, moved on their scales."""

        def total(move: Array, shift: Array) -> tuple[Array, Array]:
            losses = jnp.where(counted, self.loss(residuals.moved(move), shifted(shift)), 0)
            return losses.sum(), losses

        def along(direction: Array) -> tuple:
            # Each loss depends on its own location alone, so moving all at once gives the diagonal.
            origin = jnp.zeros_like(residuals.low), jnp.zeros(size)
            tangent = jnp.full_like(residuals.low, direction[0]), direction[1:]
            return jax.jvp(jax.value_and_grad(total, (0, 1), has_aux=True), origin, tangent)

        ((value, _), _), ((_, slopes), (mixed, bend)) = jax.vmap(along, out_axes=(None, 0))(jnp.eye(1 + size))
        return Expansion(value, slopes, mixed, bend[1:])

    def link(self, prediction: Array) -> Array:
        """The prediction on the scale where the noise is additive."""
        return jnp.log(jnp.maximum(prediction, _TINY)) if self.log else prediction


class LeastSquares(Noise):
    """The cost Σ (w·r)². For BIC it counts as normal noise whose σ is estimated."""

    name: ClassVar[str] = "least-squares"
    description: ClassVar[str] = "least squares"
    has_shape: ClassVar[bool] = False
    log: ClassVar[bool] = False
    is_likelihood: ClassVar[bool] = False

    def parameters(self, spread: float) -> dict[str, Parameter]:
        return {}

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return (residuals.weight * residuals.low) ** 2

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        """`p` must hold the estimated `sigma`."""
        return Normal().draw(expected, p, random)


class _Gaussian(Noise):
    def parameters(self, spread: float) -> dict[str, Parameter]:
        return {"sigma": _sigma(self.log, spread)}

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return -residuals.log_probability(StandardNormal(), p["sigma"])

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        return random.normal(expected.location, float(p["sigma"]) / expected.weight)


class Normal(_Gaussian):
    """Additive normal noise with the standard deviation `sigma`."""

    name: ClassVar[str] = "normal"
    description: ClassVar[str] = "normal noise"
    log: ClassVar[bool] = False


class LogNormal(_Gaussian):
    """Multiplicative noise whose logarithm has the standard deviation `sigma` (Hross et al., 2.5)."""

    name: ClassVar[str] = "lognormal"
    description: ClassVar[str] = "log-normal noise"
    log: ClassVar[bool] = True


class _Student(Noise):
    def parameters(self, spread: float) -> dict[str, Parameter]:
        return {"sigma": _sigma(self.log, spread), "degrees_of_freedom": Parameter(1, 1e3, start=(2, 10))}

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return -residuals.log_probability(StandardT(p["degrees_of_freedom"]), p["sigma"])

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        standard = random.standard_t(float(p["degrees_of_freedom"]), expected.location.shape)
        return expected.location + float(p["sigma"]) / expected.weight * standard


class StudentT(_Student):
    """Additive heavy-tailed noise with the scale `sigma` and `degrees_of_freedom`."""

    name: ClassVar[str] = "student"
    description: ClassVar[str] = "noise that follows Student's t"
    log: ClassVar[bool] = False


class LogStudentT(_Student):
    """Multiplicative noise whose logarithm follows Student's t."""

    name: ClassVar[str] = "log-student"
    description: ClassVar[str] = "noise whose logarithm follows Student's t"
    log: ClassVar[bool] = True


class Poisson(Noise):
    """Photon noise: the variance is `gain` times the intensity. For raw counts of photons the gain is 1.

    Its estimates are unbiased for any noise with that variance, such as a photomultiplier's. It is
    Poisson's law for value / gain, with Gosper's form of the factorial, which needs no whole numbers.
    """

    name: ClassVar[str] = "poisson"
    description: ClassVar[str] = "Poisson noise of a fitted gain"
    has_shape: ClassVar[bool] = False
    log: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = True

    def parameters(self, spread: float) -> dict[str, Parameter]:
        return {"gain": Parameter(1e-8 * spread, 1e3 * spread, start=(0.1 * spread, spread))}

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        photon = p["gain"] / residuals.weight**2
        count = residuals.measured / photon
        expected = jnp.maximum(count - residuals.low / photon, 1e-12)
        if residuals.high is not None:
            # Saturated values: the upper tail, by the cube root of Wilson and Hilferty.
            least = count + 0.5
            z = 3 * jnp.sqrt(least) * (jnp.cbrt(expected / least) - 1 + 1 / (9 * least))
            return -StandardNormal().log_interval(-z, jnp.full_like(z, 1e30))
        misfit = expected - count + count * jnp.log(jnp.where(count > 0, count, 1) / expected)
        return misfit + 0.5 * jnp.log(2 * jnp.pi * p["gain"] * photon * (count + 1 / 6))

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        photon = float(p["gain"]) / expected.weight**2
        return photon * random.poisson(np.fmax(expected.location, 0) / photon)


def _sigma(log: bool, spread: float) -> Parameter:
    if log:
        return Parameter(1e-4, 10, start=(0.3, 1))
    return Parameter(1e-8 * spread, 1e3 * spread, start=(0.3 * spread, spread))
