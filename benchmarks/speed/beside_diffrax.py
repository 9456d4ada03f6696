"""Hand-written steppers and loops beside diffrax's. Each must be 1.5 times faster to earn its place."""

import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import jaxpde as jp
from benchmarks.common import six_genes
from benchmarks.peers import scipy_models
from benchmarks.speed import own_models
from benchmarks.speed.row import Row
from jaxpde.models.circuit import dynamics
from jaxpde.numerics.failures import errors_as_nan
from jaxpde.optimize.starts import latin_hypercube
from jaxpde.runtime.programs import compiler_options

TARGET = 1.5


class _Solver:
    """`function(tolerance, argument)`, compiled as a fit compiles it."""

    def __init__(self, function: Callable[..., Any], argument: np.ndarray, runs_long: bool = False):
        jax.clear_caches()
        began = time.process_time()
        with errors_as_nan():
            self.program = jax.jit(function).lower(1.0, argument).compile(compiler_options("cpu", runs_long))
        self.argument, self.compiling = argument, time.process_time() - began

    def __call__(self, tolerance: float) -> np.ndarray:
        return np.asarray(self.program(tolerance, self.argument))

    def error(self, tolerance: float, exact: np.ndarray) -> float:
        return np.linalg.norm(self(tolerance) - exact) / np.linalg.norm(exact)

    def seconds(self, tolerance: float) -> float:
        return min(timeit.repeat(lambda: self(tolerance), timer=time.process_time, repeat=9, number=1))


def _row(job: str, ours: _Solver, theirs: _Solver, tolerance: float, exact: np.ndarray) -> Row:
    """diffrax gets the loosest tolerance at which it is as accurate."""
    error = ours.error(tolerance, exact)
    for equal in (tolerance * 10 ** np.arange(1, -4, -0.125)).tolist():
        if theirs.error(equal, exact) <= error:
            break
    note = (
        f"errors {error:.1e} and {theirs.error(equal, exact):.1e}; "
        f"compiling takes {ours.compiling:.2g} s and {theirs.compiling:.2g} s"
    )
    return Row(job, ours.seconds(tolerance), theirs.seconds(equal), TARGET, note)


def _by_diffeqsolve(solver, rate, initial, times, setting):
    control = diffrax.PIDController(rtol=setting.tolerance, atol=1e-4 * setting.tolerance)
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: rate(y, t)),
        solver,
        0.0,
        times[-1],
        None,
        jnp.asarray(initial),
        saveat=diffrax.SaveAt(ts=jnp.asarray(times)),
        stepsize_controller=control,
        adjoint=diffrax.ForwardMode(),
        throw=False,
    ).ys


def well_mixed(seed: int) -> list[Row]:
    """The Jacobian of the pathway of ten states: as it is, and with a first kinase so fast that it is stiff."""
    predict, names = own_models.ode(0, seed).experiments[0].predict, list(scipy_models.ode(seed).bounds)

    def jacobian(light: bool, tolerance: jax.Array, x: jax.Array) -> jax.Array:
        setting = jp.Setting(tolerance=tolerance, light=light)
        return jax.jacfwd(lambda x: predict(dict(zip(names, jnp.exp(x), strict=True)), setting))(x)

    cases = {
        "`ode_course`; diffeqsolve with Tsit5": (diffrax.Tsit5(), (0.1, 0.06, 1, 0.5, 2, 0.03), True),
        "`ode_course`, stiff; diffeqsolve with Kvaerno5": (
            diffrax.Kvaerno5(),
            (0.1, 0.06, 1e4, 5e3, 2, 0.03),
            False,
        ),
    }
    rows = []
    for title, (solver, rates, light) in cases.items():
        ours = _Solver(partial(jacobian, light), np.log(rates))
        with mock.patch.object(jp, "ode_course", partial(_by_diffeqsolve, solver)):
            theirs = _Solver(partial(jacobian, light), np.log(rates))
        rows.append(_row(f"A Jacobian by {title}", ours, theirs, 1e-5, ours(1e-11)))
    return rows


def _span_by_diffrax(derivative, levels, rates, length, first_step, tolerance):
    """What `dynamics.solve_span` does, with the same measure of the error."""
    dtype = levels.dtype
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(derivative),
        diffrax.Bosh3() if dtype == jnp.float32 else diffrax.Tsit5(),
        jnp.zeros((), dtype),
        length.astype(dtype),
        first_step.astype(dtype),
        levels,
        rates,
        stepsize_controller=diffrax.PIDController(
            rtol=tolerance.astype(dtype), atol=(tolerance * rates.floor).astype(dtype)
        ),
        adjoint=diffrax.ForwardMode(),
        throw=False,
    )
    return solution.ys[0], (length / jnp.maximum(solution.stats["num_accepted_steps"], 1) + 1e-3).astype(float)


def circuits(seed: int) -> list[Row]:
    """The six-gene circuit: the value and the Jacobian by Tsit5, and a strategy's population by Bosh3."""
    problem = six_genes()
    term, layout = problem.terms[0], problem.layout
    points = latin_hypercube(layout, 64, seed)

    def prediction(dtype: type, tolerance: jax.Array, x: jax.Array) -> jax.Array:
        setting = jp.Setting(inputs=term.setting.inputs, tolerance=tolerance, dtype=dtype)
        return term.predict(term.parameters(layout.coordinates.natural(x)), setting)

    def values(tolerance: jax.Array, xs: jax.Array) -> jax.Array:
        return jax.lax.map(partial(prediction, np.float64, tolerance), xs)

    def population(tolerance: jax.Array, xs: jax.Array) -> jax.Array:
        return jax.lax.map(partial(prediction, np.float32, tolerance), xs, batch_size=8)

    def jacobians(tolerance: jax.Array, xs: jax.Array) -> jax.Array:
        return jax.lax.map(jax.jacfwd(partial(prediction, np.float64, tolerance)), xs)

    def compared(function: Callable[..., Any], xs: np.ndarray) -> tuple[_Solver, _Solver]:
        ours = _Solver(function, xs, runs_long=True)
        with mock.patch.object(dynamics, "solve_span", _span_by_diffrax):
            return ours, _Solver(function, xs, runs_long=True)

    plain, slopes, rough = (
        compared(values, points),
        compared(jacobians, points[:4]),
        compared(population, points),
    )
    exact = plain[0](1e-10)
    return [
        _row("64 six-gene values; diffrax's Tsit5", *plain, 1e-5, exact),
        _row("4 six-gene Jacobians; diffrax's Tsit5", *slopes, 1e-5, slopes[0](1e-10)),
        _row("A population of 64 in float32; diffrax's Bosh3", *rough, 1e-3, exact),
    ]
