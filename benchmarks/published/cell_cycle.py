"""The cell cycle in expanding tissues: a fit and its posterior."""

from argparse import ArgumentParser
from pathlib import Path

import jaxpde as jp
from benchmarks.published.table import checked_grid, print_header, print_row, with_cpu_seconds
from tests.support.published.cell_cycle import THEIR_MEANS, THEIR_SECONDS, problem, read_phases


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--draws", type=int, default=200, help="of each of four chains")
    parser.add_argument("--seed", type=int, default=0)


def run(data: Path, starts: int, draws: int, seed: int) -> None:
    phases = read_phases(data)
    result, fitting = with_cpu_seconds(
        lambda: jp.fit(problem(phases), starts=starts, seed=seed, progress=False)
    )
    # The authors take the values to be independent.
    samples, sampling = with_cpu_seconds(
        jp.sample, result, draws=draws, seed=seed, adjust=False, progress=False
    )
    statistics = samples.statistics()
    print_header("Parameter", "Their mean", "Best fit", "Mean", "Difference", "SD", "Effective size", "R̂")
    for name, theirs in THEIR_MEANS.items():
        own = statistics[name]
        print_row(
            name,
            theirs,
            f"{result.parameters[name]:.5g}",
            f"{own['mean']:.5g}",
            f"{own['mean'] / theirs - 1:+.1%}",
            f"{own['sd']:.2g}",
            f"{own['ess']:.0f}",
            f"{own['r_hat']:.3f}",
        )
    least = min(own["ess"] for own in statistics.values())
    print(f"\nThe fit took {fitting:.1f} CPU s with compiling.")
    print(f"{result.starts_at_best} of {starts} starts reached it. The grid is {checked_grid(result)}.")
    print(f"An effective size of {least:.0f} took {sampling:.1f} CPU s. Their chain took {THEIR_SECONDS:,} s.")
