"""Reading and rewriting the operations of a traced function."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun, subjaxprs
from jax.interpreters.partial_eval import dce_jaxpr

ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type copy cos
    cosh div eq erf erfc exp exp2 expm1 fast_log floor ge gt integer_pow is_finite le le_to log log1p logistic
    lt lt_to max min mul ne neg not optimization_barrier or pow rem round rsqrt select_n sign sin sinh sqrt
    square stop_gradient stored sub tan tanh xor
    """.split()  # noqa: SIM905
)
# These only move or copy numbers.
REARRANGING = frozenset(
    """
    broadcast_in_dim concatenate dynamic_slice gather iota pad reshape rev slice split squeeze stack transpose
    unstack
    """.split()  # noqa: SIM905
)
# Sums and products of their operands, or a choice among them.
POLYNOMIAL = REARRANGING | {
    *("add", "convert_element_type", "copy", "dot_general", "mul", "neg", "reduce_sum", "select_n"),
    *("optimization_barrier", "stop_gradient", "stored", "sub"),
}
# Each with the parameter that holds the function that it calls.
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_CHEAP = (REARRANGING - {"gather"}) | {
    *CALLS,
    *("add", "and", "convert_element_type", "eq", "ge", "gt", "le", "lt", "mul", "ne", "neg", "not", "or"),
    *("select_n", "stop_gradient", "sub"),
}

Replacement = Callable[[JaxprEqn], Callable[..., Any] | None]


def called(equation: JaxprEqn) -> ClosedJaxpr | None:
    """The function that an equation calls, if it does nothing else."""
    name = equation.primitive.name
    return equation.params[CALLS[name]] if name in CALLS else None


def is_of_floats(equation: JaxprEqn) -> bool:
    """Whether its first operand is of floats."""
    operand: Any = equation.invars[0].aval
    return jnp.issubdtype(operand.dtype, jnp.floating)


def all_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """The equations, and those within calls, conditions and loops."""
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from all_equations(inner)


def hoisted(closed: ClosedJaxpr) -> ClosedJaxpr:
    """`closed`, with the costly values that depend on none of its arguments as further constants.

    In a loop, XLA would work out a field such as exp(−x²) anew on each turn.
    """
    jaxpr, varying = closed.jaxpr, set(closed.jaxpr.invars)
    fixed, remaining, costly = [], [], []
    for equation in jaxpr.eqns:
        if equation.effects or any(
            not isinstance(atom, Literal) and atom in varying for atom in equation.invars
        ):
            varying.update(equation.outvars)
            remaining.append(equation)
            continue
        fixed.append(equation)
        if all(own.primitive.name in _CHEAP for own in all_equations(jaxpr.replace(eqns=[equation]))):
            remaining.append(equation)
        else:
            costly.extend(equation.outvars)
    if not costly:
        return closed
    debug_info = jaxpr.debug_info.with_unknown_names()
    inner = jaxpr.replace(
        constvars=[], invars=[*jaxpr.constvars, *costly, *jaxpr.invars], eqns=remaining, debug_info=debug_info
    )
    count = len(jaxpr.constvars) + len(costly)
    inner, is_used = dce_jaxpr(inner, [True] * len(inner.outvars), [False] * count + [True] * len(jaxpr.invars))
    outer = jaxpr.replace(invars=[], outvars=[*jaxpr.constvars, *costly], eqns=fixed, debug_info=debug_info)
    values = jaxpr_as_fun(ClosedJaxpr(outer, closed.consts))()
    constants = [value for value, used in zip(values, is_used[:count], strict=True) if used]
    parted = inner.replace(constvars=inner.invars[: len(constants)], invars=inner.invars[len(constants) :])
    return ClosedJaxpr(parted, constants)


def rewritten(closed: ClosedJaxpr, replacement: Replacement) -> ClosedJaxpr:
    """`closed`, with a function in place of each equation for which `replacement` gives one."""
    equations = [_rewritten_equation(equation, replacement) for equation in closed.jaxpr.eqns]
    # JAX remembers its work on a function only while that stays the same object.
    if all(new is old for new, old in zip(equations, closed.jaxpr.eqns, strict=True)):
        return closed
    return ClosedJaxpr(closed.jaxpr.replace(eqns=equations), closed.consts)


def _rewritten_equation(equation: JaxprEqn, replacement: Replacement) -> JaxprEqn:
    if (function := replacement(equation)) is not None:
        operands: list[Any] = [operand.aval for operand in equation.invars]
        (call,) = jax.make_jaxpr(jax.jit(function))(*operands).eqns
        return equation.replace(primitive=call.primitive, params=call.params)
    # Jitted functions, conditions and loops hold programs of their own.
    leaves, tree = jax.tree.flatten(equation.params)
    inner = [rewritten(leaf, replacement) if isinstance(leaf, ClosedJaxpr) else leaf for leaf in leaves]
    if all(new is old for new, old in zip(inner, leaves, strict=True)):
        return equation
    return equation.replace(params=jax.tree.unflatten(tree, inner))
