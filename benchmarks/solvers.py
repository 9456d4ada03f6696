"""Times the general solvers beside SuperLU and py-pde, and counts multigrid's cycles."""

import jax
import numpy as np
import pde
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

import jaxpde as jp
from benchmarks.common import machine, timed
from benchmarks.peers.sparse_laplacian import no_flux_laplacian
from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.krylov import bicgstab
from jaxpde.numerics.multigrid import build_multigrid, cycle


def on_a_sponge(cells: int) -> jp.Setting:
    pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 4)
    grid = jp.Grid((cells, cells), 1 / cells)
    y, x = map(np.asarray, grid.centres())
    inputs = {"domain": ndimage.zoom(pattern, cells / 128) > -0.03, "source": np.hypot(y - 0.5, x - 0.4) < 0.1}
    return jp.Setting(grid, inputs, tolerance=1e-7)


def secretion(setting: jp.Setting) -> jp.ReactionDiffusion:
    return jp.ReactionDiffusion(0.1, 1.0, setting.inputs["source"], domain=setting.inputs["domain"])


@jax.jit
def count_cycles(setting: jp.Setting) -> jax.Array:
    cells = Discretisation(secretion(setting), setting)
    multigrid = build_multigrid(cells.stencil, cells.decay[None], setting.grid.aspect)
    return bicgstab(multigrid.apply, lambda b: cycle(multigrid, b), cells.source, 1e-8)[1]


def steady_state() -> None:
    print(
        "cycles:", *(f"{cells}²: {count_cycles(on_a_sponge(cells))}" for cells in (128, 256, 512, 1024, 2048))
    )
    setting = on_a_sponge(1024)
    solve = jax.jit(lambda setting: jp.steady_state(secretion(setting), setting))
    _, cold = timed(lambda: np.asarray(solve(setting)))
    ours, seconds = timed(lambda: np.asarray(solve(setting)), repeats=2)
    inside = setting.inputs["domain"].ravel() > 0
    links = no_flux_laplacian(setting.grid.shape, setting.grid.spacing)[inside][:, inside]
    matrix = (sparse.diags(1 + 0.1 * np.ravel(links.sum(axis=1))) - 0.1 * links).tocsc()
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    theirs, peer = timed(lambda: splu(matrix, **options).solve(setting.inputs["source"].ravel()[inside]))
    gap = np.abs(ours.ravel()[inside] - theirs).max() / theirs.max()
    print(f"mask of 1024²: jaxpde {seconds:.2f} s ({cold:.1f} s cold), SuperLU {peer:.2f} s, apart {gap:.0e}")


def turing() -> None:
    initial = np.array([1.0, 0.9])[:, None, None] + 0.05 * np.random.default_rng(0).normal(size=(2, 256, 256))

    def reaction(u, x, t):
        made = u["a"] ** 2 * u["b"]
        return {"a": 0.1 - u["a"] + made, "b": 0.9 - made}

    system = jp.ReactionDiffusion({"a": 1.0, "b": 20.0}, reaction=reaction)
    solve = jax.jit(lambda u, setting: jp.time_course(system, {"a": u[0], "b": u[1]}, [20.0], setting)["a"][0])

    def ours(tolerance: float) -> np.ndarray:
        return np.asarray(solve(initial, jp.Setting(jp.Grid((256, 256), 0.2), tolerance=tolerance)))

    exact = ours(1e-7)
    grid = pde.CartesianGrid([(0, 51.2)] * 2, 256)
    fields = pde.FieldCollection([pde.ScalarField(grid, field) for field in initial])
    peer = pde.PDE({"a": "laplace(a) + 0.1 - a + a**2 * b", "b": "20 * laplace(b) + 0.9 - a**2 * b"})
    # Euler's method at its limit of stability is py-pde's fastest here.
    step = pde.solvers.EulerSolver(peer, backend="numba").make_stepper(fields, dt=4.9e-4)
    step(fields.copy(), 0, 0.01)
    _, peer_seconds = timed(lambda: step(fields, 0, 20))
    print(f"Turing, 256²: py-pde {peer_seconds:.1f} s, error {np.abs(fields.data[0] - exact).max():.0e}")
    for tolerance in (1e-4, 1e-5):
        state, seconds = timed(lambda tolerance=tolerance: ours(tolerance))
        print(f"  jaxpde at {tolerance:g}: {seconds:.1f} s, error {np.abs(state - exact).max():.0e}")


if __name__ == "__main__":
    print(machine())
    steady_state()
    turing()
