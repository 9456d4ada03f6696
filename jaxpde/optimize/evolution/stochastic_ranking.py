"""The (μ, λ) strategy of Fomekong-Nanfack et al., equations 3 to 6, as an evosax algorithm."""

import jax
import jax.numpy as jnp
from evosax.algorithms.population_based import base
from flax import struct
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, PyTree

from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.evolution.ranking import stochastic_order


@struct.dataclass
class State(base.State):
    violation: Array
    std: Array


@struct.dataclass
class Params(base.Params):
    """`std_init` is the first step size, and by default the largest: the box's width over √n."""

    lower: AnyArray
    upper: AnyArray
    std_init: AnyArray = jnp.inf
    recombination: AnyArray = 0.85
    smoothing: AnyArray = 0.2
    ranking_chance: AnyArray = 0.45


class StochasticRanking(base.PopulationBasedAlgorithm):
    """The best fifth are parents. Each has one child by differential recombination, and the rest by mutation.

    - `population_size`: λ, the individuals in a generation.
    - `solution`: any one individual, for its shape.
    - `options`: those of evosax's population-based algorithms.

    `fit(problem, method="es")` builds it. On its own it is used as any evosax algorithm is.
    """

    def __init__(self, population_size: int, solution: PyTree, **options: object):
        super().__init__(population_size, solution, **options)
        self.elite_ratio = 1 / 5

    @property
    def _default_params(self) -> Params:
        return Params(lower=-1.0, upper=1.0)

    def init(
        self, key: Array, population: PyTree, fitness: Array, params: Params, violation: Array | float = 0.0
    ) -> State:
        """The state after a first `population` with this `fitness`, from a random `key` and the `params`.

        `violation` is each individual's of the constraints, and 0 if it is feasible.
        """
        state = super().init(key, population, jnp.where(violation > 0, jnp.inf, fitness), params)
        return _judged(state, fitness, violation)

    def tell(
        self,
        key: Array,
        population: PyTree,
        fitness: Array,
        state: State,
        params: Params,
        violation: Array | float = 0.0,
    ) -> tuple[State, dict[str, Array]]:
        """The `state` after a `population`, and evosax's metrics.

        `key`, `fitness`, `params` and `violation` are as for `init`.
        """
        # evosax's record of the best must hold a feasible individual.
        state, metrics = super().tell(
            key, population, jnp.where(violation > 0, jnp.inf, fitness), state, params
        )
        return _judged(state, fitness, violation), metrics

    def _init(self, key: Array, params: Params) -> State:
        blank = jnp.zeros((self.population_size, self.num_dims))
        return State(
            best_solution=blank[0],
            best_fitness=jnp.inf,
            generation_counter=0,
            population=blank,
            fitness=blank[:, 0],
            violation=blank[:, 0],
            std=blank + jnp.minimum(params.std_init, self._largest_std(params)),
        )

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        size, count, n = self.population_size, self.num_elites, self.num_dims
        for_ranking, for_all, for_each, for_step = jax.random.split(key, 4)
        order = stochastic_order(for_ranking, state.fitness, state.violation, params.ranking_chance)
        parents = order[jnp.arange(size) % count]
        x, std = state.population[parents], state.std[parents]
        spread = jax.random.normal(for_all, (size, 1)) / (2 * n) ** 0.5
        spread += jax.random.normal(for_each, (size, n)) / (2 * n**0.5) ** 0.5
        tried = jnp.minimum(std * jnp.exp(spread), self._largest_std(params))
        mutated = _normal_within(for_step, x, tried, params.lower, params.upper)
        recombined = x + params.recombination * (x[:1] - state.population[order[(jnp.arange(size) + 1) % size]])
        is_recombined = jnp.arange(size)[:, None] < count
        fits = is_recombined & (recombined >= params.lower) & (recombined <= params.upper)
        std = jnp.where(is_recombined, std, std + params.smoothing * (tried - std))
        return jnp.where(fits, recombined, mutated), state.replace(std=std)

    def _tell(self, key: Array, population: Array, fitness: Array, state: State, params: Params) -> State:
        return state.replace(population=population)

    def _largest_std(self, params: Params) -> Array:
        return jnp.broadcast_to(params.upper - params.lower, (1, self.num_dims)) / self.num_dims**0.5


def _judged(state: State, fitness: Array, violation: AnyArray) -> State:
    """An individual that could not be evaluated comes last by either measure."""
    has_failed = ~(fitness + violation < jnp.inf)
    return state.replace(
        fitness=jnp.where(has_failed, jnp.inf, fitness), violation=jnp.where(has_failed, jnp.inf, violation)
    )


def _normal_within(key: Array, mean: Array, std: Array, lower: AnyArray, upper: AnyArray) -> Array:
    """What redrawing until a value lies within the bounds would give, from one draw."""
    std = jnp.maximum(std, jnp.finfo(std.dtype).tiny)
    below, above = ndtr((lower - mean) / std), ndtr((upper - mean) / std)
    share = below + (above - below) * jax.random.uniform(key, mean.shape)
    return jnp.clip(mean + std * ndtri(jnp.clip(share, 1e-15, 1 - 1e-15)), lower, upper)


def migrate(key: Array, islands: State, sends: AnyArray, asks: Array) -> State:
    """Copy islands' best individuals over others' worst. `islands` has a leading axis.

    If `sends`, each sends its best to a random other. One that `asks` gets the best of a random other.
    """
    count = len(asks)
    everyone, hops = jnp.arange(count), jax.random.randint(key, (count,), 1, count)
    order = jnp.argsort(islands.fitness + islands.violation, axis=1)

    def moved(field: Array) -> Array:
        best = field[everyone, order[:, 0]]
        for hop in range(1, min(count, field.shape[1])):
            arrives = (sends & jnp.roll(hops == hop, hop)) | (asks & (hops == hop))
            place = jnp.where(arrives, order[:, -hop], field.shape[1])
            field = field.at[everyone, place].set(jnp.roll(best, hop, axis=0), mode="drop")
        return field

    return islands.replace(
        **{name: moved(getattr(islands, name)) for name in ("population", "fitness", "violation", "std")}
    )
