"""The smooth curve that a mask's staircase stands for.

All smoothing runs along the staircase, so a neighbouring cell or the far side of a neck has no part in it. Each
round doubles its reach. Vectors in the plane are complex numbers, y + ix.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.staircase import Staircase

# A face's direction is averaged over a longer stretch while that stretch's turn, times its reach in pixels, is
# below this. Steps alone give up to 2. So the stretch grows as the root of the curve's radius.
_MOST_BEND = 3.0
# The part of that which is allowed to a mask with exact fractions.
_LEAST_ROUGHNESS = 0.1
# A mean of unit steps that is shorter than this has gone round a speck, and has no direction.
_LEAST_MEAN_STEP = 0.25


class Outline(NamedTuple):
    """For each face of a staircase, in units of length:

    - `tangent`: the curve's direction, and `curvature` the angle by which that turns in a unit of length.
    - `point`: the place on the curve that is nearest the face's middle, from the centre of its cell.
    - `gap`: the arc from there to the next face's place, or to the grid's side.
    - `lead`: the arc from the grid's side to there, if the face is the first. Otherwise 0.
    """

    tangent: Array
    curvature: Array
    point: Array
    gap: Array
    lead: Array

    def direction(self, slide: Array) -> Array:
        """The tangent so much further along the curve."""
        angle = self.curvature * slide
        return self.tangent * lax.complex(1 - angle**2 / 2, angle)


def outline(stairs: Staircase, is_rough: Array, spacing: Array, width: int) -> Outline:
    """The curve of `stairs` on a grid that is `width` cells wide. It is smoothed more where it `is_rough`."""
    own = jnp.arange(len(stairs.after), dtype=stairs.after.dtype)
    is_last, is_first = stairs.is_last, stairs.is_first
    # Nothing is smoothed across a true corner.
    after = jnp.where(stairs.is_corner, own, stairs.after)
    before = jnp.where(stairs.is_corner[stairs.before], own, stairs.before)

    # The path through the points where the edge crosses from cell to cell, in halves before and after each.
    beyond = stairs.offset * stairs.normal
    chord = (stairs.step + stairs.step[after]) / 2 + beyond[after] - beyond
    forth = jnp.where(after != own, chord / 2, stairs.step / 2 + jnp.where(is_last, 0, beyond[stairs.after]))
    back = jnp.where(
        before != own, chord[before] / 2, stairs.step / 2 - jnp.where(is_first, 0, beyond[stairs.before])
    )
    strides = 2 ** jnp.arange(math.ceil(math.log2(_MOST_BEND * width) / 2), dtype=after.dtype)
    path = jnp.where(dot(forth + back, forth + back) > _LEAST_MEAN_STEP**2, forth + back, stairs.step)
    mean_step, reach = _mean_step(path, is_rough, after, before, strides)
    tangent = stretched(mean_step, spacing)
    tangent *= lax.rsqrt(dot(tangent, tangent))

    def along_and_out(vector: Array) -> Array:
        """Its parts along the curve and out of the mask, as the real and the imaginary part."""
        return stretched(vector, spacing) * tangent.conj()

    forth, back, beyond, half = map(along_and_out, (forth, back, beyond, stairs.normal / 2))
    rise = jnp.where(after != own, forth.imag + back.imag[after], 0)
    pixel = spacing[0] * jnp.abs(tangent.imag) + spacing[1] * jnp.abs(tangent.real)
    lift = jnp.clip(_levelling(rise, after, before, reach, strides), -pixel / 2, pixel / 2)

    # The curve runs on to a side of the grid, however it slants.
    half_step = stretched(stairs.step, spacing) / 2
    size = jnp.abs(half_step.real + half_step.imag)
    to_side = size**2 / jnp.maximum(dot(half_step, tangent), size / 2)
    gap = forth.real + beyond.real + (back.real - beyond.real)[stairs.after]
    arc = (
        (forth + back).real
        + jnp.where(after != own, back.real[after], -forth.real)
        + jnp.where(before != own, forth.real[before], -back.real)
    )
    curvature = dot(tangent[after] - tangent[before], 1j * tangent) / jnp.maximum(arc, spacing.min())
    curve = Outline(
        tangent=tangent,
        curvature=curvature,
        point=(half.real + 1j * (half.imag + beyond.imag + lift)) * tangent,
        gap=jnp.where(is_last, to_side + beyond.real, gap),
        lead=jnp.where(is_first, to_side - beyond.real, 0),
    )
    return curve._replace(tangent=curve.direction(-beyond.real))


def stretched(vector: Array, scales: Array) -> Array:
    """A `vector` with its part along each axis multiplied by that axis's entry in `scales`."""
    return lax.complex(vector.real * scales[0], vector.imag * scales[1])


def dot(first: Array, second: Array) -> Array:
    """The scalar product of two vectors."""
    return first.real * second.real + first.imag * second.imag


def _twice(pointer: Array) -> Array:
    """Twice as far along the staircase. Where there is no such face, each points to itself."""
    further = pointer[pointer]
    return jnp.where(further == pointer, jnp.arange(len(pointer), dtype=pointer.dtype), further)


def _mean_step(
    step: Array, is_rough: Array, after: Array, before: Array, strides: Array
) -> tuple[Array, Array]:
    """The mean `step` over the longest stretch round each face that is nearly straight, and its reach."""

    def widen(state: tuple[Array, ...], stride: Array) -> tuple[tuple[Array, ...], None]:
        means, chosen, reach, after, before = state
        beside = means[jnp.stack([after, before])]
        bend = jnp.linalg.norm(lax.stop_gradient(beside - means)[..., :2], axis=-1).sum(axis=0) * stride
        means = (beside.sum(axis=0) + 2 * means) / 4
        is_straight = bend < _MOST_BEND * jnp.maximum(means[:, 2], _LEAST_ROUGHNESS)
        is_long = (means[:, :2] ** 2).sum(axis=1) > _LEAST_MEAN_STEP**2
        goes_on = (reach == stride) & is_straight & is_long
        chosen = jnp.where(goes_on, lax.complex(means[:, 0], means[:, 1]), chosen)
        return (means, chosen, jnp.where(goes_on, 2 * stride, reach), _twice(after), _twice(before)), None

    first: tuple[Array, ...] = (
        jnp.stack([step.real, step.imag, is_rough], axis=1),
        step,
        jnp.ones_like(after),
        after,
        before,
    )
    (_, chosen, reach, _, _), _ = lax.scan(widen, first, strides)
    return chosen, reach


def _levelling(rise: Array, after: Array, before: Array, reach: Array, strides: Array) -> Array:
    """How far to lift each point of a path that has this `rise` to the next, to level it within its `reach`."""
    own = jnp.arange(len(after), dtype=after.dtype)

    def widen(state: tuple[Array, ...], stride: Array) -> tuple[tuple[Array, ...], None]:
        lift, rise, after, before = state
        change = (rise - jnp.where(before != own, rise[before], 0)) / 4
        rise += change[after] - change
        further = _twice(after)
        rise = jnp.where(further != own, rise + rise[after], 0)
        return (lift + jnp.where(stride < reach, change, 0), rise, further, _twice(before)), None

    first: tuple[Array, ...] = (jnp.zeros_like(rise), rise, after, before)
    return lax.scan(widen, first, strides)[0][0]
