"""The general solvers beside SuperLU, pyamg and py-pde."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import ndimage, sparse

import jaxpde as jp
from benchmarks.common import timed
from benchmarks.speed.row import Row
from tests.support.sparse_laplacian import no_flux_laplacian, symmetric_lu


def on_a_sponge(cells: int, seed: int = 0) -> jp.Setting:
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(128, 128)), 4)
    grid = jp.Grid((cells, cells), 1 / cells)
    y, x = map(np.asarray, grid.centres())
    inputs = {"domain": ndimage.zoom(pattern, cells / 128) > -0.03, "source": np.hypot(y - 0.5, x - 0.4) < 0.1}
    return jp.Setting(grid, inputs, tolerance=1e-7)


def secretion(setting: jp.Setting, diffusion: float = 0.1) -> jp.ReactionDiffusion:
    return jp.ReactionDiffusion(diffusion, 1.0, setting.inputs["source"], domain=setting.inputs["domain"])


def steady_state(seed: int) -> list[Row]:
    import jax
    import pyamg

    setting = on_a_sponge(1024, seed)
    solve = jax.jit(lambda setting: jp.steady_state(secretion(setting), setting))
    field, ours = timed(lambda: np.asarray(solve(setting)), repeats=3)
    inside = setting.inputs["domain"].ravel() > 0
    links = no_flux_laplacian(setting.grid.shape, setting.grid.spacing)[inside][:, inside]
    matrix = (sparse.diags(1 + 0.1 * np.ravel(links.sum(axis=1))) - 0.1 * links).tocsr()
    source = setting.inputs["source"].ravel()[inside]
    exact, direct = timed(lambda: symmetric_lu(matrix).solve(source))

    def error(values: np.ndarray) -> float:
        return np.abs(values - exact).max() / exact.max()

    peers = {"SuperLU": direct}
    for build in (pyamg.ruge_stuben_solver, pyamg.smoothed_aggregation_solver):
        # At the loosest tolerance that is accurate to the one that jaxpde was given.
        for tolerance in 10.0 ** -np.arange(3, 11):
            values, seconds = timed(lambda b=build, t=tolerance: b(matrix).solve(source, tol=t, accel="cg"))
            if error(values) < setting.tolerance:
                peers[f"pyamg's {build.__name__}"] = seconds
                break
    name = min(peers, key=peers.get)
    note = f"error {error(field.ravel()[inside]):.0e}; " + ", ".join(
        f"{key} {own:.2g} s" for key, own in peers.items()
    )
    return [Row(f"A steady state on a mask of 1024²; {name}", ours, peers[name], 2, note)]


def turing(seed: int) -> list[Row]:
    import jax
    import pde

    initial = np.array([1.0, 0.9])[:, None, None] + 0.05 * np.random.default_rng(seed).normal(
        size=(2, 256, 256)
    )

    def reaction(u, x, t):
        made = u["a"] ** 2 * u["b"]
        return {"a": 0.1 - u["a"] + made, "b": 0.9 - made}

    system = jp.ReactionDiffusion({"a": 1.0, "b": 20.0}, reaction=reaction)
    solve = jax.jit(lambda u, setting: jp.time_course(system, {"a": u[0], "b": u[1]}, [20.0], setting)["a"][0])

    def ours(tolerance: float, light: bool) -> np.ndarray:
        setting = jp.Setting(jp.Grid((256, 256), 0.2), tolerance=tolerance, light=light)
        return np.asarray(solve(initial, setting))

    exact = ours(1e-7, light=True)
    ours(1e-3, light=False)  # compiles
    grid = pde.CartesianGrid([(0, 51.2)] * 2, 256)
    fields = pde.FieldCollection([pde.ScalarField(grid, field) for field in initial])
    peer = pde.PDE({"a": "laplace(a) + 0.1 - a + a**2 * b", "b": "20 * laplace(b) + 0.9 - a**2 * b"})
    # Euler's method at its limit of stability is py-pde's fastest here.
    step = pde.solvers.EulerSolver(peer, backend="numba").make_stepper(fields, dt=4.9e-4)
    step(fields.copy(), 0, 0.01)
    _, peer_seconds = timed(lambda: step(fields, 0, 20))
    error = np.abs(fields.data[0] - exact).max()
    rows = []
    for use, light in {"as in a fit": True, "called directly": False}.items():
        for tolerance in (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6):
            state, seconds = timed(partial(ours, tolerance, light))
            if (own := np.abs(state - exact).max()) <= error:
                break
        note = f"errors {own:.1e} and {error:.1e}"
        rows.append(Row(f"A stiff Turing system on 256², {use}; py-pde", seconds, peer_seconds, 2, note))
    return rows
