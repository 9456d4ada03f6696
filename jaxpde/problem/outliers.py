"""Noise models in which a share of the values are outliers."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxpde.problem.distributions import normal_derivatives
from jaxpde.problem.noise import Expansion, Expected, Noise, Residuals, Shifted
from jaxpde.problem.noise_models import LogNormal
from jaxpde.problem.parameter import Parameter

_HALO = 0.3  # a halo's strength, as a share of its spot's


class Component(NamedTuple):
    """A normal distribution of the logarithm of value over prediction, and its share of the values."""

    weight: ArrayLike
    shift: ArrayLike
    log_sigma: Array


class OutlierMixture(Noise):
    """Log-normal noise with log-normal outliers (Hross et al., equations 2.6 and 2.7).

    A share `outlier_weight` of the values has its logarithm moved by `outlier_shift`, with the standard
    deviation `outlier_sigma` in place of `sigma`.

    On clean data the outliers can split off part of the ordinary noise and bias the fit. So `fit` reports
    the plain log-normal fit if the mixture does not beat it by BIC, unless `fall_back` is false.
    """

    name: ClassVar[str] = "mixture"
    description: ClassVar[str] = "a mixture of log-normal noise and outliers (Hross et al. 2018)"
    has_outliers: ClassVar[bool] = True
    is_smooth: ClassVar[bool] = True
    fall_back: bool = eqx.field(static=True, default=True, kw_only=True)
    log: ClassVar[bool] = True

    def parameters(self, spread: float) -> dict[str, Parameter]:
        return LogNormal().parameters(spread) | {
            "outlier_weight": Parameter(1e-6, 0.5, start=(0.02, 0.2)),
            "outlier_shift": Parameter(-10, 10, start=(-1, 1), unit=1),
            "outlier_sigma": Parameter(0.01, 10, start=(1, 2)),
        }

    def outliers(self, level: ArrayLike, p: Mapping[str, Array]) -> list[Component]:
        """Their distributions at `p`, where the prediction's logarithm is `level` above the typical value's."""
        return [Component(p["outlier_weight"], p["outlier_shift"], jnp.log(p["outlier_sigma"]))]

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return -_scaled([_weigh(residuals, each)[0] for each in self._components(residuals.level, p)])[0]

    def outlier_probability(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        """The posterior probability that each of the `residuals` is an outlier, at the parameters `p`."""
        _, (_, *outlying), whole = _scaled(
            [_weigh(residuals, each)[0] for each in self._components(residuals.level, p)]
        )
        return reduce(jnp.add, outlying) / whole

    def expansion(self, residuals: Residuals, counted: Array, shifted: Shifted, size: int) -> Expansion:
        # In closed form, which is several times as fast as nested differentiation, and compiles sooner.
        # Each component's shift and log σ count as linear in the parameters, as the prediction does.
        def components(moves: Array) -> list[Component]:
            moved = self._components(residuals.level + moves[0], shifted(moves[1:]))
            return [each._replace(shift=each.shift + moves[0]) for each in moved]

        def by_row(slopes: Array) -> Array:
            return slopes.reshape(1 + size, -1)

        origin = jnp.zeros(1 + size)
        own, rates = jax.vmap(lambda move: jax.jvp(components, (origin,), (move,)), out_axes=(None, 0))(
            jnp.eye(1 + size)
        )
        bends = jax.hessian(lambda shift: [each.weight for each in self._components(0.0, shifted(shift))])(
            origin[1:]
        )
        logs, ratios = zip(*(_weigh(residuals, each) for each in own), strict=True)
        total, parts, whole = _scaled(logs)
        slopes, mixed, curvature = jnp.zeros((1, 1)), jnp.zeros((1, 1)), jnp.zeros((1 + size,) * 2)
        for (weight, _, log_sigma), rate, bend, part, ratio in zip(
            own, rates, bends, parts, ratios, strict=True
        ):
            part, precision = jnp.where(counted, part, 0), residuals.weight * jnp.exp(-log_sigma)
            scarcity = jnp.where(weight > 0, 1 / weight, 0)
            by_weight, by_mean, by_sigma = (
                by_row(rate.weight) * scarcity,
                by_row(rate.shift),
                by_row(rate.log_sigma),
            )
            factors = (
                1.0,
                precision * ratio[0],
                ratio[1],
                precision**2 * ratio[1],
                precision * ratio[2],
                ratio[3],
            )
            # XLA keeps a quotient, where it would compute a product again for every row that uses it.
            share, on_mean, on_sigma, means, both, sigmas = ((part * each / whole)[None] for each in factors)
            pull = on_mean * by_mean + on_sigma * by_sigma
            of_mean, of_sigma = means * by_mean + both * by_sigma, both * by_mean + sigmas * by_sigma
            slopes -= pull + share * by_weight
            mixed -= by_mean[:1] * of_mean + by_sigma[:1] * of_sigma + pull[:1] * by_weight
            cross = _products(by_weight, pull)
            curvature -= _products(by_mean, of_mean) + _products(by_sigma, of_sigma) + cross + cross.T
            curvature -= share.sum() * scarcity * jnp.pad(bend, (1, 0))
        curvature += slopes @ slopes.T
        return Expansion(-jnp.sum(total, where=counted), slopes, mixed + slopes[:1] * slopes, curvature[1:, 1:])

    def _components(self, level: ArrayLike, p: Mapping[str, Array]) -> list[Component]:
        return [
            Component(1 - p["outlier_weight"], jnp.zeros(()), jnp.log(p["sigma"])),
            *self.outliers(level, p),
        ]

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        shift, sigma = np.asarray(0.0), np.asarray(p["sigma"])
        chance, taken = random.random(expected.location.shape), np.asarray(0.0)
        for component in self.outliers(expected.level, p):
            is_member = (chance >= taken) & (chance < (taken := taken + np.asarray(component.weight)))
            shift, sigma = (
                np.where(is_member, component.shift, shift),
                np.where(is_member, np.exp(component.log_sigma), sigma),
            )
        # A weight narrows the noise around the shift, as in the likelihood.
        return expected.location + shift + sigma / expected.weight * random.standard_normal(chance.shape)


class SpotMixture(OutlierMixture):
    """The mixture for spots that may add their light, and may have soft edges.

    `outlier_shift` and `outlier_sigma` hold at the data's typical intensity y₀. At an intensity y the shift is
    (y₀/y)^`outlier_additivity` times as large: 0 suits spots that multiply, and about 0.7 spots that add. A
    share `outlier_halo` of the outliers lies in the faint rim of a spot. With both at 0 it is `OutlierMixture`,
    and `fall_back` is as there.
    """

    name: ClassVar[str] = "spots"
    description: ClassVar[str] = f"{OutlierMixture.description}, extended to additive spots"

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
                share * p["outlier_weight"], strength * p["outlier_shift"], jnp.log(p["sigma"]) + widening
            )

        strength = jnp.exp(-p["outlier_additivity"] * level)
        return [component(1 - p["outlier_halo"], strength), component(p["outlier_halo"], _HALO * strength)]


def _weigh(residuals: Residuals, component: Component) -> tuple[Array, tuple[Array, ...]]:
    """The logarithm of a component's share of each value's probability, and its `normal_derivatives`."""
    weight, shift, log_sigma = component
    precision = residuals.weight * jnp.exp(-log_sigma)
    high = None if residuals.high is None else (residuals.high - shift) * precision
    log_probability, ratios = normal_derivatives((residuals.low - shift) * precision, high)
    return jnp.log(weight) + log_probability - (log_sigma if high is None else 0), ratios


def _scaled(logs: Sequence[Array]) -> tuple[Array, list[Array], Array]:
    """The logarithm of a sum of exponentials; and its parts and their whole, on a scale that is safe."""
    largest = jax.lax.stop_gradient(reduce(jnp.maximum, logs))
    parts = [jnp.exp(each - largest) for each in logs]
    whole = reduce(jnp.add, parts)
    return largest + jnp.log(whole), parts, whole


def _products(first: Array, second: Array) -> Array:
    """Σ first[i]·second[j] over the values. `first` may have one column for all of them."""
    return first @ (second if first.shape[1] > 1 else second.sum(axis=1, keepdims=True)).T
