"""The settings of a global search."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, Protocol, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, unknown

OWN = ("es", "islands", "hybrid")
_MOST_INDIVIDUALS = 20_000


class EvosaxAlgorithm(Protocol):
    """An algorithm of evosax, built for vectors of one length."""

    @property
    def ask(self) -> Callable[..., object]: ...

    @property
    def tell(self) -> Callable[..., object]: ...


Algorithm: TypeAlias = str | type | EvosaxAlgorithm


@dataclasses.dataclass(frozen=True)
class Strategy:
    """An evolution strategy, and the local search that follows it.

    - `algorithm`: `"es"` for the (μ, λ) strategy with stochastic ranking, `"islands"` for four of those
      with migration, `"hybrid"` for islands that hand over to the gradient method when they stagnate, or an
      evosax algorithm: its name, its class, or an object for vectors of `problem.n_parameters`.
    - `population`: of each island. By default it grows with the number of parameters.
    - `islands`: how many populations evolve side by side. By default 4 for `"islands"` and `"hybrid"`.
    - `generations`: by default up to 1,000, until 200 gain nothing. For `"hybrid"` it is only the limit,
      by default 200.
    - `begin`: `"starts"` draws the first generation as a multistart would. `"box"` spreads it over the
      whole box, as the paper does.
    - `migration_interval`: the generations after which each island sends its best to another.
    - `migration_patience`: an island that gains nothing for so many generations gets another's best.
      By default 20 for `"hybrid"`, and never for the rest.
    - `polished`: from how many diverse individuals of each run the local search sets out. The one that leads
      after 40 iterations goes on. By default 6 for `"hybrid"`, and else the best alone.
    - `float32`: whether to screen in single precision for as long as that is accurate enough. By default
      it does if the model's `suits_float32` is true.
    - `settings`: changes to the algorithm's evosax parameters. Those of `"es"` are `recombination`,
      `smoothing` and `ranking_chance`.

    For example:

        fit(problem, method=Strategy("islands", population=100, generations=500))
    """

    algorithm: Algorithm = "es"
    _: dataclasses.KW_ONLY
    population: int | None = None
    islands: int | None = None
    generations: int | None = None
    begin: Literal["starts", "box"] = "starts"
    migration_interval: int = 500
    migration_patience: int | None = None
    polished: int | None = None
    float32: bool | None = None
    settings: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.algorithm, str):
            name = self.algorithm.strip().lower()
            object.__setattr__(self, "algorithm", name if name in OWN else _evosax_class(name))
        elif not (hasattr(self.algorithm, "ask") and hasattr(self.algorithm, "tell")):
            raise InputError(f"a method is a name, a Strategy or an evosax algorithm; got {self.algorithm!r}.")
        for name in (
            "population",
            "islands",
            "generations",
            "migration_interval",
            "migration_patience",
            "polished",
        ):
            least = 5 if name == "population" else 1
            if (count := getattr(self, name)) is not None and not (count >= least and count == int(count)):
                raise InputError(f"{name} must be a whole number of at least {least}; got {count}.")
        if (self.population or 0) * self.n_islands > _MOST_INDIVIDUALS:
            raise InputError(f"a generation may have at most {_MOST_INDIVIDUALS:,} individuals.")
        if self.begin not in ("starts", "box"):
            raise unknown("beginning", self.begin, ("starts", "box"))
        if self.n_islands > 1 and not self.is_own:
            raise InputError("only es, islands and hybrid have islands. Use more starts for other algorithms.")

    @property
    def name(self) -> str:
        if isinstance(self.algorithm, str):
            return self.algorithm
        return getattr(self.algorithm, "__name__", type(self.algorithm).__name__)

    def options(self) -> dict[str, object]:
        """All the arguments but the algorithm."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    @property
    def is_own(self) -> bool:
        return self.algorithm in OWN

    @property
    def hands_over(self) -> bool:
        return bool(self.algorithm == "hybrid")

    @property
    def n_islands(self) -> int:
        return self.islands or (4 if self.algorithm in ("islands", "hybrid") else 1)

    @property
    def most_generations(self) -> int:
        return self.generations or (200 if self.hands_over else 1000)

    @property
    def local(self) -> str | None:
        """The paper follows its strategy with the downhill simplex. `None` is the problem's default."""
        return "simplex" if self.is_own and not self.hands_over else None

    def built(self, size: int) -> EvosaxAlgorithm:
        """The evosax object for vectors of this `size`."""
        if not isinstance(self.algorithm, str | type):
            given: Any = self.algorithm
            if np.shape(given.solution) != (size,) or self.population not in (None, given.population_size):
                raise InputError(
                    f"build the algorithm with solution=np.zeros({size}), and give the population to it."
                )
            return self.algorithm
        largest = {"es": 200, "islands": 125, "hybrid": 50}.get(str(self.algorithm), 64)
        return _instance(self.algorithm, int(self.population or min(largest, max(40, 10 * size))), size)


def _evosax_class(name: str) -> type:
    from evosax.algorithms import algorithms

    by_letters = {re.sub("[^a-z0-9]", "", key.lower()): value for key, value in algorithms.items()}
    if (letters := re.sub("[^a-z0-9]", "", name)) not in by_letters:
        raise unknown("method", name, ["multistart", *OWN, *algorithms])
    return by_letters[letters]


@cache  # the same object each time, so that a second fit compiles nothing
def _instance(algorithm: Any, population: int, size: int) -> Any:
    from jaxpde.optimize.evolution.stochastic_ranking import StochasticRanking

    kind = StochasticRanking if algorithm in OWN else algorithm
    needs = inspect.signature(kind).parameters
    options: dict[str, Any] = {"population_size": population, "solution": np.zeros(size)}
    if "sampling_fn" in needs:
        options["sampling_fn"] = lambda key: jax.random.normal(key, (size,))
    if "num_populations" in needs:
        options |= {"num_populations": 4, "population_size": 2 * max(2, population // 8)}
    try:
        return kind(**options)
    except (TypeError, AssertionError) as error:
        raise InputError(
            f"{algorithm.__name__} cannot be built from a population of {population} alone ({error}). "
            "Change that, or build it in Python and pass the object."
        ) from error
