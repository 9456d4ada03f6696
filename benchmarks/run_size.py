"""The size of a run folder beside that of the movie which was fitted."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import jaxpde as jp

PROBLEM = "model = 'frap'\noptions.kinetics = 'immobile'\n[[experiment]]\nimage = 'frames.tif'\npre_bleach = 3"


def movie(frames: int, photons: float, dtype: type) -> np.ndarray:
    """Frames of 256² in which a Gaussian bleach spreads, on a textured sample."""
    random, (y, x) = np.random.default_rng(0), np.mgrid[:256, :256] - 127.5
    variances = 100 + 600 * np.linspace(0, 1, frames - 3)[:, None, None]
    levels = np.concatenate(
        [np.ones((3, 256, 256)), 1 - 80 / variances * np.exp(-(x**2 + y**2) / variances / 2)]
    )
    return random.poisson(photons * (1 + 0.1 * np.sin(x / 9) * np.cos(y / 7)) * levels).astype(dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=60)
    frames = parser.parse_args().frames
    for photons, dtype in ((10, np.uint8), (1000, np.uint16)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            jp.write_image(folder / "frames.tif", movie(frames, photons, dtype), 0.2, interval=0.1)
            (folder / "problem.toml").write_text(PROBLEM)
            jp.fit(folder / "problem.toml", starts=2, progress=False, out=folder / "run")
            sizes = {
                path.name: path.stat().st_size / 1e6 for path in (folder / "run").rglob("*") if path.is_file()
            }
            large = ", ".join(f"{name} {size:.1f}" for name, size in sizes.items() if size > 0.1)
            print(f"{dtype.__name__}: {sum(sizes.values()):.1f} MB ({large})", flush=True)


if __name__ == "__main__":
    main()
