"""FRAP of a protein that binds to a round cell's membrane, simulated in polar coordinates without jaxpde."""

import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

import jaxpde as jp
from tests.support.shapes import drawn

GRID = jp.Grid((40, 40), 0.25)  # µm
CENTRE, RADIUS, BLUR = (5.06, 4.97), 4.03, 0.3
SPOT, SPOT_WIDTH = (5.06, 9.0), 1.5
TIMES = np.array([0.0, 1, 2, 4, 7, 11, 16, 24])  # s
D_FREE, BACKGROUND = 3.0, 20.0
TRUTH = {"D": 0.15, "k_off": 0.08, "bound": 600.0, "free": 100.0}
_SHELLS, _MODES = 80, 25


def unbleached(y, x):
    return 1 - 0.9 * jnp.exp(-((y - SPOT[0]) ** 2 + (x - SPOT[1]) ** 2) / (2 * SPOT_WIDTH**2))


def _evolved(n, initial):
    """The amplitudes of cos nθ at each time: at radii from the centre to the rim, and last on the membrane."""
    step, k_on = RADIUS / _SHELLS, TRUTH["k_off"] * TRUTH["bound"] / TRUTH["free"]
    faces = np.clip(np.arange(_SHELLS + 2) - 0.5, 0, _SHELLS) * step
    sizes = np.append(np.diff(faces**2) / 2, RADIUS)
    links = np.diag(np.append(D_FREE * faces[1:-1] / step, 0), 1)
    matrix = links + links.T - np.diag((links + links.T).sum(axis=1))
    matrix[-2:, -2:] += RADIUS * np.outer([-1, 1], [k_on, -TRUTH["k_off"]])
    radii = np.maximum(_radii(), step / 100)
    matrix = matrix / sizes[:, None] - np.diag(
        n**2 * np.append([D_FREE] * (_SHELLS + 1), TRUTH["D"]) / radii**2
    )
    return np.array([linalg.expm(matrix * t) @ initial for t in TIMES]) * sizes


def _radii():
    return np.append(np.linspace(0, RADIUS, _SHELLS + 1), RADIUS)


def expected_movie():
    """Each ring's blurred image is a closed form, which is averaged over the pixels."""
    radii, angles = _radii()[:, None], np.arange(128) * np.pi / 64
    levels = np.append([TRUTH["free"]] * (_SHELLS + 1), TRUTH["bound"])[:, None]
    initial = levels * unbleached(CENTRE[0] + radii * np.sin(angles), CENTRE[1] + radii * np.cos(angles))
    amplitudes = np.fft.rfft(initial).real / 64
    amplitudes[:, 0] /= 2
    y, x = (np.indices((160, 160)) + 0.5) / 16 - np.reshape(CENTRE, (2, 1, 1))
    distances, movie = np.linspace(0, 7.5, 751), np.zeros((len(TIMES), 160, 160))
    for n in range(_MODES):
        rings = np.exp(-((radii - distances) ** 2) / (2 * BLUR**2)) * special.ive(
            n, radii * distances / BLUR**2
        )
        profiles = _evolved(n, amplitudes[:, n]) @ rings / BLUR**2
        movie += [np.interp(np.hypot(y, x), distances, own) for own in profiles] * np.cos(n * np.arctan2(y, x))
    return BACKGROUND + movie.reshape(-1, 40, 4, 40, 4).mean(axis=(2, 4))


def predict(p, setting):
    cell = setting.inputs["cell"]
    membrane, k_on = jp.Membrane(cell), p["k_off"] * p["bound"] / p["free"]
    pde = jp.ReactionDiffusion(
        {"free": D_FREE, "bound": p["D"]},
        domain={"free": cell, "bound": membrane},
        exchange=[jp.Exchange("free", "bound", lambda u, x, t: k_on * u["free"] - p["k_off"] * u["bound"])],
    )
    initial = {
        "free": p["free"] * unbleached(*setting.grid.centres()),
        "bound": p["bound"] * unbleached(*membrane.points(setting)),
    }
    u = jp.time_course(pde, initial, TIMES, setting)
    inside = jp.observe(cell * u["free"], setting, blur=BLUR, background=BACKGROUND)
    return inside + jp.observe(u["bound"], setting, blur=BLUR, membrane=membrane)


def problem(samples, seed=0):
    """With photon noise, and a mask from so many `samples` along each side of a pixel."""
    movie = np.random.default_rng(seed).poisson(expected_movie())
    cell = drawn(lambda y, x: np.hypot(y + 5 - CENTRE[0], x + 5 - CENTRE[1]) < RADIUS, GRID, samples)
    experiment = jp.Experiment(predict, jp.Image(movie, 0.25), inputs={"cell": cell}, noise=jp.Poisson())
    ranges = {"D": (0.01, 2), "k_off": (0.005, 1), "bound": (100, 3000), "free": (20, 500)}
    return jp.Problem({name: jp.Parameter(*ends) for name, ends in ranges.items()}, [experiment])
