import json

import jax
import numpy as np
import tifffile

import jaxpde as jp

RATES = {"D": 90.0, "gamma": 0.15, "alpha": 6.0, "k_on": 0.03, "k_off": 0.4}


def test_the_system_in_time_converges_to_its_reduced_steady_state():
    made = jp.artificial_image((48, 61), pixel_size=3.0, spots=0)
    assert np.isclose(RATES["D"] / RATES["gamma"], 600) and np.isclose(6 * 0.03 / (0.15 * 0.4), 3)
    setting, pde = jp.Setting(made.image.grid, tolerance=1e-7), jp.ccl21_equations(RATES, made.vessels > 0)
    course = jax.jit(lambda: jp.time_course(pde, {"sites": 200}, [10, 100, 1e4], setting))()
    gaps = np.abs(course["bound"] + 15 - made.clean).max(axis=(1, 2))
    assert gaps[0] > gaps[1] > 1 and gaps[2] < 1e-4
    np.testing.assert_allclose(course["bound"] + course["sites"], 200, rtol=1e-7)
    steady = jax.jit(lambda: jp.steady_state(pde, setting, initial={"sites": 200}))()
    np.testing.assert_allclose(steady["bound"] + 15, made.clean, rtol=1e-6)


def test_frames_in_time_are_fitted_from_a_problem_file(cli, tmp_path):
    vessels = (np.arange(40) < 6) & np.ones((2, 1), bool)
    tifffile.imwrite(tmp_path / "vessels.tif", vessels.astype(np.uint8))
    tifffile.imwrite(tmp_path / "frames.tif", np.random.default_rng(0).uniform(10, 200, (5, 2, 40)))
    text = """model = "ccl21-time"\nnoise = "lognormal"\noptions.border = 0\n[[experiment]]
image = "frames.tif"\nvessels = "vessels.tif"\npixel_size = 2\ntimes = [2, 6, 20, 60, 200]\n[parameters]\n"""
    fixed = {
        name: f"{name}.value = {value}\n" for name, value in (RATES | {"S0": 200, "background": 15}).items()
    }
    (tmp_path / "a.toml").write_text(text + "".join(fixed.values()))
    clean = jp.simulate(tmp_path / "a.toml")[0]
    tifffile.imwrite(tmp_path / "frames.tif", clean * np.random.default_rng(0).lognormal(0, 0.01, clean.shape))
    (tmp_path / "a.toml").write_text(text + fixed["k_on"] + fixed["k_off"])
    cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run", "--starts", 2)
    found = json.loads((tmp_path / "run" / "summary.json").read_text())["parameters"]
    np.testing.assert_allclose([found[name] for name in RATES], list(RATES.values()), rtol=0.05)


def test_the_profile_is_fitted_from_a_table(cli, tmp_path):
    distance = np.arange(0, 120, 0.5)
    free = 3 * 0.5 * np.exp(-distance / np.sqrt(600))
    intensity = (200 * free / (1 + free) + 15) * np.random.default_rng(0).lognormal(0, 0.002, distance.size)
    np.savetxt(
        tmp_path / "a.csv", np.transpose([distance, intensity]), delimiter=",", header="x,y", comments=""
    )
    (tmp_path / "a.toml").write_text(
        'model = "ccl21-1d"\n[[experiment]]\ntable = "a.csv"\nposition = "x"\nvalue = "y"'
    )
    found = jp.fit(tmp_path / "a.toml", starts=5, progress=False).parameters
    np.testing.assert_allclose(
        [found[name] for name in ("D_over_gamma", "kappa", "S0")], [600, 3, 200], rtol=0.02
    )
