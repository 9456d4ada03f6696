"""Figure 5 of Hross et al.: direct, filtering and integrated fits of images with more and more spots."""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

import jaxpde as jp
from benchmarks.common import on_every_core
from jaxpde.report.figures import colour, panels

KINDS = {"multiplicative": {}, "additive and blurred": {"kind": "additive", "blur": 2.0}}
METHODS = {
    "direct": jp.LogNormal(),
    "filtering": jp.LogNormal(),
    "mixture": jp.OutlierMixture(),
    "spots": jp.SpotMixture(),
}
NAMES = {"D_over_gamma": "D/γ", "kappa": "κ", "S0": "S0", "background": "b", "sigma": "σ"}


def errors(kind: str, count: int, seed: int, starts: int) -> np.ndarray:
    """The relative errors of one image, as methods × parameters."""
    made, rows = jp.artificial_image(spots=jp.Spots(count, **KINDS[kind]), seed=seed), []
    for method, noise in METHODS.items():
        exclude = jp.find_spots(made.image).mask if method == "filtering" else None
        problem = jp.ccl21_problem(made.image, made.vessels, noise=noise, exclude=exclude)
        found = jp.fit(problem, starts=starts, refine=False, progress=False).parameters
        rows.append([found[name] / made.parameters[name] - 1 for name in NAMES])
    return np.array(rows)


def report(kind: str, counts: list[int], found: np.ndarray) -> None:
    """`found` is counts × images × methods × parameters."""
    print(f"\n{kind}: median |error| (median error) in %, for {', '.join(NAMES.values())}")
    for count, own in zip(counts, 100 * found, strict=True):
        for method, rows in zip(METHODS, own.swapaxes(0, 1), strict=True):
            cells = (f"{np.median(np.abs(each)):6.1f} ({np.median(each):+6.1f})" for each in rows.T)
            print(f"{count:4} {method:10}", *cells)
        for better, worse in ((2, 0), (2, 1), (3, 2), (2, 3)):
            test = stats.ttest_rel(np.abs(own[:, better]), np.abs(own[:, worse]), alternative="less")
            beaten = [name for name, chance in zip(NAMES.values(), test.pvalue, strict=True) if chance < 0.01]
            print(
                f"     {list(METHODS)[better]} beats {list(METHODS)[worse]} at p < 0.01 in: {' '.join(beaten)}"
            )


def plot(counts: list[int], found: np.ndarray, path: Path) -> None:
    figure, axes = panels(8, columns=4, size=(2.3, 2.1), sharex=True)
    for axis, (row, column) in zip(axes, np.ndindex(2, 4), strict=True):
        for index, method in enumerate(METHODS):
            low, middle, high = np.quantile(100 * found[row, :, :, index, column], [0.025, 0.5, 0.975], axis=1)
            axis.fill_between(counts, low, high, color=colour(index), alpha=0.2, linewidth=0)
            axis.plot(counts, middle, color=colour(index), label=method)
        axis.axhline(0, color="black", linewidth=0.6)
        axis.set_ylim(np.clip(axis.get_ylim(), -25, 25))
        axis.set(title=list(NAMES.values())[column] * (row == 0), xlabel="Spots" * row)
        axis.set_ylabel(f"Error in %,\n{list(KINDS)[row]}" * (column == 0))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=30)
    parser.add_argument("--counts", type=int, nargs="+", default=[0, 40, 160, 320, 620])
    parser.add_argument("--starts", type=int, default=8)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    seeds = range(1000, 1000 + options.images)
    # Without spots, the two kinds are the same images.
    cases = [
        (kind if count else "multiplicative", count, seed, options.starts)
        for kind in KINDS
        for count in options.counts
        for seed in seeds
    ]
    distinct = list(dict.fromkeys(cases))
    by_case = dict(zip(distinct, on_every_core(errors, distinct), strict=True))
    found = np.reshape(
        [by_case[case] for case in cases], (len(KINDS), -1, len(seeds), len(METHODS), len(NAMES))
    )
    for kind, own in zip(KINDS, found, strict=True):
        report(kind, options.counts, own)
    if options.plot:
        plot(options.counts, found, options.plot)


if __name__ == "__main__":
    main()
