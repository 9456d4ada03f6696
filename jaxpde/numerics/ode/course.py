"""Well-mixed models in time."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from jaxpde.errors import InputError
from jaxpde.numerics.diagnosis import note_failure
from jaxpde.numerics.locality import structure_of
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.singularities import finite_at_zero
from jaxpde.numerics.times import STEPS_BETWEEN_BREAKPOINTS, STEPS_IN_SPAN, Times, check_times

if TYPE_CHECKING:
    from diffrax import AbstractSolver


def ode_course(
    rate: Callable[[PyTree, Array], PyTree],
    initial: PyTree,
    times: Times,
    setting: Setting,
    solver: "AbstractSolver | None" = None,
    *,
    start: ArrayLike = 0.0,
    breakpoints: Times = (),
) -> PyTree:
    """The solution of dy/dt = rate(y, t) at `times`: like `initial`, with a new first axis on each array.

    - `rate(y, t)`: a pure JAX function that gives the rates, arranged as the state is.
    - `initial`: the state at `start`: a number, an array, a dict or any other pytree. A list of numbers
      counts as an array.
    - `times`: they must not fall. They may be parameters.
    - `setting`: each step's relative error in each state stays below its `tolerance`. It needs no grid.
    - `solver`: any of diffrax, such as `diffrax.Dopri8()`. By default `Tsit5`, and a Rosenbrock method from
      where the system proves stiff.
    - `breakpoints`: the beginning and end, or the peak, of each input that lasts less than 1/200 of the span.
      They may be parameters, and the time of a jump has a derivative only if it is among them.

    From where the solver fails, states are NaN.

        def predict(p, setting):
            return ode_course(lambda y, t: p["r"] * y * (1 - y / p["K"]), 0.1, [1, 2, 4, 8], setting)
    """
    from jaxpde.numerics.ode import integration  # diffrax takes a third of a second to import

    check_times(times, start, breakpoints)
    y, unravel = ravel_pytree(_as_state(initial))
    if not y.size:
        raise InputError(f"the initial state holds no number; got {initial!r}.")
    traced = _trace(rate, y, unravel)
    outputs = jnp.append(jnp.asarray(start, float), jnp.asarray(times, float))
    time = traced.jaxpr.invars[0]
    depends_on_time = any(atom is time for equation in traced.jaxpr.eqns for atom in equation.invars)
    named = jnp.ravel(jnp.asarray(breakpoints if depends_on_time else (), float))

    edges, is_breakpoint, places = _stops(outputs, named)
    intervals = integration.Intervals(*_limits(lax.stop_gradient(edges), is_breakpoint, depends_on_time))
    equation = integration.Equation(
        partial(_evaluate, traced.jaxpr),
        structure_of(partial(_evaluate, traced.jaxpr, traced.consts, jnp.zeros(())), y).is_plain,
        *integration.choose_methods(solver, y.size, light=setting.light),
    )
    constants = [jnp.asarray(constant) for constant in traced.consts]
    outcome = integration.integrate(equation, y, constants, edges, intervals, jnp.asarray(setting.tolerance))

    is_valid = (jnp.cumsum(~(jnp.diff(outputs) >= 0)) == 0) & ~jnp.isnan(named).any()
    note_failure("ode_course", ~is_valid.all(), "the times fall, or they or the breakpoints are not numbers")
    for status, reason in integration.REASONS.items():
        note_failure("ode_course", is_valid.all() & (outcome.status == status), reason, outcome.time)
    states = outcome.states[places] * jnp.where(is_valid, 1, jnp.nan)[:, None]
    return jax.tree.map(lambda leaf: leaf.astype(setting.dtype), jax.vmap(unravel)(states))


def _is_vector(node: Any) -> bool:
    """Whether it is a list of numbers."""
    if not isinstance(node, list):
        return False
    return all(np.isscalar(item) or getattr(item, "ndim", None) == 0 for item in node)


def _as_state(tree: PyTree) -> PyTree:
    def as_array(leaf: Any) -> Array:
        if jnp.iscomplexobj(jnp.asarray(leaf)):
            raise InputError("the states must be real. Give the real and imaginary parts as two states.")
        return jnp.asarray(leaf, float)

    return jax.tree.map(as_array, tree, is_leaf=_is_vector)


def _trace(
    rate: Callable[[PyTree, Array], PyTree], y: Array, unravel: Callable[[Array], PyTree]
) -> ClosedJaxpr:
    """The rate as a function of the time and one vector, with all that it closes over as constants."""

    def of_vector(t: Array, y: Array) -> Array:
        state = unravel(y)
        tree: Any
        leaves, tree = jax.tree.flatten(state)
        given = rate(state, t)
        try:
            rates = [jnp.asarray(part, float) for part in tree.flatten_up_to(given)]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the rate must be arranged as the state, {_outline(state)}; got {_outline(given)}."
            ) from error
        if any(own.shape != leaf.shape for own, leaf in zip(rates, leaves, strict=True)):
            raise InputError(
                f"the rate must have the state's shapes, {_outline(state)}; got {_outline(given)}."
            )
        return jnp.concatenate([own.ravel() for own in rates])

    examples = jnp.zeros(()), y
    return jax.make_jaxpr(finite_at_zero(of_vector, *examples))(*examples)


def _evaluate(jaxpr: Jaxpr, constants: list[Array], t: Array, y: Array) -> Array:
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, constants))(t, y)[0]


def _outline(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: getattr(leaf, "shape", ()), tree)


def _stops(outputs: Array, breakpoints: Array) -> tuple[Array, Any, Any]:
    """The start and each time to stop at, in order; which are breakpoints; and which stops are the outputs."""
    if not breakpoints.size:
        return outputs, np.zeros(len(outputs), bool), slice(None)
    is_inside = (breakpoints >= outputs[0]) & (breakpoints < outputs[-1])
    # An output comes before a breakpoint at the same time.
    stops = jnp.append(outputs, jnp.where(is_inside, breakpoints, outputs[-1]))
    order = jnp.argsort(lax.stop_gradient(stops), stable=True)
    is_breakpoint = jnp.append(np.zeros(len(outputs), bool), is_inside)[order]
    return stops[order], is_breakpoint, jnp.argsort(order)[1 : len(outputs)] - 1


def _limits(edges: Array, is_breakpoint: Array, depends_on_time: bool) -> tuple[Array, Array, Array]:
    """For each interval, the longest step, and the first and last time that are surely inside it."""
    margins = 32 * np.finfo(float).eps * jnp.abs(edges) + 1e-100
    earliest, latest = (edges + margins)[:-1], (edges - margins)[1:]
    latest = jnp.where(is_breakpoint[1:], latest, jnp.maximum(latest, edges[0]))
    if not depends_on_time:
        return jnp.full(len(latest), jnp.inf), earliest, latest
    after_breakpoint = jnp.maximum(jnp.diff(edges) / STEPS_BETWEEN_BREAKPOINTS, margins[1:])
    in_span = jnp.maximum((edges[-1] - edges[0]) / STEPS_IN_SPAN, margins[1:])
    return jnp.minimum(in_span, jnp.where(is_breakpoint[:-1], after_breakpoint, jnp.inf)), earliest, latest
