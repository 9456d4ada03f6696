"""The time and the peak memory of default fits of one huge image, and of many images, as whole processes."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import jaxpde as jp
from benchmarks.common import machine, run_fit


def write_images(folder: Path, count: int, side: int) -> Path:
    """Images of 512 µm with spots, each with its own vessels and brightness."""
    text, size = 'model = "ccl21"\n', 512 / side
    for seed in range(count):
        brightness = {"scale": np.random.default_rng(seed).uniform(0.7, 1.4) if seed else 1.0}
        spots = round(320 * (side / 512) ** 2)
        made = jp.artificial_image(
            (side, side), pixel_size=size, parameters=brightness, spots=spots, dtype=np.uint16, seed=seed
        )
        jp.write_image(folder / f"image{seed}.tif", made.image, size)
        jp.write_image(folder / f"vessels{seed}.tif", made.vessels.astype(np.uint8), size)
        text += f'[[experiment]]\nimage = "image{seed}.tif"\nvessels = "vessels{seed}.tif"\n'
    (folder / "problem.toml").write_text(text)
    return folder / "problem.toml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["1x4096", "9x512", "90x512"], help="images x side")
    print(machine())
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as scratch:
            file = write_images(folder := Path(scratch), *map(int, case.split("x")))
            summary, process = run_fit("fit", file, out=folder / "run", cache=folder / "cache")
            programs = len(list(folder.glob("cache/compiled/*-cache")))
        print(
            f"{case}: {process.seconds:.0f} s, of which the fit {summary['seconds']['total']:.0f} s; "
            f"{process.gigabytes:.2f} GB; {programs} programs compiled; {summary['evaluations']} evaluations; "
            f"D/γ {summary['parameters']['D_over_gamma']:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
