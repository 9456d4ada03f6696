"""The (μ, λ) strategy on the constrained test problems of Runarsson and Yao (2000)."""

import argparse

from tests.support.constrained import PROBLEMS, solve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    for name, problem in PROBLEMS.items():
        costs = solve(problem, population=200, generations=1750, runs=parser.parse_args().runs)
        print(f"{name}: optimum {problem.optimum}, best {costs.min():.9g}, worst {costs.max():.9g}", flush=True)


if __name__ == "__main__":
    main()
