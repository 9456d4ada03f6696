"""The asymmetry that cortical flow makes, as both schemes are refined."""

from argparse import ArgumentParser
from pathlib import Path

import jax

import jaxpde as jp
from benchmarks.published.table import print_header, print_row
from tests.support.published import cortical_flow as flow

CELLS = (100, 400, 1600)


def add_options(parser: ArgumentParser) -> None:
    """It has none."""


def run(data: Path) -> None:
    solve = jax.jit(flow.predict)
    finest = jp.Setting(jp.Grid((CELLS[-1],), flow.LENGTH / CELLS[-1]), tolerance=1e-7)
    refined = (f"Their scheme on {count}" for count in CELLS)
    print_header("D", "k", "Theirs", "jaxpde", "Difference", *refined, "Its limit", f"jaxpde on {CELLS[-1]}")
    for p, theirs in flow.their_asymmetries(data):
        ours = flow.asymmetry(flow.checked_profile(p))
        values = [flow.asymmetry(flow.by_their_scheme(p, count)) for count in CELLS]
        values += [flow.limit_of_their_scheme(*values[-2:]), flow.asymmetry(solve(p, finest))]
        compared = f"{theirs:.6f}", f"{ours:.6f}", f"{ours / theirs - 1:+.2%}"
        print_row(p["D"], p["k"], *compared, *(f"{value:.6f}" for value in values))
