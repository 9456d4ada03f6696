"""Time courses as a fit solves them first, and orders of convergence."""

import jax
import numpy as np

import jaxpde as jp


def solve(pde, initial, times, grid, tolerance=1e-8, **options):
    setting = jp.Setting(grid, tolerance=tolerance, light=True, **options)
    return jax.device_get(jax.jit(lambda initial: jp.time_course(pde, initial, times, setting))(initial))


def centres(grid):
    """As NumPy's arrays, also within a function that is being compiled."""
    with jax.ensure_compile_time_eval():
        return tuple(map(np.asarray, grid.centres()))


def orders(errors):
    """From the errors on grids whose cells halve."""
    return np.log2(np.divide(errors[:-1], errors[1:]))
