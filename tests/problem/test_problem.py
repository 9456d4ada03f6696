import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpde as jp
from jaxpde.optimize.starts import latin_hypercube
from tests.support.differences import central_differences
from tests.support.expansions import quadratic_at

COMPILE_BOUND = True

T = np.linspace(0, 4, 30)


def decay(p, setting):
    return p["amplitude"] * jnp.exp(-p["rate"] * setting.inputs["t"]) + p["floor"][0] + p["floor"][1] * T


def two_curves(noise=None, **options):
    random = np.random.default_rng(0)
    experiments = [
        jp.Experiment(
            decay,
            (amplitude * np.exp(-0.8 * T) + 1 + 0.5 * T) * random.lognormal(0, 0.1, T.size),
            inputs={"t": T},
            noise=noise,
            parameters={"amplitude": jp.Parameter(0.1, 100)},
        )
        for amplitude in (5, 9)
    ]
    rate = jp.Parameter(0.01, 10, prior=jp.Gaussian(1.0, 0.5))
    return jp.Problem({"rate": rate, "floor": jp.Parameter(0, 5, value=[np.nan, 0.5])}, experiments, **options)


VALUES = {"rate": 0.7, "floor": [1.2, 0.5], "amplitude": [4.0, 8.0], "sigma": 0.4}


def test_objective_adds_shared_and_local_terms_priors_and_penalties():
    problem = two_curves(penalties=[lambda p: (p["amplitude"][0] - p["amplitude"][1]) ** 2])
    expected = 16 - stats.norm(0, 0.5).logpdf(np.log(0.7))
    for experiment, amplitude in zip(problem.experiments, (4, 8), strict=True):
        expected -= stats.norm(amplitude * np.exp(-0.7 * T) + 1.2 + 0.5 * T, 0.4).logpdf(experiment.data).sum()
    assert problem.objective(VALUES) == pytest.approx(expected, rel=1e-12)
    assert (problem.n_parameters, problem.n_data) == (5, 60)
    assert len(problem.full.stacks) == 1


def test_the_search_vector_holds_the_free_entries_on_their_scales():
    problem = two_curves()
    x = problem.pack(VALUES)
    np.testing.assert_allclose(x, [np.log(0.7), 1.2, np.log(0.4), np.log(4), np.log(8)])
    for name, value in problem.unpack(x).items():
        np.testing.assert_allclose(value, VALUES[name])
    assert problem.layout.labels() == ["rate", "floor[0]", "floor[1]", "sigma", "amplitude[0]", "amplitude[1]"]


@pytest.mark.parametrize("noise", [jp.Normal(), jp.LogStudentT(), jp.OutlierMixture()])
def test_objective_composes_with_jax_transformations(noise):
    problem = two_curves(noise)
    points = latin_hypercube(problem.layout, 3, seed=0)
    x, gradient = points[0], jax.jit(jax.grad(problem.objective))
    np.testing.assert_allclose(
        jax.jit(jax.vmap(problem.objective))(points), [problem.objective(row) for row in points]
    )
    np.testing.assert_allclose(
        gradient(x), central_differences(problem.objective, x, 1e-6), rtol=1e-5, atol=1e-7
    )
    np.testing.assert_allclose(jax.jacfwd(problem.objective)(x), gradient(x), rtol=1e-10)
    np.testing.assert_allclose(
        jax.hessian(problem.objective)(x), central_differences(gradient, x, 1e-6), rtol=1e-5, atol=1e-6
    )


def test_gradients_by_name():
    problem = two_curves()
    by_name = jax.grad(problem.objective)(VALUES)
    assert by_name["rate"] * 0.7 == pytest.approx(jax.grad(problem.objective)(problem.pack(VALUES))[0])


