import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.problem.fields import State
from jaxpde.report.figures import as_png
from jaxpde.report.state_plots import plot_states
from jaxpde.results.kept_states import thinned

COMPILE_BOUND = True

TIMES = np.array([0.0, 1, 3])
SOURCE = np.add.outer(np.arange(6.0), np.arange(8.0)) + 1
ODD = "<b>$\\frac$ a/b"


def hidden(p, setting):
    free = setting.inputs["source"] * jnp.exp(-p["rate"] * setting.inputs["times"])[:, None, None]
    return {"free": free, ODD: free.mean(axis=(1, 2)), "half-life": jnp.log(2) / p["rate"]}


def predict(p, setting):
    return 2 * hidden(p, setting)["free"]


def problem_with(states):
    clean = 2 * SOURCE * np.exp(-0.4 * TIMES)[:, None, None]
    image = jp.Image(clean + np.random.default_rng(0).normal(0, 0.01, clean.shape), 0.5)
    experiment = jp.Experiment(predict, image, inputs={"source": SOURCE, "times": TIMES}, states=states)
    return jp.Problem({"rate": jp.Parameter(0.01, 10)}, [experiment])


def test_states_are_computed_on_demand_and_kept_in_the_run(tmp_path):
    calls = []
    result = jp.fit(problem_with(lambda *given: calls.append(1) or hidden(*given)), starts=2, progress=False)
    assert "rate" in repr(result) and not calls
    free = SOURCE * np.exp(-result.parameters["rate"] * TIMES)[:, None, None]
    np.testing.assert_allclose(result.states[0]["free"], free)
    result.save(tmp_path)
    stored = jp.read_result(tmp_path)
    assert list(stored.states[0]) == ["free", ODD, "half-life"]
    np.testing.assert_allclose(stored.states[0]["free"], free, rtol=1e-6)
    titles = {axis.get_title() for axis in stored.plot_states().axes}
    assert {"source (input)", "free\nt = 3"} <= titles
    assert "states, and its inputs" in jp.write_report(tmp_path).read_text()


def test_faulty_states_cost_no_fit_and_can_be_mended(tmp_path):
    def notes():
        return [each.text for each in jp.read_result(tmp_path).findings if each.code == "states"]

    result = jp.fit(problem_with(lambda p, _: {"a": np.exp(p["rate"])}), starts=2, progress=False, out=tmp_path)
    assert "Write jnp.exp" in notes()[0]
    with pytest.raises(jp.InputError, match=r"test_states.py, line"):
        result.plot_states()
    with pytest.raises(jp.InputError, match="shows no states"):
        jp.read_result(tmp_path).plot_states()
    jp.fit(problem_with(hidden), starts=2, progress=False, out=tmp_path)
    assert "free" in jp.read_result(tmp_path).states[0] and not notes()
    assert "states, and its inputs" in (tmp_path / "report.html").read_text()


def test_a_large_state_is_thinned_in_its_box():
    times, spacing = np.arange(700.0), np.array([2.0, 3.0])
    movie = np.broadcast_to(times[:, None, None], (700, 300, 500))
    (kept,) = thinned([State("u", False, movie, spacing, times)], experiments=100)
    assert kept.values.size <= 2**23 / 100 and list(kept.times[[0, -1]]) == [0, 699]
    np.testing.assert_array_equal(kept.values[:, 0, 0], kept.times)
    np.testing.assert_allclose(kept.spacing * kept.values.shape[1:], [600, 1500])


def test_every_shape_is_drawn():
    shapes = [((), 0), ((1,), 0), ((5, 3), 0), ((5, 20), 0), ((9,), 1), ((3, 9), 1), ((20, 9), 1)]
    shapes += [((2, 3, 9), 1), ((4, 5), 2), ((3, 4, 5), 3), ((2, 3, 4, 5), 3)]
    states = [
        State(
            f"{ODD} {number}",
            False,
            np.full(shape, np.nan if number % 2 else 1.0),
            np.ones(axes) if axes else None,
        )
        for number, (shape, axes) in enumerate(shapes)
    ]
    assert as_png(lambda: plot_states(states)).startswith(b"\x89PNG")
