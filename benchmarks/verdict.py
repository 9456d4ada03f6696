"""How often the verdict trusts fits of a right model, and fits whose answer is far from the truth."""

import argparse
from collections import Counter
from typing import NamedTuple

import numpy as np

import jaxpde as jp
from jaxpde.runtime.cache import keep_compiled_programs
from tests.support.pairings import FIRST, SECOND, THIRD

SETS = {"first": FIRST, "second": SECOND, "third": THIRD}


class Outcome(NamedTuple):
    """An answer `is_off` if it lies more than four standard errors and 20% from the truth."""

    is_trusted: bool
    is_off: bool
    ratio: float
    inflation: float
    doubts: list[str]


def study(make, seed: int, starts: int) -> Outcome:
    problem, truth = make(np.random.default_rng(seed))
    ((name, true),) = truth.items()
    result = jp.fit(problem, starts=starts, refine=False, progress=False)
    found, summary = result.parameters[name], result.summary()
    is_off = abs(found - true) > max(4 * result.standard_errors()[name], 0.2 * true)
    doubts = [each["code"] for each in summary["findings"] if each["severity"] == "doubt"]
    return Outcome(summary["trusted"], bool(is_off), found / true, summary["dependence"]["inflation"], doubts)


def row(name: str, outcomes: list[Outcome]) -> str:
    trusted, off, ratios, inflations, doubts = zip(*outcomes, strict=True)
    tally = Counter(code for each in doubts for code in each)
    codes = ", ".join(f"{code} {count}" for code, count in tally.items())
    counts = f"{sum(trusted):7} {sum(off):4} {np.logical_and(trusted, off).sum():5}"
    return f"  {name:46} {counts} {np.median(ratios):6.2f} {np.median(inflations):9.1f}  {codes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--starts", type=int, default=3)
    options = parser.parse_args()
    keep_compiled_programs()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for chosen in options.sets:
        found: dict[str, list[Outcome]] = {"right": [], "wrong": []}
        for kind, pairings in SETS[chosen].items():
            print(f"{f'{chosen}, {kind}':48} trusted  off  both  ratio inflation  doubts")
            for name, make in pairings.items():
                outcomes = [study(make, seed, options.starts) for seed in seeds]
                found[kind] += outcomes
                print(row(name, outcomes), flush=True)
        off = [each for each in found["right"] + found["wrong"] if each.is_off]
        for label, group in [("right models", found["right"]), ("wrong models", found["wrong"]), ("off", off)]:
            print(f"Trusted, {label}: {sum(each.is_trusted for each in group)} of {len(group)}")


if __name__ == "__main__":
    main()
