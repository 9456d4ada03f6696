"""Direct solves of (decay − diffusion·Δ) u = source: on a box with no flux at its edges, and on a line.

Cosines diagonalise the Laplacian along every axis but the first. What remains is one tridiagonal
system for each mode, and a sweep solves them all at once, faster than a further transform would.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike


def second_difference(field: Array, axis: int) -> Array:
    """u[i+1] − 2u[i] + u[i−1] along `axis`, with no flux through the ends."""
    padding = [(0, 0)] * field.ndim
    padding[axis] = (1, 1)
    return jnp.diff(jnp.pad(jnp.diff(field, axis=axis), padding), axis=axis)


def solve_no_flux(source: Array, decay: ArrayLike, coupling: Array) -> Array:
    """Solve decay·u − Σ coupling[axis]·second_difference(u, axis) = source.

    `coupling` is the diffusion coefficient over the squared cell size. A derivative costs one more solve.
    """

    def operator(field: Array) -> Array:
        return decay * field - sum(
            coupling[axis] * second_difference(field, axis) for axis in range(field.ndim)
        )

    return lax.custom_linear_solve(
        operator, source, lambda _, right_side: _solve(right_side, decay, coupling), symmetric=True
    )


def solve_chain(source: Array, sink: Array, faces: Array) -> Array:
    """Solve sink·u + outflow = source on a line of cells, where `faces` join each to the next."""
    before = jnp.append(jnp.zeros(1, faces.dtype), faces[:-1])
    return lax.linalg.tridiagonal_solve(-before, sink + before + faces, -faces, source[:, None])[:, 0]


def cosine_coefficients(values: Array) -> Array:
    """Σ values[j]·cos(πk(j + ½)/n) along the last axis, for each k below n."""
    cells = values.shape[-1]
    modes = _modes(cells)
    place = np.unique(modes, return_index=True)[1][:cells]
    return _to_cosines(values)[..., place] * np.where(place > cells // 2, -1, 1)


def filter_cosines(field: Array, axis: int, gain: Callable[[np.ndarray], Array]) -> Array:
    """Scale each cosine along `axis` by the gain for its wave number, in radians per cell."""
    cells = field.shape[axis]
    modes = _to_cosines(jnp.moveaxis(field, axis, -1))
    modes *= gain(np.pi * _modes(cells) / cells).astype(field.dtype).reshape(*[1] * (field.ndim - 1), -1)
    return jnp.moveaxis(_from_cosines(modes, cells), -1, axis)


@jax.jit
def _solve(field: Array, decay: Array, coupling: Array) -> Array:
    shape = field.shape
    diagonal = jnp.asarray(decay, field.dtype)
    for axis in range(1, field.ndim):
        field = jnp.moveaxis(_to_cosines(jnp.moveaxis(field, axis, -1)), -1, axis)
        eigenvalues = 4 * np.sin(np.pi * _modes(shape[axis]) / (2 * shape[axis])) ** 2
        diagonal = diagonal[..., None] + coupling[axis] * eigenvalues.astype(field.dtype)
    field = _sweep(field, diagonal, coupling[0])
    for axis in range(1, field.ndim):
        field = jnp.moveaxis(_from_cosines(jnp.moveaxis(field, axis, -1), shape[axis]), -1, axis)
    return field


def _modes(cells: int) -> np.ndarray:
    """The cosine mode at each place of a transformed axis: k from a real part, n − k from an imaginary."""
    frequencies = np.arange(cells // 2 + 1)
    return np.concatenate([frequencies, cells - frequencies])


def _fold(cells: int) -> np.ndarray:
    """Even cells upwards, then odd cells downwards: the order in which an FFT gives cosine coefficients."""
    return np.concatenate([np.arange(0, cells, 2), np.arange(1, cells, 2)[::-1]])


def _twiddle(cells: int) -> np.ndarray:
    return np.exp(-0.5j * np.pi * np.arange(cells // 2 + 1) / cells)


def _to_cosines(field: Array) -> Array:
    """The cosine transform of the last axis through one real FFT of the same length (Makhoul's method)."""
    cells = field.shape[-1]
    spectrum = jnp.fft.rfft(field[..., _fold(cells)])
    spectrum *= _twiddle(cells).astype(spectrum.dtype)
    return jnp.concatenate([spectrum.real, spectrum.imag], axis=-1)


def _from_cosines(coefficients: Array, cells: int) -> Array:
    spectrum = lax.complex(*jnp.split(coefficients, 2, axis=-1))
    spectrum *= _twiddle(cells).conj().astype(spectrum.dtype)
    return jnp.fft.irfft(spectrum, cells)[..., np.argsort(_fold(cells))]


def _sweep(rows: Array, diagonal: Array, coupling: Array) -> Array:
    """Solve diagonal·u − coupling·second_difference(u, 0) = rows by elimination.

    The pivot is carried as its excess over the coupling, a sum of positive terms. So nothing cancels,
    however long the diffusion length.
    """

    def eliminate(carry: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        carried, inflow = carry
        excess = diagonal + carried
        inverse_pivot = 1 / (excess + coupling)
        partial, ratio = (row + inflow) * inverse_pivot, coupling * inverse_pivot
        return (excess * ratio, coupling * partial), (partial, ratio)

    def substitute(below: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        solution = row[0] + row[1] * below
        return solution, solution

    zeros = jnp.zeros_like(rows[0])
    (carried, inflow), factors = lax.scan(eliminate, (jnp.zeros_like(diagonal), zeros), rows)
    # No flux at the far end: the cell beyond it equals the last one, whose value is this quotient.
    beyond = jnp.where(coupling > 0, inflow / jnp.where(coupling > 0, carried, 1), 0)
    return lax.scan(substitute, beyond, factors, reverse=True)[1]
