"""Figure 4 of Hross et al.: intervals from whole images, and from the mean intensity by distance."""

import argparse
from pathlib import Path

import numpy as np

import jaxpde as jp
from benchmarks.common import on_every_core
from jaxpde.report.figures import colour, panels

SETUPS = {
    "1D, unweighted": {"dimensions": 1, "weighted": False},
    "1D, weighted": {"dimensions": 1, "weighted": True},
    "2D, unweighted": {"dimensions": 2, "weighted": False},
    "2D, weighted": {"dimensions": 2, "weighted": True},
    "Whole image": None,
}
QUANTITIES = {"D_over_gamma": "D/γ", "kappa": "κ", "S0": "S0", "kappa*S0": "κ·S0"}
KAPPAS = 0.3, 3.0


def intervals(setup: str, kappa: float, seed: int) -> np.ndarray:
    """Each quantity's estimate and the ends of its 95% interval, over the truth. Open ends are NaN."""
    made = jp.artificial_image(
        parameters={"kappa": kappa}, vessels=jp.branching_vessels((512, 512)), spots=0, seed=seed
    )
    if SETUPS[setup] is None:
        problem = jp.ccl21_problem(made.image, made.vessels, noise=jp.LogNormal())
    else:
        problem = jp.ccl21_distance_problem(made.image, made.vessels, **SETUPS[setup])
    found = jp.profile(
        jp.fit(problem, starts=3, refine=False, progress=False), list(QUANTITIES), progress=False
    )
    rows = [[found.curves[label].estimate, *found.intervals()[label][:2]] for label in QUANTITIES]
    # The model gives a pixel's median, and the mean of log-normal noise lies above that.
    sites = 200 * (np.exp(made.parameters["sigma"] ** 2 / 2) if SETUPS[setup] else 1)
    return np.array(rows, float) / np.array([600, kappa, sites, sites * kappa])[:, None]


def cell(rows: np.ndarray) -> str:
    """The median width, open intervals counted as infinite, and how many intervals hold the truth."""
    widths = np.nan_to_num(rows[:, 2] - rows[:, 1], nan=np.inf)
    covering = np.sum(~(rows[:, 1] > 1) & ~(rows[:, 2] < 1))
    return f"{'open' if np.isinf(width := np.median(widths)) else f'{width:.1%}'} ({covering})"


def plot(found: np.ndarray, path: Path) -> None:
    figure, axes = panels(8, columns=4, size=(2.3, 2.0), sharey=True)
    for axis, (row, column) in zip(axes, np.ndindex(2, 4), strict=True):
        own = found[:, row, :, column]
        reach = np.clip(1.15 * np.nanmax(np.abs(np.log(own))), 0.02, np.log(10))
        for setup, rows in enumerate(np.clip(own, *np.exp([-reach, reach]))):
            places = setup + np.linspace(-0.3, 0.3, len(rows))
            ends = np.nan_to_num(rows[:, 1], nan=np.exp(-reach)), np.nan_to_num(rows[:, 2], nan=np.exp(reach))
            axis.hlines(places, *ends, color=colour(setup), linewidth=1)
            axis.plot(rows[:, 0], places, ".", color=colour(setup), markersize=3)
        axis.axvline(1, color="black", linewidth=0.6)
        ticks = [float(f"{tick:.2g}") for tick in np.exp([-0.7 * reach, 0, 0.7 * reach])]
        axis.set(
            xscale="log",
            xlim=np.exp([-reach, reach]),
            title=f"{list(QUANTITIES.values())[column]} at κ = {KAPPAS[row]:g}",
        )
        axis.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axis.set_yticks(range(len(SETUPS)), list(SETUPS))
        axis.minorticks_off()
    axes[0].invert_yaxis()
    figure.supxlabel("Estimates and 95% intervals, over the truth", fontsize="medium")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    cases = [(setup, kappa, seed) for setup in SETUPS for kappa in KAPPAS for seed in range(options.images)]
    found = np.reshape(
        on_every_core(intervals, cases), (len(SETUPS), len(KAPPAS), options.images, len(QUANTITIES), 3)
    )
    print(f"| κ | Data and model | {' | '.join(QUANTITIES.values())} | Median estimates over the truth |")
    for row, kappa in enumerate(KAPPAS):
        for setup, own in zip(SETUPS, found[:, row], strict=True):
            medians = " ".join(f"{each:.3g}" for each in np.median(own[..., 0], axis=0))
            print(f"| {kappa:g} | {setup} | {' | '.join(map(cell, own.swapaxes(0, 1)))} | {medians} |")
    if options.plot:
        plot(found, options.plot)


if __name__ == "__main__":
    main()
