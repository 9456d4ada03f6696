"""The Jacobian of a prediction, with each parameter sent through no more of the model than it touches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Var
from jaxtyping import Array

# Names, each with the flat positions of its free entries.
Varied = tuple[tuple[str, tuple[int, ...]], ...]

Function = Callable[[dict[str, Array]], Array]

# What JAX and the libraries on it raise when they are traced in a mode that they lack.
NO_SUCH_MODE = (TypeError, ValueError, RuntimeError)

_MANY_SOLVES = 10
_MOST_SWEEPS, _SWEEPS_AT_ONCE = 512, 64
_RELATIVE_STEP = np.finfo(float).eps ** (1 / 3)  # it balances rounding against the neglected third derivative
_COSTLY = {"while", "scan", "fft", "custom_linear_solve", "conv_general_dilated", "tridiagonal_solve"}


class Passes(NamedTuple):
    """The free parameters that feed a solver, and those that only shape its result.

    Forward mode pushes every tangent of a pass through every solve, even a zero one, so the second kind
    is far cheaper in a pass of its own.

    `mode` is "reverse" for a model that has no other, and "forward" if gradients are to be taken that way too.
    `units` serve finite differences. They have a size for each entry that can be zero, and 0 for the others.
    """

    solver: Varied = ()
    readout: Varied = ()
    mode: Literal["both", "forward", "reverse"] = "both"
    units: tuple[float, ...] = ()

    @property
    def varied(self) -> Varied:
        return self.solver + self.readout

    @property
    def rows(self) -> list[int]:
        """How many derivatives each array of a Jacobian holds."""
        passes = (self.varied,) if self.mode == "reverse" else (self.solver, self.readout)
        return [sum(len(free) for _, free in varied) for varied in passes if varied]

    @property
    def size(self) -> int:
        return sum(len(free) for _, free in self.varied)

    @property
    def is_costly(self) -> bool:
        """Whether a Jacobian takes so many solves that a few more are well spent on making the most of it."""
        return sum(len(free) for _, free in self.solver) >= _MANY_SOLVES


def plan_passes(jaxpr: Any, free: Mapping[str, np.ndarray]) -> Passes:
    """Read the passes off a model's `jaxpr`, whose first inputs are the parameters in sorted order."""
    needed: set[Var] = set(_variables(jaxpr.outvars))
    solved: set[Var] = set()
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(_variables(equation.invars))
            if solved.intersection(equation.outvars) or is_costly(equation):
                solved.update(_variables(equation.invars))
    inputs = dict(zip(sorted(free), jaxpr.invars, strict=False))
    solver, readout = (
        tuple(
            (name, tuple(np.flatnonzero(free[name]).tolist()))
            for name, variable in inputs.items()
            if variable in members and free[name].any()
        )
        for members in (solved, needed - solved)
    )
    return Passes(solver, readout)


def varied_entries(p: Mapping[str, Any], varied: Varied) -> Array:
    """The entries of named arrays, in the order of a Jacobian's rows."""
    entries = [p[name].ravel()[np.array(positions)] for name, positions in varied]
    return jnp.concatenate([np.zeros(0, int), *entries])


def differentiate(
    function: Function, p: dict[str, Array], passes: Passes, *, roughly: bool = False
) -> tuple[Array, list[Array]]:
    """`function(p)`, and for each pass the derivatives by its entries along a leading axis.

    Reverse mode takes a sweep for each value of the function. So a model that has no other mode gets central
    differences if it has many values, or if the result is needed only `roughly`.
    """
    if passes.mode == "reverse" and passes.varied:
        entries, of_entries = _as_function_of_entries(function, p, passes.varied)
        value = function(p)
        if roughly or value.size > _MOST_SWEEPS:
            return value, [_central_differences(of_entries, entries, value, np.array(passes.units))]
        pull_back = jax.vjp(of_entries, entries)[1]
        return value, [lax.map(pull_back, jnp.eye(value.size), batch_size=_SWEEPS_AT_ONCE)[0].T]
    results = [_one_pass(function, p, dict(varied)) for varied in (passes.solver, passes.readout) if varied]
    return results[0][0] if results else function(p), [derivatives for _, derivatives in results]


def _as_function_of_entries(
    function: Function, p: dict[str, Array], varied: Varied
) -> tuple[Array, Callable[[Array], Array]]:
    def of_entries(entries: Array) -> Array:
        moved, first = dict(p), 0
        for name, positions in varied:
            own = entries[first : first + len(positions)]
            moved[name] = p[name].ravel().at[np.array(positions)].set(own).reshape(p[name].shape)
            first += len(positions)
        return function(moved)

    return varied_entries(p, varied), of_entries


def _central_differences(
    function: Callable[[Array], Array], x: Array, value: Array, units: np.ndarray
) -> Array:
    steps = _RELATIVE_STEP * jnp.maximum(jnp.abs(x), units)
    moves = jnp.concatenate([jnp.diag(steps), -jnp.diag(steps)])
    slopes = lax.map(lambda move: (function(x + move) - value) / move.sum(), moves)
    # Beyond a bound the model may be undefined, and then one side must do.
    return jnp.nanmean(slopes.reshape(2, x.size, -1), axis=0)


def _one_pass(function: Function, p: dict[str, Array], varied: dict[str, tuple[int, ...]]) -> Any:
    size = sum(map(len, varied.values()))
    tangents, first = {}, 0
    for name, positions in varied.items():
        basis = (
            jnp.zeros((size, p[name].size)).at[first + np.arange(len(positions)), np.array(positions)].set(1)
        )
        tangents[name], first = basis.reshape(size, *p[name].shape), first + len(positions)

    def push(tangent: dict[str, Array]) -> Any:
        return jax.jvp(lambda moved: function(p | moved), ({name: p[name] for name in varied},), (tangent,))

    return jax.vmap(push, out_axes=(None, 0))(tangents)


def _variables(atoms: Any) -> Iterator[Var]:
    return (atom for atom in atoms if isinstance(atom, Var))


def is_costly(equation: Any) -> bool:
    return _calls(equation, _COSTLY)


def has_own_reverse_rule(jaxpr: Any) -> bool:
    """Whether any part has a `custom_vjp`, which forward mode cannot pass through."""
    return any(_calls(equation, {"custom_vjp_call"}) for equation in jaxpr.eqns)


def _calls(equation: Any, primitives: set[str]) -> bool:
    nested = jax.tree.leaves(dict(equation.params))
    return equation.primitive.name in primitives or any(
        _calls(inner, primitives) for value in nested for inner in getattr(value, "eqns", ())
    )
