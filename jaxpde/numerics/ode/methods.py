"""Single steps for a small system: by any solver of diffrax, or by the Rosenbrock method RODAS."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jax import lax
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.rodas import GAMMA, STAGE_RATES, STAGE_STATES, STAGE_TIMES
from jaxpde.numerics.runge_kutta import combine, square_table

Rate = Callable[[Array, Array], Array]  # of the time since the step began, and the state
Step = Callable[[Rate, Array, Array, Array], tuple[Array, Array]]

_FEW_STATES = 12  # for more, LAPACK is faster than steps compiled as one kernel
_PARTS = 3  # Rosenbrock steps, of fourth order, that are as accurate as one implicit step of fifth


class Method(NamedTuple):
    """`step(rate, dt, y, allowed)` gives the next state and its error, of which `allowed` is acceptable.

    That error shrinks as dt to the power `order`. An explicit method is stable while dt times the fastest
    rate stays below `stability`, which is `None` for an implicit one. A step that must not be differentiated
    has another `for_derivatives`. If it `is_plain`, `one_kernel` can hold it.
    """

    step: Step
    order: float
    stability: float | None
    for_derivatives: Step | None = None
    is_plain: bool = False


def from_diffrax(solver: Any) -> Method:
    """The method of `solver`."""
    if not isinstance(solver, diffrax.AbstractSolver):
        raise InputError(f"the solver must be one of diffrax, such as diffrax.Kvaerno5(); got {solver!r}.")
    is_implicit = isinstance(solver, diffrax.AbstractImplicitSolver)
    is_split = isinstance(getattr(solver, "tableau", None), diffrax.MultiButcherTableau)
    if not is_split and solver.term_structure not in (diffrax.AbstractTerm, diffrax.ODETerm):
        raise InputError(f"{type(solver).__name__} is for another kind of equation than dy/dt = rate(y, t).")
    own: Any = _replaced(solver, optx.AbstractRootFinder, rtol=1.0, atol=1.0, norm=optx.rms_norm)
    own = _replaced(own, diffrax.AbstractRungeKutta, scan_kind="lax")
    if not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        own = diffrax.HalfSolver(own)

    def terms_of(rate: Callable[..., Array]) -> diffrax.AbstractTerm:
        term = diffrax.ODETerm(lambda t, y, _: rate(t, y))
        return diffrax.MultiTerm(diffrax.ODETerm(lambda t, y, _: 0 * y), term) if is_split else term

    def step(rate: Rate, dt: Array, y: Array, allowed: Array) -> tuple[Array, Array]:
        # A root finder has one tolerance for all states, so it sees their change over the allowed error.
        terms = terms_of(lambda t, change: rate(t, y + allowed * change) / allowed)
        arguments = terms, jnp.zeros_like(dt), dt, jnp.zeros_like(y), None
        change, error, *_ = own.step(*arguments, own.init(*arguments), False)
        return y + allowed * change, allowed * error

    order = own.error_order(terms_of(lambda t, y: y))
    if is_implicit:
        # Its own derivatives would raise an error for a whole batch, if one member were NaN.
        return Method(step, order, None, for_derivatives=_rosenbrock_in_parts)
    # The usual explicit methods are stable up to 2 at least, and those of fifth order or more up to 3.3.
    stability = 3.3 if order >= 5 else 2.0
    if type(own).step is diffrax.AbstractERK.step and not is_split:
        return Method(partial(_explicit_step, own.tableau), order, stability, is_plain=True)
    return Method(step, order, stability, for_derivatives=partial(_explicit_step, diffrax.Tsit5.tableau))


def _explicit_step(
    tableau: diffrax.ButcherTableau, rate: Rate, dt: Array, y: Array, _: Array
) -> tuple[Array, Array]:
    """diffrax's own step multiplies matrices, which `one_kernel` cannot hold. Here each slope is added at once
    to the sums of all later stages, of the result and of the error, and these move up a row with each stage.
    """
    weights = np.vstack(
        [square_table([(), *map(tuple, tableau.a_lower)], y.dtype), tableau.b_sol, tableau.b_error]
    )
    columns = np.array([np.roll(column, -stage - 1) for stage, column in enumerate(weights.T)])

    def stage(sums: Array, row: Any) -> tuple[Array, None]:
        share, column = row
        slope = rate(share * dt, y + dt * sums[0])
        return jnp.pad(sums[1:], ((0, 1), (0, 0))) + column[:, None] * slope, None

    sums = lax.scan(stage, jnp.zeros((len(weights), len(y))), (np.append(tableau.c1, tableau.c), columns))[0]
    return y + dt * sums[0], dt * sums[1]


def _replaced(solver: Any, kind: type, **fields: Any) -> Any:
    """`solver`, with these fields in each part of that `kind`."""

    def replace(part: Any) -> Any:
        if not isinstance(part, kind):
            return part
        present = [name for name in fields if name in vars(part)]
        values = [fields[name] for name in present]
        return eqx.tree_at(lambda own: [getattr(own, name) for name in present], part, values, is_leaf=_is_none)

    return jax.tree.map(replace, solver, is_leaf=lambda part: isinstance(part, kind))


def _is_none(value: object) -> bool:
    return value is None


def rosenbrock(size: int) -> Method:
    """RODAS, for `size` states."""
    return Method(_rosenbrock_step, order=4, stability=None, is_plain=size <= _FEW_STATES)


def _rosenbrock_step(rate: Rate, dt: Array, y: Array, _: Array) -> tuple[Array, Array]:
    """Each stage is a linear solve, so there is no iteration to compile, to differentiate or to fail."""
    drift, jacobian = jax.jacfwd(rate, (0, 1))(jnp.zeros_like(dt), y)
    solve = _solver_for(np.eye(len(y)) / GAMMA - dt * jacobian)
    on_states, on_rates = square_table(STAGE_STATES, y.dtype), square_table(STAGE_RATES, y.dtype)

    def stage(moves: Array, row: Any) -> tuple[Array, None]:
        is_own, (share, on_drift), on_states, on_rates = row
        slope = rate(share * dt, y + combine(on_states, moves)) + on_drift * dt * drift
        return jnp.where(is_own[:, None], solve(dt * slope + combine(on_rates, moves)), moves), None

    rows = np.eye(len(on_states), dtype=bool), np.array(STAGE_TIMES), on_states, on_rates
    moves = lax.scan(stage, jnp.zeros((len(on_states), len(y))), rows)[0]
    return y + combine(on_states[-1], moves) + moves[-1], moves[-1]


def _rosenbrock_in_parts(rate: Rate, dt: Array, y: Array, allowed: Array) -> tuple[Array, Array]:
    def part(y: Array, begun: Any) -> tuple[Array, Array]:
        return _rosenbrock_step(lambda t, y: rate(begun + t, y), dt / _PARTS, y, allowed)

    y, errors = lax.scan(part, y, dt / _PARTS * np.arange(_PARTS))
    return y, errors.sum(axis=0)


def _solver_for(matrix: Array) -> Callable[[Array], Array]:
    """Derivatives of the solution use the same inverse, which is cheaper than to differentiate that."""
    is_small = len(matrix) <= _FEW_STATES
    inverse = (_inverse if is_small else jnp.linalg.inv)(lax.stop_gradient(matrix))

    def times(matrix: Array, vector: Array) -> Array:
        return combine(vector, matrix.T) if is_small else matrix @ vector

    return partial(
        lax.custom_linear_solve,
        partial(times, matrix),
        solve=lambda _, vector: times(inverse, vector),
        transpose_solve=lambda _, vector: times(inverse.T, vector),
    )


def _inverse(matrix: Array) -> Array:
    """By Gauss and Jordan's elimination with pivoting, in operations that `one_kernel` can hold.

    Each turn works on the first row and column, and then moves them to the end.
    """
    size = len(matrix)
    places = np.arange(size, dtype=float)

    def eliminate(table: Array, rows_left: Any) -> tuple[Array, None]:
        sizes = jnp.where(places < rows_left, jnp.abs(table[:, 0]), -1)
        is_pivot = places == largest(jnp.where(sizes == largest(sizes), places, -1))
        pivot = combine(is_pivot, table)
        pivot /= pivot[0]
        others = jnp.where(is_pivot[:, None], table[0], table)[1:]
        return jnp.roll(jnp.vstack([others - others[:, :1] * pivot, pivot]), -1, axis=1), None

    return lax.scan(eliminate, jnp.hstack([matrix, np.eye(size)]), size - places)[0][:, :size]


def largest(values: Array) -> Array:
    """The maximum of a vector, in a form that `one_kernel` can hold."""
    while len(values) > 1:
        half = (len(values) + 1) // 2
        values = jnp.maximum(values[:half], values[-half:])
    return values[0]
