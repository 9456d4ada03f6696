"""Powers, roots, logarithms and quotients whose derivatives stay finite at zero.

Reactions such as u**n or u·log(u) meet exact zeros, ahead of a front or in an empty start. Lifting the state
off zero would seed growth there. So only these operations are changed, and a rate that vanishes stays zero.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun
from jaxtyping import Array

from jaxpde.numerics.jaxprs import all_equations, is_of_floats, rewritten

# Operations that may fail for a state just below zero.
_ONE_SIDED = {"pow", "sqrt", "rsqrt", "log", "log1p", "acos", "acosh", "asin", "atanh", "igamma", "igammac"}


def finite_at_zero(
    reaction: Callable[[Array, Array], Array], t: Any, u: Any
) -> Callable[[Array, Array], Array]:
    """`reaction` of a time and a state shaped like these, with each singular operation guarded."""
    traced = jax.make_jaxpr(reaction)(t, u)
    guarded = jaxpr_as_fun(rewritten(traced, _guard))
    is_one_sided = any(equation.primitive.name in _ONE_SIDED for equation in all_equations(traced.jaxpr))

    def guarded_reaction(t: Array, u: Array) -> Array:
        if is_one_sided:
            # A solver's error leaves tiny negative values. Where the reaction fails, they count as zero.
            seen = lax.stop_gradient(u)
            fails = ~jnp.isfinite(lax.stop_gradient(guarded(t, seen)[0])).all(axis=0, keepdims=True)
            u = u - jnp.where(fails & (seen < 0), seen, 0)
        return guarded(t, u)[0]

    return guarded_reaction


def _off_zero(x: Array) -> Array:
    """`x`, or a little more if it is zero, or so near that its inverse square would overflow."""
    limits = jnp.finfo(x.dtype)
    return jnp.where(jnp.abs(x) < limits.tiny**0.5, x + limits.eps**2, x)


@jax.custom_jvp
def _divide(x: Array, y: Array) -> Array:
    return x / _off_zero(y)


@_divide.defjvp
def _divide_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # JAX's own rule squares the denominator, which underflows in a front's tail.
    quotient, inverse = _divide(*primals), _divide(jnp.ones_like(primals[1]), primals[1])
    return quotient, (tangents[0] - quotient * tangents[1]) * inverse


@jax.custom_jvp
def _log(x: Array) -> Array:
    return jnp.log(jnp.where(x == 0, jnp.finfo(x.dtype).tiny, x))


_log.defjvps(lambda tangent, _, x: tangent * _divide(jnp.ones_like(x), x))


@jax.custom_jvp
def _power(x: Array, exponent: Array) -> Array:
    return jnp.where(exponent < 0, _off_zero(x), x) ** exponent


def _power_by_base(tangent: Array, _: Array, x: Array, exponent: Array) -> Array:
    least = jnp.finfo(x.dtype).eps ** 2
    is_steep = (jnp.abs(x) < least) & (exponent < 1)
    return tangent * (exponent * _power(jnp.where(is_steep, least, x), exponent - 1))


_power.defjvps(_power_by_base, lambda tangent, power, x, _: tangent * (power * _log(jnp.abs(x))))


_GUARDED: dict[str, Callable[..., Array]] = {
    "div": _divide,
    "log": _log,
    "pow": lambda x, exponent: _power(x, exponent.astype(x.dtype)),
    "sqrt": lambda x: _power(x, jnp.asarray(1 / 2, x.dtype)),
    "rsqrt": lambda x: _power(x, jnp.asarray(-1 / 2, x.dtype)),
    "cbrt": lambda x: jnp.where(x < 0, -1, 1) * _power(jnp.abs(x), jnp.asarray(1 / 3, x.dtype)),
}


def _guard(equation: JaxprEqn) -> Callable[..., Array] | None:
    name, params = equation.primitive.name, equation.params
    guarded = _GUARDED.get(name)
    if name == "integer_pow" and params["y"] < 0:
        guarded = lambda x: _divide(jnp.ones_like(x), lax.integer_pow(x, -params["y"]))  # noqa: E731
    return guarded if guarded is not None and is_of_floats(equation) else None
