"""Which inputs follow a change of grid, and which data count as pixels."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf

import jaxpde as jp
from tests.support.linear_model import fitted

COMPILE_BOUND = True
CELLS, D = 8, 0.5
X, TIMES = np.arange(CELLS) + 0.5, np.arange(1.0, CELLS + 1)
DOSES = np.array([1, 3, 2, 5, 1, 4, 2, 6.0])
START = 1.0 * (X < 3)


def spread_step(t):
    """The means over the cells of a step that spreads in a closed box, by its cosine series."""
    k = np.arange(1, 200)[:, None, None] * np.pi / CELLS
    modes = 2 * np.sin(3 * k) / (k * CELLS) * np.cos(k * X) * np.sinc(k / 2 / np.pi)
    return 3 / CELLS + np.sum(modes * np.exp(-D * k**2 * t[:, None]), axis=0)


def dosed_frames(p, setting):
    inputs = setting.inputs
    return inputs["doses"][:, None] * jp.time_course(
        jp.ReactionDiffusion(p["D"]), inputs["start"], inputs["t"], setting
    )


FRAMES = DOSES[:, None] * spread_step(TIMES) + np.random.default_rng(0).normal(0, 1e-3, (CELLS, CELLS))


@pytest.mark.parametrize(
    ("data", "grid"),
    [
        (jp.Image(FRAMES, (1.0,)), None),
        (jp.Image(FRAMES, (1.0,)), jp.Grid((4 * CELLS,), 0.25)),
        (FRAMES, jp.Grid((CELLS,), 1.0)),
    ],
    ids=["image", "image on a finer grid", "array"],
)
def test_lists_as_long_as_the_grid_stay_as_they_are_while_it_is_refined(data, grid):
    inputs = {"doses": DOSES, "t": TIMES, "start": START}
    result = fitted(
        jp.Problem({"D": jp.Parameter(0.05, 5)}, [jp.Experiment(dosed_frames, data, inputs=inputs, grid=grid)])
    )
    assert result.problem.grids[0][0] >= 4 * CELLS
    assert result.parameters["D"] == pytest.approx(D, rel=0.01)


def test_a_table_to_interpolate_in_is_no_field():
    def predict(p, setting):
        source = jnp.interp(setting.grid.centres()[0], setting.inputs["knots"], setting.inputs["heights"])
        return jp.steady_state(jp.ReactionDiffusion(p["D"], 1.0, source), setting)

    inputs, grid = {"knots": X**2 / CELLS, "heights": DOSES}, jp.Grid((CELLS,), 1.0)
    experiment = jp.Experiment(predict, jp.Image(X, (1.0,)), inputs=inputs, grid=grid.refined(4))
    (found,) = jp.Problem({"D": jp.Parameter(0.05, 5)}, [experiment]).predict({"D": D})
    wanted = predict({"D": D}, jp.Setting(grid.refined(4), inputs)).reshape(CELLS, 4).mean(axis=1)
    np.testing.assert_allclose(found, wanted, rtol=1e-9)


def test_a_large_array_on_a_grid_is_searched_coarsely_first():
    def predict(p, setting):
        return p["a"] * setting.inputs["field"]

    field = np.random.default_rng(0).random((300, 300))
    counts = []
    for data, grid in ((2 * field, jp.Grid(field.shape)), (jp.Image(2 * field), None)):
        experiment = jp.Experiment(predict, data, inputs={"field": field}, grid=grid)
        counts.append([each.count for each in jp.Problem({"a": jp.Parameter(1, 3)}, [experiment]).surrogates])
    assert counts[0] == counts[1] != []


def test_a_refined_field_is_no_wider_than_the_measured_one_and_a_mask_keeps_its_steps():
    grid = jp.Grid((40, 3))
    bell = np.diff(erf((np.arange(41.0) - 20.3) / 8**0.5))[:, None] * np.ones(3)
    mask = np.clip((np.arange(40.0) - 20) / 4, 0, 1)[:, None] * np.ones(3)
    fine = jp.Setting(grid, {"bell": bell, "mask": mask}).on(grid.refined(8)).inputs
    places = (np.arange(320) + 0.5) / 8 - 20.3
    # A staircase has the variance 4 + 1/6.
    assert np.average(places**2, weights=fine["bell"][:, 0]) == pytest.approx(4, abs=0.02)
    assert fine["bell"].reshape(40, 8, 3, 8).mean(axis=(1, 3)) == pytest.approx(bell)
    assert fine["bell"].min() >= 0
    assert np.array_equal(fine["mask"], np.kron(mask, np.ones((8, 8))))
