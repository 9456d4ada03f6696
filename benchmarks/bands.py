"""How often the 95% bands of `FitResult.predict` hold the truth, on logistic growth.

python -m benchmarks.bands [REPEATS]
"""

import sys

import jax.numpy as jnp
import numpy as np

import jaxpde as jp

MEASURED, ASKED = np.linspace(0, 8, 20), np.array([1.0, 5.0, 12.0])
TRUTH = {"rate": 0.8, "capacity": 10.0, "first": 0.5}
# The noise model, and the number of experiments, whose rates differ by 10% if there are several.
CASES = {"normal": (jp.Normal(), 1), "log-normal": (jp.LogNormal(), 1), "five specimens": (jp.LogNormal(), 5)}


def growth(p, t, module=np):
    return p["capacity"] / (1 + (p["capacity"] / p["first"] - 1) * module.exp(-p["rate"] * t))


def predict(p, setting):
    return growth(p, setting.inputs["t"], jnp)


def measured(clean, noise, random):
    return clean * random.lognormal(0, 0.05, clean.shape) if noise.log else random.normal(clean, 0.2)


def holds(noise, count, random):
    """For each time, whether the band holds the truth, and whether that with noise holds a new measurement."""
    rates = TRUTH["rate"] * random.lognormal(0, 0.1 if count > 1 else 0, count)
    data = [measured(growth(TRUTH | {"rate": rate}, MEASURED), noise, random) for rate in rates]
    problem = jp.Problem(
        {name: jp.Parameter(value / 10, value * 10) for name, value in TRUTH.items()},
        [jp.Experiment(predict, each, inputs={"t": MEASURED}, noise=noise) for each in data],
    )
    result, truth = jp.fit(problem, starts=1, initial=TRUTH, progress=False), growth(TRUTH, ASKED)
    bands = result.predict(times=ASKED), result.predict(times=ASKED, noise=True)
    targets = truth, measured(truth, noise, random)
    return [(band.lower <= own) & (own <= band.upper) for band, own in zip(bands, targets, strict=True)]


def main(repeats=400):
    for name, (noise, count) in CASES.items():
        random = np.random.default_rng(0)
        mean, new = np.mean([holds(noise, count, random) for _ in range(repeats)], axis=0).round(3)
        print(f"{name}, at t = {ASKED}: the truth {mean}" + (f", a new value {new}" if count == 1 else ""))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
