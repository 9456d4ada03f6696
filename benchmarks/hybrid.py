"""The hybrid search beside a multistart that is given the same time."""

import argparse

import jax.numpy as jnp
import numpy as np

import jaxpde as jp
from benchmarks.common import machine, six_genes


def rastrigin(size: int = 10) -> jp.Problem:
    """Σ x² + 10·(1 − cos 2πx) as least squares, moved off the centre. Every other optimum is above 0.99."""
    shift = np.random.default_rng(0).uniform(-2, 2, size)

    def residuals(p, _):
        return jnp.append(p["x"] - shift, np.sqrt(20) * jnp.sin(jnp.pi * (p["x"] - shift)))

    experiment = jp.Experiment(residuals, np.zeros(2 * size), noise=jp.LeastSquares())
    return jp.Problem({"x": jp.Parameter(-5.12, 5.12, shape=size)}, [experiment])


def compare(name: str, problem: jp.Problem, goal: float, runs: int, trial_starts: int) -> None:
    def fit(**options):
        result = jp.fit(problem, progress=False, **options)
        return np.array([run.loss for run in result.runs]), result.seconds.total - result.seconds.compile

    losses, seconds = fit(method="hybrid", starts=runs)
    print(f"{name}: hybrid {np.sum(losses <= goal)} of {runs}, median {np.median(losses):.6g}, {seconds:.0f} s")
    starts, trial_seconds = fit(starts=trial_starts, seed=1)
    each = max(1, round(seconds / runs / (trial_seconds / trial_starts)))
    if (more := each * runs - trial_starts) > 0:
        starts = np.append(starts, fit(starts=more, seed=2)[0])
    best = starts[: each * runs].reshape(runs, each).min(axis=1)
    print(f"  {each} starts a run: {np.sum(best <= goal)} of {runs}, median {np.median(best):.6g}")
    print(f"  single starts: {np.sum(starts <= goal)} of {len(starts)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    print(machine())
    compare("Rastrigin", rastrigin(), 0.5, runs, 2000)
    problem = six_genes()
    compare("six genes, RMS ≤ 12", problem, 12**2 * problem.n_data, runs, runs)


if __name__ == "__main__":
    main()
