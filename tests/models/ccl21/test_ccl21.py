import json

import jax
import numpy as np
import pytest
import tifffile
from scipy import ndimage, sparse, stats
from scipy.sparse.linalg import spsolve

import jaxpde as jp
from jaxpde.models.ccl21.fitting import inputs_of
from tests.support.differences import central_differences
from tests.support.expansions import quadratic_at
from tests.support.sparse_laplacian import no_flux_laplacian

OUTLIERS = {"outlier_weight": 0.1, "outlier_shift": 1.1, "outlier_sigma": 0.4}


def test_objective_and_gradient_match_an_independent_computation():
    made = jp.artificial_image((53, 70), pixel_size=2.0, spots=6, seed=1)
    problem = jp.ccl21_problem(
        made.image, made.vessels, heparan="per-vessel", border=10, noise=jp.OutlierMixture()
    )
    levels = np.array([150.0, 220, 180, 260])
    values = {
        "D_over_gamma": 300,
        "kappa": 2,
        "S_tissue": 150,
        "S_vessel": [levels[1:]],
        "background": 12,
        "sigma": 0.2,
    } | OUTLIERS
    matrix = sparse.eye(53 * 70) - 300 * no_flux_laplacian((53, 70), 2.0)
    v = spsolve(matrix.tocsc(), (made.vessels > 0).ravel().astype(float)).reshape(53, 70)
    y, data = (levels[made.vessels] * 2 * v / (1 + 2 * v) + 12)[5:-5, 5:-5], made.image.values[5:-5, 5:-5]
    density = 0.9 * stats.lognorm(0.2, scale=y).pdf(data) + 0.1 * stats.lognorm(0.4, scale=y * np.exp(1.1)).pdf(
        data
    )
    assert problem.objective(values) == pytest.approx(-np.log(density).sum(), rel=1e-11)
    assert problem.n_data == 43 * 60

    x = np.asarray(problem.pack(values))
    expected = central_differences(problem.objective, x, 1e-5)
    np.testing.assert_allclose(jax.grad(problem.objective)(x), expected, rtol=1e-6)
    np.testing.assert_allclose(quadratic_at(problem, x).gradient, expected, rtol=1e-6)


def test_only_the_diffusion_length_is_differentiated_through_the_solver():
    made = jp.artificial_image((40, 40))
    (stack,) = jp.ccl21_problem(made.image, made.vessels, border=0).full.stacks
    assert [name for name, _ in stack.passes.solver] == ["D_over_gamma"]


def fit_file(cli, folder, made, noise=""):
    jp.write_image(folder / "ear.tif", made.image, 1.0)
    jp.write_image(folder / "vessels.tif", (made.vessels > 0).astype(np.uint8) * 255, 1.0)
    (folder / "ear.toml").write_text(
        f'model = "ccl21"\n{noise}\n[[experiment]]\nimage = "ear.tif"\nvessels = "vessels.tif"\n'
    )
    cli("fit", folder / "ear.toml", "--out", folder / "run")
    summary = json.loads((folder / "run" / "summary.json").read_text())
    found, truth = summary["parameters"], made.parameters | {"S0": 200 * made.parameters["scale"]}
    return summary, np.array([found[name] / truth[name] - 1 for name in ("D_over_gamma", "kappa", "S0")])


CAMERAS = [(np.uint16, 20, None), (np.uint8, 1 / 28, "below"), (np.uint8, 2, "above")]


@pytest.mark.parametrize(
    ("spots", "dtype", "scale", "censored"),
    [
        *((320, *camera) for camera in CAMERAS),
        (0, *CAMERAS[0]),
        *(pytest.param(0, *camera, marks=pytest.mark.slow) for camera in CAMERAS[1:]),
    ],
)
def test_the_standard_image_is_recovered_within_three_percent(cli, tmp_path, spots, dtype, scale, censored):
    made = jp.artificial_image(spots=spots, dtype=dtype, parameters={"scale": scale}, seed=2)
    summary, errors = fit_file(cli, tmp_path, made)
    assert np.abs(errors).max() < 0.03
    assert summary["mixture_fell_back"] == (spots == 0)
    assert summary["n_parameters"] == (10 if spots else 5)
    assert summary["bic"] == pytest.approx(2 * summary["objective"] + summary["n_parameters"] * np.log(432**2))
    assert summary["objective"] == min(start["objective"] for start in summary["starts"])
    assert censored is None or summary["censored"][censored] > 1000
    rescored = json.loads(cli("score", tmp_path / "ear.toml", "--parameters", tmp_path / "run").stdout)
    assert rescored["objective"] == pytest.approx(summary["objective"], rel=1e-12)
    if spots and not censored:
        flagged = tifffile.imread(tmp_path / "run" / "outlier_probability_1.tif")[40:-40, 40:-40] > 0.5
        assert np.mean(flagged != made.spots[40:-40, 40:-40]) < 0.01


