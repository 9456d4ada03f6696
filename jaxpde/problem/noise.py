"""Noise models: how probable a measured value is, given the predicted one."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.density import kink_curvature, log_tail, random_offsets
from jaxpde.problem.distributions import StandardNormal, StandardT
from jaxpde.problem.parameter import Parameter

Shifted = Callable[[Array], Mapping[str, Array]]
# Standard deviations: known, or `sigma(prediction)`, or `sigma(prediction, p)`.
Sigma = npt.ArrayLike | Callable[..., ArrayLike]

_TINY = 1e-150


class Residuals(NamedTuple):
    """Data minus prediction, on the noise model's scale.

    - `low`, `high`: the ends of the interval that a rounded or censored value stands for. For exact values
      `low` is the residual, and `high` is `None`.
    - `weight`: a weight of w divides the noise by w.
    - `measured`: the value itself, lifted if any is below zero.
    - `level`: the prediction minus the data's typical value.
    - `location`: the prediction.
    """

    low: Array
    high: Array | None
    weight: Array
    measured: Array
    level: Array
    location: ArrayLike = 0.0

    def moved(self, move: Array) -> "Residuals":
        """The residuals of a prediction that is higher by `move`."""
        high = None if self.high is None else self.high - move
        return self._replace(
            low=self.low - move, high=high, level=self.level + move, location=self.location + move
        )

    def at(self, offset: Array) -> "Residuals":
        """The residuals of exact values that lie `offset` above the same prediction."""
        return self._replace(low=offset, high=None, measured=offset + self.location)

    def log_probability(
        self, family: StandardNormal | StandardT, sigma: Array, shift: ArrayLike = 0.0
    ) -> Array:
        """Under `family`, scaled by `sigma` and moved by `shift`. Terms in the data alone are left out."""
        precision = self.weight * (1 / sigma)
        if self.high is None:
            return family.log_density((self.low - shift) * precision) - jnp.log(sigma)
        return family.log_interval((self.low - shift) * precision, (self.high - shift) * precision)


class Expected(NamedTuple):
    """What new measurements are drawn around: `location`, `weight` and `level`, as in `Residuals`."""

    location: np.ndarray
    weight: np.ndarray
    level: np.ndarray


class Expansion(NamedTuple):
    """The loss of some values to second order, in each one's location and then in the noise's parameters.

    `slopes` and `mixed` have a row for each of those, and a column for each value. `mixed` is the derivative
    of the slopes by the location. `curvature` is that in the noise's parameters, summed as `value` is.
    """

    value: Array
    slopes: Array
    mixed: Array
    curvature: Array


class Noise(eqx.Module):
    """The base of all noise models. One of your own needs `log_density`, and `parameters` if it has any.

        class Laplace(Noise):
            def parameters(self, spread):
                return {"width": Parameter(1e-6 * spread, 10 * spread)}

            def log_density(self, measured, predicted, p):
                return jax.scipy.stats.laplace.logpdf(measured, predicted, p["width"])

    Weights, censored values and random draws follow from the density. A subclass may set:

    - `name`: its word in tables and files. By default the class's name.
    - `description`: what follows "assuming" in the paragraph on methods.
    - `log`: true for positive values whose noise grows with them. Residuals are then logarithms of ratios.
    - `is_discrete`: true for counts, if the density is the probability of a whole number.
    - `has_shape`: false if only the variance matters, so that the residuals' histogram is not judged.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    log: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    has_shape: ClassVar[bool] = True
    has_outliers: ClassVar[bool] = False
    is_likelihood: ClassVar[bool] = True
    is_smooth: ClassVar[bool] = False  # known to have no kink at the prediction, which saves looking for one

    def __init_subclass__(cls, **options: bool) -> None:
        # A subclass is another model, so it must not be reported under its parent's name.
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "description" not in vars(cls):
            cls.description = f"the noise model {cls.name}"

    def __check_init__(self) -> None:
        if self.is_density == (type(self).log_density is Noise.log_density):
            raise InputError(
                f"{type(self).__name__} must derive from Noise itself and define "
                "log_density(self, measured, predicted, p), or else define loss alone."
            )

    @property
    def is_density(self) -> bool:
        """Whether it is given by `log_density`. It then takes a camera's whole numbers as exact."""
        return type(self).loss is Noise.loss

    def parameters(self, spread: float) -> dict[str, Parameter]:
        """Its parameters, with ranges for data whose standard deviation is `spread`.

        They join the problem's, and declaring one there by name overrides its range.
        """
        return {}

    def log_density(self, measured: Array, predicted: Array, p: Mapping[str, Array]) -> Array:
        """The log-density of each `measured` value, given the `predicted` one and the noise's parameters `p`.

        It is a pure JAX function, in the data's own units, with all its constants.
        """
        raise NotImplementedError

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        """Each of the `residuals`' share of the objective, at the noise's parameters `p`.

        That is minus its log-probability on the noise's scale, without the term −log(weight) of a density.
        """
        if residuals.high is None:
            value, predicted = residuals.location + residuals.weight * residuals.low, residuals.location
            measured = self._unlinked(value)
            if self.is_discrete:
                measured = jnp.round(measured)
            stretch = value if self.log else 0.0
            return -self.log_density(measured, self._unlinked(predicted), p) - stretch
        # One end of a censored value is open, and that is the further one.
        is_above = residuals.low + residuals.high > 0
        edge = jnp.where(is_above, residuals.low, residuals.high)
        return -log_tail(self._around(residuals, p), edge, jnp.where(is_above, 1.0, -1.0))

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        """New measurements around `expected` on the noise's scale, before any rounding or clipping.

        `p` has the noise's parameters, and `random` is the generator to use. By default they are drawn
        numerically from the density.
        """
        own = {name: np.asarray(p[name]) for name in self.parameters(1.0)}
        return np.asarray(_draw(self, expected, own, np.asarray(random.integers(2**31))))

    def known_sigma(self, location: np.ndarray) -> np.ndarray | None:
        """The standard deviation at the prediction's `location`, if it is given and nothing of it is fitted."""
        return None

    def with_weights(self) -> tuple["Noise", np.ndarray | None]:
        """The same noise as a model that treats all values alike, and any weights that tell them apart."""
        return self, None

    def expansion(self, residuals: Residuals, counted: Array, shifted: Shifted, size: int) -> Expansion:
        """That of the `counted` `residuals`. `shifted` gives the `size` parameters, moved on their scales."""

        def total(move: Array, shift: Array) -> tuple[Array, Array]:
            losses = jnp.where(counted, self.loss(residuals.moved(move), shifted(shift)), 0)
            return losses.sum(), losses

        def along(direction: Array) -> tuple:
            # Each loss depends on its own location alone, so moving all at once gives the diagonal.
            origin = jnp.zeros_like(residuals.low), jnp.zeros(size)
            tangent = jnp.full_like(residuals.low, direction[0]), direction[1:]
            return jax.jvp(jax.value_and_grad(total, (0, 1), has_aux=True), origin, tangent)

        ((value, _), _), ((_, slopes), (mixed, bend)) = jax.vmap(along, out_axes=(None, 0))(jnp.eye(1 + size))
        return Expansion(value, slopes, mixed, bend[1:])

    def kink(
        self, residuals: Residuals, p: Mapping[str, Array], leverage: Array, *, for_search: bool
    ) -> Array | None:
        """The curvature that `expansion` misses at exact `residuals` if the density at `p` has a sharp peak.

        It is the expected one at the values' mean `leverage`, or `for_search` one that steers along the kinks.
        """
        if residuals.high is not None or self.is_smooth or self.is_discrete:
            return None
        return kink_curvature(self._around(residuals, p), residuals.low, leverage, for_search=for_search)

    def link(self, prediction: Array) -> Array:
        """The `prediction` on the scale where the noise is additive."""
        return jnp.log(jnp.maximum(prediction, _TINY)) if self.log else prediction

    def _unlinked(self, location: ArrayLike) -> Array:
        return jnp.exp(location) if self.log else jnp.asarray(location)

    def _around(self, residuals: Residuals, p: Mapping[str, Array]) -> Callable[[Array], Array]:
        """The log-density as a function of the offset from the prediction."""
        return lambda offset: jnp.log(residuals.weight) - self.loss(residuals.at(offset), p)


