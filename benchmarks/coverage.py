"""How often the default intervals and the textbook's hold the truth, on standard images."""

import argparse

import numpy as np

import jaxpde as jp
from benchmarks.common import on_every_core

NAMES = ["D_over_gamma", "kappa", "S0", "background"]


def holds(intervals: dict, truth: dict) -> list[bool]:
    """An open end holds everything to its side."""
    ends = ((intervals[name].lower, value, intervals[name].upper) for name, value in truth.items())
    return [
        (lower is None or lower <= value) and (upper is None or value <= upper) for lower, value, upper in ends
    ]


def study(blur: float, seed: int, starts: int) -> dict[str, list]:
    made = jp.artificial_image(noise_blur=blur, seed=seed)
    truth = {name: made.parameters[name] for name in NAMES}
    result = jp.fit(jp.ccl21_problem(made.image, made.vessels), starts=starts, refine=False, progress=False)
    found, errors = jp.profile(result, NAMES, progress=False), result.standard_errors()
    figures = {
        "default interval": holds(found.intervals(), truth),
        "textbook interval": holds(found.intervals(adjust=False), truth),
        "± 2 standard errors": [
            abs(result.parameters[name] - truth[name]) < 2 * errors[name] for name in NAMES
        ],
        "inflation / 100": [result.uncertainty.inflation / 100],
    }
    if blur:
        larger = jp.ccl21_problem(made.image, made.vessels, heparan="per-vessel")
        fits = {"simple": result, "larger": jp.fit(larger, starts=starts // 2, refine=False, progress=False)}
        figures["simple model ranked first: default, plain"] = [
            jp.compare(fits, adjust=adjust).best == "simple" for adjust in (True, False)
        ]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--blurs", type=float, nargs="+", default=[0, 2], help="of the noise, in pixels")
    parser.add_argument("--starts", type=int, default=8)
    options = parser.parse_args()
    for blur in options.blurs:
        found = on_every_core(
            study, [(blur, seed, options.starts) for seed in range(2000, 2000 + options.images)]
        )
        print(f"Noise blurred by {blur:g} pixels: {', '.join(NAMES)}")
        for key in found[0]:
            print(
                f"  {key:45}",
                *(f"{share:5.0%}" for share in np.mean([each[key] for each in found], axis=0)),
                flush=True,
            )


if __name__ == "__main__":
    main()
