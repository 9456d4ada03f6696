import jax
import numpy as np
import pytest
from scipy import ndimage, signal, stats

import jaxpde as jp
from jaxpde.problem.neighbours import find_blocks
from tests.support.linear_model import (
    COUNT,
    DATA,
    DESIGN,
    SIGMA,
    SSE,
    UNSCALED,
    fitted,
    known_noise,
    linear_problem,
)

COMPILE_BOUND = True


@pytest.mark.parametrize("noise", [jp.Normal(), jp.LeastSquares()])
def test_independent_values_get_the_errors_of_ordinary_regression(noise):
    result = fitted(linear_problem(noise=noise))
    students_margin = stats.t.ppf(0.975, COUNT - 3) * np.sqrt(np.diag(UNSCALED) * SSE / (COUNT - 3))
    np.testing.assert_allclose(2 * result.standard_errors()["beta"], students_margin, rtol=1e-4)
    np.testing.assert_allclose(
        result.standard_errors(adjust=False)["beta"], np.sqrt(np.diag(UNSCALED) * SSE / COUNT), rtol=1e-4
    )
    assert result.summary()["dependence"] == {"inflation": 1, "blocks": [None]}
    assert result.aic == pytest.approx(COUNT * (np.log(2 * np.pi * SSE / COUNT) + 1) + 2 * 4)
    assert f"± {result.standard_errors()['beta'][0]:.2g}" in repr(result)


def test_a_prior_adds_its_precision_and_fixed_values_have_no_error():
    problem = known_noise().with_parameters(beta={"prior": jp.Gaussian(0, 0.5)})
    errors = fitted(problem).standard_errors()
    np.testing.assert_allclose(
        errors["beta"] ** 2, np.diag(np.linalg.inv(DESIGN.T @ DESIGN / SIGMA**2 + 4 * np.eye(3)))
    )
    assert errors["sigma"] == 0


def test_as_many_parameters_as_values_promise_nothing():
    assert np.isinf(
        fitted(linear_problem(DATA[:3], DESIGN[:3], noise=jp.LeastSquares())).standard_errors()["beta"]
    ).all()


def test_blurred_noise_gets_its_true_errors(optimised):
    rows, columns = np.mgrid[-1:1:120j, -1:1:150j]
    design = np.stack([np.ones_like(rows), columns, np.exp(-4 * (rows**2 + columns**2))], axis=-1)

    def blurred(field):
        return ndimage.gaussian_filter(field, (1.0, 2.5), mode="constant")

    def noise(seed):
        return blurred(np.random.default_rng(seed).normal(size=(140, 170)))[10:-10, 10:-10]

    influence = np.linalg.pinv(design.reshape(-1, 3)).reshape(3, *rows.shape)
    true = np.array([np.linalg.norm(blurred(np.pad(each, 10))) for each in influence])
    fits = [fitted(linear_problem(noise(seed), design)) for seed in range(80)]
    variances = np.array([fit.standard_errors()["beta"] ** 2 for fit in fits])
    np.testing.assert_allclose(np.sqrt(variances.mean(axis=0)), true, rtol=0.08)
    assert np.all(fits[0].standard_errors(adjust=False)["beta"] < true / 5)
    assert np.mean([fit.uncertainty.inflation for fit in fits]) == pytest.approx(4 * np.pi * 2.5, rel=0.15)
    assert "Neighbouring values share noise" in repr(fits[0])


def test_positions_say_which_points_are_neighbours():
    random, t = np.random.default_rng(1), np.linspace(0, 1, 2000)
    design, order = np.column_stack([np.ones_like(t), t]), random.permutation(t.size)
    data = signal.lfilter([1], [1, -0.8], random.normal(size=t.size))
    in_order = fitted(linear_problem(data, design))
    shuffled = fitted(linear_problem(data[order], design[order], positions=t[order]))
    np.testing.assert_allclose(
        shuffled.standard_errors()["beta"], in_order.standard_errors()["beta"], rtol=1e-5
    )
    assert in_order.uncertainty.inflation == pytest.approx(1.8 / 0.2, rel=0.4)
    with pytest.raises(jp.InputError, match="each of the 2000 rows"):
        linear_problem(data, design, positions=t[:5])


def test_uneven_noise_gets_its_true_errors():
    t = np.linspace(0, 1, 2000)
    design, sigmas = np.column_stack([np.ones_like(t), t**4]), 0.1 + t**4
    result = fitted(linear_problem(np.random.default_rng(0).normal(0, sigmas), design))
    true = np.linalg.norm(np.linalg.pinv(design) * sigmas, axis=1)
    assert result.standard_errors()["beta"][1] == pytest.approx(true[1], rel=0.1)
    assert result.standard_errors(adjust=False)["beta"][1] < 0.6 * true[1]


def blocks_of(residuals, **options):
    return find_blocks(jp.Experiment(None, residuals, **options), residuals)


def test_blocks_follow_the_shape_of_the_dependence():
    random = np.random.default_rng(2)
    assert sum(blocks_of(random.normal(size=(60, 80))) is not None for _ in range(100)) <= 8
    texture = random.normal(size=(12, 64, 64)) + random.normal(size=(64, 64))
    assert blocks_of(texture).lengths[0] == 12
    assert blocks_of(texture).inflation(texture) == pytest.approx(13 / 2, rel=0.25)
    # Neighbours correlate by only 1%, but so do hundreds of them.
    haze = ndimage.gaussian_filter(random.normal(size=(512, 512)), 6, mode="wrap")
    faint = random.normal(size=haze.shape) + 0.1 * haze / haze.std()
    assert blocks_of(faint).inflation(faint) == pytest.approx(1 + 0.01 * 4 * np.pi * 36, rel=0.35)


def test_scattered_points_in_a_plane_are_binned():
    random = np.random.default_rng(3)
    field, places = (
        ndimage.gaussian_filter(random.normal(size=(400, 400)), 6),
        random.uniform(0, 400, (10_000, 2)),
    )
    values = field[tuple(places.astype(int).T)]
    assert blocks_of(values) is None
    assert blocks_of(values, positions=places).inflation(values) == pytest.approx(
        1 + 4 * np.pi * 36 / 16, rel=0.35
    )


def test_a_model_without_derivatives_keeps_its_fit():
    def predict(p, setting):
        return jax.pure_callback(
            lambda beta: DESIGN @ beta,
            jax.ShapeDtypeStruct(DATA.shape, float),
            p["beta"],
            vmap_method="sequential",
        )

    problem = jp.Problem(
        {"beta": jp.Parameter(-9, 9, shape=3)}, [jp.Experiment(predict, DATA, noise=jp.LeastSquares())]
    )
    result = fitted(problem, local="simplex")
    assert result.objective == pytest.approx(SSE, rel=1e-3)
    assert result.summary()["standard_errors"] is None and "no standard errors" in repr(result)
