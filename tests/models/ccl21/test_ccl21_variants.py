import jax
import numpy as np
import tifffile
from scipy import integrate

import jaxpde as jp
from tests.support.sparse_laplacian import no_flux_laplacian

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


def test_frames_in_time_from_a_problem_file_match_scipy(tmp_path):
    vessels, times = (np.arange(40) < 6) & np.ones((2, 1), bool), [2, 6, 20, 60, 200]
    laplacian = no_flux_laplacian((40,), 2.0)

    def rates(_, state):
        free, bound = state.reshape(2, -1)
        binding = 0.03 * free * (200 - bound) - 0.4 * bound
        return np.append(90 * laplacian @ free + 6 * vessels[0] - 0.15 * free - binding, binding)

    bound = integrate.solve_ivp(rates, (0, 200), np.zeros(80), "LSODA", times, rtol=1e-9, atol=1e-9).y[40:]
    tifffile.imwrite(tmp_path / "vessels.tif", vessels.astype(np.uint8))
    tifffile.imwrite(tmp_path / "frames.tif", np.stack([bound.T + 15] * 2, axis=1))
    keys = f'image = "frames.tif"\nvessels = "vessels.tif"\npixel_size = 2\ntimes = {times}'
    (tmp_path / "a.toml").write_text(f'model = "ccl21-time"\noptions.border = 0\n[[experiment]]\n{keys}')
    problem = jp.read_problem(tmp_path / "a.toml")
    (predicted,) = problem.predict(RATES | {"S0": 200, "background": 15}, tolerance=1e-7)
    np.testing.assert_allclose(predicted, problem.experiments[0].data, rtol=1e-5)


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
