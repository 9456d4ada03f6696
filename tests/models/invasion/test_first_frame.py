import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

import jaxpde as jp

Y, X = np.indices((96, 96))
RADIUS = np.hypot(Y - 46, X - 50)
COLONY = np.array([expit((20 + 3 * t - RADIUS) / (0.3 + t)) for t in range(5)])


def grain(blur=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=COLONY.shape), (0, blur, blur))
    return noise / noise.std()


def experiment_of(frames, **options):
    problem = jp.invasion_problem(jp.InvasionData(jp.Image(frames, interval=1), **options))
    return problem.experiments[0], problem.findings


@pytest.mark.parametrize(
    ("frames", "floor"),
    [
        pytest.param(COLONY + 0.2 * grain(), 0, id="noise"),
        pytest.param(COLONY + 0.1 * grain(blur=2), 0, id="blurred noise"),
        pytest.param(np.maximum(COLONY + 0.1 * grain(), 0), 0.04, id="clipped at zero"),
        pytest.param(COLONY - 0.2 + 0.1 * grain(), -0.2, id="too much subtracted"),
        pytest.param(np.random.default_rng(0).poisson(20 * COLONY + 2) / 20, 0.1, id="photons"),
        pytest.param(COLONY + 0.3 + X / 2000 + 0.03 * grain(), 0.325, id="uneven light"),
        pytest.param(COLONY + 0.03 * grain() + 2 * ((X == 5) & (Y == 9)), 0, id="a hot pixel"),
    ],
)
def test_no_cells_are_seen_in_the_empty_region_and_none_are_lost(frames, floor):
    inputs = experiment_of(frames)[0].inputs
    assert not inputs["first"][RADIUS > 35].any()
    assert inputs["first"].sum() == pytest.approx(COLONY[0].sum(), rel=0.06)
    assert inputs["floor"] == pytest.approx(floor, abs=0.015)


def test_a_frame_without_noise_stays_as_it_is():
    inputs = experiment_of(COLONY)[0].inputs
    assert np.abs(inputs["first"] - COLONY[0]).max() < 1e-3


def test_a_small_colony_beside_a_large_one_is_kept():
    small = np.array([expit((2 + 3 * t - np.hypot(Y - 8, X - 8)) / (0.3 + t)) for t in range(5)])
    first = experiment_of(COLONY + small + 0.05 * grain())[0].inputs["first"]
    assert first[:16, :16].sum() == pytest.approx(small[0].sum(), rel=0.2)


def test_nan_is_empty_where_it_recedes_and_a_lost_frame_stays_unknown():
    frames = np.where(COLONY > 0.2, COLONY, np.nan)
    frames[2] = np.nan
    experiment, _ = experiment_of(frames)
    assert experiment.used.sum(axis=(1, 2)).tolist() == [0, 96**2, 0, 96**2, 96**2]
    assert not experiment.values()[-1][RADIUS > 45].any()
    assert experiment_of(frames, missing="unknown")[0].used[-1].sum() == np.sum(COLONY[-1] > 0.2)


def test_nan_that_stays_is_a_doubt_until_a_domain_explains_it():
    frames = np.where(RADIUS < 45, COLONY, np.nan)
    assert [each.code for each in experiment_of(frames)[1]] == ["first_frame"]
    assert not experiment_of(frames, domain=RADIUS < 45)[1]


def test_a_first_frame_without_cells_is_refused():
    with pytest.raises(jp.InputError, match="no cells stand out"):
        experiment_of(COLONY * (np.arange(5) > 0)[:, None, None] + 0.1 * grain())


def test_a_movie_keeps_its_seconds_when_the_results_are_in_hours():
    frames = np.exp(-((np.arange(40.0) - 20) ** 2) / np.array([20, 30, 40])[:, None])[:, None] * np.ones((8, 1))
    problem = jp.invasion_problem(jp.InvasionData(jp.Image(frames, interval=1800)), time_unit="h")
    (experiment,) = problem.experiments
    assert experiment.image.times.tolist() == [0, 1800, 3600]
    assert experiment.inputs["times"].ravel().tolist() == [0, 0.5, 1]
