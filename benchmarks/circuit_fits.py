"""Fits the six-gene problem and the benchmark B6 from the command line."""

import argparse
import tempfile
from pathlib import Path

import jaxpde as jp
from benchmarks.common import machine, run_fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for seed in parser.parse_args().seeds:
            summary, (seconds, *_) = run_fit(
                "demo", "gap-genes", "--starts", 10, "--seed", seed, out=Path(scratch, str(seed))
            )
            errors = sorted(start.get("rms", float("inf")) for start in summary["starts"])
            print(
                f"six genes, seed {seed}, {seconds:.0f} s: RMS", *(f"{rms:.2f}" for rms in errors), flush=True
            )
        summary, (seconds, *_) = run_fit(
            "fit", jp.datasets.fetch("dm_hkgn53_wls_5_003"), out=Path(scratch, "B6")
        )
        costs = sorted(start["objective"] or float("inf") for start in summary["starts"])
        print(f"B6, {seconds:.0f} s:", *(f"{cost:.0f}" for cost in costs))


if __name__ == "__main__":
    main()
