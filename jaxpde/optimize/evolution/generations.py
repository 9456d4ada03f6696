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

LONGEST_LEG = 25


class Plan(NamedTuple):
    """What one run is to do. `first` is its first generation, as islands × individuals × parameters."""

    key: AnyArray
    first: AnyArray
    params: PyTree
    migration_interval: AnyArray
    migration_patience: AnyArray


class Colony(NamedTuple):
    """A run's islands. `idle` counts the generations since each last beat its `record`."""

    states: PyTree
    generation: AnyArray
    record: AnyArray
    idle: AnyArray


class Leg(NamedTuple):
    """A few generations to run, at one tolerance."""

    plan: Plan
    colony: Colony
    generations: AnyArray
    tolerance: AnyArray


class Harvest(NamedTuple):
    """Each island's best individual of a leg with its value, and each generation's best value.

    That value is infinite if the model failed for every individual, and NaN if the individuals were NaN.
    """

    colony: Colony
    champions: AnyArray
    values: AnyArray
    curve: AnyArray


class Breeder(eqx.Module):
    """An algorithm on an objective. `width` individuals are evaluated under one vmap."""

    algorithm: Any
    objective: Objective
    box: Box
    width: int

    def blank(self, plan: Plan) -> Colony:
        """A colony before its first generation."""
        scores = np.zeros(plan.first.shape[:2])
        shapes = jax.eval_shape(self._found, plan.key, plan, scores, scores)
        states = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return Colony(states, np.asarray(0), np.full(len(scores), np.inf), np.zeros(len(scores), int))

    def breed(self, leg: Leg) -> Harvest:
        def next_generation(done: Array, harvest: Harvest) -> Harvest:
            colony, x, values = self._generation(leg.plan, harvest.colony, leg.tolerance)
            is_better = values < harvest.values
            return Harvest(
                colony,
                jnp.where(is_better[:, None], x, harvest.champions),
                jnp.where(is_better, values, harvest.values),
                harvest.curve.at[done].set(values.min()),
            )

        first = leg.plan.first[:, 0]
        start = Harvest(leg.colony, first, jnp.full(len(first), jnp.inf), jnp.full(LONGEST_LEG, jnp.nan))
        return lax.fori_loop(0, leg.generations, next_generation, start)

    def _generation(self, plan: Plan, colony: Colony, tolerance: Array) -> tuple[Colony, Array, Array]:
        for_asking, for_telling, for_migration = jax.random.split(
            jax.random.fold_in(plan.key, colony.generation), 3
        )
        count, is_first = len(plan.first), colony.generation == 0
        genomes, states = _each_island(lambda key, state: self.algorithm.ask(key, state, plan.params))(
            jax.random.split(for_asking, count), colony.states
        )
        x = jnp.where(is_first, plan.first, self._expressed(plan, genomes))
        is_alive = jnp.isfinite(x).all(axis=-1)
        # A solver given NaN may take all its steps before it fails.
        cost, violation = self._evaluate(jnp.where(is_alive[..., None], x, plan.first), tolerance)
        cost, violation = jnp.where(is_alive, cost, jnp.inf), jnp.where(is_alive, violation, jnp.inf)
        told = _each_island(lambda *row: self._tell(plan, *row))(
            jax.random.split(for_telling, count), genomes, cost, violation, states
        )
        founded = self._found(for_telling, plan, cost, violation)
        states = jax.tree.map(
            lambda old, one, other: jnp.where(is_first, one, other).astype(old.dtype),
            colony.states,
            founded,
            told,
        )
        best = jnp.argmin(cost + violation, axis=1)
        values = (cost + violation).min(axis=1)
        idle = jnp.where(values < colony.record, 0, colony.idle + 1)
        if count > 1:
            asks = idle >= plan.migration_patience
            states = migrate(
                for_migration, states, (colony.generation + 1) % plan.migration_interval == 0, asks
            )
            idle = jnp.where(asks, 0, idle)
        colony = Colony(states, colony.generation + 1, jnp.minimum(values, colony.record), idle)
        return colony, x[jnp.arange(count), best], jnp.where(is_alive.any(), values, jnp.nan)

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

    def _found(self, key: Array, plan: Plan, cost: Array, violation: Array) -> PyTree:
        """The algorithm's states after the first generation."""

        def found(key: Array, genomes: Array, cost: Array, violation: Array) -> PyTree:
            if isinstance(self.algorithm, StochasticRanking):
                return self.algorithm.init(key, genomes, cost, plan.params, violation)
            if isinstance(self.algorithm, PopulationBasedAlgorithm):
                return self.algorithm.init(key, genomes, _finite(cost + violation), plan.params)
            best = genomes[jnp.argsort(cost + violation)]
            count = getattr(self.algorithm, "num_populations", None)
            return self.algorithm.init(key, best[:count] if count else best[0], plan.params)

        genomes = plan.first
        if not isinstance(self.algorithm, StochasticRanking):
            z, centre, spread = self._standard(plan)
            genomes = (z - centre) / spread
        return _each_island(found)(jax.random.split(key, len(cost)), genomes, cost, violation)

    def _tell(
        self, plan: Plan, key: Array, genomes: Array, cost: Array, violation: Array, state: PyTree
    ) -> PyTree:
        if isinstance(self.algorithm, StochasticRanking):
            return self.algorithm.tell(key, genomes, cost, state, plan.params, violation)[0]
        return self.algorithm.tell(key, genomes, _finite(cost + violation), state, plan.params)[0]

    def _expressed(self, plan: Plan, genomes: Array) -> Array:
        if isinstance(self.algorithm, StochasticRanking):
            return genomes
        _, centre, spread = self._standard(plan)
        return jnp.vectorize(lambda z: into_box(z, self.box), signature="(n)->(n)")(centre + spread * genomes)

    def _standard(self, plan: Plan) -> tuple[Array, Array, Array]:
        """The first generation without bounds, its mean, and its spread."""
        z = jnp.vectorize(lambda x: out_of_box(x, self.box), signature="(n)->(n)")(plan.first)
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
