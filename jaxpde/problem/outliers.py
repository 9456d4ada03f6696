"""Noise models in which a share of the values are outliers."""

from collections.abc import Mapping
from functools import reduce
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxpde.problem.distributions import StandardNormal
from jaxpde.problem.noise import Expected, LogNormal, Noise, Residuals
from jaxpde.problem.parameter import Parameter

_HALO = 0.3  # a halo's strength, as a share of its spot's


class Component(NamedTuple):
    """A normal distribution of the logarithm of value over prediction, and its share of the values."""

    weight: ArrayLike
    shift: ArrayLike
    sigma: Array


class OutlierMixture(Noise):
    """Log-normal noise with log-normal outliers (Hross et al., equations 2.6 and 2.7).

    A share `outlier_weight` of the values has its logarithm moved by `outlier_shift`, with the standard
    deviation `outlier_sigma` in place of `sigma`.

    On clean data the outliers can split off part of the ordinary noise and bias the fit. So `fit` reports
    the plain log-normal fit if the mixture does not beat it by BIC, unless `fall_back` is false.
    """

    fall_back: bool = eqx.field(static=True, default=True, kw_only=True)
    log: ClassVar[bool] = True

    def parameters(self, spread: float) -> dict[str, Parameter]:
        return LogNormal().parameters(spread) | {
            "outlier_weight": Parameter(1e-6, 0.5, start=(0.02, 0.2)),
            "outlier_shift": Parameter(-10, 10, start=(-1, 1), unit=1),
            "outlier_sigma": Parameter(0.01, 10, start=(1, 2)),
        }

    def outliers(self, level: ArrayLike, p: Mapping[str, Array]) -> list[Component]:
        """The outliers' distributions where the prediction's logarithm is `level` above the typical value's."""
        return [Component(p["outlier_weight"], p["outlier_shift"], p["outlier_sigma"])]

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return -jnp.logaddexp(*self._log_probabilities(residuals, p))

    def outlier_probability(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        """The posterior probability that each value is an outlier."""
        ordinary, outlier = self._log_probabilities(residuals, p)
        return 1 / (1 + jnp.exp(ordinary - outlier))

    def _log_probabilities(self, residuals: Residuals, p: Mapping[str, Array]) -> tuple[Array, Array]:
        ordinary = jnp.log1p(-p["outlier_weight"]) + residuals.log_probability(StandardNormal(), p["sigma"])
        outliers = (
            jnp.log(weight) + residuals.log_probability(StandardNormal(), sigma, shift)
            for weight, shift, sigma in self.outliers(residuals.level, p)
        )
        return ordinary, reduce(jnp.logaddexp, outliers)

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        shift, sigma = np.asarray(0.0), np.asarray(p["sigma"])
        chance, taken = random.random(expected.location.shape), np.asarray(0.0)
        for component in self.outliers(expected.level, p):
            is_member = (chance >= taken) & (chance < (taken := taken + np.asarray(component.weight)))
            shift, sigma = (
                np.where(is_member, component.shift, shift),
                np.where(is_member, component.sigma, sigma),
            )
        # A weight narrows the noise around the shift, as in the likelihood.
        return expected.location + shift + sigma / expected.weight * random.standard_normal(chance.shape)


class SpotMixture(OutlierMixture):
    """The mixture for spots that may add their light, and may have soft edges.

    `outlier_shift` and `outlier_sigma` hold at the data's typical intensity y₀. At an intensity y the shift is
    (y₀/y)^`outlier_additivity` times as large: 0 suits spots that multiply, and about 0.7 spots that add. A
    share `outlier_halo` of the outliers lies in the faint rim of a spot. With both at 0 it is `OutlierMixture`.
    """

    def parameters(self, spread: float) -> dict[str, Parameter]:
        return super().parameters(spread) | {
            "outlier_additivity": Parameter(-0.5, 1.5, start=(0.1, 0.5), unit=1),
            "outlier_halo": Parameter(1e-3, 0.9, scale="linear", start=(0.1, 0.4), unit=1),
        }

    def outliers(self, level: ArrayLike, p: Mapping[str, Array]) -> list[Component]:
        def component(share: Array, strength: Array) -> Component:
            # A spot that is faint beside what lies under it widens the noise as little as it moves it.
            widening = 2 * strength / (1 + strength) * jnp.log(p["outlier_sigma"] / p["sigma"])
            return Component(
                share * p["outlier_weight"], strength * p["outlier_shift"], p["sigma"] * jnp.exp(widening)
            )

        strength = jnp.exp(-p["outlier_additivity"] * level)
        return [component(1 - p["outlier_halo"], strength), component(p["outlier_halo"], _HALO * strength)]
