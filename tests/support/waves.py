"""A small model with many local optima, as the files of a user."""

MODEL = """\
import jax.numpy as jnp
import numpy as np

import jaxpde as jp
from wave_shape import wave


def predict(p, setting):
    return wave(p, setting.inputs["t"])


def build():
    t = np.linspace(0, 6, 400)
    data = 2 * np.sin(3 * t) + 0.5 + np.random.default_rng(0).normal(0, 0.3, t.size)
    parameters = {"height": jp.Parameter(0.1, 10), "rate": jp.Parameter(0.5, 9), "level": jp.Parameter(-3, 3)}
    return jp.Problem(parameters, [jp.Experiment(predict, data, inputs={"t": t}, noise=jp.LeastSquares())])
"""
SHAPE = """\
import jax.numpy as jnp


def wave(p, t):
    return p["height"] * jnp.sin(p["rate"] * t) + p["level"]
"""


def write_waves(folder):
    for name, text in {"model.py": MODEL, "wave_shape.py": SHAPE, "waves.toml": 'model = "model.py"'}.items():
        (folder / name).write_text(text)
    return folder / "waves.toml"


def answer(summary):
    """What must not depend on interruptions or on workers."""
    return {key: value for key, value in summary.items() if key not in ("seconds", "inputs")}
