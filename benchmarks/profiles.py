"""All profiles of the standard fit beside pyPESTO's on the NumPy objective, then the other analyses' times."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import jaxpde as jp
from benchmarks.common import machine, run_fit, timed
from benchmarks.peers.numpy_ccl21 import NumpyCcl21
from benchmarks.peers.pypesto_profiles import pypesto_intervals


def beside_pypesto(seed: int) -> jp.FitResult:
    made = jp.artificial_image(seed=seed)
    result = jp.fit(jp.ccl21_problem(made.image, made.vessels, noise=jp.OutlierMixture()), progress=False)
    _, cold = timed(lambda: jp.profile(result, adjust=False, progress=False))
    found, warm = timed(lambda: jp.profile(result, adjust=False, progress=False), repeats=2)
    layout, peer = result.problem.layout, NumpyCcl21(made.image.values, made.vessels > 0, border=40)
    theirs, seconds = pypesto_intervals(peer.value_and_gradient, result.x, layout.box.lower, layout.box.upper)
    theirs = np.where(layout.coordinates.is_log[:, None], np.exp(theirs), theirs)
    for (label, interval), ends in zip(found.intervals().items(), theirs, strict=True):
        gap = np.abs(np.subtract(interval[:2], ends)).max() / np.ptp(ends)
        print(f"{label:15}", *(f"{end:11.6g}" for end in (*interval[:2], *ends)), f"{gap:8.2%} of the width")
    print(f"jaxpde {warm:.2f} s (first call {cold:.2f} s), pyPESTO {seconds:.1f} s: ratio {seconds / warm:.1f}")
    return result


def from_the_command_line() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run, cache = Path(scratch, "run"), Path(scratch, "cache")
        print(f"demo ccl21: {run_fit('demo', 'ccl21', out=run, cache=cache)[1]:.1f} s")
        for arguments in (
            ["profile", run, "--quiet"],
            ["sample", run, "--quiet"],
            ["compare", run, run / "summary.json"],
        ):
            command, environment = (
                [sys.executable, "-m", "jaxpde", *map(str, arguments)],
                os.environ | {"JAXPDE_CACHE": str(cache)},
            )
            printed, seconds = timed(
                lambda c=command, e=environment: subprocess.run(
                    c, check=True, capture_output=True, text=True, env=e
                )
            )
            print(f"{printed.stdout}{arguments[0]}: {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    print(machine())
    result = beside_pypesto(parser.parse_args().seed)
    _, seconds = timed(lambda: type(result.uncertainty)(result.problem, result.x, result.best.loss), repeats=3)
    print(f"Standard errors: {seconds:.2f} s")
    from_the_command_line()


if __name__ == "__main__":
    main()
