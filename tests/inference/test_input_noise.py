import numpy as np
import pytest

import jaxpde as jp

T = np.arange(1.0, 21)


class Doubled(jp.Model):
    def derived(self):
        return {"twice": lambda p: 2 * p["slope"], "constant": lambda p: 1.0}


def line_through(remeasure):
    """A line through a measured intercept."""
    experiment = jp.Experiment(
        lambda p, setting: setting.inputs["first"] + p["slope"] * T,
        2 * T + 0.1 * (-1) ** T,
        inputs={"first": 0.0},
        noise=jp.Normal(sigma=0.1),
        remeasure=remeasure,
    )
    return jp.fit(jp.Problem({"slope": jp.Parameter(-9, 9)}, [experiment], model=Doubled()), starts=1)


def test_an_inputs_noise_adds_to_the_variance_as_in_a_linear_model():
    result = line_through(lambda random: {"first": random.choice([-0.3, 0.3])})
    error = np.hypot(0.1 / np.sqrt(T @ T), 0.3 * T.sum() / (T @ T))
    assert result.standard_errors()["slope"] == pytest.approx(error, rel=1e-3)
    assert result.standard_errors(adjust=False)["slope"] == pytest.approx(0.1 / np.sqrt(T @ T), rel=1e-3)
    (twice,) = result.derived.values()
    assert twice.upper - twice.lower == pytest.approx(4 * 1.96 * error, rel=1e-3)
    intervals = jp.profile(result).intervals()
    assert intervals["twice"][:2] == pytest.approx((twice.lower, twice.upper), abs=0.05 * error)


@pytest.mark.parametrize(
    ("inputs", "message"), [({"frist": 0.0}, "Did you mean 'first'"), ({"first": [0, 1]}, "shapes")]
)
def test_other_inputs_are_refused(inputs, message):
    with pytest.raises(jp.InputError, match=message):
        line_through(lambda random: inputs)
