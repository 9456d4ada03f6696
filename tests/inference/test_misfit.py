import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.inference.estimate import Estimate
from jaxpde.inference.misfit import misfit_findings
from jaxpde.problem.neighbours import local_inflation
from tests.support import pairings
from tests.support.linear_model import fitted, linear_problem

COMPILE_BOUND = True

T = np.linspace(-1, 1, 200)
LINE = np.column_stack([np.ones_like(T), T])


def noise(seed=0, shape=T.shape):
    return np.random.default_rng(seed).normal(size=shape)


def estimate_of(problem):
    result = fitted(problem)
    return Estimate(result.problem, result.x, result.best.loss)


def texts(result, severity="doubt"):
    return {each["code"]: each["text"] for each in result.summary()["findings"] if each["severity"] == severity}


def paired(make, seed=0, **options):
    return fitted(make(np.random.default_rng(seed), **options)[0], 3)


@pytest.mark.parametrize(("bend", "is_trusted"), [(0.02, True), (0.3, True), (2.0, False)])
def test_misfit_is_judged_by_how_far_it_could_move_an_answer(bend, is_trusted):
    missed = bend * (T**2 - np.mean(T**2))
    result = fitted(linear_problem(20 + 5 * T + missed + 0.001 * noise(), LINE), 2)
    # A slope that absorbed as much as the residuals show would change by this share.
    share = np.linalg.norm(missed) / np.linalg.norm(T) / 5
    slope = Estimate(result.problem, result.x, result.best.loss).moves[1]
    assert slope.is_significant and slope.by_misfit == pytest.approx(share, rel=0.05)
    assert result.trusted == is_trusted
    assert "shared_noise" not in texts(result, "note")


def test_the_finding_names_the_side_the_place_and_the_answer():
    places = np.random.default_rng(1).permutation(100 + 50 * T)
    ramp = (places - 100) / 50
    data = 20 + 5 * ramp - 30 * np.maximum(ramp - 0.7, 0) + 0.2 * noise()
    result = fitted(linear_problem(data, np.column_stack([ramp**0, ramp]), positions=places), 2)
    assert "lies above the data at position 136.432 to 150, which could change beta[" in texts(result)["misfit"]


def test_noise_that_neighbours_share_is_no_misfit():
    fits = [paired(pairings.decay, seed, memory=0.7, sigma=6) for seed in range(20)]
    assert sum(fit.trusted for fit in fits) >= 18
    assert np.median([fit.summary()["dependence"]["inflation"] for fit in fits]) == pytest.approx(
        1.7 / 0.3, rel=0.25
    )


def test_misfit_is_found_under_shared_noise():
    assert all("misfit" in texts(paired(pairings.decay, seed, memory=0.7, fast=0.5)) for seed in range(5))


def test_specimens_that_differ_are_no_misfit_but_a_faulty_one_is_named():
    curves = [pairings.decay_curve(each) + 0.1 * noise(7, 160) for each in (0.8, 1.5, 2, 2.5, 3, 5)]
    assert "misfit" not in texts(fitted(pairings.decay_problem(*curves), 2))
    curves = [pairings.decay_curve() + noise(seed, 160) for seed in range(6)]
    curves[3] += 60 * np.exp(-((pairings.TIMES - 4) ** 2) / 2)
    assert texts(fitted(pairings.decay_problem(*curves), 2))["misfit"].startswith("experiment 4: ")


def test_an_immobile_pool_is_doubted_and_its_counts_stay_independent(optimised):
    wrong = paired(pairings.frap, kinetics="diffusion", mobile_fraction=0.6)
    assert wrong.parameters["D"] < 1 and "could change D" in texts(wrong)["misfit"]
    assert wrong.uncertainty.inflation > 5 and wrong.summary()["dependence"]["inflation"] < 1.5
    assert paired(pairings.frap, kinetics="diffusion").trusted


def test_a_place_in_pooled_frames_is_named():
    def predict(p, setting):
        return p["level"] * jnp.ones((6, 90, 90))

    frames = 10 + noise(0, (6, 90, 90))
    frames[4:, :30, 60:] += 8
    result = fitted(jp.Problem({"level": jp.Parameter(1, 100)}, [jp.Experiment(predict, frames)]), 2)
    assert "below the data in the last frames at the top right" in texts(result)["misfit"]


def test_waves_that_no_smooth_change_follows_are_gross_misfit():
    result = fitted(linear_problem(50 + T + np.sin(16 * T) + 0.1 * noise(), LINE), 2)
    assert "misfit" in texts(result)


def test_extreme_values_are_doubted_only_if_they_pull_an_answer():
    def with_spots(height):
        spots = height * (np.random.default_rng(2).random(T.size) < 0.12)
        return fitted(linear_problem(4 + 5 * T + 0.1 * noise() + spots, LINE), 2)

    assert "beta[0]" in texts(with_spots(20))["noise_model"]
    assert with_spots(1).trusted


def test_a_check_that_cannot_be_made_says_so():
    few = misfit_findings(estimate_of(linear_problem(noise(0, 4), LINE[::50])), has_uncertainty=True)
    assert [each.code for each in few] == ["misfit_unchecked"] and "too few values" in few[0].text
    for data, codes in [(T + noise(), []), (T + 9 * T**2 + noise(), ["misfit"])]:
        found = misfit_findings(estimate_of(linear_problem(data, LINE)), has_uncertainty=False)
        assert [each.code for each in found] == [*codes, "misfit_unchecked"]


def test_the_count_of_shared_noise_ignores_a_smooth_misfit():
    rows, columns = np.mgrid[-1:1:300j, -1:1:300j]
    missed = 3 * np.cos(3 * rows) * columns
    assert local_inflation(missed + noise(0, rows.shape), None) == pytest.approx(1, abs=0.1)
    blurred = pairings.blurred_noise(np.random.default_rng(0), rows.shape, 1)
    assert local_inflation(missed + blurred, None) == pytest.approx(4 * np.pi, rel=0.3)
