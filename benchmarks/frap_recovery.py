"""The bias and the scatter of FRAP fits to artificial series."""

import argparse

import numpy as np

import jaxpde as jp
from tests.support.artificial_frap import membrane, nucleus

IMMOBILE = {"D": 2.0, "mobile_fraction": 0.8}


def on_a_camera(seed: int, grain: float) -> jp.FrapSeries:
    frames, times, _ = membrane(IMMOBILE, seed, grain=grain)
    return jp.FrapSeries(jp.Image(frames, 0.5), times=times)


def photon_limited(seed: int, photons: float) -> jp.FrapSeries:
    frames, domain = nucleus(IMMOBILE, seed, photons)
    return jp.FrapSeries(jp.Image(frames, 0.25, interval=0.15), pre_bleach=8, domain=domain)


CASES = {
    "camera, white noise": lambda seed: on_a_camera(seed, 0),
    "camera, grainy noise": lambda seed: on_a_camera(seed, 1.5),
    "40 photons a pixel": lambda seed: photon_limited(seed, 40),
    "4 photons a pixel": lambda seed: photon_limited(seed, 4),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=20)
    seeds = range(100, 100 + parser.parse_args().series)
    for name, make in CASES.items():
        fits = [
            jp.fit(jp.frap_problem(make(seed), kinetics="immobile"), starts=2, progress=False) for seed in seeds
        ]
        errors = {
            key: np.array([fit.parameters[key] / value - 1 for fit in fits]) for key, value in IMMOBILE.items()
        }
        print(
            name,
            *(f"{key} {np.median(each):+.1%} ± {each.std():.1%}" for key, each in errors.items()),
            sep=", ",
            flush=True,
        )


if __name__ == "__main__":
    main()
