"""How well `jaxpde fit` recovers the standard image's parameters from files, with default settings."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import jaxpde as jp
from benchmarks.common import machine, run_fit

CAMERAS = {"16-bit": (np.uint16, 20.0), "8-bit, dim": (np.uint8, 1 / 28), "8-bit, bright": (np.uint8, 2.2)}
PROBLEM = 'model = "ccl21"\n{}\n[[experiment]]\nimage = "image.tif"\nvessels = "vessels.tif"\n'


def recover(camera: str, spots: int, seed: int, noise: str = "") -> str:
    dtype, gain = CAMERAS[camera]
    made = jp.artificial_image(spots=spots, dtype=dtype, parameters={"scale": gain}, seed=seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        jp.write_image(folder / "image.tif", made.image, 1.0)
        jp.write_image(folder / "vessels.tif", made.vessels.astype(np.uint8), 1.0)
        (folder / "problem.toml").write_text(PROBLEM.format(noise and f'noise = "{noise}"'))
        summary, (seconds, *_) = run_fit("fit", folder / "problem.toml", out=folder / "run")
    truth = {"D_over_gamma": 600, "kappa": 3, "S0": 200 * gain}
    errors = "".join(f"{summary['parameters'][name] / value - 1:+9.2%}" for name, value in truth.items())
    censored = "".join(f"{count / summary['n_data']:8.1%}" for count in summary["censored"].values())
    return f"{camera:15}{noise or 'default':10}{spots:6}{seed:5}{errors}{censored}{seconds:8.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12])
    print(machine())
    print("camera         noise      spots seed      D/γ        κ       S0   zeros clipped seconds")
    for seed in parser.parse_args().seeds:
        for camera in CAMERAS:
            for spots in (320, 0):
                print(recover(camera, spots, seed), flush=True)
        print(recover("16-bit", 320, seed, "lognormal"), flush=True)


if __name__ == "__main__":
    main()
