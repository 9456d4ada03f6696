"""The gene circuit's equations.

dgᵃᵢ/dt = Rₐ Φ(uᵃᵢ) − λₐ gᵃᵢ + Dₐ (gᵃᵢ₊₁ − 2gᵃᵢ + gᵃᵢ₋₁)        λ = ln 2 / half_life
uᵃᵢ = Σ_b W[a,b] gᵇᵢ + Σ_e E[a,e] xᵉᵢ(t) + mₐ bcdᵢ + hₐ
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxpde.models.circuit.description import Regulation
from jaxpde.numerics.runge_kutta import Derivative, bs3, tsit5
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.stepping import advance


def _inverse_length(u: Array) -> Array:
    """1 / √(1 + u²). In float64, two Newton steps from float32 take a fifth of the time of XLA's own."""
    square = jnp.minimum(1 + u * u, 1e36)
    guess = lax.rsqrt(square.astype(jnp.float32)).astype(u.dtype)
    for _ in range(2 * (u.dtype != jnp.float32)):
        guess *= 1.5 - 0.5 * square * guess * guess
    return guess


@jax.custom_jvp
def _algebraic(u: Array) -> Array:
    return jnp.clip(u, -1e18, 1e18) * _inverse_length(u)


_algebraic.defjvps(lambda tangent, _, u: tangent * _inverse_length(u) ** 3)


@jax.custom_jvp
def _rough_product(weights: Array, levels: Array) -> Array:
    """For single precision, which serves values and forward derivatives only."""
    return weights @ levels


@_rough_product.defjvp
def _rough_product_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (weights, levels), (d_weights, d_levels) = primals, tangents
    # A copy of the weights for each tangent spares XLA two transposes, which cost four times all the rest.
    return weights @ levels, (weights + 0 * d_weights) @ d_levels + d_weights @ levels


# Each runs from −1 to 1, and Φ is its mean with 1.
_SIGMOIDS: dict[str, Callable[[Array], Array]] = {
    "sqrt": _algebraic,
    "tanh": jnp.tanh,
    "step": lambda u: jnp.where(u >= 0, 1, -1).astype(u.dtype) + 0 * u,
}


class _Rates(NamedTuple):
    """The equations' coefficients within one span of time. Levels are genes × nuclei."""

    weights: Array
    drive: Array
    drift: Array | None
    half_production: Array
    decay: Array
    conductance: Array
    floor: Array


class GeneCircuit(eqx.Module):
    """A circuit's prediction, as rows × genes. `setting.inputs` comes from `lay_out`."""

    regulation: Regulation = eqx.field(static=True, default="sqrt")
    has_lab_units: bool = eqx.field(static=True, default=True)

    @property
    def suits_float32(self) -> bool:
        """In single precision, rounding would steer the search to another end in each of a table's units."""
        return self.has_lab_units

    def __call__(self, p: Mapping[str, Any], setting: Setting) -> Float[Array, "rows genes"]:
        inputs = setting.inputs
        R, W, E, m, h, D, half_life = (
            jnp.asarray(p[name], setting.dtype) for name in ("R", "W", "E", "m", "h", "D", "half_life")
        )
        derivative = partial(_derivative, _SIGMOIDS[self.regulation])

        def live_through(
            carry: tuple[Array, Array], span: dict[str, Array]
        ) -> tuple[tuple[Array, Array], Array]:
            levels, first_step = carry
            length = span["end"] - span["start"]
            drive, drift = m[:, None] * span["bcd"][None, :] + h[:, None], None
            if E.size:
                before, after = span["external"]
                drive, drift = drive + E @ before, E @ ((after - before) / jnp.where(length > 0, length, 1))
            rates = _Rates(
                weights=W * inputs["regulates"][None, :],
                drive=drive,
                drift=drift,
                half_production=(0.5 * span["producing"] * inputs["produces"] * R)[:, None],
                decay=(math.log(2) / half_life)[:, None],
                conductance=D[:, None] * span["coupling"][None, :],
                floor=jnp.asarray(inputs["floor"]),
            )
            levels, next_step = solve_span(
                derivative, levels[:, span["mother"]], rates, length, first_step, setting.tolerance
            )
            return (levels, next_step), levels

        spans = {
            name: inputs[name]
            for name in ("start", "end", "mother", "producing", "coupling", "bcd", "external")
        }
        duration = inputs["end"][-1] - inputs["start"][0]
        first_step = jnp.asarray(1.0 if self.has_lab_units else duration / 64, float)  # the labs count minutes
        _, levels = lax.scan(live_through, (jnp.asarray(inputs["initial"]), first_step), spans)
        return levels[inputs["row_span"], :, inputs["row_nucleus"]]


def solve_span(
    derivative: Derivative, levels: Array, rates: _Rates, length: Array, first_step: Array, tolerance: ArrayLike
) -> tuple[Array, Array]:
    """The levels after `length`, and the step to try next."""
    solve = partial(advance, start=0.0, end=length, first_step=first_step, tolerance=tolerance)
    if levels.dtype != jnp.float32:
        return solve(tsit5(derivative, _floor), levels, rates)
    slope = derivative(jnp.zeros((), levels.dtype), levels, rates)
    (levels, _), next_step = solve(bs3(derivative, _floor), (levels, slope), rates)
    return levels, next_step


def _floor(rates: _Rates) -> Array:
    return rates.floor


def _derivative(sigmoid: Callable[[Array], Array], t: Array, levels: Array, rates: _Rates) -> Array:
    product: Any = _rough_product if levels.dtype == jnp.float32 else jnp.matmul
    total = product(rates.weights, levels) + rates.drive
    if rates.drift is not None:
        total += t * rates.drift
    flux = jnp.pad(rates.conductance * jnp.diff(levels, axis=1), ((0, 0), (1, 1)))
    return rates.half_production * (sigmoid(total) + 1) - rates.decay * levels + jnp.diff(flux, axis=1)
