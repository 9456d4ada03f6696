"""A field as a short sum of patterns that each decay at their own rate under diffusion."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.numerics.equation import ReactionDiffusion, Solution
from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.steady import steady_state


class Modes(NamedTuple):
    """Orthogonal `patterns` along a first axis, by rising `rates`. The first is the mean, with the rate 0."""

    rates: np.ndarray
    patterns: np.ndarray


def diffusion_modes(field: ArrayLike, grid: Grid, *, domain: ArrayLike | None = None, count: int = 24) -> Modes:
    """Split a `field` so that diffusion in a closed domain turns it into Σ exp(−D·rate·t)·pattern.

    `domain` is a mask on the field's `grid`, by default all of it. `count` is the most patterns to keep.

    The same patterns serve any linear kinetics with constant coefficients, so a fit that starts from a
    measured field solves for them once. They are Ritz vectors of a rational Krylov space.
    """
    inside = np.ones(grid.shape, bool) if domain is None else np.asarray(domain, bool)
    setting = jax.device_put(Setting(grid, {} if inside.all() else {"domain": inside}, tolerance=1e-4))
    # Patterns are orthogonal with the cells' volumes as weights, so the basis has them times their roots.
    roots = np.broadcast_to(np.sqrt(grid.shells()), grid.shape).ravel()
    values = roots * np.where(inside, field, 0.0).ravel()
    basis, projected = np.zeros((count, values.size)), np.zeros((count, count))
    basis[0] = roots * inside.ravel() / np.linalg.norm(roots * inside.ravel())
    lengths = np.geomspace(grid.extent.max() / 3, grid.spacing.min() / 2, count - 1)
    vector, size = values, 1
    for length in lengths:
        before = np.linalg.norm(vector)
        for _ in range(2):
            vector = vector - (basis[:size] @ vector) @ basis[:size]
        if not (norm := np.linalg.norm(vector)) > 1e-12 * before:
            break
        basis[size] = vector / norm
        pattern = (basis[size] / roots).reshape(grid.shape)
        outflow, smoothed = map(np.ravel, jax.device_get(_probe(pattern, length, setting)))
        projected[size, : size + 1] = basis[: size + 1] @ (outflow / roots)
        vector = roots * smoothed
        size += 1
    rates, rotation = np.linalg.eigh(projected[1:size, 1:size])
    rotation = np.block([[np.ones((1, 1)), np.zeros((1, size - 1))], [np.zeros((size - 1, 1)), rotation]])
    patterns = (rotation * (basis[:size] @ values @ rotation)).T @ basis[:size] / roots
    return Modes(np.append(0, np.maximum(rates, 0)), patterns.reshape(size, *grid.shape))


@jax.jit
def _probe(field: Array, length: Array, setting: Setting) -> tuple[Array, Solution]:
    """Minus the Laplacian of a field, and the field smoothed over a length."""
    pde = ReactionDiffusion(1.0, length**-2, field, domain=setting.inputs.get("domain"))
    return Discretisation(pde, setting).stencil.outflow(field[None]), steady_state(pde, setting)
