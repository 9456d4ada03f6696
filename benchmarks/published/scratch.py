"""Three models on six scratch assays, beside SciPy."""

import itertools
from argparse import ArgumentParser
from pathlib import Path

import jaxpde as jp
from benchmarks.peers import scipy_scratch
from benchmarks.published.table import checked_grid, print_header, print_row, with_cpu_seconds
from jaxpde.optimize.starts import latin_hypercube
from tests.support.published.scratch import (
    BOUNDS,
    SEEDED,
    THEIR_ERRORS,
    problem,
    read_profiles,
    their_parameters,
)

# The errors that SciPy's local search reaches from the authors' parameters.
REFITS = {
    "porous": (681.35, 540.52, 418.49, 533.28, 673.85, 925.52),
    "delayed": (538.78, 251.35, 242.98, 244.10, 265.61, 347.65),
}
_FINE_NODES = 1153  # each measured position is one of them


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", choices=BOUNDS, default=list(BOUNDS))
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--peer-starts", type=int, default=5, help="of these, how many SciPy is timed on")
    parser.add_argument("--seed", type=int, default=0)


def run(data: Path, models: list[str], starts: int, peer_starts: int, seed: int) -> None:
    # The fits come first, so that they find nothing compiled.
    _print_fits(data, models, starts, min(peer_starts, starts), seed)
    _print_errors(data, models)


def _fit(model: str, profiles, starts: int, seed: int) -> "jp.FitResult":
    return jp.fit(problem(model, profiles), starts=starts, seed=seed, progress=False)


def _print_fits(data: Path, models: list[str], starts: int, peer_starts: int, seed: int) -> None:
    titles = "Their error", "Local refit", "jaxpde", "Starts at it", "Cells", "CPU s"
    print_header("Model", "Seeded", *titles, "jaxpde's fit on their nodes", "SciPy's fit", "CPU s")
    ours = theirs = 0.0
    for model, (place, seeded) in itertools.product(models, enumerate(SEEDED)):
        profiles = read_profiles(data, seeded)
        result, seconds = with_cpu_seconds(_fit, model, profiles, starts, seed)
        points = latin_hypercube(result.problem.layout, peer_starts, seed)
        ends, spent = zip(
            *(with_cpu_seconds(scipy_scratch.fit, model, profiles, x) for x in points), strict=True
        )
        scaled = sum(spent) * starts / peer_starts
        ours, theirs = ours + seconds, theirs + scaled
        print_row(
            model,
            seeded,
            f"{THEIR_ERRORS[model][place]:.2f}",
            f"{REFITS[model][place]:.2f}" if model in REFITS else "",
            f"{result.objective / profiles.size:.2f}",
            result.starts_at_best,
            checked_grid(result),
            f"{seconds:.1f}",
            f"{scipy_scratch.error(result.parameters, profiles):.2f}",
            f"{min(scipy_scratch.error(end, profiles) for end in ends):.2f}",
            f"{scaled:.1f}",
        )
    print(
        f"\nWith {starts} starts each, jaxpde took {ours:.1f} CPU s with its compiling, and SciPy {theirs:.1f} "
        f"(timed on {peer_starts} of the starts). That is {theirs / ours:.1f} times as long; the target is 5."
    )


def _print_errors(data: Path, models: list[str]) -> None:
    titles = "Their error", "jaxpde at their values", "Difference", f"Their scheme on {_FINE_NODES} nodes"
    print_header("Model", "Seeded", *titles)
    for model in models:
        for seeded, theirs in zip(SEEDED, THEIR_ERRORS[model], strict=True):
            profiles, values = read_profiles(data, seeded), their_parameters(data, model, seeded)
            ours = jp.score(problem(model, profiles), values)["objective"] / profiles.size
            refined = scipy_scratch.error(values, profiles, _FINE_NODES)
            print_row(
                model, seeded, f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs - 1:+.2%}", f"{refined:.2f}"
            )
