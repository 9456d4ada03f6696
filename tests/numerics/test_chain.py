"""The finite volumes along an outline, and reading a field on them. Solves are in test_membrane.py."""

import jax
import numpy as np
import pytest
from scipy import linalg, sparse, special

import jaxpde as jp
from tests.support.shapes import disc, drawn

COMPILE_BOUND = True

GRID = jp.Grid((64, 64))
SETTING = jp.Setting(GRID)
ANGLES = np.linspace(0, 2 * np.pi, 20_001)


def decay_rates(chain):
    """Those of all modes of diffusion along a chain, for D = 1."""
    is_on = np.asarray(chain.cover) > 0
    place = np.cumsum(is_on).reshape(is_on.shape) - 1
    links = np.zeros((is_on.sum(),) * 2)
    for axis, areas in enumerate(map(np.asarray, chain.areas)):
        np.add.at(links, (place[areas > 0], np.roll(place, -1, axis)[areas > 0]), areas[areas > 0])
    return linalg.eigvalsh(sparse.csgraph.laplacian(links + links.T), np.diag(np.asarray(chain.volume)[is_on]))


def star(angle):
    return 22 + 5 * np.cos(5 * angle + 1)


def box(height, width, x0=0):
    return lambda y, x: (abs(y) < height / 2) & (abs(x - x0) < width / 2)


def either(*shapes):
    return lambda y, x: np.any([shape(y, x) for shape in shapes], axis=0)


CLOSED = {
    "disc": (disc(20.2, 0.3, 0.1), [2 * np.pi * 20.2], 0.003),
    # Its 441 pixels are a disc of the radius 11.85.
    "single pixels at the poles": (disc(12.01, 0.5, 0.5), [2 * np.pi * 11.85], 0.005),
    "ellipse": (
        lambda y, x: np.hypot(y / 12, x / 28) < 1,
        [4 * 28 * special.ellipe(1 - (12 / 28) ** 2)],
        0.005,
    ),
    "rectangle": (box(20, 40), [120], 1e-9),
    "star": (
        lambda y, x: np.hypot(y, x) < star(np.arctan2(y, x)),
        [abs(np.diff(star(ANGLES) * np.exp(1j * ANGLES))).sum()],
        0.01,
    ),
    "hole": (
        lambda y, x: disc(26.1, 0.2)(y, x) & ~disc(13.3, 2.4, 1)(y, x),
        2 * np.pi * np.r_[26.1, 13.3],
        0.005,
    ),
    "one pixel apart": (either(box(20, 20, -11), box(10, 21, 10.5)), [80, 62], 1e-9),
    "neck of two pixels": (either(box(20, 14, -17), box(20, 14, 17), box(2, 30)), [172], 1e-9),
}


@pytest.mark.parametrize("name", CLOSED)
def test_each_closed_outline_diffuses_as_a_ring_of_its_true_length(name):
    shape, lengths, error = CLOSED[name]
    membrane = jp.Membrane(drawn(shape, GRID))
    np.testing.assert_allclose(membrane.lengths(SETTING).sum(), np.sum(lengths), rtol=error)
    expected = np.sort([(2 * np.pi * n / length) ** 2 for length in lengths for n in range(-2, 3)])[:5]
    rates = decay_rates(membrane.chain(SETTING))
    np.testing.assert_allclose(rates[:5], expected, rtol=2 * error + 0.002, atol=1e-12)
    assert rates[-1] < 20  # a plane's fastest is 8
    steps = np.linalg.norm(np.diff(membrane.outlines(GRID, 400), axis=1), axis=-1)
    np.testing.assert_allclose(400 * np.median(steps, axis=1), lengths, rtol=0.01)


@pytest.mark.parametrize("samples", [1, 8])
@pytest.mark.parametrize("factor", [2.6, 4])
def test_a_finer_grid_divides_the_same_outline(samples, factor):
    setting = jp.Setting(jp.Grid((24, 24)), {"mask": drawn(disc(9.2, 0.3), jp.Grid((24, 24)), samples)})
    finer = setting.on(setting.grid.coarsened(1 / factor))
    coarse, fine = (jp.Membrane(each.inputs["mask"]).chain(each) for each in (setting, finer))
    np.testing.assert_allclose(fine.length.sum(), coarse.length.sum(), rtol=1e-9)
    rates = decay_rates(fine)
    np.testing.assert_allclose(rates[1:3], (2 * np.pi / coarse.length.sum()) ** 2, rtol=3e-4)
    assert rates[-1] < 25 * factor**2
    assert abs(np.hypot(fine.points[0] - 12.3, fine.points[1] - 12) - 9.2)[fine.cover > 0].max() < 0.5


def test_a_mask_from_a_formula_keeps_its_detail_on_a_finer_grid():
    setting = jp.Setting(jp.Grid((24, 24))).on(jp.Grid((96, 96), 0.25))
    slotted = drawn(lambda y, x: box(10.5, 10.5)(y, x) & ~box(1, 10, 5)(y, x), setting.grid)
    np.testing.assert_allclose(jp.Membrane(slotted).lengths(setting).sum(), 4 * 10.5 + 10.5)


