import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxpde as jp
from tests.support.differences import central_differences
from tests.support.expansions import quadratic_at

COMPILE_BOUND = True


def test_mser_finds_the_spots_and_their_shapes():
    made = jp.artificial_image(spots=jp.Spots(60, shapes=((7.0, 3.5),), log_sd=0.1), seed=3)
    found = jp.find_spots(made.image)
    assert found.mask[made.spots].mean() > 0.9 and found.mask[~made.spots].mean() < 0.02
    np.testing.assert_allclose(np.median(found.semi_axes, axis=0), [7, 3.5], atol=1.5)
    assert np.median(found.gain) == pytest.approx(3.3, rel=0.15)
    imitation = jp.artificial_image(spots=found.generator(), seed=4)
    assert imitation.spots.sum() == pytest.approx(found.area.sum(), rel=0.2)
    assert jp.find_spots(jp.artificial_image(spots=0).image).mask.mean() < 0.002


def test_a_problem_file_filters_by_mser(tmp_path):
    made = jp.artificial_image((128, 128), spots=12, dtype=np.uint16)
    jp.write_image(tmp_path / "ear.tif", made.image, 1.0)
    jp.write_image(tmp_path / "vessels.tif", made.vessels.astype(np.uint8), 1.0)

    def used(line):
        (tmp_path / "ear.toml").write_text(
            'model = "ccl21"\noptions.border = 0\n'
            f'[[experiment]]\nimage = "ear.tif"\nvessels = "vessels.tif"\n{line}'
        )
        return jp.read_problem(tmp_path / "ear.toml").experiments[0].used

    np.testing.assert_array_equal(used("mser = true"), ~jp.find_spots(made.image).mask)
    np.testing.assert_array_equal(used("mser.min_gain = 3"), ~jp.find_spots(made.image, min_gain=3).mask)
    with pytest.raises(jp.InputError, match="Did you mean 'min_gain'"):
        used("mser.mingain = 3")


def test_the_spot_mixture_holds_the_papers():
    made = jp.artificial_image((40, 40), spots=3)
    paper, spots = (
        jp.ccl21_problem(made.image, made.vessels, border=0, noise=noise)
        for noise in (jp.OutlierMixture(), jp.SpotMixture())
    )
    values = made.parameters | {"outlier_weight": 0.1, "outlier_shift": 1.1, "outlier_sigma": 0.4}
    assert spots.objective(values | {"outlier_additivity": 0, "outlier_halo": 0}) == pytest.approx(
        float(paper.objective(values)), rel=1e-12
    )
    x = np.asarray(spots.pack(values | {"outlier_additivity": 0.6, "outlier_halo": 0.3}))
    gradient = quadratic_at(spots, x).gradient
    np.testing.assert_allclose(gradient, central_differences(spots.objective, x, 1e-5), rtol=1e-5)


def test_the_spot_mixtures_curvature_is_the_hessian_on_its_own_data():
    from jaxpde.problem.noise import Expected

    truth = {"level": 80.0, "sigma": 0.15, "outlier_weight": 0.3, "outlier_shift": 1.0, "outlier_sigma": 0.4}
    truth |= {"outlier_additivity": 0.6, "outlier_halo": 0.3}
    shape, noise = np.linspace(0.4, 2.5, 40_000), jp.SpotMixture()
    location = np.log(80 * shape)
    expected = Expected(location, np.ones(()), location - location.mean() - 0.25)
    counts = np.exp(noise.draw(expected, truth, np.random.default_rng(0))).round().astype(int)
    experiment = jp.Experiment(lambda p, _: p["level"] * shape, counts, noise=noise)
    problem = jp.Problem({"level": jp.Parameter(1, 1e3)}, [experiment])
    quadratic, x = lambda x: quadratic_at(problem, x), np.asarray(problem.pack(truth))
    hessian = central_differences(lambda x: quadratic(x).gradient, x, 1e-5)
    np.testing.assert_allclose(np.linalg.eigvals(np.linalg.solve(hessian, quadratic(x).curvature)), 1, atol=0.1)


def test_blurred_noise_keeps_its_size_and_has_the_stated_range():
    made = jp.artificial_image(spots=0, noise_blur=2.0)
    noise = np.log(made.image.values / made.clean)
    assert noise.std() == pytest.approx(1 / 6, rel=0.03)
    assert np.mean(noise[4:] * noise[:-4]) / noise.var() == pytest.approx(np.exp(-1), abs=0.03)


def test_the_distance_summary_is_the_mean_of_each_ring():
    made = jp.artificial_image((60, 75), pixel_size=3, spots=0, seed=1)
    summary = jp.distance_summary(made.image, made.vessels)
    steps = np.round(ndimage.distance_transform_edt(made.vessels == 0))
    np.testing.assert_allclose(summary.intensity, ndimage.mean(made.image.values, steps, np.unique(steps)))
    assert summary.distance[0] == 0 and summary.distance[5] == pytest.approx(13.5, abs=0.5)
    slopes = jax.grad(lambda field: jp.mean_by_ring(field, summary.rings, len(summary.pixels))[2])(made.clean)
    np.testing.assert_allclose(slopes, (steps == 2) / np.sum(steps == 2))


def test_both_models_recover_a_straight_vessel_from_its_summary():
    vessels = np.zeros((16, 300), bool)
    vessels[:, :120] = True
    made = jp.artificial_image(vessels=vessels, spots=0, parameters={"sigma": 0.002, "D_over_gamma": 300})
    for dimensions in (1, 2):
        problem = jp.ccl21_distance_problem(
            made.image, vessels, dimensions=dimensions, border=0, exclude=vessels
        )
        found = jp.fit(problem, starts=3, refine=False, progress=False).parameters
        np.testing.assert_allclose(
            [found[name] for name in ("D_over_gamma", "kappa", "S0")], [300, 3, 200], rtol=0.02
        )
