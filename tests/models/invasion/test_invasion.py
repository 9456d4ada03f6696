import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import expit

import jaxpde as jp
from jaxpde.models.invasion.equations import front_speed
from jaxpde.problem.fields import Fields
from tests.support.invasions import movie, profiles

COMPILE_BOUND = True

TRUTH = {"D": 600.0, "r": 0.07, "K": 1500.0}
TIMES, BINS = np.arange(0.0, 61, 12), np.arange(12.5, 2000, 25)


def scratch(x):
    return 750 * expit((np.abs(x - 1000) - 400) / 40)


def clean(**options):
    return profiles(scratch, 2000, TIMES, **TRUTH, **options)(BINS)


def noisy(seed, sd=50):
    return clean() + np.random.default_rng(seed).normal(0, sd, (TIMES.size, BINS.size))


@pytest.mark.parametrize(
    ("equation", "symmetry", "dimensions", "more"),
    [("porous", "circular", 2, {"m": 1.5}), ("richards", "spherical", 3, {"gamma": 2.5})],
)
def test_each_equation_and_symmetry_agrees_with_scipy(equation, symmetry, dimensions, more):
    values = clean(dimensions=dimensions, **more)
    data = jp.InvasionData(values, BINS, TIMES + 5, symmetry=symmetry, background=0)
    problem = jp.invasion_problem(data, equation=equation)
    (prediction,) = problem.predict(TRUTH | more, tolerance=1e-6)
    assert np.sqrt(np.mean((prediction.T - values) ** 2)) < 0.003 * TRUTH["K"]


@pytest.mark.parametrize("m", [0.2, 1, 3])
def test_the_porous_front_has_the_speed_of_its_travelling_wave(m):
    def miss(speed):
        """From behind, the cells' velocity at the edge must come to the wave's own."""

        def slope(log_pressure, velocity):
            growth = np.exp(log_pressure) * (1 - np.exp(log_pressure / m))
            return (speed - velocity - growth / velocity) / m

        def overtakes(_, velocity):
            return velocity[0] - speed

        overtakes.terminal = True
        first = 1e-4 * (np.hypot(speed, 2) - speed) / 2
        return solve_ivp(slope, (-1e-4 * m, -10), [first], "LSODA", events=overtakes, rtol=1e-6).status - 0.5

    speed = brentq(miss, 0.1, 2, xtol=1e-4)
    assert front_speed({"D": 4.0, "r": 9.0, "m": m}) == pytest.approx(6 * speed, rel=0.003)


def test_the_standard_errors_hold_the_first_frames_noise():
    """Only that frame is noisy here, so the residuals alone would promise far too much."""
    errors = []
    for seed in range(5):
        values = np.vstack([noisy(seed, sd=60)[:1], noisy(seed, sd=5)[1:]])
        result = jp.fit(jp.invasion_problem(jp.InvasionData(values, BINS, TIMES)), starts=1, refine=False)
        own, textbook = result.standard_errors(), result.standard_errors(adjust=False)
        errors.append([(result.parameters["r"] - TRUTH["r"]) / each["r"] for each in (own, textbook)])
    honest, plain = np.sqrt(np.mean(np.square(errors), axis=0))
    assert 0.3 < honest < 1.7 and plain > 3


@pytest.mark.parametrize(("cells", "background"), [(0, 200), (200, 0)])
def test_later_frames_tell_a_background_from_sparse_cells(cells, background):
    values = profiles(lambda x: scratch(x) + cells, 2000, TIMES, **TRUTH)(BINS) + background
    values += np.random.default_rng(0).normal(0, 10, values.shape)
    found = jp.fit(jp.invasion_problem(jp.InvasionData(values, BINS, TIMES)), starts=2, refine=False).parameters
    assert found["background"][0] == pytest.approx(background, abs=40)
    assert [found[name] for name in TRUTH] == pytest.approx(list(TRUTH.values()), rel=0.1)


def test_cells_that_the_first_frames_noise_hides_do_not_pass_for_motion():
    values = profiles(lambda x: scratch(x) + 15, 2000, TIMES, **TRUTH)(BINS)
    values += np.random.default_rng(0).normal(0, [[60], *[[5]] * 5], values.shape)
    found = jp.fit(jp.invasion_problem(jp.InvasionData(values, BINS, TIMES)), starts=1, refine=False).parameters
    assert found["stray"][0] == pytest.approx(15, abs=7)


def test_experiments_in_other_units_are_brought_to_the_same():
    first = jp.InvasionData(clean(), BINS, TIMES, length_unit="um", time_unit="h")
    second = jp.InvasionData(clean(), BINS / 1000, TIMES / 24, length_unit="mm", time_unit="days")
    problem = jp.invasion_problem([first, second], time_unit="min")
    assert problem.units["D"] == "um²/min"
    for each in problem.experiments:
        assert each.inputs["times"].ravel() == pytest.approx(60 * TIMES)
        assert each.inputs["position"].ravel() == pytest.approx(BINS)


def test_a_wall_that_the_model_does_not_know_is_a_doubt():
    problem = jp.invasion_problem(jp.InvasionData(values := clean(), BINS, TIMES))
    walled = np.where(np.abs(BINS - 1000) < 350, 0, values).T

    def doubts(data):
        findings = problem.model.check(TRUTH, [Fields(data, values.T, None, None, None)])
        return [each.code for each in findings if each.severity == "doubt"]

    assert doubts(walled) == ["false_cells"] and not doubts(values.T)


