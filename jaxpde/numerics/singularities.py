"""Powers, roots, logarithms and quotients whose derivatives stay finite at zero.

Reactions such as u**n or u·log(u) meet exact zeros, ahead of a front or in an empty start. Lifting the state
off zero would seed growth there. So only these operations are changed, and a rate that vanishes stays zero.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun
from jaxtyping import Array

from jaxpde.numerics.jaxprs import POLYNOMIAL, all_equations, called, is_of_floats, rewritten
from jaxpde.numerics.logarithm import FEW, fast_log

# Operations that may fail for a state just below zero.
_ONE_SIDED = {"pow", "sqrt", "rsqrt", "log", "log1p", "acos", "acosh", "asin", "atanh", "igamma", "igammac"}


Rate = Callable[[Array, Array], Array]


def finite_at_zero(reaction: Rate, t: Any, u: Any) -> Rate:
    """`reaction` of a time and a state shaped like these, with each singular operation guarded."""
    guarded, fails = with_guards(reaction, t, u)
    if fails is None:
        return guarded

    def guarded_reaction(t: Array, u: Array) -> Array:
        # A solver's error leaves tiny negative values. Where the reaction fails, they count as zero.
        seen = lax.stop_gradient(u)
        return guarded(t, u - jnp.where(fails(t, seen) & (seen < 0), seen, 0))

    return guarded_reaction


def with_guards(function: Rate, t: Any, u: Any) -> tuple[Rate, Rate | None]:
    """The guarded `function`, and a cheap test of where it fails, if a negative state may make it."""
    traced = jax.make_jaxpr(function)(t, u)
    guarded = jaxpr_as_fun(rewritten(traced, _guard))
    if not any(equation.primitive.name in _ONE_SIDED for equation in all_equations(traced.jaxpr)):
        return lambda t, u: guarded(t, u)[0], None
    trial = rewritten(traced, partial(_guard_in_trial, _only_summed(traced.jaxpr)))

    def fails(t: Array, u: Array) -> Array:
        constants, seen = lax.stop_gradient((trial.consts, u))
        (tried,) = jaxpr_as_fun(ClosedJaxpr(trial.jaxpr, constants))(t, seen)
        return ~jnp.isfinite(tried).all(axis=0, keepdims=True)

    return lambda t, u: guarded(t, u)[0], fails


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
    return fast_log(jnp.where(x == 0, jnp.finfo(x.dtype).tiny, x))


_log.defjvps(lambda tangent, _, x: tangent * _divide(jnp.ones_like(x), x))


def _power(x: Array, exponent: Array) -> Array:
    """By a logarithm and an exponential, which take a third as long as `pow` and serve the derivatives too."""
    x = jnp.where(exponent < 0, _off_zero(x), x)
    return _power_from_log(x, exponent, _log(jnp.abs(x)))


@jax.custom_jvp
def _power_from_log(x: Array, exponent: Array, log: Array) -> Array:
    if max(x.size, exponent.size) <= FEW:
        return x**exponent
    size = jnp.exp(jnp.where(exponent == 0, 0, exponent * jnp.where(x == 0, -jnp.inf, log)))
    # A division comes last, here and in the slope, so that XLA does not repeat the work for each tangent.
    return size / _sign_of_power(x, exponent)


def _sign_of_power(x: Array, exponent: Array) -> Array:
    """NaN where there is no real power."""
    remainder = exponent - 2 * jnp.floor(exponent / 2)
    below_zero = jnp.where(remainder == 0, 1, jnp.where(remainder == 1, -1, jnp.nan))
    return jnp.where(x < 0, below_zero, 1).astype(x.dtype)


def _clear_of_zero(x: Array, exponent: Array) -> tuple[Array, Array]:
    """Where the power's slope is held finite, and the base whose slope it then has."""
    least = jnp.asarray(jnp.finfo(x.dtype).eps ** 2, x.dtype)
    return (jnp.abs(x) < least) & (exponent < 1), least


@jax.custom_jvp
def _slope(x: Array, exponent: Array, power: Array) -> Array:
    """The derivative of `power` by its base `x`."""
    is_steep, least = _clear_of_zero(x, exponent)
    at_zero = jnp.where(exponent < 1, exponent * jnp.exp((exponent - 1) * jnp.log(least)), exponent == 1)
    is_at_zero = is_steep | (x == 0)
    return jnp.where(is_at_zero, at_zero, exponent * power) / jnp.where(is_at_zero, 1, x)


