"""What a noise model is: how probable a measured value is, given the predicted one."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.density import kink_curvature, log_tail, random_offsets
from jaxpde.problem.distributions import StandardNormal, StandardT
from jaxpde.problem.parameter import Parameter

Shifted = Callable[[Array], Mapping[str, Array]]

_TINY = 1e-150


class Residuals(NamedTuple):
    """Data minus prediction, on the noise model's scale.

    - `low`, `high`: the ends of the interval that a rounded or censored value stands for. For exact values
      `low` is the residual, and `high` is `None`.
    - `weight`: a weight of w divides the noise by w.
    - `measured`: the value itself, lifted if any is below zero.
    - `level`: the prediction minus the data's typical value.
    - `location`: the prediction.
    """

    low: Array
    high: Array | None
    weight: Array
    measured: Array
    level: Array
    location: ArrayLike = 0.0

    def moved(self, move: Array) -> "Residuals":
        """The residuals of a prediction that is higher by `move`."""
        high = None if self.high is None else self.high - move
        return self._replace(
            low=self.low - move, high=high, level=self.level + move, location=self.location + move
        )

    def at(self, offset: Array) -> "Residuals":
        """The residuals of exact values that lie `offset` above the same prediction."""
        return self._replace(low=offset, high=None, measured=offset + self.location)

    def log_probability(
        self, family: StandardNormal | StandardT, sigma: Array, shift: ArrayLike = 0.0
    ) -> Array:
        """Under `family`, scaled by `sigma` and moved by `shift`. Terms in the data alone are left out."""
        precision = self.weight * (1 / sigma)
        if self.high is None:
            return family.log_density((self.low - shift) * precision) - jnp.log(sigma)
        return family.log_interval((self.low - shift) * precision, (self.high - shift) * precision)


class Expected(NamedTuple):
    """What new measurements are drawn around: `location`, `weight` and `level`, as in `Residuals`."""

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
    """The base of all noise models. One of your own needs `log_density`, and `parameters` if it has any.

        class Laplace(Noise):
            def parameters(self, spread):
                return {"width": Parameter(1e-6 * spread, 10 * spread)}

            def log_density(self, measured, predicted, p):
                return jax.scipy.stats.laplace.logpdf(measured, predicted, p["width"])

    Weights, censored values and random draws follow from the density. A subclass may set:

    - `name`: its word in tables and files. By default the class's name.
    - `description`: what follows "assuming" in the paragraph on methods.
    - `log`: true for positive values whose noise grows with them. Residuals are then logarithms of ratios.
    - `is_discrete`: true for counts, if the density is the probability of a whole number.
    - `has_shape`: false if only the variance matters, so that the residuals' histogram is not judged.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    log: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    has_shape: ClassVar[bool] = True
    has_outliers: ClassVar[bool] = False
    is_likelihood: ClassVar[bool] = True
    is_smooth: ClassVar[bool] = False  # known to have no kink at the prediction, which saves looking for one

    def __init_subclass__(cls, **options: bool) -> None:
        # A subclass is another model, so it must not be reported under its parent's name.
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "description" not in vars(cls):
            cls.description = f"the noise model {cls.name}"

    def __check_init__(self) -> None:
        if self.is_density == (type(self).log_density is Noise.log_density):
            raise InputError(
                f"{type(self).__name__} must derive from Noise itself and define "
                "log_density(self, measured, predicted, p), or else define loss alone."
            )

    @property
    def is_density(self) -> bool:
        """Whether it is given by `log_density`. It then takes a camera's whole numbers as exact."""
        return type(self).loss is Noise.loss

    @property
    def has_only_a_fitted_sigma(self) -> bool:
        """Whether it is normal on its own scale, and its one parameter is the standard deviation."""
        return False

    def parameters(self, spread: float) -> dict[str, Parameter]:
        """Its parameters, with ranges for data whose standard deviation is `spread`.

        They join the problem's, and declaring one there by name overrides its range.
        """
        return {}

    def log_density(self, measured: Array, predicted: Array, p: Mapping[str, Array]) -> Array:
        """The log-density of each `measured` value, given the `predicted` one and the noise's parameters `p`.

        It is a pure JAX function, in the data's own units, with all its constants.
        """
        raise NotImplementedError

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        """Each of the `residuals`' share of the objective, at the noise's parameters `p`.

        That is minus its log-probability on the noise's scale, without the term −log(weight) of a density.
        """
        if residuals.high is None:
            value, predicted = residuals.location + residuals.weight * residuals.low, residuals.location
            measured = self._unlinked(value)
            if self.is_discrete:
                measured = jnp.round(measured)
            stretch = value if self.log else 0.0
            return -self.log_density(measured, self._unlinked(predicted), p) - stretch
        # One end of a censored value is open, and that is the further one.
        is_above = residuals.low + residuals.high > 0
        edge = jnp.where(is_above, residuals.low, residuals.high)
        return -log_tail(self._around(residuals, p), edge, jnp.where(is_above, 1.0, -1.0))

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        """New measurements around `expected` on the noise's scale, before any rounding or clipping.

        `p` has the noise's parameters, and `random` is the generator to use. By default they are drawn
        numerically from the density.
        """
        own = {name: np.asarray(p[name]) for name in self.parameters(1.0)}
        return np.asarray(_draw(self, expected, own, np.asarray(random.integers(2**31))))

    def known_sigma(self, location: np.ndarray) -> np.ndarray | None:
        """The standard deviation at the prediction's `location`, if it is given and nothing of it is fitted."""
        return None

    def with_weights(self) -> tuple["Noise", np.ndarray | None]:
        """The same noise as a model that treats all values alike, and any weights that tell them apart."""
        return self, None

    def expansion(self, residuals: Residuals, counted: Array, shifted: Shifted, size: int) -> Expansion:
        """That of the `counted` `residuals`. `shifted` gives the `size` parameters, moved on their scales."""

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

    def kink(
        self, residuals: Residuals, p: Mapping[str, Array], leverage: Array, *, for_search: bool
    ) -> Array | None:
        """The curvature that `expansion` misses at exact `residuals` if the density at `p` has a sharp peak.

        It is the expected one at the values' mean `leverage`, or `for_search` one that steers along the kinks.
        """
        if residuals.high is not None or self.is_smooth or self.is_discrete:
            return None
        return kink_curvature(self._around(residuals, p), residuals.low, leverage, for_search=for_search)

    def link(self, prediction: AnyArray) -> AnyArray:
        """The `prediction` on the scale where the noise is additive."""
        module = np if isinstance(prediction, np.ndarray) else jnp
        return module.log(module.maximum(prediction, _TINY)) if self.log else prediction

    def _unlinked(self, location: ArrayLike) -> Array:
        return jnp.exp(location) if self.log else jnp.asarray(location)

    def _around(self, residuals: Residuals, p: Mapping[str, Array]) -> Callable[[Array], Array]:
        """The log-density as a function of the offset from the prediction."""
        return lambda offset: jnp.log(residuals.weight) - self.loss(residuals.at(offset), p)


@eqx.filter_jit
def _draw(noise: Noise, expected: Expected, p: Mapping[str, AnyArray], seed: AnyArray) -> Array:
    location, weight, level = map(jnp.asarray, expected)
    exact = Residuals(jnp.zeros_like(location), None, weight, location, level, location)
    drawn = location + random_offsets(noise._around(exact, p), location, jax.random.key(seed))
    return jnp.round(drawn) if noise.is_discrete else drawn
