"""One data set with the model that predicts it."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.setting import Setting
from jaxpde.problem.distributions import normal_mean_between
from jaxpde.problem.fields import residuals_of
from jaxpde.problem.image import Image
from jaxpde.problem.limits import check_memory
from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_models import Normal
from jaxpde.problem.observations import Bounds, bounds_of
from jaxpde.problem.parameter import Parameter

Predict = Callable[[dict[str, Array], Setting], Array]

_MOST_GUESSES = 64  # of which inputs are fields


class Experiment:
    """Data, a model of them, and a model of their noise.

    - `predict(p, setting)`: a pure JAX function from named parameters to an array shaped like the data.
    - `data`: an `Image` or an array. NaN means missing, and integers are counts.
    - `inputs`: arrays that `predict` finds in `setting.inputs`.
    - `noise`: by default `Normal()`, whose standard deviation is fitted. `Normal(sigma=...)` gives a known one.
    - `mask`: true where the data are to be used.
    - `weights`: a weight of w divides a value's noise by w. A weight of zero leaves the value out.
    - `positions`: where each row of an array was measured, as one coordinate or several. It tells which
      values are neighbours, and may share their noise. By default those next to each other in the array are.
    - `parameters`: those that belong to this experiment alone.
    - `grid`: the cells to solve on. By default the image's pixels. It may be finer or coarser than those,
      and a prediction on it is averaged or interpolated to the pixels. An array whose last axes are the
      grid's counts as pixels too. Its symmetry, or the image's, holds on every grid that a fit uses.
    - `pointwise`: says that each pixel's prediction needs only that pixel of the inputs. A fit then
      explores on a sample of the pixels, not on a coarser grid.
    - `states(p, setting)`: a JAX function that gives the model's hidden states as a dict of arrays. A result
      and its report then show them, and the inputs that are fields. An entry "times" is their time axis.
    - `remeasure(random)`: for inputs that were measured with noise, such as a first frame. It gives them by
      name as another measurement might, using NumPy's generator `random`. Intervals then allow for that noise.
    - `name`: for tables, plots and messages.

    For example:

        Experiment(lambda p, setting: jnp.exp(-p["rate"] * setting.inputs["t"]), measured, inputs={"t": times})
    """

    def __init__(
        self,
        predict: Predict,
        data: Image | ArrayLike,
        *,
        inputs: Mapping[str, ArrayLike] | None = None,
        noise: Noise | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        positions: ArrayLike | None = None,
        parameters: Mapping[str, Parameter] | None = None,
        grid: Grid | None = None,
        pointwise: bool = False,
        states: Callable[[dict[str, Array], Setting], Mapping[str, Array]] | None = None,
        remeasure: Callable[[np.random.Generator], Mapping[str, ArrayLike]] | None = None,
        name: str | None = None,
    ):
        if not (remeasure is None or callable(remeasure)):
            raise InputError(
                "remeasure must be a function of a random generator that returns a dict of inputs."
            )
        if not (states is None or callable(states)):
            raise InputError("states must be a function of (p, setting) that returns a dict of arrays.")
        self.states, self.remeasure = states, remeasure
        self.predict, self.pointwise, self.name = predict, pointwise, name
        if isinstance(data, Image) and grid:
            data, grid = _on_one_box(data, grid)
        self.image = data if isinstance(data, Image) else None
        self.data = data if isinstance(data, Image) else np.atleast_1d(data)
        check_memory(math.prod(self.data.shape))
        self.parameters = dict(parameters or {})
        self._given, self._own_grid = Setting(self.image.grid if self.image else grid, inputs), grid
        self.setting = self._given if grid is None else self.setting_on(grid)
        if remeasure is not None:
            _check_remeasured(remeasure(np.random.default_rng(0)), self.inputs)
        stored = np.asarray(self.data)
        if stored.dtype.kind not in "uif":
            raise InputError(f"the data must be real numbers; got the type {stored.dtype}.")
        self.positions = None if positions is None else self._by_row(positions)
        self.present = ~np.isnan(stored)
        if mask is not None:
            self.present &= self._like_data("mask", mask).astype(bool)
        self.weights = None if weights is None else self._like_data("weights", weights).astype(float)
        self.used = self.present if self.weights is None else self.present & (self.weights != 0)
        if self.weights is not None and not np.all(
            (self.weights > 0) & np.isfinite(self.weights), where=self.used
        ):
            raise InputError("weights must be finite and not negative wherever a value is used.")
        if np.any(np.isinf(stored), where=self.used):
            raise InputError("the data hold infinite values. Mask them, or mark them as missing with NaN.")
        if not self.used.any():
            raise InputError("no value is left to fit: all are missing, masked or of zero weight.")
        self._given_weights = self.weights
        self._set_noise(Normal() if noise is None else noise)

    @property
    def pixels(self) -> Grid | None:
        """The grid of the data, if they are an image or an array with a value for each cell."""
        grid = self._given.grid
        return grid if grid and grid.holds(self.data) else None

    @property
    def is_on_given_grid(self) -> bool:
        """Whether the model is solved on the grid that the data and the inputs came on."""
        given, own = self._given.grid, self.setting.grid
        return given is None or own is None or (given.shape, given.symmetry) == (own.shape, own.symmetry)

    def copy(self, *, noise: Noise | None = None, grid: Grid | None = None) -> "Experiment":
        """A copy that shares the data but has its own table of parameters, and any other `noise` or `grid`."""
        twin = copy.copy(self)
        twin.parameters = dict(self.parameters)
        if noise is not None:
            twin._set_noise(noise)
        twin.setting = self.setting if grid is None else self.setting_on(grid)
        return twin

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """As they were given, whatever grid the model is solved on."""
        return self._given.inputs

    @property
    def given_grid(self) -> Grid | None:
        """The grid that it was made with, before any refining."""
        return self._own_grid or self._given.grid

    @property
    def symmetry(self) -> str | None:
        """That of the grid that the model is solved on."""
        return self.setting.grid.symmetry if self.setting.grid else None

    def inheriting(self, grid: Grid) -> Grid:
        """Another `grid` with the experiment's symmetry, unless it has one of its own."""
        return _inheriting(grid, self._given.grid.symmetry if self._given.grid else None)

    @property
    def corner(self) -> np.ndarray:
        """Where the grid begins, if the data are a window in a larger image. Otherwise it is the origin."""
        grid = self.pixels or self.setting.cells
        is_inside = np.isfinite(self.placed(np.zeros(self.data.shape, np.float16)))
        first = np.unravel_index(is_inside.argmax(), is_inside.shape)
        return grid.spacing * (first[-grid.ndim :] if self.image else 0)

    def with_inputs(self, inputs: Mapping[str, ArrayLike]) -> "Experiment":
        """A copy with some `inputs` added or replaced. Its model need no longer match its data."""
        twin = self.copy()
        twin._given = Setting(self._given.grid, {**self.inputs, **inputs})
        twin.setting = twin._given if self.is_on_given_grid else twin.setting_on(self.setting.cells)
        return twin

    def setting_on(self, grid: Grid) -> Setting:
        """The setting on any `grid`. Inputs follow it if they were given on the pixels, or on the own grid."""
        grid = self.inheriting(grid)
        setting = self._given.on(grid, sample=self.pointwise)
        if self._own_grid is None:
            return setting
        return Setting(self._own_grid, setting.inputs, pixels=setting.pixels).on(grid)

    def possible_settings(self, grid: Grid) -> Iterator[Setting]:
        """The settings on a `grid`, for each guess of which inputs are fields, from the likeliest down.

        On a line, a list of times or doses may be as long as the grid by chance. So there the fewest inputs
        are moved first, and those that only rise, as times do, are moved last.
        """
        given, moved = self._given.inputs, self.setting_on(grid)
        fields = [name for name in given if given[name].shape != moved.inputs[name].shape]
        if grid.ndim == 1 and not self.pointwise:
            fields.sort(key=lambda name: bool(np.all(np.diff(given[name]) > 0)))
            subsets = (each for size in range(len(fields)) for each in itertools.combinations(fields, size))
            for subset in itertools.islice(subsets, _MOST_GUESSES):
                yield Setting(
                    moved.grid, given | {name: moved.inputs[name] for name in subset}, pixels=moved.pixels
                )
        yield moved

    def placed(self, field: ArrayLike) -> np.ndarray:
        """A `field` shaped like the data, put back in place if those are part of a larger image."""
        return self.image.placed(np.asarray(field)) if self.image else np.asarray(field)

    def values(self) -> np.ndarray:
        """The data as floats above the dark level, and NaN where they are missing or masked."""
        offset = self.image.offset if self.image else 0.0
        return np.where(self.present, np.asarray(self.data, dtype=float) - offset, np.nan)

    def residuals(self, prediction: np.ndarray) -> np.ndarray:
        """Data minus `prediction` on the noise's scale. They are NaN where unused, or too dark for it."""
        return np.where(self.used, residuals_of(self.values(), prediction, self.noise.log), np.nan)

    def expected_residuals(self, prediction: np.ndarray, sigma: float | None) -> np.ndarray:
        """The weighted residuals, with each wide interval's at its mean under normal noise of that `sigma`.

        A `prediction` far above the camera's limit then fits a saturated pixel, as it does in the likelihood.
        Without a `sigma`, that of the uncensored residuals serves.
        """
        weights = 1.0 if self.weights is None else self.weights
        residuals, bounds = self.residuals(prediction) * weights, self.bounds()
        if sigma is None:
            others = residuals[np.isfinite(residuals + bounds.low + bounds.high)]
            sigma = float(np.sqrt(np.mean(others**2))) if others.any() else 1.0
        with np.errstate(all="ignore"):
            low, high = (
                (np.log(np.maximum(edge, 0) / prediction) if self.noise.log else edge - prediction) * weights
                for edge in bounds
            )
            is_wide = high - low > sigma / 2
            residuals[is_wide] = sigma * normal_mean_between(low[is_wide] / sigma, high[is_wide] / sigma)
        return np.where(np.isfinite(residuals), residuals, np.nan)

    def bounds(self) -> Bounds:
        """The interval that each value stands for under this noise model."""
        return bounds_of(self.data, self.used, self.noise)

    def spread(self) -> float:
        """The weighted standard deviation of the data: the noise if a model explained nothing."""
        values = self.values()[self.used]
        weights = 1.0 if self.weights is None else self.weights[self.used]
        return float(np.sqrt(np.mean((weights * (values - values.mean())) ** 2)) or abs(values[0]) or 1.0)

    def _set_noise(self, noise: Noise) -> None:
        """Standard deviations that are known value by value become weights."""
        if not isinstance(noise, Noise):
            raise InputError(
                f"noise must be a noise model, such as OutlierMixture() or Normal(); got {noise!r}."
            )
        self.noise, precision = noise.with_weights()
        self.weights = self._given_weights
        if precision is not None:
            precision = self._like_data("sigma", precision)
            is_valid = (precision > 0) & np.isfinite(precision)
            if not is_valid[self.used].all():
                raise InputError(
                    "sigma must be positive and finite wherever a value is used, and is not at the index "
                    f"{np.argwhere(self.used & ~is_valid)[0].tolist()}. Correct it, or mask that value."
                )
            self.weights = np.where(is_valid, precision, 0) * (1 if self.weights is None else self.weights)
        if noise.is_density and noise.is_discrete:
            self._check_counts()

    def _check_counts(self) -> None:
        values = self.values()[self.used]
        if self.noise.log:
            raise InputError(f"{self.noise.name} is discrete, and zero has no logarithm. Leave log false.")
        if np.any(values != np.round(values)):
            raise InputError(f"{self.noise.name} is discrete, but the data are not whole numbers.")
        if self.weights is not None and np.any(self.weights[self.used] != 1):
            raise InputError(f"{self.noise.name} is discrete, so no weight can divide its noise.")

    def _by_row(self, positions: ArrayLike) -> np.ndarray:
        given = np.asarray(positions, float)
        if given.shape[:1] != self.data.shape[:1] or given.ndim > 2 or not np.isfinite(given).all():
            raise InputError(
                f"positions must be finite, with a number or a row of them for each of the "
                f"{self.data.shape[0]} rows of the data; got the shape {given.shape}."
            )
        return given.reshape(len(given), -1)

    def _like_data(self, role: str, array: ArrayLike) -> np.ndarray:
        try:
            return np.broadcast_to(array, self.data.shape)
        except ValueError:
            raise InputError(
                f"the shape of the {role}, {np.shape(array)}, does not match the data's, {self.data.shape}."
            ) from None