@pytest.mark.slow
def test_a_table_goes_through_every_command(cli, tmp_path, monkeypatch, optimised):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"{well};{time};{x};{value:.1f}"
        for seed, well in enumerate(["A1", "B1", "C1"])
        for time, row in zip(TIMES, noisy(seed), strict=True)
        for x, value in zip(BINS, row, strict=True)
    ]
    (tmp_path / "profiles.csv").write_text("\n".join(["Well;Time;Position;Density", *rows]))
    cli("init", "invasion")
    assert "front_speed" in cli("fit", "problem.toml", "--out", "run", "--starts", 3).stdout
    cli("profile", "run", "doubling_time")
    cli("sample", "run", "--draws", 40, "--chains", 2)
    (tmp_path / "richards.toml").write_text(
        (tmp_path / "problem.toml").read_text().replace('# equation = "fisher"', 'equation = "richards"')
    )
    cli("fit", "richards.toml", "--out", "richards", "--starts", 2)
    assert json.loads(cli("compare", "richards", "run", "--json").stdout)[0]["run"] == "run"
    cli("predict", "run", "--out", "later.csv", "--times", "60,72", "--positions", "800,1000")

    summary, stored = json.loads((tmp_path / "run/summary.json").read_text()), jp.read_result("run")
    assert [each["name"] for each in summary["experiments"]] == ["Well A1", "Well B1", "Well C1"]
    speed, doubling = stored.derived["front_speed"], summary["intervals"]["doubling_time"]
    assert speed.lower < 2 * np.sqrt(600 * 0.07) < speed.upper < 1.5 * speed.lower
    assert doubling["lower"] < np.log(2) / 0.07 < doubling["upper"]
    assert doubling["upper"] == pytest.approx(stored.derived["doubling_time"].upper, rel=0.01)
    assert summary["posterior"]["parameters"]["front_speed"]["median"] == pytest.approx(speed.value, rel=0.02)
    position, time, value = jp.read_columns("later.csv", "position", "times", "value")
    truth = profiles(scratch, 2000, [0, 60, 72], **TRUTH)([800, 1000])[1:].T.ravel()
    assert (position.tolist(), time.tolist()) == ([800, 800, 1000, 1000], [60, 72, 60, 72])
    assert value == pytest.approx(truth, abs=60)
    assert set(jp.read_columns("run/points_1.csv", "time")[0]) == set(TIMES)
    assert len(stored.plot_profiles().axes) == 3


@pytest.mark.slow
def test_a_movie_with_a_background_and_debris(cli, tmp_path):
    frames = movie(lambda y, x: 1000 * (np.hypot(y - 600, x - 640) < 250), 40, 32.0, TIMES[:5], **TRUTH)
    frames += np.random.default_rng(0).normal(400, 60, frames.shape)
    frames[:, 2, 3] += 3000
    jp.write_image(tmp_path / "frames.tif", np.uint16(frames), 32.0, interval=12 * 3600)
    (tmp_path / "a.toml").write_text(
        'model = "invasion"\noptions = { time_unit = "h" }\nexperiment = { image = "frames.tif" }'
    )
    cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run", "--starts", 2, "--no-refine")
    result = jp.read_result(tmp_path / "run")
    assert [result.parameters[name] for name in TRUTH] == pytest.approx(list(TRUTH.values()), rel=0.08)
    assert result.parameters["background"][0] == pytest.approx(400, abs=5)
    assert result.record.units["D"] == "µm²/h"


def test_a_kymograph_is_a_line_with_its_symmetry(tmp_path):
    jp.write_image(tmp_path / "rows.tif", values := clean(dimensions=2), 25.0)
    keys = 'image = "rows.tif", kymograph = true, interval = 12, symmetry = "Circular", background = 0'
    (tmp_path / "a.toml").write_text(f'model = "invasion"\nexperiment = {{ {keys} }}')
    (prediction,) = jp.read_problem(tmp_path / "a.toml").predict(TRUTH, tolerance=1e-6)
    assert np.abs(prediction - values).max() < 0.01 * TRUTH["K"]


def test_real_scratch_assays_give_about_the_published_values(data):
    columns = "x_um", "time_h", "density_per_um2"
    wells = jp.read_profiles(data / "scratch_assay/density.csv", *columns, where={"seeded_cells": 12000})
    problem = jp.invasion_problem(wells).with_parameters(K={"value": 1.7e-3})
    found = jp.fit(problem, starts=2).parameters
    assert (len(wells), problem.units["D"]) == (3, "um²/h")
    assert [found["D"], found["r"]] == pytest.approx([0.00609e6 / 24, 1.051 / 24], rel=0.2)


@pytest.mark.slow
def test_a_real_colony_gives_about_the_published_values(data, optimised):
    frames = jp.read_frames(data / "tissue_movies/xy2.npz", pixel_size=29.2, interval=1200)
    found = jp.fit(jp.invasion_problem(jp.InvasionData(frames), time_unit="h"), starts=2).parameters
    assert [found[name] for name in TRUTH] == pytest.approx([1149.5, 0.28942, 2550.8], rel=0.05)
