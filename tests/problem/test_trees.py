import cloudpickle
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.optimize.starts import latin_hypercube

COMPILE_BOUND = True

RANDOM = np.random.default_rng(0)
X, Z = RANDOM.normal(size=(2, 60))
Y = 1.5 * Z + 2 * X - 1 + RANDOM.normal(0, 0.1, 60)


def network(seed=0, activation=lambda x: x, width=3):
    """Without an activation it is a line, with ten weights for two numbers."""
    return eqx.nn.MLP("scalar", "scalar", width, 1, activation, key=jax.random.key(seed))


def predict(p, setting):
    return p["gain"] * setting.inputs["z"] + jax.vmap(p["net"])(setting.inputs["x"])


def problem_of(z=Z, **options):
    parameters = {"gain": jp.Parameter(0.1, 10), "net": jp.Parameter(tree=network())}
    return jp.Problem(parameters, [jp.Experiment(predict, Y, inputs={"x": X, "z": z})], **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, jp.fit(problem_of(), starts=3, initial={"net": network(1)}, progress=False, out=folder)


def test_a_network_is_fitted_and_the_other_errors_are_the_regressions(run):
    _, result = run
    design = np.column_stack([Z, X, np.ones(60)])
    best, (squares,), *_ = np.linalg.lstsq(design, Y)
    assert result.parameters["net"](2.0) == pytest.approx(2 * best[1] + best[2], rel=1e-4)
    error = np.sqrt(squares / 57 * np.linalg.inv(design.T @ design)[0, 0])
    assert result.standard_errors()["gain"] == pytest.approx(error, rel=0.01)
    assert result.trusted and result.identifiability.determined == ["gain"]
    assert [line.split() for line in repr(result).splitlines() if line.startswith("net")] == [
        ["net", "10", "weights"]
    ]
    assert list(result.to_pandas().index) == ["gain", "net", "sigma"]


def test_a_parameter_that_the_network_can_replace_is_undetermined():
    found = jp.identifiability(problem_of(z=X), {"gain": 1.0, "net": network(), "sigma": 1.0})
    assert (found.determined, found.undetermined) == ([], ["any gain"])


def test_a_run_keeps_the_weights_by_path(run):
    folder, result = run
    stored, fitted = jp.read_result(folder), result.parameters["net"]
    np.testing.assert_array_equal(stored.parameters["net"]["layers.1.weight"], fitted.layers[1].weight)
    assert stored.rebuild(problem_of()).parameters["net"](0.3) == fitted(0.3)
    assert jp.score(problem_of(), stored.summary()["parameters"])["objective"] == pytest.approx(
        result.objective
    )
    assert "<td>10 weights</td>" in (folder / "report.html").read_text()


def test_penalties_and_gradients_see_the_network():
    problem, net = problem_of(penalties=[lambda p: p["net"](0.5) ** 2]), network(2)

    def penalty(net):
        return problem.parts({"gain": 1.0, "net": net, "sigma": 1.0})[1]

    assert eqx.tree_equal(eqx.filter_grad(penalty)(net), eqx.filter_grad(lambda n: n(0.5) ** 2)(net), rtol=1e-9)
    fixed = problem.with_parameters(net={"value": net})
    assert fixed.n_parameters == 2
    np.testing.assert_allclose(fixed.predict({"gain": 1.0})[0], Z + jax.vmap(net)(X))


def test_a_network_survives_the_way_to_a_worker():
    problem = problem_of()
    natural = np.linspace(0.1, 1, problem.n_parameters)
    sent = cloudpickle.loads(cloudpickle.dumps(problem.full))
    assert sent.coordinates.named(natural)["net"](0.5) == problem.layout.named(natural)["net"](0.5)


def test_each_experiment_may_have_its_own_tree():
    def predict(p, setting):
        return p["own"]["w"][p["own"]["order"]]

    trees = [{"w": np.arange(size, dtype=float), "order": np.array([1, 0]), "label": "a"} for size in (2, 3)]
    experiments = [jp.Experiment(predict, [1.0, 2], parameters={"own": jp.Parameter(tree=t)}) for t in trees]
    problem = jp.Problem({}, experiments)
    values = problem.unpack(np.arange(6.0))
    np.testing.assert_array_equal(problem.predict(values), [[2, 1], [4, 3]])
    np.testing.assert_allclose(problem.pack(problem.layout.by_path(values)), np.arange(6.0))


def test_starts_lie_around_the_weights_at_each_arrays_scale():
    tree = {"large": np.full(2, 1e3), "small": np.full(2, -1e-3), "zero": np.zeros(2)}
    problem = jp.Problem({"t": jp.Parameter(tree=tree)}, [jp.Experiment(lambda p, _: p["t"]["zero"], [1.0, 2])])
    starts = latin_hypercube(problem.layout, 200, 0)[:, :6:2]
    np.testing.assert_allclose(starts.mean(axis=0), [1e3, -1e-3, 0], rtol=0.05, atol=1e-5)
    np.testing.assert_allclose(starts.std(axis=0), [500, 5e-4, 1e-4], rtol=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jp.Parameter(network()), r"Parameter\(tree=network\)"),
        (lambda: jp.Parameter(start=network()), r"Parameter\(tree=network\)"),
        (lambda: problem_of().replace(parameters={"net": network()}), r"Parameter\(tree=network\)"),
        (lambda: jp.Parameter(tree={"a": 1.0}), "no floating-point array"),
        (lambda: problem_of().predict({"gain": 1, "net": network(width=4)}), "layers.0.weight must have"),
        (lambda: problem_of().predict({"gain": 1, "net": network(0, jnp.tanh)}), "Only its weights"),
    ],
)
def test_a_wrong_tree_gets_a_message(make, message):
    with pytest.raises(jp.InputError, match=message):
        make()
