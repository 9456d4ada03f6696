"""What is compiled, and what is not compiled again."""

import logging
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.runtime import cache
from jaxpde.runtime.evaluator import compiled_terms

COMPILE_BOUND = True
TIMES = np.array([0.5, 2.0])


@pytest.fixture
def programs(caplog):
    """Gives the number of programs that were lowered since it was last called."""

    def count():
        found = sum(record.getMessage().startswith("Compiling jit(_batched)") for record in caplog.records)
        caplog.clear()
        return found

    jax.config.update("jax_log_compiles", True)
    with caplog.at_level(logging.WARNING):
        yield count
    jax.config.update("jax_log_compiles", False)


def on_lines(predict, lengths, data=lambda wave, length: np.stack([wave] * len(TIMES))):
    experiments = []
    for length in lengths:
        wave = np.cos(np.pi * (np.arange(length) + 0.5) / length)
        grid = jp.Grid((length,), 0.25)
        experiments.append(jp.Experiment(predict, data(wave, length), inputs={"first": 2 + wave}, grid=grid))
    return jp.Problem({"D": jp.Parameter(0.1, 10)}, experiments)


def diffusing(p, setting, **more):
    return jp.time_course(jp.ReactionDiffusion(p["D"], **more), setting.inputs["first"], TIMES, setting)


def closed_form(wave, length):
    noise = np.random.default_rng(length).normal(0, 0.01, (len(TIMES), length))
    return 2 + np.outer(np.exp(-1.5 * (np.pi / (0.25 * length)) ** 2 * TIMES), wave) + noise


def test_an_edit_compiles_the_model_for_the_fit_and_for_the_finer_grid_alone(programs):
    str(
        jp.fit(problem := on_lines(lambda *both: diffusing(*both), [30], closed_form), starts=2, progress=False)
    )
    programs()
    str(
        jp.fit(
            on_lines(lambda *both: diffusing(*both, decay=1e-6), [30], closed_form), starts=2, progress=False
        )
    )
    assert programs() == 2
    str(jp.fit(problem, starts=3, seed=1, progress=False))
    assert programs() == 0


def test_lines_of_many_lengths_share_their_programs(programs):
    result = jp.fit(on_lines(diffusing, range(17, 32), closed_form), starts=2, progress=False)
    assert result.parameters["D"] == pytest.approx(1.5, abs=3 * result.standard_errors()["D"])
    assert result.trusted and programs() <= 5


def _with_edge(p, setting):
    return diffusing(p, setting, boundary={"left": jp.Flux(1.0), "right": jp.Robin(rate=0.3)})


def _steady(p, setting):
    pde = jp.ReactionDiffusion(p["D"], decay=setting.inputs["first"], boundary={"right": jp.Dirichlet(1.0)})
    return jnp.stack([jp.steady_state(pde, setting)] * len(TIMES))


def _at_points(p, setting):
    places = setting.grid.extent[0] * jnp.array([0.001, 0.999])
    return diffusing(p, setting) * jp.interpolate(setting.inputs["first"], places, setting.grid)[:, None]


MODELS = {
    "an open far end": (_with_edge, True),
    "a steady state": (_steady, True),
    "values at both ends": (_at_points, True),
    "a ring": (lambda p, s: diffusing(p, s, boundary=jp.Periodic()), False),
    "the last cell": (lambda p, s: diffusing(p, s) / diffusing(p, s)[:, -1:], False),
    "an input's mean": (lambda p, s: diffusing(p, s) / s.inputs["first"].mean(), False),
    "the number of cells": (lambda p, s: diffusing(p, s, source=jnp.linspace(0, 1, s.grid.shape[0])), False),
    "a branch on it": (lambda p, s: diffusing(p, s) ** 2 if s.grid.shape == (9,) else diffusing(p, s), False),
}


@pytest.mark.parametrize("name", MODELS)
def test_padding_changes_no_prediction(name):
    predict, is_shared = MODELS[name]
    problem = on_lines(predict, [6, 9, 12])
    terms = compiled_terms(problem)
    assert [term.model.padding is not None for term in terms] == [is_shared] * 3
    if is_shared:
        alone = problem.predict_term(problem.terms[1], {"D": 0.7}, 1e-10)
        np.testing.assert_allclose(terms[1].prediction(np.array([0.7, 1.0]), 1e-10)[0], alone, rtol=1e-8)


def test_a_new_problem_sees_the_variables_as_they_are_now():
    notebook = {"jnp": jnp}
    exec("def predict(p, setting): return gain * p['level'] * jnp.ones(4)", notebook)
    exec("def penalty(p): return weight * p['level'] ** 2", notebook)
    for gain, weight in [(1.0, 0.0), (2.0, 0.0), (2.0, 3.0)]:
        notebook.update(gain=gain, weight=weight)
        experiment = jp.Experiment(notebook["predict"], [5.0, 7.0, 5.0, 7.0], noise=jp.LeastSquares())
        problem = jp.Problem({"level": jp.Parameter(0.1, 100)}, [experiment], penalties=[notebook["penalty"]])
        fitted = jp.fit(problem, starts=1, progress=False).parameters
        assert fitted["level"] == pytest.approx(24 * gain / (4 * gain**2 + weight), rel=1e-3)
        np.testing.assert_allclose(problem.predict(fitted)[0], gain * fitted["level"])


CELL = """
import logging, jax, jax.numpy as jnp, numpy as np, jaxpde as jp
jnp.ones(3) + 1  # JAX has looked for a cache before jaxpde gives it one
misses = []
jax.monitoring.register_event_listener(lambda event, **_: misses.append(event.endswith("cache_misses")))
for _ in range(2):
    t = np.linspace(0, 5, 30)
    experiment = jp.Experiment(lambda p, setting: jnp.exp(-p["k"] * t), np.exp(-t) + 0.01 * np.sin(99 * t))
    str(jp.fit(jp.Problem({"k": jp.Parameter(0.1, 10)}, [experiment]), starts=2, progress=False))
    print(sum(misses))
    misses.clear()
"""


def test_an_unchanged_cell_compiles_nothing_in_this_process_or_the_next(tmp_path):
    environment = os.environ | {"JAXPDE_CACHE": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", CELL], env=environment, capture_output=True, check=True
        ).stdout.split()
        for _ in range(2)
    )
    assert int(first[0]) > 0 and [first[1], *second] == [b"0"] * 3
    assert (tmp_path / "compiled").stat().st_mode & 0o077 == 0


def test_the_cache_forgets_what_was_used_longest_ago(tmp_path, monkeypatch):
    for age in range(6):
        (path := tmp_path / f"jit_{age}-cache").write_bytes(bytes(100))
        os.utime(path, (1e9 - age, 1e8))
    (tmp_path / "notes.txt").write_text("not a program")
    monkeypatch.setattr(cache, "MOST_BYTES", 450)
    cache.trim(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        *(f"jit_{age}-cache" for age in range(4)),
        "notes.txt",
    ]
    monkeypatch.setattr(cache, "MOST_PROGRAMS", 1)
    cache.trim(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["jit_0-cache"]
