import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import interpolate, ndimage

import jaxpde as jp

COMPILE_BOUND = True

RANDOM = np.random.default_rng(0)
GRID = jp.Grid((18, 23), (0.5, 0.8))
FIELD = RANDOM.random((2, *GRID.shape))


def test_points_match_scipy_and_are_nan_outside():
    points = np.vstack([RANDOM.random((50, 2)) * GRID.extent, GRID.extent, [-0.1, 1]])
    axes = [np.ravel(axis) for axis in GRID.centres()]
    expected = interpolate.interpn(
        axes, np.moveaxis(FIELD, 0, -1), points, bounds_error=False, fill_value=None
    ).T
    expected[:, -1] = np.nan
    np.testing.assert_allclose(jp.interpolate(FIELD, points, GRID), expected)


def test_resampling_averages_down_and_interpolates_up():
    np.testing.assert_allclose(
        jp.resample(FIELD, (6, 1)), FIELD.reshape(2, 6, 3, 23).mean(axis=(2, 3))[..., None]
    )
    expected = ndimage.zoom(FIELD[0], (41 / 18, 2), order=1, grid_mode=True, mode="nearest")
    np.testing.assert_allclose(jp.resample(FIELD[0], (41, 46)), expected)


def test_nothing_leaks_in_from_outside_a_domain():
    domain = FIELD[0] > 0.3
    inside = np.kron(domain, np.ones((3, 3), bool))
    np.testing.assert_allclose(jp.resample(5.0 * domain, inside.shape, domain=domain)[inside], 5)
    points = (np.argwhere(inside) + 0.5) * GRID.spacing / 3
    np.testing.assert_allclose(jp.interpolate(5.0 * domain, points, GRID, domain=domain), 5)


def test_optics_match_scipy():
    setting, psf = jp.Setting(GRID), RANDOM.random((5, 3))
    blurred = ndimage.gaussian_filter(FIELD, (0, 3.2, 2), truncate=8)
    np.testing.assert_allclose(
        jp.observe(FIELD, setting, blur=1.6, flat_field=FIELD[0], background=2), FIELD[0] * blurred + 2
    )
    np.testing.assert_allclose(
        jp.observe(FIELD, setting, psf=psf), ndimage.convolve(FIELD, psf[None] / psf.sum())
    )
    finer = jp.observe(
        jp.resample(FIELD, GRID.shape).repeat(2, 1).repeat(2, 2), setting.on(GRID.refined(2)), psf=psf
    )
    np.testing.assert_allclose(jp.resample(finer, GRID), jp.observe(FIELD, setting, psf=psf))


def from_the_left(p, setting):
    pde = jp.ReactionDiffusion(p["length"] ** 2, 1.0, boundary={"left": jp.Dirichlet(p["level"])})
    return jp.steady_state(pde, setting)


def exponential(length, cells=30):
    """The exact means over pixels, in a line so long that its far end does not matter."""
    means = -100 * length * np.diff(np.exp(-np.arange(cells + 1) / length))
    return jp.Image(means + np.random.default_rng(1).normal(0, 0.01, cells) + 1, [1.0])


def line_problem(image, predict=lambda p, setting: from_the_left(p, setting) + 1, **options):
    parameters = {"length": jp.Parameter(0.1, 10), "level": jp.Parameter(10, 1e3)}
    return jp.Problem(parameters, [jp.Experiment(predict, image, **options)])


def test_a_fit_refines_a_grid_that_is_too_coarse():
    problem = line_problem(exponential(0.8))
    result, unrefined = (jp.fit(problem, starts=3, progress=False, refine=refine) for refine in (True, False))
    assert result.parameters["length"] == pytest.approx(0.8, rel=0.005) != unrefined.parameters["length"]
    assert result.parameters["level"] == pytest.approx(100, rel=0.01)
    assert result.summary()["grids"][0][0] > 30 and "is refined" in str(result)
    assert jp.score(problem, result.parameters)["objective"] == pytest.approx(result.objective)


def test_a_fine_grid_is_left_alone():
    result = jp.fit(line_problem(exponential(9.0, 150)), starts=3, progress=False)
    assert result.summary()["grids"] == [[150]] and not result.problem.notes


