"""What fresh and stored results answer, and what a user's own model adds to them."""

import json
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxpde as jp
from tests.support.artificial_frap import nucleus
from tests.support.linear_model import DATA, ESTIMATE, T, fitted, linear_problem

COMPILE_BOUND = True
MARKUP = "<b>Too steep</b>"


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    plt.close("all")


def doubts(result):
    return [finding for finding in result.findings if finding.severity == "doubt"]


def test_a_fresh_result_and_a_stored_one_answer_alike(tmp_path):
    own = {"idle": jp.Parameter(1, 2), "fixed": jp.Parameter(value=[1, 2])}
    fresh = fitted(linear_problem(bounds=(-100, 2), parameters=own), 3, out=tmp_path)
    stored = jp.read_result(tmp_path)
    for name in [
        "parameters",
        "objective",
        "bic",
        "aic",
        "starts",
        "starts_at_best",
        "at_bound",
        "censored",
        "mixture_fell_back",
        "identifiability",
        "findings",
        "trusted",
        "predictions",
    ]:
        np.testing.assert_equal(getattr(stored, name), getattr(fresh, name))
    for adjust in (True, False):
        np.testing.assert_equal(stored.standard_errors(adjust=adjust), fresh.standard_errors(adjust=adjust))
    assert stored.standard_errors()["idle"] == np.inf and repr(stored) == repr(fresh)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert stored.summary() == summary and fresh.summary().items() <= summary.items()
    assert summary["trusted"] is False and set(summary["findings"][0]) == {"code", "severity", "text"}


class Steep(jp.Model):
    def check(self, p, fields):
        if p["beta"][2] > 1:
            yield jp.Finding("too_steep", "doubt", MARKUP)

    def plots(self, p, fields):
        def draw():
            figure, axis = plt.subplots()
            axis.plot(T, np.gradient(fields[0].prediction, T))
            return figure

        return {"slope": jp.Plot("The slope", draw, MARKUP)}


def test_a_users_model_brings_its_checks_and_plots(tmp_path):
    result = fitted(linear_problem().replace(model=Steep()), 3, out=tmp_path)
    assert doubts(result) == [jp.Finding("too_steep", "doubt", MARKUP)] and not plt.get_fignums()
    slope = result.plot_slope().axes[0].lines[0].get_ydata()
    assert slope[1:-1] == pytest.approx(ESTIMATE[1] + 2 * ESTIMATE[2] * T[1:-1], abs=1e-3)
    assert not hasattr(result, "plot_network")
    # A new process has none of the model's code, and needs no JAX.
    (tmp_path / "report.html").unlink()
    code = "import sys, jaxpde as jp; jp.write_report('.'); jp.read_result('.').plot_slope()"
    code += "; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    page = (tmp_path / "report.html").read_text()
    assert "<h2>The slope</h2>" in page and "&lt;b&gt;Too steep" in page and MARKUP not in page


def test_faults_in_a_users_checks_and_plots_cost_no_fit(tmp_path):
    class Faulty(jp.Model):
        def check(self, p, fields):
            return [p["absent"]]

        def plots(self, p, fields):
            return {"nothing": jp.Plot("Nothing", lambda: 1 / 0)}

    fitted(linear_problem().replace(model=Faulty()), 3, out=tmp_path)
    stored = jp.read_result(tmp_path)
    assert "KeyError: 'absent'" in doubts(stored)[0].text and "ZeroDivisionError" in repr(stored)
    assert stored.parameters["beta"] == pytest.approx(ESTIMATE, rel=1e-3)


def test_the_verdict_follows_the_sampler(tmp_path):
    result = fitted(linear_problem(), 3, out=tmp_path)
    verdicts = [result.trusted]
    for draws in (8, 1000):
        jp.sample(result, draws=draws, progress=False, out=tmp_path)
        verdicts.append(jp.read_result(tmp_path).trusted)
    assert verdicts == [True, False, True]


def test_the_verdict_follows_the_profiles(tmp_path):
    result = fitted(linear_problem(bounds=(-100, ESTIMATE[2] + 0.5)), 3, out=tmp_path)
    found = jp.profile(result, "beta[2]", progress=False, out=tmp_path)
    assert doubts(jp.read_result(tmp_path)) == found.findings and "open for beta[2]" in found.findings[0].text
    assert not list(tmp_path.glob("checkpoints/profile/*"))


def test_the_verdict_follows_a_models_own_notes():
    frames, domain = nucleus({"D": 2.0}, seed=3)
    series = jp.FrapSeries(jp.Image(frames[:8], 0.25, interval=0.15), pre_bleach=4, domain=domain)
    assert "no_signal" in [finding.code for finding in doubts(fitted(jp.frap_problem(series), 2))]


def test_findings_stay_short_and_shared_parameters_in_sight(tmp_path):
    def predict(p, setting):
        return p["amplitude"] * p["scale"] * (1 + T)

    own = {"scale": jp.Parameter(0.1, 10)}
    experiments = [jp.Experiment(predict, DATA + 2 + shift / 50, parameters=own) for shift in range(40)]
    result = fitted(jp.Problem({"amplitude": jp.Parameter(0.1, 10)}, experiments), 2, out=tmp_path)
    assert "cannot determine amplitude, scale" in repr(result)
    assert max(map(len, repr(result).splitlines())) < 300
    page = (tmp_path / "report.html").read_text()
    assert page.index("<td>amplitude</td>") < page.index("<details>") < page.index("<td>scale[0]</td>")