@eqx.filter_jit
def _draw(noise: Noise, expected: Expected, p: Mapping[str, AnyArray], seed: AnyArray) -> Array:
    location, weight, level = map(jnp.asarray, expected)
    exact = Residuals(jnp.zeros_like(location), None, weight, location, level, location)
    drawn = location + random_offsets(noise._around(exact, p), location, jax.random.key(seed))
    return jnp.round(drawn) if noise.is_discrete else drawn


class LeastSquares(Noise):
    """The cost Σ (w·r)². For BIC it counts as normal noise whose σ is estimated."""

    name: ClassVar[str] = "least-squares"
    description: ClassVar[str] = "least squares"
    has_shape: ClassVar[bool] = False
    is_likelihood: ClassVar[bool] = False
    is_smooth: ClassVar[bool] = True

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return (residuals.weight * residuals.low) ** 2

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        # Here `p` holds the estimated sigma.
        return Normal().draw(expected, p, random)


class _Gaussian(Noise):
    known: np.ndarray | None
    function: Callable[..., ArrayLike] | None = eqx.field(static=True)
    own: tuple[tuple[str, Parameter], ...] = eqx.field(static=True)
    is_smooth: ClassVar[bool] = True

    def __init__(self, sigma: Sigma | None, parameters: Mapping[str, Parameter] | None):
        self.function = sigma if callable(sigma) else None
        self.known = None if sigma is None or callable(sigma) else _known(sigma)
        self.own = tuple(dict(parameters or {}).items())
        if self.function is not None:
            self._check_function()
        elif parameters:
            raise InputError("only a sigma that is a function, sigma(prediction, p), takes parameters.")

    def __repr__(self) -> str:
        # A run folder knows its problem by this text, so it has no addresses.
        if self.function is not None:
            given = f"sigma={getattr(self.function, '__name__', type(self.function).__name__)}"
        elif self.known is not None:
            given = f"sigma={np.array2string(self.known, floatmode='unique', threshold=6)}"
        else:
            given = ""
        return f"{type(self).__name__}({given})"

    def parameters(self, spread: float) -> dict[str, Parameter]:
        if self.known is None and self.function is None:
            return {"sigma": _sigma(self.log, spread)}
        return dict(self.own)

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return -residuals.log_probability(StandardNormal(), self._sigma_at(residuals.location, p))

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        sigma = np.asarray(self._sigma_at(expected.location, p))
        return expected.location + sigma / expected.weight * random.standard_normal(expected.location.shape)

    def known_sigma(self, location: np.ndarray) -> np.ndarray | None:
        return None if self.parameters(1.0) else np.asarray(self._sigma_at(location, {}))

    def with_weights(self) -> tuple[Noise, np.ndarray | None]:
        if self.known is None or self.known.ndim == 0:
            return self, None
        with np.errstate(divide="ignore"):
            return eqx.tree_at(lambda noise: noise.known, self, np.ones(())), 1 / self.known

    def _sigma_at(self, location: ArrayLike, p: Mapping[str, Array]) -> AnyArray:
        if self.function is None:
            return p["sigma"] if self.known is None else self.known
        predicted = self._unlinked(location)
        return jnp.asarray(self.function(predicted, p) if self.own else self.function(predicted))

    def _check_function(self) -> None:
        for name, parameter in self.own:
            if not isinstance(parameter, Parameter):
                raise InputError(f"the noise's {name} must be a Parameter; got {parameter!r}.")
        usage = (
            "sigma must be a JAX function of each predicted value alone: sigma(prediction), or "
            "sigma(prediction, p) with every name of p given in parameters={...}"
        )
        try:
            p = {name: np.ones(()) for name, _ in self.own}
            shape = jax.eval_shape(self._sigma_at, np.ones(1), p).shape
        except (TypeError, KeyError) as error:
            raise InputError(f"{usage} ({type(error).__name__}: {str(error).splitlines()[0]}).") from error
        if shape not in ((), (1,)):
            raise InputError(f"{usage}. For a factor that differs between the values, give weights.")

    def _described(self, family: str) -> str:
        if self.function is not None:
            return f"{family} whose standard deviation is a function of the prediction"
        return family if self.known is None else f"{family} of known standard deviation"


