"""Figure 2 of Fomekong-Nanfack et al. on the real six-gene data, with other methods beside theirs."""

import argparse
import re
from pathlib import Path

import numpy as np

import jaxpde as jp
from benchmarks.common import machine, six_genes


def row(name: str, result: jp.FitResult, cores: int) -> str:
    """The shares of runs at RMS ≤ 12 and ≤ 14 and the median RMS, before and after the local search."""

    def shares(runs: list) -> str:
        rms = np.sqrt([run.loss / result.problem.n_data for run in runs])
        return f"{np.mean(rms <= 12):.0%} | {np.mean(rms <= 14):.0%} | {np.median(rms):.1f}"

    before = shares([each.run for each in result.evolved]) if result.evolved else "| |"
    runs, seconds = len(result.runs), result.seconds.total - result.seconds.compile
    cost = f"{result.evaluations / runs:,.0f} | {seconds * min(cores, runs) / runs:.0f}"
    return f"| {name} | {before} | {shares(result.runs)} | {cost} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2, help="of each setting; the paper has 20")
    parser.add_argument("--evaluations", type=int, default=800_000, help="of each run's strategy")
    parser.add_argument("--simplex", type=int, default=50_000, help="evaluations; the paper has 130,000 steps")
    parser.add_argument("--cores", type=int, default=2, help="to turn wall time into that of one run")
    parser.add_argument("--plot", type=Path, help="a file for the convergence of the reduced search")
    parser.add_argument("--only", default="", help="a pattern that the rows' names must match")
    budget = parser.parse_args()
    print(machine())
    print("| Method | ≤ 12 | ≤ 14 | Median | then ≤ 12 | ≤ 14 | Median | Evaluations | Seconds a run |")
    for search, threshold in (("reduced", -2.5), ("full", None)):
        problem, results = six_genes(threshold), {}

        def strategy(algorithm: str, population: int, begin: str = "box") -> jp.Strategy:
            individuals = population * (4 if algorithm == "islands" else 1)
            generations = budget.evaluations // individuals
            # The paper's 500 generations between migrations would outlast a small budget.
            interval = min(500, max(1, generations // 10))
            return jp.Strategy(
                algorithm,
                population=population,
                generations=generations,
                begin=begin,
                migration_interval=interval,
            )

        with_simplex = {f"λ = {size}": strategy("es", size) for size in (200, 350, 500)}
        with_simplex |= {
            "4 × 125": strategy("islands", 125),
            "CMA-ES, small weights": strategy("cma-es", 64, "starts"),
        }
        for name, method in (with_simplex | {"hybrid": "hybrid", "multistart": "multistart"}).items():
            if not re.search(budget.only, f"{search}, {name}"):
                continue
            options = {"local": "simplex", "iterations": budget.simplex} if name in with_simplex else {}
            results[name] = jp.fit(problem, method=method, starts=budget.runs, progress=False, **options)
            print(row(f"{search}, {name}", results[name], budget.cores), flush=True)
        if budget.plot and threshold and results:
            jp.plot_convergence({name: results[name] for name in with_simplex if name in results}).savefig(
                budget.plot, dpi=110
            )


if __name__ == "__main__":
    main()
