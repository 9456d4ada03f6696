"""Expanding tissues, as fitted in github.com/liuyue002/woundhealing. In µm, hours and cells/mm²."""

from pathlib import Path

import numpy as np

import jaxpde as jp

# Those that the authors' final runs started from.
THEIR_VALUES = {
    ("xy2", "fisher"): {"D": 1157, "r": 0.29, "K": 2550},
    ("xy2", "porous"): {"D": 1527, "r": 0.28, "K": 2561, "eta": 0.1},
    ("xy2", "richards"): {"D": 916.8, "r": 0.406, "K": 2561, "gamma": 0.631},
    ("xy4", "fisher"): {"D": 1161, "r": 0.32, "K": 2306},
    ("xy4", "porous"): {"D": 2713, "r": 0.3, "K": 2332, "eta": 0.4},
    ("xy4", "richards"): {"D": 2290, "r": 0.14, "K": 2287, "gamma": 8.1},
}
SHARED = {"D": jp.Parameter(100, 1e4), "r": jp.Parameter(0.01, 3), "K": jp.Parameter(1e3, 5e3)}
EXPONENTS = {
    "fisher": {},
    "porous": {"eta": jp.Parameter(0.01, 3)},
    "richards": {"gamma": jp.Parameter(0.1, 9, scale="linear")},
    "generalised": {"alpha": jp.Parameter(1, 4), "beta": jp.Parameter(0.1, 4)},
}
# The generalised growth's |1 − C/K|^β is given the sign of 1 − C/K, or dense pixels would grow without bound.
# For β < 1 its slope at K is infinite, so it is rounded over this share of K.
ROUNDING = 0.01


def predict(p, setting):
    def crowded(u, x, t):
        return p["D"] * (u / p["K"]) ** p["eta"]

    def growth(u, x, t):
        share = u / p["K"]
        if "alpha" in p:
            room = (1 - share) * ((1 - share) ** 2 + ROUNDING**2) ** ((p["beta"] - 1) / 2)
            return p["r"] * p["K"] * share ** p["alpha"] * room
        return p["r"] * u * (1 - share ** p.get("gamma", 1))

    pde = jp.ReactionDiffusion(crowded if "eta" in p else p["D"], reaction=growth)
    return jp.time_course(pde, setting.inputs["first"], np.arange(1, 77) / 3, setting)


def problem(model, movie):
    experiment = jp.Experiment(predict, jp.Image(movie[1:], pixel_size=29.2), inputs={"first": movie[0]})
    return jp.Problem(SHARED | EXPONENTS[model], [experiment])


def read_movie(data: Path, name: str) -> np.ndarray:
    """All 77 frames, with zeros outside the tissue."""
    with np.load(data / "tissue_movies" / f"{name}.npz") as file:
        return np.nan_to_num(file["density"].astype(float))
