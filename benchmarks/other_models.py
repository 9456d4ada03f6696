"""Times models of kinds that no solver was tuned on, in CPU seconds, with 20 starts and default settings.

The data are the model's own with noise. Name models to run only those.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxpde as jp
from benchmarks.common import in_new_process, machine, with_cache


class Case(NamedTuple):
    """Each parameter has its lower bound, its true value and its upper bound."""

    predict: Callable
    parameters: dict[str, tuple[float, float, float]]
    grid: "jp.Grid | None"
    inputs: dict[str, np.ndarray]


def polarity() -> Case:
    """Two proteins push each other off a ring of membrane, and draw on well-mixed pools."""

    def predict(p, setting):
        def reaction(u, x, t):
            free_a, free_p = 1.56 - 0.174 * u["A"].mean(), 1.0 - 0.174 * u["P"].mean()
            return {
                "A": 0.0086 * free_a - 0.0054 * u["A"] - p["k_AP"] * u["P"] * u["A"],
                "P": 0.047 * free_p - 0.0073 * u["P"] - p["k_PA"] * u["A"] ** 2 * u["P"],
            }

        pde = jp.ReactionDiffusion({"A": p["D_A"], "P": p["D_P"]}, reaction=reaction, boundary=jp.Periodic())
        front = setting.inputs["front"]
        u = jp.time_course(pde, {"A": 1.5 * front, "P": 3 * (1 - front)}, 60.0 * np.arange(1, 11), setting)
        return jnp.stack([u["A"], u["P"]])

    parameters = {"D_A": (0.03, 0.28, 3), "D_P": (0.03, 0.15, 3), "k_AP": (0.01, 0.19, 2), "k_PA": (0.1, 2, 20)}
    front = 0.5 + 0.5 * np.tanh(4 * np.cos(2 * np.pi * (np.arange(128) + 0.5) / 128))
    return Case(predict, parameters, jp.Grid((128,), 1.05), {"front": front})


def oxygen() -> Case:
    """Vessels supply a section of tissue, which consumes oxygen at a saturating rate."""

    def predict(p, setting):
        def reaction(u, x, t):
            return p["leak"] * setting.inputs["vessels"] * (40 - u) - p["v_max"] * u / (p["K_m"] + u)

        return jp.steady_state(jp.ReactionDiffusion(2000.0, reaction=reaction), setting)

    y, x = np.indices((128, 128))
    vessels = sum(
        np.hypot(y - row, x - column) < 4 for row, column in [(20, 30), (90, 25), (60, 100), (115, 90)]
    )
    parameters = {"leak": (1, 30, 300), "v_max": (0.3, 5, 50), "K_m": (0.2, 2.5, 20)}
    return Case(predict, parameters, jp.Grid((128, 128), 4.0), {"vessels": vessels.astype(float)})


def uncaging() -> Case:
    """A flash frees a messenger in a volume, which a microscope sees blurred."""

    def predict(p, setting):
        def reaction(u, x, t):
            spot = jnp.exp(-((x[0] - 4) ** 2 + (x[1] - 8) ** 2 + (x[2] - 8) ** 2) / 4)
            return p["release"] * spot * jnp.exp(-((t - 0.5) ** 2) / 0.02) - p["uptake"] * u / (1 + u)

        u = jp.time_course(jp.ReactionDiffusion(p["D"], reaction=reaction), 0.0, [0.6, 0.8, 1.2, 2.0], setting)
        return jp.observe(u, setting, blur=0.5)

    parameters = {"D": (0.1, 3, 30), "release": (1, 20, 200), "uptake": (0.05, 1, 10)}
    return Case(predict, parameters, jp.Grid((16, 32, 32), 0.5), {})


def compartments() -> Case:
    """A drug is dosed daily, and passes between four compartments by a matrix of rates."""

    def predict(p, setting):
        flows = jnp.array(
            [[0, 0, 0, 0], [p["absorb"], 0, p["back"], 0.02], [0, p["out"], 0, 0], [0, 0.1, 0, 0]], float
        )
        matrix = flows - jnp.diag(flows.sum(axis=0) + jnp.array([0, p["clear"], 0, 0]))

        def rate(y, t):
            return matrix @ y + jnp.array([100.0, 0, 0, 0]) * (t % 24 < 0.5)

        doses = np.add.outer(24.0 * np.arange(4), [0, 0.5]).ravel()
        return jp.ode_course(rate, np.zeros(4), np.linspace(1, 96, 96), setting, breakpoints=doses)[:, 1]

    parameters = {
        "absorb": (0.5, 1.2, 10),
        "clear": (0.01, 0.15, 2),
        "out": (0.02, 0.4, 5),
        "back": (0.02, 0.2, 5),
    }
    return Case(predict, parameters, None, {})


CASES = {case.__name__: case for case in (polarity, oxygen, uncaging, compartments)}


def data_of(name: str) -> np.ndarray:
    case = CASES[name]()
    truth = {key: own[1] for key, own in case.parameters.items()}
    clean = np.asarray(case.predict(truth, jp.Setting(case.grid, case.inputs, tolerance=1e-7)))
    return clean + np.random.default_rng(0).normal(0, 0.03 * np.ptp(clean), clean.shape)


def problem_of(name: str, data: np.ndarray) -> "jp.Problem":
    case = CASES[name]()
    parameters = {key: jp.Parameter(lower, upper) for key, (lower, _, upper) in case.parameters.items()}
    return jp.Problem(parameters, [jp.Experiment(case.predict, data, inputs=case.inputs, grid=case.grid)])


def row_of(name: str, data: np.ndarray) -> str:
    fit, problem, seconds = jp.fit, None, []
    for _ in range(2):
        began = time.process_time()
        problem = problem or problem_of(name, data)
        str(result := fit(problem, progress=False))
        seconds.append(time.process_time() - began)
    errors = result.standard_errors()
    worst = max(
        abs(result.parameters[key] - own[1]) / errors[key] for key, own in CASES[name]().parameters.items()
    )
    return f"| {name} | {seconds[0]:.1f} | {seconds[1]:.2f} | {result.starts_at_best} | {worst:.1f} |"


def main() -> None:
    print(
        f"{machine()}\n\n| Model | First | Compiled | Starts at the best | Worst error in SE |\n{'|---' * 5}|"
    )
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as cache:
            print(with_cache(cache, row_of, name, in_new_process(data_of, name)), flush=True)


if __name__ == "__main__":
    main()