def _check_remeasured(again: object, inputs: Mapping[str, np.ndarray]) -> None:
    if not isinstance(again, Mapping):
        raise InputError("remeasure must return a dict of inputs.")
    for name, array in again.items():
        if name not in inputs:
            raise unknown("input from remeasure:", name, inputs)
        if np.shape(array) != inputs[name].shape:
            raise InputError(
                f"remeasure must keep the shapes: {name} has {inputs[name].shape}; got {np.shape(array)}."
            )


def _on_one_box(image: Image, grid: Grid) -> tuple[Image, Grid]:
    """Both with the symmetry that either has."""
    pixels = image.grid
    if pixels.ndim != grid.ndim or not np.allclose(pixels.extent, grid.extent, rtol=1e-6, atol=0):
        raise InputError(
            f"the grid spans {grid.extent.tolist()}, but the image {pixels.extent.tolist()}. "
            "Derive it from the image's, as image.grid.refined(2) or image.grid.coarsened(2)."
        )
    if pixels.symmetry and grid.symmetry and pixels.symmetry != grid.symmetry:
        raise InputError(f"the grid is {grid.symmetry}, but the image {pixels.symmetry}. Give both the same.")
    if grid.symmetry and not pixels.symmetry:
        image = image.with_symmetry(grid.symmetry)
    return image, _inheriting(grid, pixels.symmetry)


def _inheriting(grid: Grid, symmetry: str | None) -> Grid:
    return grid if grid.symmetry or not symmetry else Grid(grid.shape, grid.spacing, symmetry=symmetry)
