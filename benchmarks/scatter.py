"""How often the 95% interval of a shared decay length holds the population's, when the specimens differ."""

import argparse
import itertools

import numpy as np

import jaxpde as jp
from benchmarks.common import on_every_core
from benchmarks.coverage import holds

LENGTH = 100.0


def study(specimens: int, spread: float, seed: int) -> list[bool]:
    """Each specimen has 60 points with 5% noise, which fix its own length to about 1.5%."""
    random, x = np.random.default_rng([specimens, seed]), np.linspace(0, 490, 60)
    lengths = LENGTH * np.exp(random.normal(0, spread, (specimens, 1)))
    profiles = (1500 * np.exp(-x / lengths) + 50) * np.exp(random.normal(0, 0.05, (specimens, x.size)))
    problem = jp.gradient_problem([jp.GradientData(each, x) for each in profiles], noise=jp.LogNormal())
    result = jp.fit(problem, starts=2, refine=False, progress=False)
    found = jp.profile(result, "decay_length", progress=False)
    held = [holds(found.intervals(adjust=adjust), {"decay_length": LENGTH})[0] for adjust in (True, False)]
    return [*held, result.uncertainty.scatter is not None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=200)
    parser.add_argument("--specimens", type=int, nargs="+", default=[3, 8])
    parser.add_argument("--spreads", type=float, nargs="+", default=[0, 0.02, 0.2], help="of the logarithm")
    options = parser.parse_args()
    for specimens, spread in itertools.product(options.specimens, options.spreads):
        found = on_every_core(study, [(specimens, spread, seed) for seed in range(options.groups)])
        default, textbook, widened = np.mean(found, axis=0)
        print(
            f"{specimens} specimens, spread {spread:.0%}: default {default:.1%}, textbook {textbook:.1%}, "
            f"widened {widened:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
