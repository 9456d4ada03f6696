"""The steppers for reaction–diffusion systems, beside the fastest of diffrax's solvers at equal accuracy.

Both get the same rate. diffrax's implicit solvers form dense Jacobians, so on a plane only explicit ones run.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

import jaxpde as jp
from benchmarks.common import timed
from benchmarks.peers import scipy_models
from benchmarks.speed.row import Row

TOLERANCE = 1e-5


def beside_diffrax(seed: int) -> list[Row]:
    scratch = jp.ReactionDiffusion(600.0, reaction=lambda u, x, t: 0.06 * u * (1 - u / 1700))
    noise = 0.05 * np.random.default_rng(seed).normal(size=(2, 48, 48))
    uncaged = {"calcium": scipy_models.UNCAGED, "dye": scipy_models.DYE}
    patch = {"calcium": np.outer(*[scipy_models.UNCAGED[::6]] * 2) / 30, "dye": scipy_models.DYE}
    return [
        _race("ROCK4, Fisher–KPP on 100 cells", scratch, scipy_models.SCRATCHES[1], jp.Grid((100,), 20), 48),
        _race(
            "ROCK4, a Turing system on 48²",
            _turing(),
            {"a": 1 + noise[0], "b": 0.9 + noise[1]},
            jp.Grid((48, 48), 0.2),
            5,
        ),
        _race(
            "RODAS by bands, fast binding on 100 cells", _binding(1e3), uncaged, jp.Grid((100,)), 2, "Kvaerno5"
        ),
        _race("RODAS by multigrid, fast binding on 17²", _binding(1e4), patch, jp.Grid((17, 17), 6), 2),
    ]


def _turing() -> jp.ReactionDiffusion:
    def reaction(u, x, t):
        made = u["a"] ** 2 * u["b"]
        return {"a": 0.1 - u["a"] + made, "b": 0.9 - made}

    return jp.ReactionDiffusion({"a": 1.0, "b": 20.0}, reaction=reaction)


def _binding(k_on: float) -> jp.ReactionDiffusion:
    def reaction(u, x, t):
        binding = k_on * (u["calcium"] * u["dye"] - 2 * u["bound"])
        return {"calcium": -binding, "dye": -binding, "bound": binding}

    return jp.ReactionDiffusion({"calcium": 220, "dye": 30, "bound": 30}, {"calcium": 8}, reaction=reaction)


def _race(job: str, pde: jp.ReactionDiffusion, initial, grid: jp.Grid, end: float, *implicit: str) -> Row:
    import diffrax
    import jax

    from jaxpde.numerics.finite_volumes import Discretisation

    cells = Discretisation(pde, jp.Setting(grid))
    system, first = cells.system(), cells.states("the initial state", initial)

    time_course = jp.time_course  # its first use imports modules, which would void the first trace

    @jax.jit
    def ours(tolerance):
        states = time_course(pde, initial, [end], jp.Setting(grid, tolerance=tolerance))
        return jax.numpy.concatenate(jax.tree.leaves(states))

    def theirs(name: str, tolerance):
        control = diffrax.PIDController(tolerance, 0.1 * tolerance * first.max(), pcoeff=0.4, icoeff=0.3)
        term = diffrax.ODETerm(lambda t, u, _: system.rate(t, u))
        solver, adjoint = getattr(diffrax, name)(), diffrax.ForwardMode()
        return diffrax.diffeqsolve(
            term, solver, 0, end, None, first, stepsize_controller=control, max_steps=None, adjoint=adjoint
        ).ys[0]

    exact = np.asarray(ours(1e-8))

    def run(solve: Callable, tolerance: float) -> tuple[float, float]:
        """The seconds and the error."""
        states, seconds = timed(lambda: np.asarray(solve(tolerance)))
        if seconds < 0.1:
            _, seconds = timed(lambda: np.asarray(solve(tolerance)), repeats=9)
        return seconds, np.abs(states - exact).max() / np.abs(exact).max()

    def at_equal_error(name: str) -> tuple[float, float]:
        solve = jax.jit(partial(theirs, name)).lower(TOLERANCE).compile()
        for tolerance in (3e-5, 3e-6, 3e-7):
            seconds, their_error = run(solve, tolerance)
            # An error that is far below the tolerance need not be matched.
            if their_error <= max(error, TOLERANCE):
                break
        return seconds, their_error

    seconds, error = run(ours, TOLERANCE)
    peers = {name: at_equal_error(name) for name in ("Bosh3", "Tsit5", *implicit)}
    best = min(peers, key=peers.get)
    return Row(f"{job}; {best}", seconds, peers[best][0], 1.5, f"errors {error:.1e} and {peers[best][1]:.1e}")
