"""How often the default gradient fit's 95% interval holds the truth, on tables of few points."""

import argparse

import numpy as np

import jaxpde as jp
from benchmarks.common import on_every_core
from benchmarks.coverage import holds

LENGTH = 100.0


def table(count: int, outliers: int, seed: int) -> jp.GradientData:
    """Five decay lengths with 5% noise. An outlier is 3 to 6 times too bright or too dark."""
    random = np.random.default_rng([count, seed])
    x = np.linspace(0, 490, count)
    y = (1500 * np.exp(-x / LENGTH) + 50) * np.exp(random.normal(0, 0.05, count))
    factors = random.uniform(3, 6, outliers) ** random.choice([-1, 1], outliers)
    y[random.choice(np.arange(1, count), outliers, replace=False)] *= factors
    return jp.GradientData(y, x)


def study(count: int, outliers: int, seed: int) -> dict[str, float]:
    result = jp.fit(jp.gradient_problem(table(count, outliers, seed)), progress=False)
    miss = abs(result.parameters["decay_length"] - LENGTH)
    intervals = jp.profile(result, "decay_length", progress=False).intervals()
    return {
        "profile": holds(intervals, {"decay_length": LENGTH})[0],
        "± 2 standard errors": miss < 2 * result.standard_errors()["decay_length"],
        "within 10%": miss < 0.1 * LENGTH,
        "outliers found": not result.mixture_fell_back,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--points", type=int, nargs="+", default=[8, 12, 20, 100])
    parser.add_argument("--outliers", type=int, default=0, help="in each table")
    options = parser.parse_args()
    for count in options.points:
        found = on_every_core(study, [(count, options.outliers, seed) for seed in range(options.tables)])
        shares = (f"{key} {np.mean([each[key] for each in found]):.1%}" for key in found[0])
        print(f"{count} points:", ", ".join(shares), flush=True)


if __name__ == "__main__":
    main()