def test_pixels_may_be_oblong():
    grid = jp.Grid((64, 64), (0.3, 0.1))
    rates = decay_rates(jp.Membrane(drawn(disc(3, 0.04, 0.03), grid, 8)).chain(jp.Setting(grid)))
    np.testing.assert_allclose(rates[1:5], np.array([1, 1, 4, 4]) / 9, rtol=0.01)


def test_the_sides_of_the_grid_have_no_membrane_and_may_be_periodic():
    chain = jp.Membrane(drawn(lambda y, x: y > 0.4 * x + 0.2, GRID)).chain(SETTING)
    np.testing.assert_allclose(decay_rates(chain)[1], (np.pi / 64) ** 2 / 1.16, rtol=0.003)
    mask = drawn(disc(20.2, 0.3), GRID)
    across = jp.Membrane(np.roll(mask, (30, 20), (0, 1))).chain(SETTING, periodic=(True, True))
    np.testing.assert_allclose(decay_rates(across), decay_rates(jp.Membrane(mask).chain(SETTING)), atol=1e-10)


def test_a_half_disc_on_a_circular_grid_is_a_sphere():
    setting = jp.Setting(jp.Grid((48, 24), symmetry="circular"))
    membrane = jp.Membrane(drawn(disc(20, 0.3), jp.Grid((48, 48)), 8)[:, 24:])
    np.testing.assert_allclose(membrane.lengths(setting).sum(), 4 * np.pi * 400, rtol=0.002)
    np.testing.assert_allclose(
        decay_rates(membrane.chain(setting))[1:4], np.array([2, 6, 12]) / 400, rtol=0.002
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_mask_gives_positive_volumes_inside_it(seed):
    mask = np.random.default_rng(seed).random(GRID.shape) ** (seed + 0.5)
    chain = jp.Membrane(mask if seed else mask > 0.7).chain(SETTING)
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(chain))
    np.testing.assert_array_equal(chain.volume > 0, chain.cover > 0)
    assert mask[chain.cover > 0].min() >= 0.5
    for axis, areas in enumerate(chain.areas):
        assert (chain.cover * np.roll(chain.cover, -1, axis))[areas > 0].all()


def test_the_image_of_a_ring_matches_its_closed_form():
    membrane = jp.Membrane(drawn(disc(20.2, 0.3, 0.1), GRID, 8))
    _, x = membrane.points(SETTING)
    field = 1 + (x - 32.1) / 20.2
    image = jp.observe(np.stack([field, 2 * field]), SETTING, membrane=membrane, blur=1.2)
    np.testing.assert_allclose(image[1].sum(), 2 * (field * membrane.lengths(SETTING)).sum())

    def exact(y, x):
        r = np.hypot(y - 0.3, x - 0.1)
        z = r * 20.2 / 1.44
        return (
            20.2 / 1.44 * np.exp(-((r - 20.2) ** 2) / 2.88) * (special.i0e(z) + special.i1e(z) * (x - 0.1) / r)
        )

    expected = drawn(exact, GRID, 5)
    np.testing.assert_allclose(image[0], expected, atol=0.03 * expected.max())


def test_a_field_is_read_where_the_outline_is_nearest():
    membrane = jp.Membrane(drawn(disc(20.2), GRID, 8))
    y, x = membrane.points(SETTING)
    field = np.sin(2 * np.arctan2(y - 32, x - 32))
    (points,) = membrane.outlines(GRID, 50)
    angles = np.unwrap(np.arctan2(*(points - 32).T))
    np.testing.assert_allclose(np.diff(angles), 2 * np.pi / 50, rtol=0.01)
    for radius, error in ((1.0, 0.003), (1.05, 0.01)):
        values = membrane.at(np.stack([field, -field]), 32 + radius * (points - 32), SETTING)
        np.testing.assert_allclose(values, np.outer([1, -1], np.sin(2 * angles)), atol=error)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: jp.Membrane(np.ones(5)).lengths(jp.Setting(jp.Grid((5,)))), "edge of a 2D mask"),
        (lambda: jp.Membrane(np.ones((5, 5, 5))).lengths(jp.Setting(jp.Grid((5, 5, 5)))), "edge of a 2D mask"),
        (lambda: jp.Membrane(np.ones((5, 5))).lengths(SETTING), "setting.inputs"),
        (lambda: jp.Membrane(np.eye(64)).density(np.ones(64), SETTING), "grid's shape"),
        (lambda: jp.Membrane(np.eye(64)).at(np.eye(64), np.ones(5), SETTING), "points, 2"),
        (lambda: jp.Membrane(np.ones((64, 64))).outlines(GRID, 5), "has no edge"),
        (lambda: jax.jit(lambda mask: jp.Membrane(mask).outlines(GRID, 5))(np.eye(64)), "before the fit"),
        (lambda: jp.observe(np.eye(64), SETTING, membrane=np.eye(64)), "Membrane"),
        (lambda: jp.interpolate(np.eye(64), [[1, 1]], GRID, domain=jp.Membrane(np.eye(64))), "membrane.at"),
    ],
)
def test_mistakes_are_explained(mistake, advice):
    with pytest.raises(jp.InputError, match=advice):
        mistake()