class Normal(_Gaussian):
    """Additive normal noise.

    - `sigma`: its standard deviation, which by default is fitted. Give a known one as a number or an array like
      the data, or give a JAX function of the prediction.
    - `parameters`: those of that function, to be fitted. It then takes their values as a second argument.

    For example:

        Normal(sigma=error_bars)
        Normal(sigma=lambda y: 0.1 + 0.05 * y)
        Normal(sigma=lambda y, p: 0.1 + p["cv"] * y, parameters={"cv": Parameter(0.001, 1)})
    """

    name: ClassVar[str] = "normal"

    def __init__(self, sigma: Sigma | None = None, *, parameters: Mapping[str, Parameter] | None = None):
        super().__init__(sigma, parameters)

    @property
    def description(self) -> str:  # type: ignore[override]
        return self._described("normal noise")


class LogNormal(_Gaussian):
    """Multiplicative noise (Hross et al., equation 2.5).

    `sigma` is the standard deviation of its natural logarithm. It and `parameters` are as for `Normal`.
    """

    name: ClassVar[str] = "lognormal"
    log: ClassVar[bool] = True

    def __init__(self, sigma: Sigma | None = None, *, parameters: Mapping[str, Parameter] | None = None):
        super().__init__(sigma, parameters)

    @property
    def description(self) -> str:  # type: ignore[override]
        return self._described("log-normal noise")


