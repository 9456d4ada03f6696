"""The hybrid search beside a multistart that is given the same time."""

import argparse

import jax.numpy as jnp
import numpy as np

import jaxpde as jp
from benchmarks.common import machine, six_genes


def rastrigin(size: int = 6) -> jp.Problem:
    """Σ x² + 10·(1 − cos 2πx) as least squares, moved off the centre. Every other optimum is above 0.99."""
    shift = np.random.default_rng(0).uniform(-2, 2, size)

    def residuals(p, _):
        return jnp.append(p["x"] - shift, np.sqrt(20) * jnp.sin(jnp.pi * (p["x"] - shift)))

    experiment = jp.Experiment(residuals, np.zeros(2 * size), noise=jp.LeastSquares())
    return jp.Problem({"x": jp.Parameter(-5.12, 5.12, shape=size)}, [experiment])


def compare(name: str, problem: jp.Problem, method: jp.Strategy, goal: float, runs: int, trials: int) -> None:
    def fit(**options):
        result = jp.fit(problem, progress=False, **options)
        return np.array([run.loss for run in result.runs]), result.seconds.total - result.seconds.compile

    def report(label: str, losses: np.ndarray) -> None:
        print(
            f"  {label}: {np.sum(losses <= goal)} of {len(losses)}, median {np.median(losses):.6g}", flush=True
        )

    print(name)
    losses, seconds = fit(method=method, starts=runs)
    report(f"hybrid, {seconds:.0f} s in all", losses)
    starts, trial_seconds = fit(starts=trials, seed=1)
    each = max(1, round(seconds / runs / (trial_seconds / trials)))
    if (more := each * runs - trials) > 0:
        starts = np.append(starts, fit(starts=more, seed=2)[0])
    report(f"multistart, {each} starts a run", starts[: each * runs].reshape(runs, each).min(axis=1))
    report("single starts", starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    print(machine())
    compare(
        "Rastrigin, the global optimum", rastrigin(), jp.Strategy("hybrid", population=400), 0.5, runs, 2000
    )
    problem = six_genes()
    compare("Six genes, RMS ≤ 12", problem, jp.Strategy("hybrid"), 12**2 * problem.n_data, runs, runs)


if __name__ == "__main__":
    main()
