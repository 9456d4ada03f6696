"""A two-compartment model from an image, by jaxpde and by Spatial Model Editor (`pip install sme`).

    python -m benchmarks.spatial_model_editor

A spot of protein in the cytoplasm spreads, enters the nucleus by saturable import, leaks back and decays.
sme has two simulators. That on pixels takes the staircase for the envelope, which is 29% too long here, so it
also runs with its flux scaled to the true outline's length. That on triangles has a polygon of its own.
Times are CPU seconds on one core.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpde as jp
from benchmarks.common import in_new_process, machine
from benchmarks.peers import with_sme
from jaxpde.runtime.programs import compiler_options

GRID = jp.Grid((128, 128), 0.25)  # µm
TIMES = 10.0 * np.arange(1, 7)  # s
RATES = {"D_cytoplasm": 10.0, "D_nucleus": 5.0, "v_max": 1.0, "half": 0.5, "k_out": 0.2, "decay": 0.01}
AGREEMENT, SPEED_UP = 0.01, 2
TOLERANCE = 1e-3  # of the steps in time, which need only be well within that agreement

States = dict[str, np.ndarray]


class Run(NamedTuple):
    name: str
    states: States
    first_call: float
    again: float


def _cell_radius(angle: np.ndarray) -> np.ndarray:
    return 13 * (1 + 0.1 * np.cos(3 * angle) + 0.06 * np.sin(2 * angle))


def _nucleus_radius(angle: np.ndarray) -> np.ndarray:
    return 5 * (1 + 0.2 * np.cos(2 * angle - 1))


def _image() -> dict[str, np.ndarray]:
    y, x = (np.indices(GRID.shape) + 0.5) * GRID.spacing[0]
    cell = np.hypot(y - 16, x - 16) < _cell_radius(np.arctan2(y - 16, x - 16))
    nucleus = np.hypot(y - 15, x - 18) < _nucleus_radius(np.arctan2(y - 15, x - 18))
    cytoplasm = cell & ~nucleus
    spot = np.exp(-((y - 19) ** 2 + (x - 8) ** 2) / 18)
    return {"cytoplasm": cytoplasm, "nucleus": nucleus, "first": spot * cytoplasm}


def _outline_over_staircase() -> float:
    angles = np.linspace(0, 2 * np.pi, 10_001)
    outline = np.abs(np.diff(_nucleus_radius(angles) * np.exp(1j * angles))).sum()
    return outline / sum(np.diff(_image()["nucleus"], axis=axis).sum() * GRID.spacing[0] for axis in (0, 1))


def shuttle(p: dict[str, Any], setting: jp.Setting) -> Any:
    def net_import(u: Any, x: Any, t: Any) -> Any:
        return p["v_max"] * u["cytoplasmic"] / (p["half"] + u["cytoplasmic"]) - p["k_out"] * u["nuclear"]

    pde = jp.ReactionDiffusion(
        diffusion={"cytoplasmic": p["D_cytoplasm"], "nuclear": p["D_nucleus"]},
        decay={"nuclear": p["decay"]},
        domain={"cytoplasmic": setting.inputs["cytoplasm"], "nuclear": setting.inputs["nucleus"]},
        exchange=[jp.Exchange("cytoplasmic", "nuclear", net_import)],
    )
    # On a coarser grid, inputs are means over whole cells.
    first = setting.inputs["first"] / jnp.maximum(setting.inputs["cytoplasm"], 1e-9)
    u = jp.time_course(pde, {"cytoplasmic": first}, TIMES, setting)
    return {name: jp.resample(u[name], GRID, domain=pde.domain[name]) for name in u}


def _timed(job: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    return job(), time.process_time() - began


def _ours(coarsening: float) -> Run:
    """It is compiled as in a fit, and the result is moved to the pixels."""
    image = _image()
    setting = jp.Setting(GRID, image, tolerance=TOLERANCE, light=True).on(GRID.coarsened(coarsening))
    solve = jax.jit(shuttle, compiler_options=compiler_options("cpu", runs_long=coarsening == 1))
    jax.clear_caches()
    (u, first_call), *later = (_timed(lambda: jax.device_get(solve(RATES, setting))) for _ in range(3))
    states = {"cytoplasmic": u["cytoplasmic"] * image["cytoplasm"], "nuclear": u["nuclear"] * image["nucleus"]}
    return Run(
        f"jaxpde on {setting.cells.shape[0]}² cells", states, first_call, min(seconds for _, seconds in later)
    )


def _theirs(name: str, settings: Any, area: float = 1.0, mesh: tuple[int, int] | None = None) -> Run:
    """Opening the model and making its mesh are not timed. sme compiles its rates anew in each run."""
    image = _image()
    labels = image["cytoplasm"] + 2 * image["nucleus"]
    model = with_sme.opened(labels, GRID.spacing[0], image["first"], RATES | {"area": area}, mesh)
    states, seconds = _timed(partial(with_sme.solved, model, settings, TIMES))
    return Run(name, states, seconds, seconds)


def _difference(states: States, reference: States) -> float:
    """The relative root mean square difference, in the worst frame of the worst species."""
    norms = partial(np.linalg.norm, axis=(1, 2))
    return max((norms(states[name] - exact) / norms(exact)).max() for name, exact in reference.items())


def _runs() -> tuple[list[Run], list[Run]]:
    ours = [_ours(coarsening) for coarsening in (1, 1.5, 2)]
    euler, area = with_sme.by_pixels("RK101", 1), _outline_over_staircase()
    theirs = [
        _theirs("sme on pixels, Euler, true length", euler, area),
        _theirs("sme on pixels, its default steps, true length", with_sme.by_pixels("RK212", 5e-3), area),
        _theirs("sme on pixels, Euler, staircase", euler),
        _theirs("sme on triangles, its default mesh", with_sme.by_elements(10)),
    ]
    for points, triangle, step in ((20, 20, 10), (20, 12, 10), (20, 10, 10), (20, 8, 2)):
        name = f"sme on triangles of {triangle} pixels, {points} corners, steps to {step} s"
        theirs.append(_theirs(name, with_sme.by_elements(step), mesh=(points, triangle)))
    return ours, theirs


def main() -> None:
    print(machine())
    ours, theirs = in_new_process(_runs, cores=1)
    references = {"jaxpde's first": ours[0], "sme's first": theirs[0], "sme's last": theirs[-1]}
    print(f"| Solver | From {' | From '.join(references)} | First call | Again |\n|---|---|---|---|---|---|")
    accurate = []
    for run in ours + theirs:
        gaps = [_difference(run.states, other.states) for other in references.values()]
        cells = [run.name, *(f"{gap:.2%}" for gap in gaps), f"{run.first_call:.2f} s", f"{run.again:.2f} s"]
        print(f"| {' | '.join(cells)} |")
        if run.name.startswith("sme") and min(gaps) <= AGREEMENT:
            accurate.append(run)
    quickest = min(accurate, key=lambda run: run.again)
    print(
        f"\nThe quickest within {AGREEMENT:.0%} of any of those is {quickest.name}. The target is {SPEED_UP}×."
    )
    for run in filter(lambda run: _difference(run.states, theirs[0].states) <= AGREEMENT, ours):
        ratios = quickest.again / run.again, quickest.first_call / run.first_call
        print(f"{run.name}: {ratios[0]:.2f}× as fast once compiled, and {ratios[1]:.2f}× in its first call")


if __name__ == "__main__":
    main()
