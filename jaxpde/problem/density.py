"""What a noise model needs besides its density, found numerically: tails, random draws, and a kink's curvature.

Each function takes `log_density(offset)`, the log-density of values that lie `offset` above their predictions.
Integrals run over the logarithm of the distance, where the trapezoidal rule converges exponentially
(Trefethen and Weideman 2014) and needs the width of the noise only to within a few powers of ten.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

LogDensity = Callable[[Array], Array]

_STEP = 1 / 3
# In widths. About 10⁻⁵ of the mass lies nearer, and 10⁻⁴ of Cauchy's lies further.
_LOG_DISTANCES = np.arange(-12, 8, _STEP)
_BISECTIONS = 32
_NEGLIGIBLE = 60.0  # a node whose logarithm is this far below the largest adds nothing but overflows
_BESIDE_KINK = 1e-6  # in widths
_ON_KINK = 1e-3  # in widths; a value that is held any tighter could not leave its kink


def log_tail(log_density: LogDensity, edge: Array, side: Array) -> Array:
    """The log-probability of an offset above `edge` where `side` is 1, and below it where that is −1."""
    # The density falls away from the prediction, so that is the way to integrate.
    outwards = jnp.where(edge < 0, -1.0, 1.0)

    def beyond(distance: Array) -> Array:
        return log_density(edge + outwards * distance)

    nodes = _width(log_density, edge)[None] * np.exp(_LOG_DISTANCES)[:, None]
    # Where the density ends, as a gamma density does at zero, the nodes are squeezed up to that end.
    squeeze = 1 / (1 + nodes / _end_of_support(lambda at: lax.stop_gradient(beyond(at)), nodes)[None])
    distances = nodes * squeeze
    # Where it is zero its derivatives may be NaN, so it is not differentiated there.
    probed = _or_impossible(lax.stop_gradient(jax.vmap(beyond)(distances)))
    counts = probed > probed.max(axis=0, keepdims=True) - _NEGLIGIBLE
    lengths = (_STEP * distances * squeeze).at[0].divide(1 - np.exp(-_STEP))  # the first stands for all nearer
    terms = jax.vmap(beyond)(jnp.where(counts, distances, 0)) + jnp.log(lengths)
    outer = jax.nn.logsumexp(jnp.where(counts, terms, -1e30), axis=0)
    is_outer = outwards == side
    return jnp.where(is_outer, outer, jnp.log1p(-jnp.exp(jnp.where(is_outer, -1.0, outer))))


def random_offsets(log_density: LogDensity, like: Array, key: Array) -> Array:
    """A draw for each value: one of the rule's nodes, shifted at random, and picked by its mass."""
    for_shift, for_picking = jax.random.split(key)
    nearest = _width(log_density, like) * jnp.exp(_STEP * jax.random.uniform(for_shift, like.shape))
    nodes = jnp.concatenate([np.exp(_LOG_DISTANCES), -np.exp(_LOG_DISTANCES)])

    def mass(node: Array) -> Array:
        return jnp.abs(node) * jnp.exp(_or_impossible(log_density(node * nearest)) + jnp.log(nearest))

    def add(total: Array, node: Array) -> tuple[Array, None]:
        return total + mass(node), None

    def pick(carry: tuple[Array, Array], node: Array) -> tuple[tuple[Array, Array], None]:
        left, picked = carry
        return (left - mass(node), jnp.where(left > 0, node, picked)), None

    # Two passes, so that the memory does not grow with the number of nodes.
    total = lax.scan(add, jnp.zeros_like(like), nodes)[0]
    share = total * jax.random.uniform(for_picking, like.shape)
    return nearest * lax.scan(pick, (share, jnp.zeros_like(like)), nodes)[0][1]


def kink_curvature(log_density: LogDensity, offset: Array, leverage: Array, *, for_search: bool) -> Array:
    """The curvature that a kink at the prediction adds, and that differentiation cannot see.

    Its expectation is the jump in the slope times the density there: for Laplace noise, all the Fisher
    information. A search gets that of iteratively reweighted least squares, whose steps slide along a kink.
    `leverage` is the number of the model's parameters over that of the values.
    """
    width = _width(log_density, offset)
    (peak, rising), (_, falling) = (
        jax.jvp(log_density, (side * _BESIDE_KINK * width,), (jnp.ones_like(offset),)) for side in (-1, 1)
    )
    if for_search:
        nearness = 0.5 / jnp.maximum(jnp.abs(offset), _ON_KINK * width)
    else:
        # A fit misses the peak by about this much, where the density is lower. The variance is one over its
        # square, which among a few dozen values is far above the limit for many.
        miss = jnp.sqrt(2 / np.pi * leverage) * 0.5 * jnp.exp(-peak)
        nearness = jnp.exp(log_density(miss) + log_density(-miss) - peak)
    curvature = (rising - falling) * nearness
    return jnp.where(jnp.isfinite(curvature), curvature, 0)


def _width(log_density: LogDensity, like: Array) -> Array:
    """One over the density at the prediction. It is rounded to the rule's step, so that the nodes stay put."""
    log_width = -lax.stop_gradient(log_density(jnp.zeros_like(like)))
    return jnp.exp(_STEP * jnp.round(jnp.where(jnp.isfinite(log_width), log_width, 0) / _STEP))


def _end_of_support(log_density: LogDensity, nodes: Array) -> Array:
    """The distance beyond which the density is zero, by bisection. It is infinite if no node lies there."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(ends[0] * ends[1])
        is_inside = jnp.isfinite(log_density(middle))
        return jnp.where(is_inside, middle, ends[0]), jnp.where(is_inside, ends[1], middle)

    inside, _ = lax.fori_loop(0, _BISECTIONS, halve, (nodes[0], nodes[-1]))
    return jnp.where(jnp.isfinite(log_density(nodes[-1])), jnp.inf, lax.stop_gradient(inside))


def _or_impossible(logarithm: Array) -> Array:
    return jnp.where(jnp.isfinite(logarithm), logarithm, -jnp.inf)
