"""How well the invasion model recovers D and r when every frame is noisy, and how often its intervals hold.

python -m benchmarks.invasion_recovery [--repeats 20] [CASE ...]

The data come from SciPy and NumPy, on other grids than the fit's.
"""

import argparse
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.special import expit

import jaxpde as jp
from tests.support.invasions import movie, profiles

D, R, K = 600.0, 0.07, 1500.0  # in µm and hours
TIMES, LENGTH = np.arange(0.0, 61, 12), 2000.0
BINS = np.arange(12.5, LENGTH, 25)
FIRST = {
    "scratch": lambda x: 0.5 * K * expit((np.abs(x - 1000) - 400) / 20),
    "wave": lambda x: K * expit((500 - x) / 100),
    "bell": lambda x: 0.6 * K * np.exp(-((x / 300) ** 2)),
    "faint": lambda x: K * (0.01 + 0.5 * expit((np.abs(x - 1000) - 400) / 20)),
    "sparse": lambda x: K * (0.03 + 0.5 * expit((600 - x) / 30)),
}


@cache
def solved(first, **options):
    return profiles(FIRST[first], LENGTH, TIMES, D, R, K, **options)


@cache
def colony():
    return movie(lambda y, x: 0.7 * K * (np.hypot(y - 800, x - 750) < 300), 48, 1600 / 48, TIMES, D, R, K)


def normal(first, sd=0.04, background=0.0, positions=BINS, symmetry=None, **options):
    def draw(random):
        clean = solved(first, **options)(positions)
        values = clean + K * (background + sd * random.standard_normal(clean.shape))
        return jp.InvasionData(values, positions, TIMES, symmetry=symmetry)

    return draw


def counts(random):
    return jp.InvasionData(random.poisson(solved("scratch")(BINS) / 25) * 25.0, BINS, TIMES)


def frames(sd, background=0.0, blur=0.0):
    def draw(random):
        noise = ndimage.gaussian_filter(random.standard_normal(colony().shape), (0, blur, blur))
        values = colony() + K * (background + sd * noise / noise.std())
        return jp.InvasionData(jp.Image(values, 1600 / 48), time=TIMES, time_unit="h")

    return draw


CASES = {
    "scratch": (normal("scratch"), "fisher"),
    "wells": (lambda random: [normal("scratch")(random) for _ in range(3)], "fisher"),
    "counts": (counts, "fisher"),
    "wave": (normal("wave"), "fisher"),
    "background": (normal("scratch", background=0.2), "fisher"),
    "sparse": (normal("sparse"), "fisher"),
    "faint": (normal("faint"), "fisher"),
    "uneven": (normal("scratch", positions=np.random.default_rng(0).uniform(0, LENGTH, 80)), "fisher"),
    "spheroid": (normal("bell", symmetry="spherical", dimensions=3), "fisher"),
    "porous": (normal("scratch", sd=0.02, m=1.0), "porous"),
    "richards": (normal("scratch", sd=0.02, gamma=2.0), "richards"),
    "movie": (frames(0.15, background=0.3), "fisher"),
    "grainy": (frames(0.08, blur=1.0), "fisher"),
}


def study(case, repeats):
    draw, equation = CASES[case]
    errors, widths, trusted = [], [], []
    for seed in range(repeats):
        problem = jp.invasion_problem(draw(np.random.default_rng(seed)), equation=equation)
        result = jp.fit(problem, starts=2, progress=False)
        values, own = result.parameters, result.standard_errors()
        errors.append([np.log(values["D"] / D), np.log(values["r"] / R)])
        widths.append([own[name] / values[name] for name in "Dr"])
        trusted.append(result.trusted)
    columns = np.mean(errors, 0), np.std(errors, 0), np.median(widths, 0)
    cells = [f"{one:+.1%}, {other:+.1%}" for one, other in columns[:1]]
    cells += [f"{one:.1%}, {other:.1%}" for one, other in columns[1:]]
    held = np.mean(np.abs(errors) < 2 * np.array(widths), 0)
    print(
        f"| {case} | {' | '.join(cells)} | {held[0]:.0%}, {held[1]:.0%} | {np.mean(trusted):.0%} |", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    print("| Data | Bias of D, r | Scatter | Standard error | Within two of those | Trusted |")
    print("|---" * 6 + "|")
    for case in arguments.cases:
        study(case, arguments.repeats)
