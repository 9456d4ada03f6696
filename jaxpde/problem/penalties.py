"""Ready-made penalties."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.errors import InputError, unknown


class Smoothness(eqx.Module):
    """½ Σ (difference / step)² over all neighbours in the array parameter `name`.

    It is a prior that neighbours differ by about `step`: in their logarithms, unless `log` is false.
    """

    name: str = eqx.field(static=True)
    step: np.ndarray = eqx.field(converter=np.float64)
    log: bool = eqx.field(static=True, default=True, kw_only=True)

    def __check_init__(self) -> None:
        if not self.step > 0:
            raise InputError(f"the step of a smoothness penalty must be positive; got {self.step}.")

    def __call__(self, p: Mapping[str, Array]) -> Array:
        if self.name not in p:
            raise unknown("parameter", self.name, p)
        fields = [jnp.log(field) if self.log else field for field in jax.tree.leaves(p[self.name])]
        squares = (jnp.sum(jnp.diff(field, axis=axis) ** 2) for field in fields for axis in range(field.ndim))
        return 0.5 * sum(squares, jnp.zeros(())) / self.step**2


class Constraint(eqx.Module):
    """weight·Σ max(0, excess(p))², for conditions excess(p) ≤ 0 on the named values.

    - `excess`: a JAX function of the named values, which gives a number or an array.
    - `weight`: how much a violation costs. The (μ, λ) strategy ranks by it apart from the cost, so there the
      weight does not matter.

    For example, to keep one rate below another:

        Problem(parameters, experiments, penalties=[Constraint(lambda p: p["slow"] - p["fast"])])
    """

    excess: Callable[[Mapping[str, Array]], Array]
    weight: np.ndarray = eqx.field(default=1e6, converter=np.float64)
    is_constraint: ClassVar[bool] = True

    def __call__(self, p: Mapping[str, Array]) -> Array:
        return self.weight * jnp.sum(jnp.maximum(jnp.asarray(self.excess(p)), 0) ** 2)
