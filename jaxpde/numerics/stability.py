"""A test that a steady state is stable, by linear solves alone. It never accepts a neutral one.

On a plane or in a volume, where a solve is costly, none is needed if the reactions take away more of any
disturbance than they pass on to other species, in every cell: the Jacobian is diagonally dominant by columns.

Next comes the comparison matrix: the Jacobian J with every coupling between species made positive. If some
positive state shrinks everywhere under it, it is stable, and so is J (Berman and Plemmons 1994, chapter 6). For
one species, and any that only help each other, the converse holds too.

Otherwise noise is multiplied by (σ − J)⁻¹(σ + J), for shifts σ that sweep the spectrum. For any positive shift
this Cayley transform shrinks every stable mode and no other. So if the noise dies, there is no other.

The first two leave out how species steer each other, and so hold only if that has no loop.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxpde.numerics.kernels import reduced
from jaxpde.numerics.linearised import Linearised, own_rates
from jaxpde.numerics.stencil import CellMatrices, States, jitter, worst_case
from jaxpde.numerics.system import inverse_of

_MARGIN_OVER_ROUNDING = 16  # so that a conserved total, whose rate is zero, does not pass
_COMPARISON_TOLERANCE, _SWEEP_TOLERANCE = 1e-6, 1e-3
_SHIFT_RATIO = 3
_UNCHANGED = 0.3  # the shift is below all that is left of the noise if it changes by less than this
# Of noise that was about 1 in each cell. It is also about the chance that an unstable mode had less than this.
_DEAD = 1e-5
_GROWN = 1e4  # more than a stable system is likely to amplify it for a while
_MAX_SOLVES = 200


class StabilityTest(NamedTuple):
    """The test between two solves. The `shift` is 0 for the comparison. The noise is relative to the sizes."""

    noise: States
    shift: Array
    solves: Array
    is_stable: Array
    has_loop: Array | None

    @classmethod
    def begin(cls, like: States, has_loop: Array | None) -> "StabilityTest":
        is_decisive = len(like) == 1 and has_loop is None  # whether the comparison is
        noise = jnp.zeros((), like.dtype) if is_decisive else jitter(like)
        return cls(noise, jnp.zeros((), like.dtype), jnp.zeros((), int), jnp.array(False), has_loop)

    def at_sight(self, jacobian: Linearised) -> "StabilityTest":
        """The test, passed already if the Jacobian is diagonally dominant."""
        system = jacobian.system
        if len(system.stencil.faces) == 1 and system.has_fixed_transport:
            return self
        shrinks = ((gains(jacobian.blocks, system.volume) < -_margin(jacobian)) | (system.volume == 0)).all()
        return self._replace(is_stable=shrinks if self.has_loop is None else shrinks & ~self.has_loop)

    @property
    def has_ended(self) -> Array:
        return self.is_stable | (self.solves >= (_MAX_SOLVES if self.noise.ndim else 1))

    def problem(self, jacobian: Linearised) -> tuple[CellMatrices, Array, Array, States]:
        """The blocks, the shift, the tolerance and the right-hand side of the next solve."""
        is_first = self.solves == 0
        blocks = jnp.where(is_first, worst_case(jacobian.blocks), jacobian.blocks)
        tolerance = jnp.where(is_first, _COMPARISON_TOLERANCE, _SWEEP_TOLERANCE)
        b = jacobian.sizes * jnp.where(is_first, ~self.is_stable, self.noise)
        return blocks, self.shift, tolerance, b

    def after(self, matrix: Linearised, solution: States) -> "StabilityTest":
        """The test once that solve is done."""
        system, is_first = matrix.system, self.solves == 0
        # A direct solve meets its right-hand side, and varying transport takes long to compile.
        is_met = system.is_banded and not system.has_fixed_transport
        change = -matrix.sizes if is_met else matrix.apply(solution)
        if system.has_fixed_transport:
            shrinks = (solution > 0) & (change < -_margin(matrix) * solution)
        else:
            # The solution may dip below zero in a wake. If nothing can grow, it only has to be bounded.
            cannot_grow = (gains(matrix.blocks, system.volume) <= 0).all()
            shrinks = ((solution > 0) | cannot_grow) & (change < -_margin(matrix) * jnp.abs(solution))
        is_compared = is_first if self.has_loop is None else is_first & ~self.has_loop
        is_proved = self.is_stable | (is_compared & (shrinks | (system.volume == 0)).all())
        if not self.noise.ndim:
            return self._replace(solves=self.solves + 1, is_stable=is_proved)
        change = 2 * self.shift * solution / matrix.sizes
        noise = (system.volume > 0) * jnp.where(is_first, self.noise, change - self.noise)
        left, changed, fastest = (
            total.reshape(())
            for total in reduced(range(noise.ndim), sums=[noise**2, change**2], maxima=[_rates(matrix)])
        )
        starts_again = is_first | (changed < _UNCHANGED**2 * left)
        return StabilityTest(
            noise,
            jnp.where(starts_again, fastest, self.shift / _SHIFT_RATIO),
            jnp.where(left < _GROWN**2 * noise.size, self.solves + 1, _MAX_SOLVES),
            is_proved | (left < _DEAD**2),
            self.has_loop,
        )


def gains(blocks: CellMatrices, volume: Array) -> States:
    """At worst, how fast the reactions make a disturbance of each species grow, with all that they pass on."""
    if len(volume) == 1:
        return reduced([0], sums=[worst_case(blocks)])[0][0]
    return reduced([0], sums=[volume[:, None] * worst_case(blocks)])[0][0] * inverse_of(volume)


def _rates(jacobian: Linearised) -> States:
    return jacobian.transport_rates() + jnp.abs(own_rates(jacobian.blocks))


def _margin(jacobian: Linearised) -> States:
    """The slowest decay that rounding cannot explain."""
    return _MARGIN_OVER_ROUNDING * jnp.finfo(jacobian.blocks.dtype).eps * _rates(jacobian)
