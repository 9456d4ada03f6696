import json

import jax
import numpy as np
import PIL.Image
import pytest
import tifffile

import jaxpde as jp
from tests.support.artificial_frap import bleach, in_a_box, in_a_domain, membrane, nucleus

IMMOBILE = {"D": 2.0, "mobile_fraction": 0.8}
KINETICS = {
    "diffusion": {"D": 3.0},
    "immobile": IMMOBILE,
    "binding": {"D": 6.0, "free_fraction": 0.6, "residence_time": 2.0},
}


def fitted(cli, folder, keys, kinetics="immobile"):
    (folder / "frap.toml").write_text(
        f'model = "frap"\noptions.kinetics = "{kinetics}"\n[[experiment]]\n{keys}'
    )
    cli("fit", folder / "frap.toml", "--out", folder / kinetics, "--starts", 4)
    return json.loads((folder / kinetics / "summary.json").read_text())


def assert_near(found, truth, rtol):
    np.testing.assert_allclose([found[name] for name in truth], list(truth.values()), rtol=rtol)


def test_modes_reproduce_diffusion_in_a_domain():
    random, times = np.random.default_rng(0), np.linspace(0, 30, 61)
    domain, initial = bleach((40, 50), 22) < 0.9, random.random((40, 50))
    rates, patterns = jp.diffusion_modes(initial, jp.Grid((40, 50), 0.5), domain=domain)
    frames = np.tensordot(np.exp(-np.outer(times, rates)), patterns, 1)
    np.testing.assert_allclose(frames, in_a_domain({"D": 1}, initial, times, 0.5, domain), atol=2e-5)


@pytest.mark.parametrize("kinetics", KINETICS)
def test_clean_frames_are_predicted(kinetics):
    times, truth = np.array([0, 0.5, 2, 9]), KINETICS[kinetics]
    frames = 100 * np.concatenate([np.ones((1, 70, 90)), in_a_box(truth, bleach((70, 90), 14), times, 0.5)])
    problem = jp.frap_problem(jp.FrapSeries(jp.Image(frames, 0.5), times=times), kinetics=kinetics)
    np.testing.assert_allclose(problem.predict(truth | {"scale": [1]})[0], frames[2:], atol=0.15)


def test_vignetting_fading_and_debris_do_not_bias_the_fit():
    frames, times, blob = membrane(IMMOBILE, seed=20)
    result = jp.fit(
        jp.frap_problem(jp.FrapSeries(jp.Image(frames, 0.5), times=times), kinetics="immobile"), progress=False
    )
    assert_near(result.parameters, IMMOBILE, 0.03)
    last = result.outlier_probability[0][-1]
    assert last[blob].mean() > 0.9 > 0.01 > last[~blob].mean()


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_folder_of_pictures_works_as_well_as_a_stack(cli, tmp_path, suffix):
    frames, times, _ = membrane(IMMOBILE, seed=21)
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(np.minimum(frames / 5 + 0.5, 255).astype(np.uint8), start=8):
        PIL.Image.fromarray(frame).save(tmp_path / "frames" / f"t{number}.{suffix}")
    summary = fitted(
        cli, tmp_path, f'image = "frames"\npixel_size = 0.5\npre_bleach = 1\ntimes = {times.tolist()}'
    )
    assert_near(summary["parameters"], IMMOBILE, 0.04)


def test_photon_limited_frames_in_a_domain(cli, tmp_path):
    frames, domain = nucleus(KINETICS["diffusion"], seed=40, photons=10)
    tifffile.imwrite(
        tmp_path / "a.tif",
        frames,
        imagej=True,
        resolution=(4, 4),
        metadata={"unit": "um", "finterval": 0.15, "axes": "TYX"},
    )
    summary = fitted(cli, tmp_path, 'image = "a.tif"', "diffusion")
    assert_near(summary["parameters"], {"D": 3, "gain": 8}, 0.1)
    assert "pre_bleach is taken to be 8" in summary["notes"][0] and "not dark" in summary["notes"][1]
    predicted = tifffile.imread(tmp_path / "diffusion" / "prediction_1.tif")
    assert predicted.shape == (29, *domain.shape) and np.nanmean(predicted[:, domain]) == pytest.approx(
        frames[9:, domain].mean(), rel=0.02
    )


@pytest.mark.slow
def test_binding_is_recovered_from_two_series():
    truth = KINETICS["binding"]
    made = [nucleus(truth, seed, photons=400) for seed in (1, 2)]
    series = [
        jp.FrapSeries(jp.Image(frames, 0.25, interval=0.15), pre_bleach=8, domain=domain)
        for frames, domain in made
    ]
    result = jp.fit(jp.frap_problem(series, kinetics="binding", noise=jp.Poisson()), starts=4, progress=False)
    assert_near(result.parameters, truth, 0.05)


def test_an_immobile_pool_is_found_by_default():
    frames, domain = nucleus(IMMOBILE, seed=5)
    series = jp.FrapSeries(jp.Image(frames, 0.25, interval=0.15), domain=domain)
    assert_near(jp.fit(jp.frap_problem(series), starts=2, progress=False).parameters, IMMOBILE, 0.15)


def test_a_domain_without_a_bleach_is_flagged():
    frames, domain = nucleus(IMMOBILE, seed=3)
    series = jp.FrapSeries(jp.Image(frames[:8], 0.25, interval=0.15), pre_bleach=4, domain=domain)
    problem = jp.frap_problem(series)
    assert "no bleach stands out" in problem.notes[0]
    assert np.isfinite(jax.grad(problem.objective)(np.zeros(problem.n_parameters))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [0, 1, 2], "pre_bleach": 1}, "5 frames after the 1 before the bleach, but 3 times"),
        ({"pre_bleach": 1}, "Give times"),
        ({"times": [0, 2, 1, 3, 4]}, "must rise"),
        ({"pre_bleach": 5}, "two frames are needed"),
        ({"times": range(5), "domain": np.zeros((20, 20))}, "domain is empty"),
        ({"times": range(5), "domain": np.ones((5, 5))}, "must match"),
    ],
)
def test_a_wrong_series_gets_a_message(options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.frap_problem(jp.FrapSeries(jp.Image(np.ones((6, 20, 20))), **options))


@pytest.mark.slow
def test_the_real_bilayer(cli, data, tmp_path):
    keys = f"image = '{data}/frap_bilayer/popc-b1.tif'\npixel_size = 0.556\ntimes = [0, 35, 90, 173, 291]"
    found = fitted(cli, tmp_path, keys)["parameters"]
    assert 2.0 <= found["D"] <= 3.4 and 0.7 <= found["mobile_fraction"] <= 0.92
    last = tifffile.imread(tmp_path / "immobile" / "outlier_probability_1.tif")[-1]
    assert np.median(last[330:350, 988:1008]) > 0.9 > 0.2 > np.median(last)


@pytest.mark.slow
def test_the_real_nucleus(cli, data, tmp_path):
    folder = data / "frap_nucleus"
    summary = fitted(cli, tmp_path, f"image = '{folder}'\ninterval = 0.112\ndomain = '{folder}/rois.zip:T'")
    assert "pre_bleach is taken to be 10" in summary["notes"][0] and "gain" in summary["parameters"]
    # The authors' values amount to an effective D of 1.5.
    assert 1 < summary["parameters"]["D"] < 3 and summary["censored"]["above"] > 0
