"""Other labs' results on their real data."""

import jax
import numpy as np
import pytest

import jaxpde as jp
from tests.support.published import cell_cycle, cortical_flow, scratch


@pytest.mark.parametrize("model", scratch.BOUNDS)
def test_the_scratch_assays_have_the_authors_errors_at_their_parameters(data, model):
    predict, grid = jax.jit(scratch.predict), jp.Grid((200,), 0.009)
    for seeded, theirs in zip(scratch.SEEDED, scratch.THEIR_ERRORS[model], strict=True):
        profiles = scratch.read_profiles(data, seeded)
        setting = jp.Setting(grid, {"first": profiles[0]}, tolerance=1e-6, light=True)
        found = np.asarray(predict(scratch.their_parameters(data, model, seeded), setting))
        error = np.mean(((found - profiles) * np.maximum(found, 1) ** -0.2) ** 2)
        assert error == pytest.approx(theirs, rel=0.01)


def test_every_start_finds_a_small_exponent_from_a_profile_with_empty_cells(data):
    result = jp.fit(scratch.problem("porous", scratch.read_profiles(data, 12_000)), starts=6, progress=False)
    theirs = scratch.their_parameters(data, "porous", 12_000)
    for start in result.starts:
        assert start.parameters == pytest.approx(theirs, rel=0.02)


def test_the_cell_cycle_has_the_authors_values(data):
    result = jp.fit(cell_cycle.problem(cell_cycle.read_phases(data)), starts=2, progress=False)
    found = {name: result.parameters[name] for name in cell_cycle.THEIR_MEANS}
    assert found == pytest.approx(cell_cycle.THEIR_MEANS, rel=0.01)


def test_cortical_flow_has_the_asymmetries_that_the_authors_scheme_tends_to(data):
    predict, setting = jax.jit(cortical_flow.predict), jp.Setting(jp.Grid((200,), 0.3), tolerance=1e-6)
    for p, theirs in cortical_flow.their_asymmetries(data):
        repeated, refined = (cortical_flow.asymmetry(cortical_flow.by_their_scheme(p, n)) for n in (100, 400))
        assert repeated == pytest.approx(theirs, abs=1e-6)
        limit = cortical_flow.limit_of_their_scheme(repeated, refined)
        assert cortical_flow.asymmetry(predict(p, setting)) == pytest.approx(limit, rel=1e-3)