def test_a_model_in_units_of_cells_is_not_refined():
    def counts_cells(p, setting):
        return from_the_left(p | {"length": p["length"] * setting.grid.spacing[0] ** 0.5}, setting) + 1

    result = jp.fit(line_problem(exponential(3.0), counts_cells), starts=3, progress=False)
    assert result.summary()["grids"] == [[30]] and "do not converge" in str(result)


@pytest.mark.parametrize("change", [lambda grid: grid.refined(3), lambda grid: grid.coarsened(2.5)])
def test_an_experiment_may_solve_on_another_grid(change):
    image = exponential(20.0, 200)
    problem = line_problem(image, grid=change(image.grid))
    np.testing.assert_allclose(problem.predict({"length": 20, "level": 100})[0][2:], image.values[2:], atol=0.2)


@pytest.mark.slow
def test_channels_and_times_are_fitted_at_scattered_points():
    grid, times = jp.Grid((20, 24), 0.5), np.array([0.3, 1.0])
    points = RANDOM.random((40, 2)) * grid.extent

    def wave(y, x):
        return np.cos(np.pi * y / 10) * np.cos(np.pi * x / 12)

    def predict(p, setting):
        y, x = setting.grid.centres()
        initial = 2 + jnp.cos(np.pi * y / 10) * jnp.cos(np.pi * x / 12)
        u = jp.time_course(jp.ReactionDiffusion(p["D"], p["decay"]), initial, times, setting)
        return jp.interpolate(jnp.stack([u, u**2]), points, setting.grid)

    u = np.exp(-0.4 * times[:, None]) * (
        2 + np.exp(-3 * np.pi**2 * (1 / 100 + 1 / 144) * times[:, None]) * wave(*points.T)
    )
    experiment = jp.Experiment(predict, np.stack([u, u**2]), grid=grid, noise=jp.LeastSquares())
    problem = jp.Problem({"D": jp.Parameter(0.1, 30), "decay": jp.Parameter(0.01, 3)}, [experiment])
    result = jp.fit(problem, starts=2, progress=False)
    np.testing.assert_allclose(jax.tree.leaves(result.parameters), [3, 0.4], rtol=0.02)


@pytest.mark.parametrize(("symmetry", "dimensions"), [("circular", 2), ("spherical", 3)])
def test_blur_along_a_radius_widens_a_gaussian_in_all_its_dimensions(symmetry, dimensions):
    def error(cells):
        grid = jp.Grid((cells,), 12 / cells, symmetry=symmetry)
        (r,) = grid.centres()
        spot = jnp.exp(-(r**2) / 2)
        blurred = jax.jit(lambda field: jp.observe(field, jp.Setting(grid), blur=1.5))(spot)
        np.testing.assert_allclose(blurred @ grid.volumes(), spot @ grid.volumes(), rtol=1e-9)
        return abs(blurred * 3.25 ** (dimensions / 2) - jnp.exp(-(r**2) / 6.5)).max()

    coarse, fine = error(100), error(200)
    assert fine < 1e-3
    assert 3.5 < coarse / fine < 4.5


def test_blur_of_a_cylinder_matches_that_of_the_volume_and_has_derivatives():
    def shape(z, r):
        return np.exp(-((r - 2) ** 2) - (z - 4) ** 2)

    grid = jp.Grid((40, 35), 0.2, symmetry="circular")
    z, r = map(np.asarray, grid.centres())
    volume = shape(z[..., None], np.hypot(0.2 * np.arange(-35, 36)[:, None], 0.2 * np.arange(-34.5, 35)))
    expected = ndimage.gaussian_filter(volume, (4, 2.5, 2.5), truncate=6)[:, 35, 35:]

    @jax.jit
    def blurred(width):
        return jp.observe(shape(z, r), jp.Setting(grid), blur=(0.8, width))

    np.testing.assert_allclose(blurred(0.5), expected, atol=2e-3)
    slope = (blurred(0.5001) - blurred(0.4999))[20, 3] / 2e-4
    for mode in (jax.jacfwd, jax.grad):
        np.testing.assert_allclose(mode(lambda width: blurred(width)[20, 3])(0.5), slope, rtol=1e-5)


def test_a_psf_is_refused_along_a_radius():
    with pytest.raises(jp.InputError, match="as blur"):
        jp.observe(np.ones(9), jp.Setting(jp.Grid((9,), symmetry="circular")), psf=np.ones(3))
