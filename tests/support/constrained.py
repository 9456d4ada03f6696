"""The constrained test problems of Runarsson and Yao (2000), and the (μ, λ) strategy on them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpde as jp


class Constrained(NamedTuple):
    """`evaluate` gives the cost, and values that must not be positive."""

    evaluate: Callable
    lower: list[float]
    upper: list[float]
    optimum: float


def g01(x):
    a, b, c = x[:3], x[9:12], jnp.array([[0, 1], [0, 2], [1, 2]])
    excess = [(2 * a + b)[c].sum(axis=1) - 10, b - 8 * a, b - 2 * x[3:9:2] - x[4:9:2]]
    return 5 * jnp.sum(x[:4] - x[:4] ** 2) - x[4:].sum(), jnp.concatenate(excess)


def g04(x):
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    return 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141, [
        u - 92,
        -u,
        v - 110,
        90 - v,
        w - 25,
        20 - w,
    ]


def g06(x):
    a, b = x
    return (a - 10) ** 3 + (b - 20) ** 3, [
        100 - (a - 5) ** 2 - (b - 5) ** 2,
        (a - 6) ** 2 + (b - 5) ** 2 - 82.81,
    ]


def g08(x):
    a, b = x
    cost = -(jnp.sin(2 * jnp.pi * a) ** 3) * jnp.sin(2 * jnp.pi * b) / (a**3 * (a + b))
    return cost, [a**2 - b + 1, 1 - a + (b - 4) ** 2]


def g09(x):
    a, b, c, d, e, f, g = x
    cost = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6 + 7 * f**2 + g**4
    return cost - 4 * f * g - 10 * f - 8 * g, [
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    ]


def g11(x):
    return x[0] ** 2 + (x[1] - 1) ** 2, [jnp.abs(x[1] - x[0] ** 2) - 1e-4]


PROBLEMS = {
    "g01": Constrained(g01, [0] * 13, [1] * 9 + [100] * 3 + [1], -15),
    "g04": Constrained(g04, [78, 33, 27, 27, 27], [102, 45, 45, 45, 45], -30665.5387),
    "g06": Constrained(g06, [13, 0], [100, 100], -6961.81388),
    "g08": Constrained(g08, [0, 0], [10, 10], -0.09582504),
    "g09": Constrained(g09, [-10] * 7, [10] * 7, 680.630057),
    "g11": Constrained(g11, [-1, -1], [1, 1], 0.7499),
}


def solve(problem: Constrained, population: int, generations: int, runs: int) -> np.ndarray:
    """Each run's best feasible cost, with the algorithm driven as evosax's users would."""
    lower, upper = np.array([problem.lower, problem.upper], float)
    algorithm = jp.StochasticRanking(population, lower)
    params = algorithm.default_params.replace(lower=lower, upper=upper)

    @jax.vmap
    def evaluate(x):
        cost, excess = problem.evaluate(x)
        return cost, jnp.sum(jnp.maximum(jnp.asarray(excess), 0) ** 2)

    def generation(state, key):
        x, state = algorithm.ask(key, state, params)
        cost, violation = evaluate(x)
        return algorithm.tell(key, x, cost, state, params, violation)[0], None

    def run(key):
        x = jax.random.uniform(key, (population, len(lower)), minval=lower, maxval=upper)
        cost, violation = evaluate(x)
        state = algorithm.init(key, x, cost, params, violation)
        return jax.lax.scan(generation, state, jax.random.split(key, generations))[0].best_fitness

    return np.asarray(jax.lax.map(run, jax.random.split(jax.random.key(0), runs)))
