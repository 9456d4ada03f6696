"""Four models on two movies of expanding tissues, with profiles."""

import itertools
from argparse import ArgumentParser
from pathlib import Path

import jaxpde as jp
from benchmarks.published.table import checked_grid, print_header, print_row, with_cpu_seconds
from tests.support.published.tissues import EXPONENTS, THEIR_VALUES, problem, read_movie

MOVIES = ("xy2", "xy4")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", choices=EXPONENTS, default=list(EXPONENTS))
    parser.add_argument("--movies", nargs="+", choices=MOVIES, default=MOVIES, help="a disc and a triangle")
    parser.add_argument("--starts", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-profiles", dest="profiles", action="store_false")


def run(data: Path, models: list[str], movies: list[str], starts: int, seed: int, profiles: bool) -> None:
    titles = "Theirs", "jaxpde", "95% interval", "Textbook interval", "Notes"
    print_header("Movie", "Model", "Parameter", *titles)
    for model, movie in itertools.product(models, movies):
        fitted = problem(model, read_movie(data, movie))
        result, seconds = with_cpu_seconds(jp.fit, fitted, starts=starts, seed=seed, progress=False)
        notes = f"{result.starts_at_best} of {starts} starts at the best; {checked_grid(result)}"
        notes += f"; the fit took {seconds:.0f} CPU s"
        adjusted, textbook = {}, {}
        if profiles:
            # Beyond its bound, the triangle's gamma runs off into the hundreds, where a solve takes a minute.
            names = list(fitted.declared)
            found, seconds = with_cpu_seconds(jp.profile, result, names, lift_bounds=False, progress=False)
            result, adjusted, textbook = found.fit, found.intervals(), found.intervals(adjust=False)
            notes += f", and its profiles {seconds:.0f}"
        for name in fitted.declared:
            theirs = THEIR_VALUES.get((movie, model), {}).get(name, "")
            ends = _ends(adjusted.get(name)), _ends(textbook.get(name))
            print_row(movie, model, name, theirs, f"{result.parameters[name]:.5g}", *ends, "")
        print_row(movie, model, "sigma", "", f"{result.parameters['sigma']:.5g}", "", "", notes)


def _ends(interval) -> str:
    if interval is None:
        return ""
    return " to ".join("open" if end is None else f"{end:.4g}" for end in (interval.lower, interval.upper))
