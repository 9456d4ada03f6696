import shutil

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import tifffile

import jaxpde as jp
from jaxpde.problem.neighbours import pattern_share
from tests.support.linear_model import DATA, ESTIMATE, fitted, known_noise, linear_problem
from tests.support.paths import FORMAT_1

COMPILE_BOUND = True

MARKUP = "<img src=x onerror=alert(1)>"
GENES = ["<script>alert(2)</script>", "$\\frac{a$ & <b>b"]


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    plt.close("all")


def doubts(result):
    return {finding.code for finding in result.findings if finding.severity == "doubt"}


def test_the_report_opens_in_a_browser_and_names_stay_text(cli, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    rows = "".join(
        f"{time},{place},{place + time},{9 - place + time / 2}\n" for time in range(3) for place in range(6)
    )
    (tmp_path / f"{MARKUP}.csv").write_text(f"time,position,{','.join(GENES)}\n{rows}")
    (tmp_path / "a.toml").write_text(f"model = 'circuit'\n[[experiment]]\ntable = '{MARKUP}.csv'")
    cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run", "--starts", 2, "--iterations", 3)
    written = (report := tmp_path / "run" / "report.html").read_bytes()
    report.unlink()
    cli("report", tmp_path / "run")
    assert report.read_bytes() == written
    with sync_playwright() as playwright:
        browser, events = playwright.chromium.launch(executable_path=chromium), []
        page = browser.new_page(bypass_csp=True)  # so that the escaping alone is tested
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: events.append(request.url))
        page.goto(report.as_uri())
        assert events == [report.as_uri()] and not page.locator("script, b").count()
        assert page.title() == page.inner_text("h1") == f"Fit to {MARKUP}.csv"
        assert ", ".join(GENES) in page.inner_text("#methods")
        assert "Take care" in page.inner_text("#verdict") and "had not converged" in page.inner_text("#checks")
        first = page.locator("#answer td").all_text_contents()[:2]
        assert first == ["R[0]", f"{jp.read_result(report.parent).parameters['R'][0]:.5g}"]
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 4 and min(widths) > 400


