"""Latin hypercube starts."""

import math

import numpy as np

from jaxpde.problem.layout import Layout

BLOCK = 10


def latin_hypercube(layout: Layout, count: int, seed: int) -> np.ndarray:
    """`count` search vectors. Each block of ten is a hypercube, so start i depends on the seed and i alone."""
    blocks = []
    for block in range(math.ceil(count / BLOCK)):
        random = np.random.default_rng([seed, block])
        strata = random.permuted(np.tile(np.arange(BLOCK)[:, None], (1, layout.size)), axis=0)
        blocks.append((strata + random.random(strata.shape)) / BLOCK)
    return layout.quantile(np.concatenate(blocks)[:count])
