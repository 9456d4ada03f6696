import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from tests.support.linear_model import DATA, T, fitted
from tests.support.unreduced import TRUTH, unreduced_problem

COMPILE_BOUND = True


@pytest.mark.parametrize("order", [list(TRUTH), ["D", "gamma", "alpha", "k_on", "k_off", "s", "S0", "b"]])
def test_the_unreduced_ccl21_model_has_four_combinations(order):
    problem = unreduced_problem(jp.artificial_image((48, 48), pixel_size=6, spots=0), order)
    found = jp.identifiability(problem, TRUTH | {"sigma": 1 / 6})
    assert {each.replace("s*S0", "S0*s").replace("b*s", "s*b") for each in found.determined} == {
        "D/gamma",
        "alpha*k_on/(gamma*k_off)",
        "S0*s",
        "s*b",
    }
    assert len(found.undetermined) == 4 and "k_on*t, k_off*t" in repr(found)


def problem_of(predict, **parameters):
    return jp.Problem(parameters, [jp.Experiment(predict, DATA, inputs={"t": T})])


def test_sums_powers_and_idle_parameters_are_named():
    def predict(p, setting):
        t = setting.inputs["t"]
        return p["a"] + 2 * p["b"] + p["c"] * t + p["u"] / jnp.sqrt(p["v"]) * t**2

    linear, positive = jp.Parameter(-9, 9), jp.Parameter(0.1, 90)
    result = fitted(problem_of(predict, a=linear, b=linear, c=linear, u=positive, v=positive, idle=positive))
    found = result.identifiability
    assert found.determined == ["a + 2*b", "c", "u/v**(1/2)"]
    assert found.undetermined == ["a + t, b - 1/2*t", "u*t, v*t**2", "any idle"]
    errors = result.standard_errors()
    assert np.isfinite(errors["c"]) and np.isinf([errors[name] for name in ("a", "b", "u", "v", "idle")]).all()
    assert "determine only a + 2*b" in repr(result) and "± ∞" in repr(result)


def test_a_loose_combination_is_named():
    def predict(p, setting):
        return p["sites"] * p["kappa"] * setting.inputs["t"] / (1 + p["kappa"] * setting.inputs["t"])

    problem = problem_of(predict, sites=jp.Parameter(1, 1e4), kappa=jp.Parameter(1e-4, 10))
    loose = jp.identifiability(problem, {"sites": 100, "kappa": 0.02, "sigma": 0.5})
    assert (loose.determined, loose.weak) == (["sites", "kappa"], ["sites/kappa"])
