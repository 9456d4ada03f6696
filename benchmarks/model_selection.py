"""Figure 7 of Hross et al.: telling three models of heparan sulfate apart on nine images."""

import argparse
from pathlib import Path

import numpy as np

import jaxpde as jp
from benchmarks.common import on_every_core
from jaxpde.report.figures import colour, panels

MODELS = "uniform", "vessel-tissue", "per-vessel"
IMAGES = 9


def differences(truth: str, seed: int) -> np.ndarray:
    """Each model's criterion minus the true one's: plain BIC on each image, then overall, then adjusted."""
    random, made = np.random.default_rng(seed), []
    for index in range(IMAGES):
        sites = {
            "uniform": {},
            "vessel-tissue": {"S_tissue": 200, "S_vessel": 220},
            "per-vessel": {"S_tissue": 200, "S_vessel": 220 * random.lognormal(0, 0.1, 3)},
        }[truth]
        made.append(
            jp.artificial_image(
                parameters=sites | {"scale": random.lognormal(0, 0.4)}, seed=seed * IMAGES + index
            )
        )
    data = [each.image for each in made], [each.vessels for each in made]
    problems = {model: jp.ccl21_problem(*data, heparan=model, noise=jp.OutlierMixture()) for model in MODELS}
    found = jp.compare(
        {model: jp.fit(problem, starts=4, refine=False, progress=False) for model, problem in problems.items()}
    )
    tables = [
        *((rows, "bic") for rows in found.per_experiment.values()),
        (found.rows, "bic"),
        (found.rows, "adjusted_bic"),
    ]
    criteria = np.array(
        [[{row["run"]: row[key] for row in rows}[model] for model in MODELS] for rows, key in tables]
    )
    return criteria - criteria[:, [MODELS.index(truth)]]


def plot(found: np.ndarray, path: Path) -> None:
    figure, axes = panels(3, size=(3.0, 2.6), sharey=True)
    for axis, truth, own in zip(axes, MODELS, found, strict=True):
        for index, model in enumerate(MODELS):
            places = np.arange(IMAGES + 1) + 0.2 * (index - 1) + np.zeros((len(own), 1))
            shown = own[:, :-1, index] * (np.nan if model == truth else 1)
            axis.plot(places.ravel(), shown.ravel(), ".", color=colour(index), markersize=4, label=model)
        axis.axhline(10, color="black", linewidth=0.6, linestyle="--")
        axis.set_yscale("symlog", linthresh=10)
        axis.set_xticks(range(IMAGES + 1), [*map(str, range(1, IMAGES + 1)), "all"])
        axis.set(title=f"Truth: {truth}", xlabel="Image")
    axes[0].set_ylabel("BIC above the true model's")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=5)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    cases = [(truth, seed) for truth in MODELS for seed in range(100, 100 + options.sets)]
    found = np.reshape(on_every_core(differences, cases), (3, options.sets, IMAGES + 2, 3))
    print("| Truth | Median plain ΔBIC of each model | Least lead | Median adjusted lead | Images won |")
    for index, (truth, own) in enumerate(zip(MODELS, found, strict=True)):
        leads = np.delete(own, index, axis=-1).min(axis=-1)
        medians = " | ".join(f"{each:,.1f}" for each in np.median(own[:, -2], axis=0))
        print(
            f"| {truth} | {medians} | {leads[:, -2].min():,.1f} | {np.median(leads[:, -1]):,.1f} "
            f"| {np.sum(leads[:, :-2] > 0)} of {leads[:, :-2].size} |"
        )
    if options.plot:
        plot(found, options.plot)


if __name__ == "__main__":
    main()
