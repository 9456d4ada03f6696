"""The CCL21 model with all eight of its parameters (Hross et al., 3.2)."""

from collections.abc import Iterable
from typing import Any

import jaxpde as jp

# The standard image has D/γ = 600, κ = 3, s·S0 = 200 and s·b = 15.
TRUTH = {"alpha": 0.6, "D": 30.0, "gamma": 0.05, "k_on": 0.1, "k_off": 0.4, "S0": 80.0, "s": 2.5, "b": 6.0}


def at_equilibrium(p: dict, setting: jp.Setting) -> Any:
    """Binding balances unbinding, so the free CCL21 follows a linear equation."""
    pde = jp.ReactionDiffusion(p["D"], p["gamma"], p["alpha"] * setting.inputs["vessels"])
    binding = p["k_on"] * jp.steady_state(pde, setting)
    return p["s"] * (p["S0"] * binding / (binding + p["k_off"]) + p["b"])


def three_species(p: dict, setting: jp.Setting) -> Any:
    """System 3.1 itself, followed until it has settled."""
    pde = jp.ccl21_equations(p, setting.inputs["vessels"])
    return p["s"] * (jp.time_course(pde, {"sites": p["S0"]}, [1e5], setting)["bound"][0] + p["b"])


def unreduced_problem(made: Any, order: Iterable[str] = TRUTH, predict: Any = at_equilibrium) -> jp.Problem:
    parameters = {name: jp.Parameter(TRUTH[name] / 100, TRUTH[name] * 100) for name in order}
    experiment = jp.Experiment(predict, made.image, inputs={"vessels": made.vessels > 0}, noise=jp.LogNormal())
    return jp.Problem(parameters, [experiment])