class _Student(Noise):
    is_smooth: ClassVar[bool] = True

    def parameters(self, spread: float) -> dict[str, Parameter]:
        return {"sigma": _sigma(self.log, spread), "degrees_of_freedom": Parameter(1, 1e3, start=(2, 10))}

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return -residuals.log_probability(StandardT(p["degrees_of_freedom"]), p["sigma"])

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        standard = random.standard_t(float(p["degrees_of_freedom"]), expected.location.shape)
        return expected.location + float(p["sigma"]) / expected.weight * standard


class StudentT(_Student):
    """Additive heavy-tailed noise with the scale `sigma` and `degrees_of_freedom`."""

    name: ClassVar[str] = "student"
    description: ClassVar[str] = "noise that follows Student's t"


class LogStudentT(_Student):
    """Multiplicative noise whose logarithm follows Student's t."""

    name: ClassVar[str] = "log-student"
    description: ClassVar[str] = "noise whose logarithm follows Student's t"
    log: ClassVar[bool] = True


class Poisson(Noise):
    """Photon noise: the variance is `gain` times the intensity. For raw counts of photons the gain is 1.

    Its estimates are unbiased for any noise with that variance, such as a photomultiplier's. It is
    Poisson's law for value / gain, with Gosper's form of the factorial, which needs no whole numbers.
    """

    name: ClassVar[str] = "poisson"
    description: ClassVar[str] = "Poisson noise of a fitted gain"
    has_shape: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = True

    def parameters(self, spread: float) -> dict[str, Parameter]:
        return {"gain": Parameter(1e-8 * spread, 1e3 * spread, start=(0.1 * spread, spread))}

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        photon = p["gain"] / residuals.weight**2
        count = residuals.measured / photon
        expected = jnp.maximum(count - residuals.low / photon, 1e-12)
        if residuals.high is not None:
            # Saturated values: the upper tail, by the cube root of Wilson and Hilferty.
            least = count + 0.5
            z = 3 * jnp.sqrt(least) * (jnp.cbrt(expected / least) - 1 + 1 / (9 * least))
            return -StandardNormal().log_interval(-z, jnp.full_like(z, 1e30))
        misfit = expected - count + count * jnp.log(jnp.where(count > 0, count, 1) / expected)
        return misfit + 0.5 * jnp.log(2 * jnp.pi * p["gain"] * photon * (count + 1 / 6))

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        photon = float(p["gain"]) / expected.weight**2
        return photon * random.poisson(np.fmax(expected.location, 0) / photon)


def _sigma(log: bool, spread: float) -> Parameter:
    if log:
        return Parameter(1e-4, 10, start=(0.3, 1))
    return Parameter(1e-8 * spread, 1e3 * spread, start=(0.3 * spread, spread))


def _known(sigma: npt.ArrayLike) -> np.ndarray:
    """An array may have zeros and NaN at values that are not used, so the experiment checks that."""
    try:
        known = np.array(sigma, float)
    except (TypeError, ValueError):
        raise InputError(
            f"sigma must be a number, an array or a function; got {type(sigma).__name__}. "
            "To fit it within a range, declare it among the problem's parameters."
        ) from None
    if known.ndim == 0 and not 0 < known < np.inf:
        raise InputError(f"sigma must be positive and finite; got {known}.")
    return known
