"""Whole generations of any evosax algorithm on a problem, as one pure function.

Bounds and failed individuals are handled here, once. An algorithm that knows no bounds searches all of space,
scaled so that the first generation has a spread of 1.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from evosax.algorithms.population_based.base import PopulationBasedAlgorithm
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.evolution.stochastic_ranking import StochasticRanking, migrate
from jaxpde.optimize.unbounded import into_box, out_of_box
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective

LONGEST_EPOCH = 25  # generations


class RunSettings(NamedTuple):
    """What stays the same throughout one run.

    `first` is its first generation, as islands × individuals × parameters. `params` are evosax's.
    """

    key: AnyArray
    first: AnyArray
    params: PyTree
    migration_interval: AnyArray
    migration_patience: AnyArray


class Islands(NamedTuple):
    """A run's populations, as evosax's `states`. `idle` counts the generations since each beat its `record`."""

    states: PyTree
    generation: AnyArray
    record: AnyArray
    idle: AnyArray


class Epoch(NamedTuple):
    """The generations to run from one rescoring to the next, at one tolerance."""

    settings: RunSettings
    islands: Islands
    generations: AnyArray
    tolerance: AnyArray


class EpochResult(NamedTuple):
    """`elites` are each island's best individual of an epoch, and `curve` has each generation's best value.

    A value is infinite if the model failed for every individual, and NaN if the individuals were NaN.
    """

    islands: Islands
    elites: AnyArray
    values: AnyArray
    curve: AnyArray


class GenerationLoop(eqx.Module):
    """An algorithm on an objective. `width` individuals are evaluated under one vmap."""

    algorithm: Any
    objective: Objective
    box: Box
    width: int

    def blank_islands(self, settings: RunSettings) -> Islands:
        """The islands before its first generation."""
        scores = np.zeros(settings.first.shape[:2])
        shapes = jax.eval_shape(self._initial_states, settings.key, settings, scores, scores)
        states = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return Islands(states, np.asarray(0), np.full(len(scores), np.inf), np.zeros(len(scores), int))

    def run_epoch(self, epoch: Epoch) -> EpochResult:
        def next_generation(done: Array, result: EpochResult) -> EpochResult:
            islands, x, values = self._generation(epoch.settings, result.islands, epoch.tolerance)
            is_better = values < result.values
            return EpochResult(
                islands,
                jnp.where(is_better[:, None], x, result.elites),
                jnp.where(is_better, values, result.values),
                result.curve.at[done].set(values.min()),
            )

        first = epoch.settings.first[:, 0]
        start = EpochResult(
            epoch.islands, first, jnp.full(len(first), jnp.inf), jnp.full(LONGEST_EPOCH, jnp.nan)
        )
        return lax.fori_loop(0, epoch.generations, next_generation, start)

    def _generation(
        self, settings: RunSettings, islands: Islands, tolerance: Array
    ) -> tuple[Islands, Array, Array]:
        for_asking, for_telling, for_migration = jax.random.split(
            jax.random.fold_in(settings.key, islands.generation), 3
        )
        count, is_first = len(settings.first), islands.generation == 0
        genomes, states = _each_island(lambda key, state: self.algorithm.ask(key, state, settings.params))(
            jax.random.split(for_asking, count), islands.states
        )
        x = jnp.where(is_first, settings.first, self._decoded(settings, genomes))
        is_alive = jnp.isfinite(x).all(axis=-1)
        # A solver given NaN may take all its steps before it fails.
        cost, violation = self._evaluate(jnp.where(is_alive[..., None], x, settings.first), tolerance)
        cost, violation = jnp.where(is_alive, cost, jnp.inf), jnp.where(is_alive, violation, jnp.inf)
        told = _each_island(lambda *row: self._tell(settings, *row))(
            jax.random.split(for_telling, count), genomes, cost, violation, states
        )
        initial = self._initial_states(for_telling, settings, cost, violation)
        states = jax.tree.map(
            lambda old, one, other: jnp.where(is_first, one, other).astype(old.dtype),
            islands.states,
            initial,
            told,
        )
        best = jnp.argmin(cost + violation, axis=1)
        values = (cost + violation).min(axis=1)
        idle = jnp.where(values < islands.record, 0, islands.idle + 1)
        if count > 1:
            asks = idle >= settings.migration_patience
            states = migrate(
                for_migration, states, (islands.generation + 1) % settings.migration_interval == 0, asks
            )
            idle = jnp.where(asks, 0, idle)
        islands = Islands(states, islands.generation + 1, jnp.minimum(values, islands.record), idle)
        return islands, x[jnp.arange(count), best], jnp.where(is_alive.any(), values, jnp.nan)

    def _evaluate(self, x: Array, tolerance: Array) -> tuple[Array, Array]:
        flat = x.reshape(-1, x.shape[-1])
        width = min(self.width, len(flat))
        padded = jnp.pad(flat, ((0, -len(flat) % width), (0, 0)), "edge")
        scores = lax.map(
            lambda x: self.objective.cost_and_violation(x, tolerance),
            padded,
            batch_size=width if width > 1 else None,
        )
        cost, violation = (score[: len(flat)].reshape(x.shape[:-1]) for score in scores)
        is_finite = jnp.isfinite(cost + violation)
        return jnp.where(is_finite, cost, jnp.inf), jnp.where(is_finite, violation, jnp.inf)

    def _initial_states(self, key: Array, settings: RunSettings, cost: Array, violation: Array) -> PyTree:
        """The algorithm's states after the first generation."""

        def initial(key: Array, genomes: Array, cost: Array, violation: Array) -> PyTree:
            if isinstance(self.algorithm, StochasticRanking):
                return self.algorithm.init(key, genomes, cost, settings.params, violation)
            if isinstance(self.algorithm, PopulationBasedAlgorithm):
                return self.algorithm.init(key, genomes, _finite(cost + violation), settings.params)
            best = genomes[jnp.argsort(cost + violation)]
            count = getattr(self.algorithm, "num_populations", None)
            return self.algorithm.init(key, best[:count] if count else best[0], settings.params)

        genomes = settings.first
        if not isinstance(self.algorithm, StochasticRanking):
            z, centre, spread = self._standard(settings)
            genomes = (z - centre) / spread
        return _each_island(initial)(jax.random.split(key, len(cost)), genomes, cost, violation)

    def _tell(
        self, settings: RunSettings, key: Array, genomes: Array, cost: Array, violation: Array, state: PyTree
    ) -> PyTree:
        if isinstance(self.algorithm, StochasticRanking):
            return self.algorithm.tell(key, genomes, cost, state, settings.params, violation)[0]
        return self.algorithm.tell(key, genomes, _finite(cost + violation), state, settings.params)[0]

    def _decoded(self, settings: RunSettings, genomes: Array) -> Array:
        if isinstance(self.algorithm, StochasticRanking):
            return genomes
        _, centre, spread = self._standard(settings)
        return jnp.vectorize(lambda z: into_box(z, self.box), signature="(n)->(n)")(centre + spread * genomes)

    def _standard(self, settings: RunSettings) -> tuple[Array, Array, Array]:
        """The first generation without bounds, its mean, and its spread."""
        z = jnp.vectorize(lambda x: out_of_box(x, self.box), signature="(n)->(n)")(settings.first)
        spread = z.std(axis=(0, 1), keepdims=True)
        return z, z.mean(axis=(0, 1), keepdims=True), jnp.where(spread > 1e-9, spread, 0.1)


def _finite(fitness: Array) -> Array:
    """Failed individuals count as a little worse than the worst, as infinity would spoil any mean."""
    is_finite = jnp.isfinite(fitness)
    best, worst = fitness.min(where=is_finite, initial=jnp.inf), fitness.max(where=is_finite, initial=-jnp.inf)
    return jnp.where(is_finite, fitness, jnp.where(is_finite.any(), 2 * worst - best + 1, 1e30))


def _each_island(function: Any) -> Any:
    """vmap, except over one island, where it would only turn branches into selections."""

    def mapped(*arguments: PyTree) -> PyTree:
        if len(arguments[0]) > 1:
            return jax.vmap(function)(*arguments)
        alone = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], alone)

    return mapped
