"""Measured values as a noise model sees them: exact points and intervals, in chunks that fit the cache."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.fields import Censored
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise, Residuals

_CHUNK, _SMALLEST_CHUNK = 4096, 64
_PADDING_IS_FREE = 512  # values: a call of a program costs more than so many
_OPEN = 1e30  # the end of an open interval: finite, so that its derivatives are zero and not NaN


class Bounds(NamedTuple):
    """What each value says of the true intensity: that it lies in [low, high], which may be one point."""

    low: np.ndarray
    high: np.ndarray

    def censored(self) -> Censored:
        return Censored(int(np.isneginf(self.low).sum()), int(np.isposinf(self.high).sum()))


def bounds_of(data: Image | np.ndarray, used: np.ndarray, noise: Noise) -> Bounds:
    """The bounds of `data` above its dark level. They are NaN outside `used`."""
    is_integer = np.asarray(data).dtype.kind != "f"
    stored = np.where(used, np.asarray(data, dtype=float), np.nan)
    values = stored - data.offset if isinstance(data, Image) else stored
    if not noise.is_likelihood:
        return Bounds(values, values)
    holds_counts = data.holds_counts if isinstance(data, Image) else is_integer
    half = 0.5 if holds_counts else 0.0
    rounding = 0.0 if noise.is_discrete else half
    low, high = values - rounding, values + rounding
    if noise.log or (is_integer and not noise.is_discrete and not np.any(stored < 0)):
        # A log scale has no room below the dark level, and a camera's integers have none below zero.
        # A float could have been negative, so on a linear scale its zero is a value like any other.
        dark = (stored <= 0) & (values <= 0) if not noise.log else low <= 0
        dark |= holds_counts & (stored == 0)
        if np.array_equal(dark, used):
            raise InputError(
                "no value lies above zero or the dark level. Check the data, the channel and the offset."
            )
        high[dark] = _detection_limit(values, high, dark, noise.log, holds_counts)
        low[dark] = -np.inf
    if isinstance(data, Image):
        clipped = stored >= data.saturation
        low[clipped], high[clipped] = data.saturation - data.offset - half, np.inf
    if noise.is_density:
        is_rounded = np.isfinite(low) & np.isfinite(high)
        low[is_rounded] = high[is_rounded] = values[is_rounded]
    return Bounds(low, high)


def _detection_limit(
    values: np.ndarray, high: np.ndarray, dark: np.ndarray, log: bool, holds_counts: bool
) -> float:
    """The level that dark values lie below: the next grey level's edge, or half way to the faintest value."""
    if not dark.any():
        return np.nan
    if holds_counts:
        edge = high[dark].max()
        return edge if edge > 0 or not log else 1 - (-edge) % 1
    return 0.5 * np.nanmin(values[~dark])


class Points(NamedTuple):
    """Values with their flat `position` in the prediction. Padding repeats a value, and is not `counted`."""

    position: AnyArray
    low: AnyArray
    high: AnyArray
    weight: AnyArray
    counted: AnyArray

    def select(self, flat: Array) -> Array:
        """The entries along the last axis that face these values."""
        return flat.at[..., self.position].get(mode="promise_in_bounds")


class Chunk(NamedTuple):
    """Some values of one kind."""

    points: Points
    is_interval: bool
    lift: AnyArray
    typical: AnyArray

    def residuals(self, location: Array) -> Residuals:
        """`location` is the prediction on the noise's scale."""
        _, low, high, weight, _ = self.points
        high = high - location if self.is_interval else None
        return Residuals(low - location, high, weight, low + self.lift, location - self.typical, location)


def _rounded_up(size: int) -> int:
    """To a power of two. Where the padding would cost time, to one of four sizes in each doubling."""
    power = max(_SMALLEST_CHUNK, 2 ** (size - 1).bit_length())
    step = power if size <= _PADDING_IS_FREE else power // 8
    return math.ceil(size / step) * step


class Observations(eqx.Module):
    """Values on a noise model's scale, sorted into chunks of exact points, of intervals, and of padding.

    The chunks' shape depends only on the data's size, rounded up. So another mask compiles nothing, and
    data of about the same size share programs.
    `constant` is the part of the objective that no parameter changes, and `lift` takes the lowest value to 0.
    `typical` is the values' mean on the noise's scale.
    """

    chunks: Points
    branch: np.ndarray
    constant: np.ndarray
    count: np.ndarray
    lift: np.ndarray
    typical: np.ndarray
    interval_kinds: tuple[bool, ...] = eqx.field(static=True)

    def __init__(self, bounds: Bounds, weights: np.ndarray | None, noise: Noise):
        low, high = bounds.low.ravel(), bounds.high.ravel()
        members = {False: np.flatnonzero(low == high), True: np.flatnonzero(low < high)}
        self.interval_kinds = tuple(kind for kind, index in members.items() if index.size)
        size = _rounded_up(low.size)
        n_chunks = math.ceil(size / _CHUNK)
        shape = n_chunks + len(self.interval_kinds) - 1, math.ceil(size / n_chunks)
        index = np.full(shape, members[self.interval_kinds[0]][0])
        counted = np.zeros(shape, bool)
        self.branch = np.zeros(shape[0], np.int32)
        first = 0
        for branch, kind in enumerate(self.interval_kinds, start=1):
            rows = slice(first, first + math.ceil(members[kind].size / shape[1]))
            index[rows] = np.resize(members[kind], index[rows].shape)
            counted[rows].reshape(-1)[: members[kind].size] = True
            self.branch[rows], first = branch, rows.stop

        def linked(edges: np.ndarray) -> np.ndarray:
            scaled = np.log(edges, out=edges, where=np.isfinite(edges)) if noise.log else edges
            return np.clip(scaled, -_OPEN, _OPEN)

        weight = np.ones((shape[0], 1)) if weights is None else weights.ravel()[index]
        self.chunks = Points(index.astype(np.int32), linked(low[index]), linked(high[index]), weight, counted)
        self.count = np.asarray(counted.sum())
        edges: AnyArray = np.where(self.chunks.high < _OPEN, self.chunks.high, self.chunks.low)
        self.typical = np.asarray(edges.mean(where=counted))
        exact = members[False]
        self.lift = np.asarray(-low[exact].min(initial=0.0))
        stretch = np.log(low[exact]).sum() if noise.log else 0.0
        self.constant = np.asarray(stretch - (0 if weights is None else np.log(weights.ravel()[exact]).sum()))

    @property
    def padded_size(self) -> int:
        """The rounded size of the data."""
        n_chunks, length = self.chunks.low.shape[-2:]
        return (n_chunks - len(self.interval_kinds) + 1) * length

    def constant_for(self, noise: Noise) -> np.ndarray | float:
        return self.constant if noise.is_likelihood else 0.0

    def each_chunk(self, function: Callable[[Chunk, PyTree], PyTree], rows: PyTree = None) -> PyTree:
        """`function(chunk, row)` for each chunk, stacked, and zeros for chunks of padding."""

        def evaluator(is_interval: bool) -> Callable[..., PyTree]:
            return jax.jit(
                lambda points, row: function(Chunk(points, is_interval, self.lift, self.typical), row)
            )

        branches = [evaluator(kind) for kind in self.interval_kinds]

        def skip(*row: PyTree) -> PyTree:
            return jax.tree.map(jnp.zeros_like, branches[0].eval_shape(*row))  # type: ignore[attr-defined]

        return lax.map(
            lambda row: lax.switch(row[0], [skip, *branches], *row[1:]), (self.branch, self.chunks, rows)
        )
