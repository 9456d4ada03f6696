"""The asymmetry that cortical flow makes, as both schemes are refined."""

from argparse import ArgumentParser
from pathlib import Path

import jax

import jaxpde as jp
from benchmarks.published.table import print_header, print_row
from tests.support.published import cortical_flow as flow


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--cells", nargs="+", type=int, default=[100, 400, 1600], help="multiples of 10")


def run(data: Path, cells: list[int]) -> None:
    solve = jax.jit(flow.predict)
    settings = [jp.Setting(jp.Grid((count,), flow.LENGTH / count), tolerance=1e-7) for count in cells]
    refined = [f"{who} on {count}" for who in ("Their scheme", "jaxpde") for count in cells]
    print_header("D", "k", "Theirs", "jaxpde, checked", "Difference", *refined)
    for p, theirs in flow.their_asymmetries(data):
        ours = flow.asymmetry(flow.checked_profile(p))
        profiles = [flow.by_their_scheme(p, count) for count in cells] + [solve(p, own) for own in settings]
        values = (f"{flow.asymmetry(profile):.6f}" for profile in profiles)
        print_row(p["D"], p["k"], f"{theirs:.6f}", f"{ours:.6f}", f"{ours / theirs - 1:+.2%}", *values)
