"""What the tests of exchanges, pools and domains share."""

import numpy as np

import jaxpde as jp

K_IN, K_OUT = 1.0, 0.4


def radii(grid):
    """Each cell's distance from the middle of the grid."""
    return np.sqrt(
        sum((np.asarray(x) - size / 2) ** 2 for x, size in zip(grid.centres(), grid.extent, strict=True))
    )


def totals(u, mask, grid):
    """The amount at each time."""
    return np.sum(u * mask * np.asarray(grid.volumes()), axis=tuple(range(-grid.ndim, 0)))


def shuttle(outer, inner, **terms):
    exchange = jp.Exchange("outer", "inner", lambda u, x, t: K_IN * u["outer"] - K_OUT * u["inner"])
    return jp.ReactionDiffusion(
        {"outer": 1.0, "inner": 1.0}, domain={"outer": outer, "inner": inner}, exchange=[exchange], **terms
    )
