"""The labs' penalty on large weights."""

from collections.abc import Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# A fit that the penalty holds back ends at ΛΠ = 1, and may do so just inside, where the penalty is zero.
_ACTIVE_FROM = 0.99


class RegulatoryPenalty(eqx.Module):
    """max(0, exp(ΛΠ) − e), where Π sums (parameter × reach)². An entry with a range has no reach."""

    strength: np.ndarray
    reach: dict[str, np.ndarray]
    is_constraint: ClassVar[bool] = True

    def __call__(self, p: Mapping[str, Array]) -> Array:
        return jnp.maximum(0.0, jnp.exp(self.exponent(p)) - jnp.e)

    def exponent(self, p: Mapping[str, Array]) -> Array:
        """ΛΠ."""
        return self.strength * sum(((p[name] * reach) ** 2).sum() for name, reach in self.reach.items())

    def is_active(self, p: Mapping[str, Any]) -> bool:
        return bool(self.exponent(p) >= _ACTIVE_FROM)
