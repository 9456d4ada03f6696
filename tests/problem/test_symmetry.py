"""A grid's symmetry holds through every step of a fit."""

import numpy as np
import pytest

import jaxpde as jp
from jaxpde.problem.padding import families
from jaxpde.results.provenance import hashes_of

COMPILE_BOUND = True

MODEL = """\
import jaxpde as jp

def predict(p, setting):
    pde = jp.ReactionDiffusion(lambda u, x, t: p["D"] + 0 * u, 1.0, boundary={"right": jp.Dirichlet(1.0)})
    return jp.time_course(pde, 0.0, [30.0], setting)[0]

def build(experiments):
    (files,) = experiments
    radius, values = files.points()
    grid = jp.Grid([len(radius)], radius[1] - radius[0], symmetry=files.symmetry)
    experiment = jp.Experiment(predict, values, grid=grid, states=lambda p, s: {"u": predict(p, s)})
    return jp.Problem({"D": jp.Parameter(0.1, 10)}, [experiment])
"""
FILE = 'model = "own.py"\n[experiment]\ntable = "a.csv"\nposition = "r"\nvalue = "u"\nsymmetry = "{}"\n'


def in_a_sphere(cells, rim=4.0):
    """The steady state for D = 1, as the mean over each cell."""
    r = (np.arange(50 * cells) + 0.5) * rim / (50 * cells)
    return (rim * np.sinh(r) / (r * np.sinh(rim))).reshape(cells, -1).mean(axis=1)


def steady(p, setting):
    return jp.steady_state(jp.ReactionDiffusion(p["D"], 1.0, boundary={"right": jp.Dirichlet(1.0)}), setting)


def problem_on(data, grid=None):
    return jp.Problem({"D": jp.Parameter(0.1, 10)}, [jp.Experiment(steady, data, grid=grid)])


def test_a_problem_file_keeps_it_through_refining_rebuilding_and_predicting(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = zip(np.arange(0.25, 4, 0.5), in_a_sphere(8) + 1e-3 * (-1) ** np.arange(8), strict=True)
    (tmp_path / "a.csv").write_text("r,u\n" + "".join(f"{r},{u}\n" for r, u in rows))
    (tmp_path / "own.py").write_text(MODEL)
    (tmp_path / "a.toml").write_text(FILE.format("Spherical"))
    cli("fit", "a.toml", "--out", "run", "--starts", 2)
    stored = jp.read_result("run")
    assert stored.parameters["D"] == pytest.approx(1, rel=0.02) and stored.record.grids[0][0] > 8
    assert stored.record.experiments[0].symmetry == "spherical"
    assert stored.states[0]["u"] == pytest.approx(in_a_sphere(8), abs=0.005)
    other = stored.rebuild().predict(grid=jp.Grid([30], 0.1))
    assert other.value == pytest.approx(in_a_sphere(30, rim=3), abs=0.005) and "r" in other.columns()

    (tmp_path / "a.toml").write_text(FILE.format("circular"))
    assert "another problem" in cli("fit", "a.toml", "--out", "run", status=2).stderr
    with pytest.raises(jp.InputError, match="its symmetry differs"):
        stored.rebuild("a.toml")
    (tmp_path / "own.py").write_text(MODEL.replace(", symmetry=files.symmetry", ""))
    assert "no experiment of the model has a grid with it" in cli("score", "a.toml", status=2).stderr


@pytest.mark.parametrize("on_the_image", [True, False])
def test_an_image_has_it_on_the_coarse_grids_of_the_search(on_the_image):
    image = jp.Image(np.ones((300, 300)), symmetry="circular" if on_the_image else None)
    problem = problem_on(image, jp.Grid((150, 150), 2, symmetry=None if on_the_image else "circular"))
    stacks = [stack for each in (*problem.surrogates, problem.full) for stack in each.stacks]
    assert len(stacks) > 1 and {stack.setting.grid.symmetry for stack in stacks} == {"circular"}


def test_an_image_and_its_grid_must_agree():
    with pytest.raises(jp.InputError, match="the grid is spherical, but the image circular"):
        problem_on(jp.Image(np.ones(8), [1], symmetry="circular"), jp.Grid([8], symmetry="spherical"))
    with pytest.raises(jp.InputError, match="without symmetry"):
        jp.gradient_problem(jp.GradientData(jp.Image(np.ones((8, 8)), symmetry="circular")))


def test_problems_that_differ_in_it_alone_share_nothing():
    symmetries = None, "circular", "spherical"
    hashes = [hashes_of(problem_on(np.ones(8), jp.Grid([8], symmetry=each))) for each in symmetries]
    assert (
        len({each.problem_sha256 for each in hashes})
        == len({each.data_and_ranges_sha256 for each in hashes})
        == 3
    )
    experiments = [
        jp.Experiment(steady, np.ones(cells), grid=jp.Grid([cells], symmetry=each))
        for each in symmetries[1:]
        for cells in (8, 9, 10)
    ]
    terms = jp.Problem({"D": jp.Parameter(0.1, 10)}, experiments).terms
    assert sorted(members for members, _ in families(terms)) == [[0, 1, 2], [3, 4, 5]]
