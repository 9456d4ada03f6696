"""What the record of a fit says of its local method."""

import json

import numpy as np
import optax
import optimistix
import pytest

from jaxpde.optimize.libraries import as_local_method
from jaxpde.optimize.search import Search

COMPILE_BOUND = True


def recorded(local):
    settings = Search(None, as_local_method(local), 1, 0, None, True).settings()["local"]
    return json.loads(json.dumps(settings, allow_nan=False))


def test_the_built_in_methods_are_named():
    assert recorded("newton") == {"name": "BoundedNewton", "iterations": 500}
    assert recorded("simplex") == {"name": "Simplex", "iterations": 130_000}
    assert recorded("lbfgs")["optimiser"] == {"call": "lbfgs(memory_size=20)"}


def test_an_optax_optimiser_is_known_by_what_it_does():
    curvatures = np.array([1e-3, 1, 30])
    expected = -0.01 * curvatures * (1 - 0.01 * curvatures) ** np.arange(4)[:, None]
    np.testing.assert_allclose(recorded(optax.sgd(0.01))["optimiser"]["probe_updates"], expected, rtol=1e-5)
    assert "ScaleByAdamState" in recorded(optax.adam(0.1))["optimiser"]["state"]
    assert recorded(optax.adam(0.1)) == recorded(optax.adam(0.1))
    others = optax.adam(0.1), optax.adam(0.2), optax.adam(0.1, b2=0.9), optax.adamw(0.1), optax.lbfgs()
    assert len({json.dumps(recorded(each)) for each in others}) == len(others)


def test_one_that_cannot_be_probed_is_still_recorded():
    assert recorded(optax.scale(-np.ones(7)))["optimiser"]["probe_updates"] is None


@pytest.mark.parametrize("kind", [optimistix.BFGS, optimistix.NelderMead, optimistix.NonlinearCG])
def test_an_optimistix_solver_is_recorded_with_its_fields(kind):
    solver = recorded(kind(rtol=1e-4, atol=1e-7))["optimiser"]
    assert (solver["class"], solver["rtol"], solver["atol"]) == (kind.__name__, 1e-4, 1e-7)
    assert solver["norm"] == "max_norm"