def test_a_stored_run_gets_its_report_and_calibrated_maps(cli, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "run")
    cli("report", tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    for part in (
        "The chains mixed poorly",
        "Profile interval",
        "The posterior",
        "2 runs of an island",
        "Hross S",
    ):
        assert part in page
    with tifffile.TiffFile(tmp_path / "run" / "prediction_1.tif") as file:
        assert (
            file.is_imagej and file.imagej_metadata["unit"] == "um" and file.pages[0].resolution == (1 / 8,) * 2
        )
    assert "No such file" in cli("report", tmp_path, status=2).stderr


def test_the_checks_pass_a_sound_fit_and_name_each_fault():
    assert doubts(fitted(linear_problem(), 3)) == set()
    assert doubts(fitted(linear_problem(), 1)) == {"starts"}
    assert "bounds" in doubts(fitted(linear_problem(bounds=(-100, 2)), 3))
    t = np.linspace(0, 1, 400)
    noise = np.random.default_rng(0).normal(0, 0.1, t.size)
    assert doubts(fitted(linear_problem(t + noise, np.column_stack([t, t])), 3)) == {"parameters"}
    assert doubts(fitted(linear_problem(t + noise + 2 * (np.arange(400) % 9 == 0), t[:, None]), 3)) == {
        "noise_model"
    }
    assert "misfit" in doubts(fitted(linear_problem(np.sin(9 * t) + noise, np.column_stack([t, t**0])), 3))


@pytest.mark.parametrize("noise", [jp.LogNormal(), jp.Normal()])
def test_censored_values_raise_no_doubt_of_a_right_model(noise):
    x, errors = np.linspace(0, 1, 2000), np.random.default_rng(0).normal(size=2000)

    def predict(p, setting):
        return p["level"] * jnp.exp(-p["rate"] * x)

    clean = predict({"level": 600, "rate": 7}, None)
    counts = np.clip(np.round(clean * np.exp(0.2 * errors) if noise.log else clean + 3 * errors), 0, 255)
    parameters = {"level": jp.Parameter(10, 1e4), "rate": jp.Parameter(1, 20)}
    result = fitted(
        jp.Problem(parameters, [jp.Experiment(predict, jp.Image(counts.astype("u1")), noise=noise)]), 4
    )
    assert min(result.censored) > 10 and doubts(result) == set()


def test_a_small_smooth_misfit_excuses_no_large_one():
    t = np.linspace(0, 1, 40)
    data = np.exp(t) + np.random.default_rng(0).normal(0, 1e-4, t.size)
    fits = {str(size): fitted(linear_problem(data, np.vander(t, size))) for size in (1, 3)}
    ranking = jp.compare(fits)
    assert ranking.best == "3" and ranking.rows[1]["delta_adjusted_bic"] > 40


@pytest.mark.parametrize("shape", [(600,), (200, 300), (5, 80, 90)])
def test_the_share_of_patterns_is_that_of_a_known_wave(shape):
    random = np.random.default_rng(0)
    assert all(pattern_share(random.normal(size=shape), None) == 0 for _ in range(20))
    step = np.sign(np.linspace(-1, 1, shape[-1]))
    assert pattern_share(random.normal(size=shape) + step, None) == pytest.approx(0.5, abs=0.06)


def test_the_histogram_has_both_components():
    random = np.random.default_rng(0)
    data = 50 * np.exp(
        np.where(random.random(20_000) < 0.2, random.normal(1, 0.3, 20_000), random.normal(0, 0.1, 20_000))
    )
    experiment = jp.Experiment(lambda p, _: jnp.full(data.size, p["level"]), data, noise=jp.OutlierMixture())
    result = fitted(jp.Problem({"level": jp.Parameter(1, 1e3, start=(30, 80))}, [experiment]), 3)
    centres, *densities = result.fields[0].histogram.T
    np.testing.assert_allclose(np.trapezoid(densities, centres), [0.8, 0.2, 0.8, 0.2], atol=0.01)
    np.testing.assert_allclose(np.trapezoid(densities * centres, centres), [0, 0.2, 0, 0.2], atol=0.01)
    assert result.summary()["experiments"][0]["n_outliers"] == pytest.approx(4000, rel=0.05)
    assert len(result.plot_residuals().axes[0].lines) == 3


@pytest.mark.parametrize(
    ("shape", "options", "positions", "pictures"),
    [
        ((20, 30), {"pixel_size": (0.5, 2)}, None, 3),
        ((4, 20, 30), {"interval": 2.0}, None, 9),
        ((2, 3, 9, 8), {"pixel_size": (2, 1, 1)}, None, 9),
        ((6, 30), {"pixel_size": (1,), "interval": 1.0}, None, 3),
        ((30,), {"pixel_size": (1,)}, None, 0),
        ((12, 20), None, None, 3),
        ((30, 2), None, np.arange(30.0), 0),
        ((40,), None, np.random.default_rng(0).random((40, 2)), 0),
        ((1,), None, None, 0),
    ],
)
def test_data_of_any_shape_get_a_report(tmp_path, shape, options, positions, pictures):
    values = 5 + np.random.default_rng(0).normal(size=shape)
    data = values if options is None else jp.Image(values, **options)
    experiment = jp.Experiment(
        lambda p, _: jnp.full(shape, p["a"]), data, positions=positions, noise=jp.LeastSquares()
    )
    result = fitted(jp.Problem({"a": jp.Parameter(1, 9)}, [experiment]))
    result.report(tmp_path / "a.html")
    assert f"{result.parameters['a']:.5g}" in (tmp_path / "a.html").read_text()
    assert sum(len(axis.images) for axis in result.plot().axes) == pictures


def test_results_are_tables():
    result = fitted(known_noise(name=MARKUP))
    table = result.to_pandas()
    np.testing.assert_allclose(table.value, [*ESTIMATE, 0.4], rtol=1e-5)
    assert table.is_free.to_dict() == {"beta[0]": True, "beta[1]": True, "beta[2]": True, "sigma": False}
    profiles = jp.profile(result, {MARKUP: "beta[0]"}, progress=False)
    lower, estimate, upper = profiles.to_pandas().loc[MARKUP, ["lower", "estimate", "upper"]]
    assert (upper - lower) / 3.92 == pytest.approx(table.standard_error.iloc[0], rel=0.01) and lower < estimate
    ranking = jp.compare({MARKUP: result, "free noise": fitted(linear_problem(DATA))})
    assert ranking.to_pandas().index[0] == MARKUP and ranking.plot().axes[0].patches[0].get_width() == 0
    for shown in (profiles, ranking):
        assert "&lt;img" in shown._repr_html_() and "<img" not in shown._repr_html_()
    assert "starts reached the best" in result._repr_html_()
    with pytest.raises(AttributeError, match="no plot_network"):
        result.plot_network()
