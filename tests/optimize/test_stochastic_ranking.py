import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpde as jp
from jaxpde.optimize.evolution.ranking import bubble_order, stochastic_order
from jaxpde.optimize.evolution.stochastic_ranking import migrate
from tests.support.constrained import PROBLEMS, solve


@pytest.mark.parametrize("size", [5, 12, 31])
def test_the_parallel_ranking_is_the_papers_bubble_sort(size):
    random, pairs = np.random.default_rng(size), (size + 1) // 2
    for _ in range(5):
        cost, violation = random.random(size), random.integers(0, 4, size).astype(float)
        by_cost, order = random.random((3 * pairs, 2, pairs)) < 0.45, list(range(size))
        for sweep in range(size):
            for j in range(size - 1):
                one, other = order[j : j + 2]
                is_feasible = violation[one] == violation[other] == 0
                measure = cost if is_feasible or by_cost[sweep + j // 2, j % 2, j // 2] else violation
                order[j : j + 2] = (other, one) if measure[one] > measure[other] else (one, other)
        np.testing.assert_array_equal(jax.jit(bubble_order)(cost, violation, by_cost), order)


def test_the_chance_decides_between_cost_and_violation():
    cost, violation = np.random.default_rng(0).random((2, 40))
    rank = jax.jit(stochastic_order)
    np.testing.assert_array_equal(rank(jax.random.key(0), cost, violation, 1.0), np.argsort(cost))
    np.testing.assert_array_equal(rank(jax.random.key(0), cost, violation, 0.0), np.argsort(violation))


@pytest.mark.parametrize("name", ["g01", "g06", "g08", "g09"])
def test_constrained_problems_are_solved_to_their_known_optima(name):
    best = solve(PROBLEMS[name], population=200, generations=1750, runs=1).min()
    assert best == pytest.approx(PROBLEMS[name].optimum, rel=1e-6)


def test_children_follow_the_papers_equations():
    algorithm, key = jp.StochasticRanking(5000, np.zeros(4)), jax.random.key(0)
    params = algorithm.default_params.replace(lower=-2.0, upper=2.0, std_init=1e-3)
    parents = np.random.default_rng(0).uniform(-0.5, 0.5, (5000, 4))
    children, state = algorithm.ask(key, algorithm.init(key, parents, np.arange(5000.0), params), params)
    np.testing.assert_allclose(children[:1000], parents[:1000] + 0.85 * (parents[0] - parents[1:1001]))
    tried = 1e-3 + (state.std[1000:] - 1e-3) / 0.2
    # τ′² = 1/2n is shared by an individual's parameters, and τ² = 1/2√n is not.
    np.testing.assert_allclose(np.cov(np.log(tried).T), 1 / 8 + np.eye(4) / 4, atol=0.025)
    assert (
        stats.kstest(np.ravel((children[1000:] - np.tile(parents[:1000], (4, 1))) / tried), "norm").pvalue
        > 0.01
    )


@pytest.mark.parametrize(
    ("sends", "asks"), [(True, [0, 0, 0, 0]), (False, [0, 1, 0, 1]), (False, [0, 0, 0, 0])]
)
def test_islands_exchange_their_best(sends, asks):
    algorithm = jp.StochasticRanking(10, np.zeros(1))
    labels = 100.0 * np.arange(4)[:, None] + np.arange(10)
    found = jax.vmap(
        lambda own: algorithm.init(jax.random.key(0), own[:, None], own % 100, algorithm.default_params)
    )
    for seed in range(5):
        after = migrate(jax.random.key(seed), found(labels), sends, jnp.array(asks, bool))
        island, place = np.nonzero(after.population[..., 0] != labels)
        migrants = np.asarray(after.population[island, place, 0])
        assert np.all((migrants % 100 == 0) & (migrants // 100 != island) & (place >= 7))
        assert not after.fitness[island, place].any()
        assert sorted(migrants) == [0, 100, 200, 300] if sends else list(island) == list(np.flatnonzero(asks))
