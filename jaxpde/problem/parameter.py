"""The description of one named parameter."""

import math
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, unknown
from jaxpde.problem.limits import check_parameters
from jaxpde.problem.trees import Structure

Scale = Literal["log", "linear"]

TREE_USAGE = "For a network or another pytree, write Parameter(tree=network)."
_TREE_STARTS = 0.5  # their standard deviation, as a share of the scale of each of a tree's arrays


@dataclass(frozen=True)
class Gaussian:
    """A normal distribution on a parameter's own scale, for its prior or its starts.

    `centre` is in natural units. For a parameter on the log scale, it is the median, and `sd` is the
    standard deviation of the natural logarithm.
    """

    centre: ArrayLike
    sd: ArrayLike


Argument = ArrayLike | tuple[ArrayLike, ArrayLike] | Gaussian | None  # any of a parameter's


class Parameter:
    """A number, an array or a pytree to be fitted.

    - `lower`, `upper`: the bounds.
    - `value`: fixes the parameter. Entries that are NaN stay free, which fixes an array in part.
    - `shape`: by default that of the other arguments, which all broadcast to it.
    - `scale`: where the search runs. By default `"log"` if `lower` is positive, else `"linear"`.
    - `start`: a `(low, high)` range or a `Gaussian` to draw starts from. By default the bounds.
    - `box`: a finite `(low, high)` range for methods that need one where a bound is infinite. By default
      it is ten times as wide as the starts.
    - `unit`: a change that matters, on the parameter's scale. It shapes the local method's damping. By
      default 1 on the log scale, and the width of the starts on the linear one.
    - `prior`: a `Gaussian`, whose negative log-density joins the objective.
    - `tree`: a pytree, such as an Equinox network, whose floating-point arrays are fitted. Its other leaves
      stay as they are. Starts lie around its weights, at the scale of each array. The other arguments are then
      numbers that hold for all weights, or trees like it.

    For example:

        Parameter(0.01, 100)                        # searched on the log scale
        Parameter(-1, 1, shape=(3, 3), start=(-0.1, 0.1))
        Parameter(value=2.5)                        # fixed
        Parameter(tree=eqx.nn.MLP("scalar", "scalar", 8, 1, jnp.tanh, key=key))
    """

    def __init__(
        self,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        *,
        value: ArrayLike | None = None,
        shape: int | Sequence[int] | None = None,
        scale: Scale | None = None,
        start: tuple[ArrayLike, ArrayLike] | Gaussian | None = None,
        box: tuple[ArrayLike, ArrayLike] | None = None,
        unit: ArrayLike | None = None,
        prior: Gaussian | None = None,
        tree: PyTree = None,
    ):
        if not (isinstance(start, Gaussian | None) or (isinstance(start, Sized) and len(start) == 2)):
            raise InputError(f"start must be a (low, high) pair or a Gaussian; got {start}. {TREE_USAGE}")
        self.tree, self.structure = tree, None if tree is None else Structure.of(tree)
        if self.structure is not None:
            flat, weights = self.structure.weights, self.structure.weights(tree)
            if not np.isfinite(weights).all():
                raise InputError("the tree's weights must be finite, as the starts lie around them.")
            if scale == "log":
                raise InputError("a tree's weights are searched on the linear scale. Leave the scale out.")
            scales, shape, scale = self.structure.scales(weights), weights.shape, "linear"
            lower, upper, value = flat(lower), flat(upper), flat(value)
            unit = 2 * scales if unit is None else flat(unit)
            start = Gaussian(weights, _TREE_STARTS * scales) if start is None else _mapped(flat, start)
            box, prior = _mapped(flat, box), _mapped(flat, prior)
        given = [lower, upper, value, unit, *_pair(start), *_pair(box), *_pair(prior)]
        self.shape = _common_shape([item for item in given if item is not None], shape)
        check_parameters(math.prod(self.shape))
        self.lower, self.upper = self._full(lower), self._full(upper)
        self.value = self._full(np.nan if value is None else value)
        self.free = np.isnan(self.value)
        self.scale: Scale = scale or ("log" if np.all(self.lower[self.free] > 0) else "linear")
        self.start, self.box, self.unit, self.prior = start, box, unit, prior
        self._check()

    def replace(self, **changes: Argument) -> "Parameter":
        """A copy with `changes` to some arguments. Its starts and scale follow any new bounds."""
        names = "lower", "upper", "value", "shape", "scale", "start", "box", "unit", "prior", "tree"
        arguments: dict[str, Any] = {name: getattr(self, name) for name in names}
        for name in changes:
            if name not in arguments:
                raise unknown("setting", name, arguments)
        if "scale" not in changes and np.any(np.asarray(changes.get("lower", 1.0)) <= 0):
            arguments["scale"] = "linear"
        if changes.get("scale", arguments["scale"]) != self.scale:
            arguments |= {"unit": None, "start": None if isinstance(self.start, Gaussian) else self.start}
        if "tree" in changes:
            arguments |= {"unit": None, "start": None}
        arguments.update(changes)
        return Parameter(**arguments)

    def to_search_scale(self, natural: ArrayLike) -> np.ndarray:
        """The free entries of `natural`, flat, on this parameter's scale."""
        entries = self._full(natural)[self.free]
        return np.log(entries) if self.scale == "log" else entries

    def quantile(self, probability: np.ndarray) -> np.ndarray:
        """The start, on the search scale, at each `probability`. The last axis runs over the free entries."""
        if not isinstance(self.start, Gaussian):
            low, high = self._start_range()
            return low + probability * (high - low)
        from scipy.special import ndtr, ndtri

        centre, sd = self.moments(self.start)
        lower, upper = self.to_search_scale(self.lower), self.to_search_scale(self.upper)
        # Bounds that leave the centre out would hold almost none of the distribution.
        centre = np.clip(centre, lower, upper)
        below, above = ndtr((lower - centre) / sd), ndtr((upper - centre) / sd)
        return centre + sd * ndtri(below + probability * (above - below))

    def finite_box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the free entries on the search scale, with the box in place of infinite ones."""
        low, high = self.quantile(np.array([[0.02], [0.98]]))
        reach = 4.5 * np.maximum(high - low, 0.1 * self.units())
        ends = (low - reach, high + reach) if self.box is None else map(self.to_search_scale, self.box)
        lower, upper = self.to_search_scale(self.lower), self.to_search_scale(self.upper)
        first, last = ends
        return (
            np.where(np.isfinite(lower), lower, np.minimum(first, low)),
            np.where(np.isfinite(upper), upper, np.maximum(last, high)),
        )

    def moments(self, gaussian: Gaussian) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each free entry under `gaussian`, on the search scale."""
        return self.to_search_scale(gaussian.centre), self._full(gaussian.sd)[self.free]

    def units(self) -> np.ndarray:
        """The natural unit of each free entry, on the search scale."""
        if self.unit is not None or self.scale == "log":
            return self._full(1.0 if self.unit is None else self.unit)[self.free]
        if isinstance(self.start, Gaussian):
            return 4 * self.moments(self.start)[1]
        low, high = self._start_range()
        return np.where(high > low, high - low, 1.0)

    def __repr__(self) -> str:
        if self.structure is not None:
            return f"Parameter(tree={type(self.tree).__name__} of {self.value.size:,} weights)"
        if not self.free.any():
            return f"Parameter(value={self.value.tolist()})"
        return (
            f"Parameter({self.lower.min():g}, {self.upper.max():g}, shape={self.shape}, scale={self.scale!r})"
        )

    def _full(self, entries: ArrayLike) -> np.ndarray:
        return np.broadcast_to(np.asarray(entries, dtype=float), self.shape)

    def _start_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The part of the starts' range within the bounds, or the bounds if there is none."""
        low, high = self.lower, self.upper
        if self.start is not None:
            low, high = np.maximum(_pair(self.start)[0], low), np.minimum(_pair(self.start)[1], high)
            low, high = np.where(low <= high, (low, high), (self.lower, self.upper))
        return self.to_search_scale(low), self.to_search_scale(high)

    def _check(self) -> None:
        lower, upper = self.lower[self.free], self.upper[self.free]
        if self.scale not in ("log", "linear"):
            raise unknown("scale", self.scale, ("log", "linear"))
        if not np.all(lower < upper):
            wrong = np.argmin(lower < upper)
            raise InputError(
                f"the lower bound {lower[wrong]:g} is not below the upper bound {upper[wrong]:g}. "
                "Give both in that order, or give a value to fix the parameter."
            )
        if np.isinf(self.value).any():
            raise InputError("a fixed value must be finite.")
        if self.scale == "log" and np.any(lower <= 0):
            raise InputError('the log scale needs a positive lower bound. Raise it, or use scale "linear".')
        if self.unit is not None and not np.all(self.units() > 0):
            raise InputError("the unit must be positive.")
        for gaussian in (self.start, self.prior):
            if isinstance(gaussian, Gaussian):
                with np.errstate(all="ignore"):
                    centre, sd = self.moments(gaussian)
                if not np.all(np.isfinite(centre) & np.isfinite(sd) & (sd > 0)):
                    raise InputError("a Gaussian needs a positive sd, and a positive centre on the log scale.")
        if not isinstance(self.start, Gaussian):
            if self.start is not None and not np.all(np.less_equal(*_pair(self.start))):
                raise InputError("the start range is reversed. Give it as (low, high).")
            if not np.all(np.isfinite(self._start_range())):
                raise InputError(
                    "there is no range to start in. Give finite bounds, a start, or a fixed value."
                )


def _pair(distribution: tuple[ArrayLike, ArrayLike] | Gaussian | None) -> Any:
    if isinstance(distribution, Gaussian):
        return distribution.centre, distribution.sd
    return () if distribution is None else tuple(distribution)


def _mapped(function: Callable[[Any], Any], distribution: tuple[ArrayLike, ArrayLike] | Gaussian | None) -> Any:
    pair = tuple(map(function, _pair(distribution)))
    return Gaussian(*pair) if isinstance(distribution, Gaussian) else pair or None


def _common_shape(arguments: list[ArrayLike], shape: int | Sequence[int] | None) -> tuple[int, ...]:
    try:
        shapes = [np.asarray(argument, dtype=float).shape for argument in arguments]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"bounds and values must be numbers, or lists of numbers with rows of one length. {TREE_USAGE}"
        ) from error
    stated = None if shape is None else tuple(np.atleast_1d(shape).astype(int).tolist())
    try:
        common = np.broadcast_shapes(*shapes, stated or ())
    except ValueError:
        common = None
    if common is None or stated not in (None, common):
        wanted = "one shape" if stated is None else f"the shape {stated}"
        raise InputError(
            f"bounds and values must be single numbers or have {wanted}; got {sorted(set(shapes))}."
        )
    return common