@pytest.mark.slow
def test_the_direct_fit_of_a_spotted_image_is_biased(cli, tmp_path):
    summary, errors = fit_file(
        cli, tmp_path, jp.artificial_image(dtype=np.uint16, seed=2), 'noise = "lognormal"'
    )
    assert np.abs(errors).max() > 0.06
    assert summary["parameters"]["sigma"] > 2 / 6


@pytest.mark.slow
def test_several_images_share_parameters_and_keep_their_own():
    truths = [{"S_vessel": [260, 320, 180], "scale": 1}, {"S_vessel": [150, 240, 300], "scale": 2.5}]
    made = [
        jp.artificial_image(
            shape, pixel_size=size, parameters=truth | {"S_tissue": 120, "sigma": 0.03}, spots=0, seed=seed
        )
        for seed, (shape, size, truth) in enumerate(
            zip([(211, 263), (150, 97)], [1.5, 2.5], truths, strict=True)
        )
    ]
    images, vessels = [each.image for each in made], [each.vessels for each in made]
    fits = {
        heparan: jp.fit(
            jp.ccl21_problem(images, vessels, heparan=heparan, noise=jp.LogNormal()), starts=4, progress=False
        )
        for heparan in ("vessel-tissue", "per-vessel")
    }
    found = fits["per-vessel"].parameters
    np.testing.assert_allclose(found["S_vessel"], [truth["S_vessel"] for truth in truths], rtol=0.02)
    np.testing.assert_allclose(
        [found["D_over_gamma"], found["S_tissue"], *found["scale"]], [600, 120, 1, 2.5], rtol=0.02
    )
    assert 150 < fits["vessel-tissue"].parameters["S_vessel"] < 320
    assert fits["per-vessel"].bic < fits["vessel-tissue"].bic - 10


def test_another_image_of_the_same_shape_compiles_nothing():
    def fit(seed):
        made = jp.artificial_image((256, 256), pixel_size=2 - seed / 10, spots=0, seed=seed)
        problem = jp.ccl21_problem(
            made.image, made.vessels, noise=jp.LogNormal(), exclude=made.clean > 160 - seed
        )
        return jp.fit(problem, starts=2 + seed, seed=seed, progress=False)

    fit(0)
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    assert fit(1).parameters["D_over_gamma"] == pytest.approx(600, rel=0.05)
    assert not [event for event in compiled if "backend_compile" in event]


def test_vessels_are_connected_parts_or_labels():
    drawn = np.array([[9, 0, 0, 4], [0, 9, 0, 4], [0, 0, 0, 0], [4, 0, 0, 0]])
    np.testing.assert_array_equal(inputs_of(drawn)["labels"], np.select([drawn == 4, drawn == 9], [1, 2]))
    np.testing.assert_array_equal(
        inputs_of(255 * (drawn > 0))["labels"], [[1, 0, 0, 2], [0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 0]]
    )


def test_the_generator_has_the_stated_noise_and_spots():
    made = jp.artificial_image(seed=5)
    ratio = np.log(made.image.values / made.clean)
    assert (ratio[~made.spots].mean(), ratio[~made.spots].std()) == pytest.approx((0, 1 / 6), abs=2e-3)
    assert (ratio[made.spots].mean(), ratio[made.spots].std()) == pytest.approx(
        (np.log(3.3), np.hypot(0.3, 1 / 6)), abs=0.05
    )
    assert made.spots.mean() == pytest.approx(1 - np.exp(-320 * np.pi * 4.75**2 / 512**2), rel=0.1)
    assert made.vessels.max() == 3 and 0.03 < np.mean(made.vessels > 0) < 0.25
    np.testing.assert_array_equal(jp.artificial_image(seed=5).image, made.image)


def test_additive_spots_add_light_and_blur_spreads_it():
    def excess(**options):
        made = jp.artificial_image(
            (128, 128), spots=jp.Spots(9, log_sd=0, kind="additive", **options), parameters={"sigma": 0}
        )
        return made.image.values - made.clean, made

    sharp, made = excess()
    np.testing.assert_allclose(sharp, made.spots * 2.3 * np.median(made.clean), atol=1e-9)
    np.testing.assert_allclose(excess(blur=2.0)[0], ndimage.gaussian_filter(sharp, 2.0), atol=1e-9)
