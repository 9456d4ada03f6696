"""Another library's optimiser as plain values, for the record of a fit."""

import dataclasses
import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

# The probe is ½ Σ curvature·z² from z = 1. Its slopes differ widely, so that clipping and scaling show.
_CURVATURES = np.array([1e-3, 1.0, 30.0])
_PROBE_STEPS = 4
_DIGITS = 6  # few enough to be the same on any machine


def is_optax(given: object) -> bool:
    return hasattr(given, "init") and hasattr(given, "update")


def described(part: Any) -> Any:
    """An optimistix solver with all its fields, an optax optimiser, or any value within one."""
    if is_optax(part):
        return _fingerprint(part)
    if dataclasses.is_dataclass(part) and not isinstance(part, type):
        fields = {field.name: described(getattr(part, field.name)) for field in dataclasses.fields(part)}
        return {"class": type(part).__name__} | fields
    if isinstance(part, np.ndarray | np.generic | jax.Array):
        return described(part.tolist())
    if isinstance(part, list | tuple):
        return [described(each) for each in part]
    if isinstance(part, float):
        return part if math.isfinite(part) else str(part)
    if part is None or isinstance(part, int | str):
        return part
    return getattr(part, "__name__", type(part).__name__)


@cache
def _fingerprint(optimiser: Any) -> dict[str, Any]:
    """An optax optimiser is a pair of closures, so it is known only by its state and by what it does."""
    import optax

    def loss(z: Array) -> Array:
        return 0.5 * jnp.sum(_CURVATURES * z**2)

    def step(carry: PyTree, _: None) -> tuple[PyTree, Array]:
        z, state = carry
        value, slope = jax.value_and_grad(loss)(z)
        update, state = optax.with_extra_args_support(optimiser).update(
            slope, state, z, value=value, grad=slope, value_fn=loss
        )
        return (z + update, state), update

    @jax.jit
    def probe(z: Array) -> tuple[PyTree, Array]:
        first = optimiser.init(z)
        return first, lax.scan(step, (z, first), length=_PROBE_STEPS)[1]

    try:
        state, updates = probe(np.ones_like(_CURVATURES))
    except (TypeError, ValueError):  # it is built for vectors of one length, as by a rate for each entry
        return {"state": None, "probe_updates": None}
    rounded = [[float(f"{entry:.{_DIGITS}g}") for entry in update] for update in np.asarray(updates)]
    return {"state": _class_names(state), "probe_updates": described(rounded)}


def _class_names(state: PyTree) -> list[str]:
    """Those of the named tuples in a state, which tell the transformations that were chained."""
    if not isinstance(state, tuple):
        return []
    inner = [name for part in state for name in _class_names(part)]
    return [type(state).__name__, *inner] if hasattr(state, "_fields") else inner
