"""The noise models without outliers."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.distributions import StandardNormal, StandardT
from jaxpde.problem.noise import Expected, Noise, Residuals
from jaxpde.problem.parameter import Parameter

# Standard deviations: known, or `sigma(prediction)`, or `sigma(prediction, p)`.
Sigma = npt.ArrayLike | Callable[..., ArrayLike]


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

    @property
    def has_only_a_fitted_sigma(self) -> bool:
        return self.known is None and self.function is None and type(self).loss is _Gaussian.loss

    def parameters(self, spread: float) -> dict[str, Parameter]:
        if self.known is None and self.function is None:
            return {"sigma": _sigma(self.log, spread)}
        return dict(self.own)

    def loss(self, residuals: Residuals, p: Mapping[str, Array]) -> Array:
        return -residuals.log_probability(StandardNormal(), self.sigma_at(residuals.location, p))

    def draw(self, expected: Expected, p: Mapping[str, Array], random: np.random.Generator) -> np.ndarray:
        sigma = np.asarray(self.sigma_at(expected.location, p))
        return expected.location + sigma / expected.weight * random.standard_normal(expected.location.shape)

    def known_sigma(self, location: np.ndarray) -> np.ndarray | None:
        return None if self.parameters(1.0) else np.asarray(self.sigma_at(location, {}))

    def with_weights(self) -> tuple[Noise, np.ndarray | None]:
        if self.known is None or self.known.ndim == 0:
            return self, None
        with np.errstate(divide="ignore"):
            return eqx.tree_at(lambda noise: noise.known, self, np.ones(())), 1 / self.known

    def sigma_at(self, location: ArrayLike, p: Mapping[str, Array]) -> AnyArray:
        """The standard deviation at the prediction's `location`, and at the noise's parameters `p`."""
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
            shape = jax.eval_shape(self.sigma_at, np.ones(1), p).shape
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