@pytest.mark.parametrize(
    "noise",
    [
        jp.LeastSquares(),
        jp.Normal(),
        pytest.param(jp.StudentT(), marks=pytest.mark.slow),
        jp.LogNormal(),
        jp.OutlierMixture(),
    ],
)
def test_curvature_is_the_hessian_where_the_model_is_linear_on_the_noises_scale(noise):
    def predict(p, setting):
        line = p["slope"] * setting.inputs["t"] + p["level"]
        return jnp.exp(line) if noise.log else line

    counts = np.random.default_rng(0).poisson(1 + T, (2, T.size))
    experiments = [
        jp.Experiment(
            predict, row, inputs={"t": T}, noise=noise, parameters={"level": jp.Parameter(0, 1, value=value)}
        )
        for row, value in zip(counts, (0.5, None), strict=True)
    ]
    problem = jp.Problem({"slope": jp.Parameter(-1, 1)}, experiments, penalties=[lambda p: p["slope"] ** 4])
    x = latin_hypercube(problem.layout, 1, seed=0)[0]
    value, gradient, curvature = quadratic_at(problem, x)
    assert value == pytest.approx(problem.objective(x))
    np.testing.assert_allclose(gradient, central_differences(problem.objective, x, 1e-6), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(curvature, jax.jit(jax.hessian(problem.objective))(x), rtol=1e-7, atol=1e-8)


def test_missing_values_do_not_reach_the_gradient():
    data = np.where(T > 2, np.nan, 3 * T)
    problem = jp.Problem(
        {"slope": jp.Parameter(-9, 9)},
        [jp.Experiment(lambda p, _: p["slope"] * T, data, noise=jp.LeastSquares())],
    )
    assert jax.grad(problem.objective)(np.array([4.0]))[0] == pytest.approx(2 * np.sum(T[T <= 2] ** 2))


def test_with_parameters_changes_a_copy():
    problem = two_curves()
    changed = problem.with_parameters(rate={"value": 0.7}, amplitude={"value": [4, np.nan]}, sigma={"lower": 0})
    assert (problem.n_parameters, changed.n_parameters) == (5, 3)
    np.testing.assert_allclose(changed.pack(VALUES), [1.2, 0.4, np.log(8)])


def test_starts_are_stratified_and_depend_on_seed_and_index_alone():
    layout = jp.Problem(
        {"a": jp.Parameter(1, 1e10), "b": jp.Parameter(start=jp.Gaussian(3, 2))},
        [jp.Experiment(lambda p, _: T, T, noise=jp.LeastSquares())],
    ).layout
    points = latin_hypercube(layout, 25, seed=4)
    for block in (points[:10], points[10:20]):
        assert sorted((block[:, 0] / np.log(10)).astype(int)) == list(range(10))
        assert sorted((10 * stats.norm(3, 2).cdf(block[:, 1])).astype(int)) == list(range(10))
    np.testing.assert_array_equal(latin_hypercube(layout, 7, seed=4), points[:7])
    assert not np.isin(latin_hypercube(layout, 25, seed=5), points).any()


def line(p, setting):
    return p["slope"] * T


SLOPE = {"slope": jp.Parameter(0, 1)}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jp.Parameter(2, 1), "not below the upper"),
        (lambda: jp.Parameter(0, 1, scale="log"), "positive lower bound"),
        (lambda: jp.Parameter(0), "no range to start in"),
        (lambda: jp.Parameter([0, 0], 1, shape=3), r"shape \(3,\)"),
        (lambda: jp.Parameter(1, 2, prior=jp.Gaussian(-1, 1)), "positive centre"),
        (lambda: jp.Experiment(line, T, mask=np.ones(3)), "does not match"),
        (lambda: jp.Experiment(line, T, mask=T < 0), "no value is left"),
        (lambda: jp.Experiment(line, T, weights=-T), "not negative"),
        (lambda: jp.Experiment(line, T + np.inf), "infinite"),
        (lambda: jp.Problem({"Slop": jp.Parameter(0, 1)}, [jp.Experiment(line, T)]), "Did you mean 'Slop'"),
        (lambda: jp.Problem({"slope": 3}, [jp.Experiment(line, T)]), r"Parameter\(value=3\)"),
        (lambda: jp.Problem(SLOPE, [jp.Experiment(line, T[1:])]), "predicts the shape"),
        (lambda: jp.Problem(SLOPE, [jp.Experiment(line, T, parameters=SLOPE)]), "both shared and local"),
        (
            lambda: jp.Problem(SLOPE, [jp.Experiment(line, -T, noise=jp.LogNormal())]),
            "no value lies above zero",
        ),
        (
            lambda: jp.Problem(
                SLOPE, [jp.Experiment(line, T), jp.Experiment(line, T, noise=jp.LeastSquares())]
            ),
            "cannot be added",
        ),
        (
            lambda: jp.Problem(SLOPE, [jp.Experiment(line, T), jp.Experiment(line, T, noise=jp.LogNormal())]),
            "cannot share sigma",
        ),
        (lambda: two_curves(jp.LeastSquares()), "prior needs a likelihood"),
        (lambda: two_curves().objective({"rate": 1}), "no value for floor, sigma, amplitude"),
        (lambda: two_curves().objective(VALUES | {"amplitude": [1, 2, 3]}), "each of 2 experiments"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(jp.InputError, match=message):
        build()
