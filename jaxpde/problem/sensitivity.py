"""The Jacobian of a prediction, with each parameter sent through no more of the model than it touches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Var
from jaxtyping import Array

# Names, each with the flat positions of its free entries.
Varied = tuple[tuple[str, tuple[int, ...]], ...]

_COSTLY = {"while", "scan", "fft", "custom_linear_solve", "conv_general_dilated", "tridiagonal_solve"}


class Passes(NamedTuple):
    """The free parameters that feed a solver, and those that only shape its result.

    Forward mode pushes every tangent of a pass through every solve, even a zero one, so the second kind
    is far cheaper in a pass of its own.
    """

    solver: Varied = ()
    readout: Varied = ()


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
    passes = (
        tuple(
            (name, tuple(np.flatnonzero(free[name]).tolist()))
            for name, variable in inputs.items()
            if variable in members and free[name].any()
        )
        for members in (solved, needed - solved)
    )
    return Passes(*passes)


def differentiate(
    function: Callable[[dict[str, Array]], Array], p: dict[str, Array], passes: Passes
) -> tuple[Array, list[Array]]:
    """`function(p)`, and for each pass the derivatives by its entries along a leading axis."""
    results = [_one_pass(function, p, dict(varied)) for varied in passes if varied]
    return results[0][0] if results else function(p), [derivatives for _, derivatives in results]


def _one_pass(
    function: Callable[[dict[str, Array]], Array], p: dict[str, Array], varied: dict[str, tuple[int, ...]]
) -> Any:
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
    nested = jax.tree.leaves(dict(equation.params))
    return equation.primitive.name in _COSTLY or any(
        is_costly(inner) for value in nested for inner in getattr(value, "eqns", ())
    )
