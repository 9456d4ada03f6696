"""Gene circuits beside the same model in numba, on one core."""

import time

import numpy as np

import jaxpde as jp
from benchmarks.common import six_genes, timed
from benchmarks.speed.row import Row

STARTS = 10


def evaluations(seed: int) -> list[Row]:
    """A whole strategy's time for each individual, against the peer's bare solves of its populations."""
    from benchmarks.peers.numba_circuit import NumbaCircuit
    from jaxpde.optimize.evolution.runs import begin, evolve
    from jaxpde.runtime.lanes import Lanes

    problem, populations = six_genes(), []
    for generations in (1, 25, 50, 75, 100):
        first, lanes = begin(problem, jp.Strategy("es", generations=generations), seed, 0, 1e-3), Lanes()
        runs = [first] * lanes.width
        ((*_, state), *_), seconds = timed(
            lambda runs=runs, lanes=lanes: evolve(problem, runs, lanes, lambda *_: None), repeats=2
        )
        populations += list(state.islands.states.population[0])
    ours, peer = seconds / state.evaluations / lanes.width, NumbaCircuit(problem)
    theirs = min(peer.seconds_to_solve(populations, 1e-3) for _ in range(4)) / len(populations)
    return [Row("A six-gene evaluation in a strategy, at 10⁻³; numba", ours, theirs, 1.4)]


def time_to_goal(seed: int) -> list[Row]:
    """The time that all starts spend until they reach the goal or stop, over the number that reach it."""
    six, b6 = six_genes(), jp.read_problem(jp.datasets.fetch("dm_hkgn53_wls_5_003"))
    return [
        _race("Six genes to RMS 12", six, 144 * six.n_data, seed),
        _race("B6 to 108,330", b6, 108_330, seed),
    ]


def _race(name: str, problem: "jp.Problem", goal: float, seed: int) -> Row:
    from benchmarks.peers.numba_circuit import NumbaCircuit
    from jaxpde.optimize.descent import Descent
    from jaxpde.optimize.starts import latin_hypercube
    from jaxpde.runtime.lanes import Lanes

    starts, peer = latin_hypercube(problem.layout, STARTS, seed), NumbaCircuit(problem)
    descent = Descent(problem, jp.BoundedNewton(), Lanes(1))
    descent.lanes.seconds_per_call = 0.0
    peer.residuals(starts[0], 1e-3)

    def descend(start: np.ndarray) -> tuple[np.ndarray, float, float]:
        began, reached = time.perf_counter(), [np.inf]

        def report(done: int, total: int, best: float) -> None:
            reached.extend([time.perf_counter() - began] * bool(best <= goal))

        (end,) = descent.run([descent.method.init(start)], [problem.layout.box], 1e-5, report, -1)
        return end.x, min(reached), time.perf_counter() - began

    def summed(runs: list[tuple[np.ndarray, float, float]]) -> tuple[float, int, float]:
        ends, reached, seconds = map(np.array, zip(*runs, strict=True))
        costs = np.sum(descent.score(list(ends)), axis=1)
        count = int(np.sum(np.isfinite(reached) & (costs <= goal)))
        return np.minimum(reached, seconds).sum() / count if count else np.inf, count, np.nanmin(costs)

    ours = summed([descend(start) for start in starts])
    theirs = [summed([peer.fit(start, goal, tolerance, 200) for start in starts]) for tolerance in (1e-3, 1e-4)]
    seconds, count, _ = min(theirs)
    best = min(run[2] for run in theirs)
    note = f"{ours[1]} and {count} of {STARTS} starts; best costs {ours[2]:,.0f} and {best:,.0f}"
    return Row(f"{name}, from a random start; SciPy on numba", ours[0], seconds, 2, note)
