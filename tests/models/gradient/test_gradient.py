import csv
import json

import numpy as np
import pytest

import jaxpde as jp

X = np.sort(np.random.default_rng(0).uniform(10, 100, 300))
TRUTH = {"decay_length": 22.0, "amplitude": 150.0, "background": 8.0}


def predicted(data):
    return jp.simulate(jp.gradient_problem(data), TRUTH | {"scale": [1]})[0]


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, np.exp((X[0] - X) / 22)),
        ({"source": "Right"}, np.exp((X - X[-1]) / 22)),
        ({"domain": (0, 100)}, np.cosh((100 - X) / 22) / np.sinh(100 / 22)),
        (
            {"source": (31, 44.4)},
            sum(
                sign * np.sign(X - end) * -np.expm1(-abs(X - end) / 22) / 2
                for sign, end in ((1, 31), (-1, 44.4))
            ),
        ),
    ],
)
def test_a_line_matches_its_closed_form(options, shape):
    np.testing.assert_allclose(predicted(jp.GradientData(100 - X, X, **options)), 150 * shape + 8, rtol=2e-4)


@pytest.mark.parametrize("closed", [False, True])
def test_an_image_with_its_source_at_a_side(closed):
    depth = 60 - (np.arange(120)[:, None] + 0.5) / 2 + np.zeros(31)
    shape = np.cosh((60 - depth) / 22) / np.sinh(60 / 22) if closed else np.exp(-depth / 22)
    data = jp.GradientData(jp.Image(shape, 0.5), domain=np.ones(depth.shape) if closed else None)
    np.testing.assert_allclose(predicted(data), 150 * shape + 8, rtol=2e-4)


@pytest.mark.slow
def test_an_image_with_a_source_and_a_tissue_is_recovered(cli, tmp_path):
    y, x = np.indices((90, 120))
    source, tissue = np.hypot(y - 40, x - 30) < 12, np.hypot((y - 45) / 43, (x - 60) / 58) < 1
    clean = predicted(jp.GradientData(jp.Image(np.ones(y.shape), 1.5), source=source, domain=tissue))
    noisy = np.round(10 * clean * np.random.default_rng(0).lognormal(0, 0.1, y.shape)).astype(np.uint16)
    for name, image in {
        "image": noisy,
        "source": source.astype(np.uint8),
        "domain": tissue.astype(np.uint8),
    }.items():
        jp.write_image(tmp_path / f"{name}.tif", image, 1.5)
    keys = "".join(f'{name} = "{name}.tif"\n' for name in ("image", "source", "domain"))
    (tmp_path / "a.toml").write_text(f'model = "gradient"\nnoise = "lognormal"\n[[experiment]]\n{keys}')
    cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run", "--starts", 3)
    found = json.loads((tmp_path / "run" / "summary.json").read_text())["parameters"]
    np.testing.assert_allclose([found[name] for name in TRUTH], [22, 1500, 80], rtol=0.02)


def bicoid(cli, data, tmp_path, embryo):
    keys = f"table = '{data}/flyex/{embryo}.txt'\nposition = 'A-P coordinate'\nvalue = 'bicoid'"
    (tmp_path / "a.toml").write_text(f'model = "gradient"\n[[experiment]]\n{keys}')
    cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run")
    with (tmp_path / "run" / "points_1.csv").open() as file:
        rows = np.array([list(map(float, row.values())) for row in csv.DictReader(file)])
    return json.loads((tmp_path / "run" / "summary.json").read_text()), rows.T


def test_the_dark_nuclei_of_a_real_embryo_are_outliers(cli, data, tmp_path):
    summary, (_, value, prediction, outlier) = bicoid(cli, data, tmp_path, "ac21")
    assert 26 <= summary["parameters"]["decay_length"] <= 29
    assert summary["parameters"]["outlier_weight"] == pytest.approx(0.29, abs=0.02)
    assert (
        outlier[value < 0.6 * prediction].min() > 0.9 > 0.3 > outlier[abs(value / prediction - 1) < 0.1].max()
    )


@pytest.mark.slow
def test_a_real_embryo_with_a_zero_fits(cli, data, tmp_path):
    summary, (_, value, _, outlier) = bicoid(cli, data, tmp_path, "bd3")
    assert summary["censored"]["below"] == 1 and outlier[value == 0] > 0.99
    assert 15 < summary["parameters"]["decay_length"] < 35