@_slope.defjvp
def _slope_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def as_power(x: Array, exponent: Array) -> Array:
        return exponent * _power(jnp.where(*_clear_of_zero(x, exponent), x), exponent - 1)

    return jax.jvp(as_power, primals[:2], tangents[:2])


_power_from_log.defjvps(
    lambda tangent, power, x, exponent, _: tangent * _slope(x, exponent, power),
    lambda tangent, power, x, exponent, log: tangent * (power * log),
    None,
)


@jax.custom_jvp
def _root(x: Array) -> Array:
    return jnp.sqrt(x)


_root.defjvps(lambda tangent, root, x: tangent * _slope(x, jnp.asarray(1 / 2, x.dtype), root))


def _whole_power(exponent: int, x: Array) -> Array:
    power = lax.integer_pow(x, abs(exponent))
    return _divide(jnp.ones_like(x), power) if exponent < 0 else power


_GUARDED: dict[str, Callable[..., Array]] = {
    "div": _divide,
    "log": _log,
    "pow": lambda x, exponent: _power(x, exponent.astype(x.dtype)),
    "sqrt": _root,
    "rsqrt": lambda x: _power(x, jnp.asarray(-1 / 2, x.dtype)),
    "cbrt": lambda x: jnp.where(x < 0, -1, 1) * _power(jnp.abs(x), jnp.asarray(1 / 3, x.dtype)),
}


def _guard(equation: JaxprEqn) -> Callable[..., Array] | None:
    name = equation.primitive.name
    if name not in {*_GUARDED, "integer_pow"} or not is_of_floats(equation):
        return None
    if name == "integer_pow":
        return partial(_whole_power, equation.params["y"]) if equation.params["y"] < 0 else None
    if name == "pow" and isinstance(exponent := equation.invars[1], Literal) and np.ndim(exponent.val) == 0:
        if exponent.val == 1 / 2:
            return lambda x, _: _root(x)
        if exponent.val in range(1, 9):
            return lambda x, _: _whole_power(int(exponent.val), x)
    return _GUARDED[name]


# These fail where the operations do, and cost nothing.
_STAND_INS: dict[str, Callable[..., Array]] = {
    "log": lambda x: jnp.where(x >= 0, x, jnp.nan),
    "pow": lambda x, exponent: x * _sign_of_power(x, exponent.astype(x.dtype)),
    "sqrt": lambda x: jnp.where(x >= 0, x, jnp.nan),
}


def _guard_in_trial(only_summed: set[Any], equation: JaxprEqn) -> Callable[..., Array] | None:
    """The trial only asks whether the result is finite. So a value is not needed if it is `only_summed`."""
    name = equation.primitive.name
    if name in _STAND_INS and equation.outvars[0] in only_summed and is_of_floats(equation):
        return _STAND_INS[name]
    return _guard(equation)


def _only_summed(jaxpr: Jaxpr) -> set[Any]:
    """The variables that reach the results through nothing but sums, products and quotients."""
    seen: set[Any] = set()
    needed: set[Any] = set()

    def need(atoms: Any) -> None:
        needed.update(atom for atom in atoms if not isinstance(atom, Literal))

    def visit(jaxpr: Jaxpr) -> None:
        for equation in reversed(jaxpr.eqns):
            seen.update(equation.outvars)
            if (inner := called(equation)) is not None:
                results = zip(inner.jaxpr.outvars, equation.outvars, strict=True)
                need(own for own, outer in results if outer in needed)
                visit(inner.jaxpr)
                operands = zip(inner.jaxpr.invars, equation.invars, strict=True)
                need(outer for own, outer in operands if own in needed)
            elif not _passes_failure_on(equation) or not needed.isdisjoint(equation.outvars):
                # With those in loops and branches, which may call the same functions as others do.
                for own in all_equations(jaxpr.replace(eqns=[equation])):
                    need(own.invars if own is equation else own.outvars)

    # A function that is called twice has one set of variables, so its later call may learn from its earlier.
    while True:
        count = len(needed)
        visit(jaxpr)
        if len(needed) == count:
            return seen - needed


def _passes_failure_on(equation: JaxprEqn) -> bool:
    results: list[Any] = [result.aval for result in equation.outvars]
    is_arithmetic = equation.primitive.name in POLYNOMIAL | {"div", "integer_pow", "max", "min", "abs"}
    return is_arithmetic and all(jnp.issubdtype(result.dtype, jnp.floating) for result in results)
