"""Where the inputs in time of an equation change abruptly, so that steps must be short to find them.

An input is any value that depends on the time and not on the state. Reading these, and not the rate, also finds
an input that has no effect on the initial state.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from jaxtyping import Array

from jaxpde.numerics.jaxprs import POLYNOMIAL, called
from jaxpde.numerics.stencil import States, jitter
from jaxpde.numerics.times import STEPS_IN_SPAN

# The span is cut into parts, in each of which the inputs are read several times.
_PARTS, _READINGS = 100, 10
_LARGEST_INPUT = 256  # numbers: a larger one, such as a pulse times a field, is told by what it is made of
_ORDER = 12  # of the differences that tell a smooth input from an abrupt one
_STEPS_WHERE_SMOOTH = 25  # in the whole span
_FADED = 1e-3  # of an input's largest size so far: below that, its changes count as absolute


class Clearance(NamedTuple):
    """For each part of the span from `first` on, the time of the next abrupt change."""

    first: Array
    span: Array
    abrupt: Array

    def longest_step(self, t: Array) -> Array:
        part = jnp.clip((t - self.first) / self.span * _PARTS, 0, _PARTS - 1).astype(np.int32)
        free = lax.dynamic_index_in_dim(self.abrupt, part, 0, False, allow_negative_indices=False) - t
        return jnp.clip(free, self.span / STEPS_IN_SPAN, self.span / _STEPS_WHERE_SMOOTH)


@jax.jit
def has_overshot(coefficient: Array) -> Array:
    """Whether a solver's error has made it negative. Unlike a user's comparison, this hides no input."""
    return coefficient < 0


def clearance_of(rate: ClosedJaxpr, u: States, first: Array, span: Array, tolerance: Array) -> Clearance:
    """Read the inputs of `rate`, a function of the time and the state, over the whole span."""
    reader = _Reader()

    def read(t: Array) -> Array:
        given = [_Value(t, has_time=True), _Value(u, is_field=True)]
        reader.note(reader.evaluate(rate, given))
        # Uneven weights keep the changes of an array from cancelling.
        inputs = [jnp.asarray(own, float) for own in reader.inputs.values()]
        return jnp.array([jnp.sum(own * (2 + jitter(own))) for own in inputs], float)

    count = _PARTS * _READINGS
    times = first + span * jnp.linspace(0, 1, count + _ORDER)
    readings = jax.vmap(read)(times)

    def in_parts(values: Array) -> Array:
        return jnp.abs(values).reshape(_PARTS, _READINGS, values.shape[1]).max(axis=1)

    if reader.is_polynomial:
        terms = [weight * readings[shift:][:count] for shift, weight in enumerate(np.poly(np.ones(_ORDER)))]
        changes = in_parts(reduce(jnp.add, terms))
        sizes = in_parts(readings[:count])
        so_far = jnp.where(jnp.tri(_PARTS, dtype=bool)[:, :, None], sizes, 0).max(axis=1)
        is_smooth = changes <= tolerance * (sizes + _FADED * so_far)
    else:
        # What the rate makes of its inputs is unknown, so any change in them counts.
        moves = jnp.abs(jnp.diff(readings, axis=0))
        is_smooth = in_parts(moves[:count] + moves[-count:]) == 0
    # The last difference in a part reaches into the next but one.
    starts, places = times[:count:_READINGS], jnp.arange(_PARTS)
    is_ahead = places + 2 >= places[:, None]
    return Clearance(first, span, jnp.where(is_ahead & ~is_smooth.all(axis=1), starts, jnp.inf).min(axis=1))


class _Value(NamedTuple):
    """It `is_field` if it depends on the state, or on the time through an array that is too large to read."""

    array: Any
    has_time: bool = False
    is_field: bool = False


class _Reader:
    """Evaluates a rate, and keeps its `inputs`. If it `is_polynomial` in them, it is as smooth as they are."""

    def __init__(self) -> None:
        self.inputs: dict[int, Any] = {}
        self.is_polynomial = True

    def note(self, values: list[_Value]) -> None:
        for value in values:
            if value.has_time and not value.is_field:
                self.inputs[id(value.array)] = value.array

    def evaluate(self, closed: ClosedJaxpr, arguments: list[_Value]) -> list[_Value]:
        jaxpr = closed.jaxpr
        values = [*map(_Value, closed.consts), *arguments]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], values, strict=True))

        def value_of(atom: Any) -> _Value:
            return _Value(atom.val) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            results = self._results(equation, [value_of(atom) for atom in equation.invars])
            known.update(zip(equation.outvars, results, strict=True))
        return [value_of(atom) for atom in jaxpr.outvars]

    def _results(self, equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        if (inner := called(equation)) is not None:
            was_polynomial = self.is_polynomial
            values = self.evaluate(inner, operands)
            if equation.params.get("name") == has_overshot.__name__:  # type: ignore[attr-defined]
                self.is_polynomial = was_polynomial
            return values
        primitive = equation.primitive
        has_time = [own.has_time for own in operands]
        shapes: list[Any] = [result.aval for result in equation.outvars]
        is_large = any(has_time) and any(own.size > _LARGEST_INPUT for own in shapes)
        is_field = is_large or any(own.is_field for own in operands)
        if is_field:
            self.note(operands)
            # Between its jumps a flag is constant, and so is the test of whether a reaction fails.
            is_gradual = [jnp.issubdtype(jnp.result_type(own.array), jnp.floating) for own in operands]
            has_time = list(np.logical_and(has_time, is_gradual) & (primitive.name != "is_finite"))
            is_numerator = primitive.name == "div" and not has_time[1]
            self.is_polynomial &= not any(has_time) or is_numerator or primitive.name in POLYNOMIAL
        results = primitive.bind(*(own.array for own in operands), **primitive.get_bind_params(equation.params))
        return [
            _Value(own, any(has_time), is_field)
            for own in (results if primitive.multiple_results else [results])
        ]
