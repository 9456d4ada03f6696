"""How much a fit suffers from small changes of its parameters."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.errors import InputError
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.programs import Job

if TYPE_CHECKING:
    import pandas

_TOLERANCE = 1e-7


def fragility(
    problem: Problem,
    fits: Sequence[Mapping[str, ArrayLike]],
    *,
    size: float = 0.001,
    samples: int = 64,
    seed: int = 0,
) -> "pandas.DataFrame":
    """A row for each fit, on how the data's loss rises when its parameters are slightly off.

    - `problem`, `fits`: the problem, and the named values of each fit to it.
    - `size`: the relative change.
    - `samples`, `seed`: how many random changes to try, and their seed.

    `median_rise` and `worst_rise` are over random changes of all at once, with `size` as their standard
    deviation. Every fit gets the same changes. `weakest` is the parameter that does most harm alone, with the
    rise `weakest_rise`. Rises are shares of a sum of squares, or units of log-likelihood.
    """
    import pandas

    if not (0 < size < 1 and samples >= 1 and len(fits)):
        raise InputError("give at least one fit and one sample, and a size between 0 and 1.")
    layout, count = problem.layout, problem.n_parameters
    moves = np.vstack(
        [
            np.zeros(count),
            np.eye(count),
            -np.eye(count),
            np.random.default_rng(seed).normal(size=(samples, count)),
        ]
    )
    factors = np.ones((len(moves), len(layout.is_free)))
    factors[:, layout.is_free] = np.exp(size * moves)
    points, lanes = [np.asarray(layout.flatten(values)) for values in fits], Lanes()
    (losses_around,) = lanes.compile(Job(_losses, (problem.full, factors), points[0]))
    losses = np.array(lanes.map(losses_around, points))
    rises = (losses[:, 1:] - losses[:, :1]) / (1 if problem.is_likelihood else losses[:, :1])
    alone, together = np.split(np.nan_to_num(rises, nan=np.inf, posinf=np.inf), [2 * count], axis=1)
    return pandas.DataFrame(
        {
            "median_rise": np.median(together, axis=1),
            "worst_rise": together.max(axis=1),
            "weakest": np.array(layout.free_labels())[alone.argmax(axis=1) % count],
            "weakest_rise": alone.max(axis=1),
        }
    )


def _losses(shared: tuple[Objective, Array], natural: Array) -> Array:
    objective, factors = shared
    return lax.map(lambda factor: objective.parts(natural * factor, jnp.asarray(_TOLERANCE))[0], factors)
