import numpy as np
import pytest

import jaxpde as jp
from jaxpde.runtime.model_programs import ModelPrograms

CELLS = 30


def exact(length):
    """The means over pixels, in a line so long that its far end does not matter."""
    return -100 * length * np.diff(np.exp(-np.arange(CELLS + 1) / length))


def from_the_left(p, setting):
    pde = jp.ReactionDiffusion(p["length"] ** 2, 1.0, boundary={"left": jp.Dirichlet(100.0)})
    return jp.steady_state(pde, setting)


# The short length moves so far on the finer grid that this has to be checked in full.
@pytest.mark.parametrize(("length", "largest", "allowed"), [(2.0, 1, 0.003), (0.8, 2, 0.01)])
def test_a_refined_grid_is_checked_on_a_larger_one_only_in_doubt(length, largest, allowed, monkeypatch):
    solves, values = [], ModelPrograms.values

    def counted(self, *arguments, **options):
        solves.append(self.term.setting.grid.shape[0])
        return values(self, *arguments, **options)

    monkeypatch.setattr(ModelPrograms, "values", counted)
    image = jp.Image(exact(length) + np.random.default_rng(1).normal(0, 0.01, CELLS), [1.0])
    problem = jp.Problem({"length": jp.Parameter(0.1, 10)}, [jp.Experiment(from_the_left, image)])
    result = jp.fit(problem, starts=2, progress=False)
    ((cells,),) = result.summary()["grids"]
    assert cells > 2 * CELLS and max(solves) == largest * cells
    found = from_the_left({"length": length}, jp.Setting(jp.Grid((cells,), CELLS / cells)))
    error = found.reshape(CELLS, -1).mean(axis=1) - exact(length)
    assert np.sqrt(np.mean(error**2)) < allowed * exact(length).std()
