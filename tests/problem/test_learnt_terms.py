import pytest

from tests.support.learnt_terms import definitions, largest_errors


@pytest.mark.slow
def test_networks_recover_the_diffusion_and_the_growth_from_noisy_counts():
    errors = largest_errors(definitions(), "contact inhibition", wells=16, seed=4)
    assert errors["diffusion"] < 0.1 and errors["growth"] < 0.1
