"""The table of the explicit methods, against the conditions of order and of stability."""

import numpy as np
import pytest

from jaxpde.numerics.rock4 import STAGES, Stage, reach, table

METHODS = dict(zip(STAGES, np.split(table(), np.cumsum(np.array(STAGES[:-1]) + 1)), strict=True))


def one_step(stages, rate, state):
    move = 0
    for stage in map(Stage._make, METHODS[stages]):
        slope = rate(stage.share, state)
        state = state + stage.state_by_move * move + stage.state_by_slope * slope
        move = stage.move_by_move * move + stage.move_by_slope * slope
    return state


@pytest.mark.parametrize("stages", STAGES)
def test_a_method_is_of_fourth_order_and_damps_up_to_its_reach(stages):
    # y' = y² · cos t from y = 1 has the solution 1 / (1 − sin t).
    errors = [
        one_step(stages, lambda share, y, dt=dt: dt * y**2 * np.cos(share * dt), 1.0) - 1 / (1 - np.sin(dt))
        for dt in (0.04, 0.02)
    ]
    assert np.log2(abs(errors[0] / errors[1])) > 4.7
    z = np.linspace(-reach(stages), -0.5, 5000)
    assert np.abs(one_step(stages, lambda _, y: z * y, 1.0)).max() < 0.8
