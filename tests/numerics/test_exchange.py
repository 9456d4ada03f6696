"""Exchanges between compartments and through boundaries, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import j0, j1, y0, y1

import jaxpde as jp
from tests.support.compartments import K_IN, K_OUT, radii, shuttle, totals
from tests.support.differences import central_differences
from tests.support.solving import orders, solve

COMPILE_BOUND = True


def slowest_mode(d_a, d_b, k_in, k_out):
    """Of a on 0–1 and b on 1–2: the rate, and the profile as a function of the position."""

    def slopes(rate):
        waves = np.sqrt(rate / np.array([d_a, d_b]))
        return waves, np.array([d_a, d_b]) * waves * np.sin(waves)

    def mismatch(rate):
        waves, (first, second) = slopes(rate)
        return k_in * np.cos(waves[0]) * second + k_out * np.cos(waves[1]) * first - first * second

    rates = np.geomspace(1e-3, 30, 400)
    crossing = np.flatnonzero(np.diff(np.sign([mismatch(rate) for rate in rates])))[0]
    rate = brentq(mismatch, *rates[crossing : crossing + 2], xtol=1e-14)
    waves, (first, second) = slopes(rate)
    return rate, lambda x: np.where(x < 1, np.cos(waves[0] * x) / first, -np.cos(waves[1] * (2 - x)) / second)


@pytest.mark.parametrize("permeability", [1.0, 1e6])
@pytest.mark.parametrize("is_split", [False, True], ids=["one flux", "a flux each way"])
def test_two_compartments_exchange_at_second_order(permeability, is_split):
    k_in, k_out = 2 * permeability, 0.5 * permeability
    rate, profile = slowest_mode(1.0, 0.3, k_in, k_out)
    exchange = [jp.Exchange("a", "b", lambda u, x, t: k_in * u["a"] - k_out * u["b"])]
    if is_split:
        exchange = [
            jp.Exchange("a", "b", lambda u, x, t: k_in * u["a"]),
            jp.Exchange("b", "a", lambda u, x, t: k_out * u["b"]),
        ]
    errors = []
    for cells in (20, 40):
        grid = jp.Grid([cells], 2 / cells)
        x = np.asarray(grid.centres()[0])
        pde = jp.ReactionDiffusion({"a": 1.0, "b": 0.3}, domain={"a": x < 1, "b": x > 1}, exchange=exchange)
        u = solve(pde, profile(x), [0.5], grid)
        errors.append(np.abs(u["a"] + u["b"] - profile(x) * np.exp(-rate * 0.5)).max())
        assert (u["a"] + u["b"]).sum() == pytest.approx(profile(x).sum(), abs=1e-9)
    assert orders(errors) == pytest.approx(2, abs=0.1)
    assert errors[-1] < 1e-3 * np.abs(profile(x)).max()


def circular_mode():
    """Of a nucleus of radius 1 in a cell of radius 2, with a diffusion of 1 in both."""

    def outer(wave, r):
        return j0(wave * r) * y1(2 * wave) - y0(wave * r) * j1(2 * wave)

    def outer_slope(wave):
        return wave * (j1(wave) * y1(2 * wave) - y1(wave) * j1(2 * wave))

    def mismatch(wave):
        inner = wave * j1(wave)
        return (K_OUT * j0(wave) - inner) * outer_slope(wave) - K_IN * outer(wave, 1) * inner

    wave = brentq(mismatch, 0.3, 2.0)
    scale = wave * j1(wave) / outer_slope(wave)
    return wave**2, lambda r: np.where(r < 1, j0(wave * r), scale * outer(wave, np.maximum(r, 1)))


def test_a_round_nucleus_on_a_radius():
    (rate, profile), errors = circular_mode(), []
    for cells in (20, 40):
        grid = jp.Grid([cells], 2 / cells, symmetry="circular")
        r = np.asarray(grid.centres()[0])
        u = solve(shuttle(r > 1, r < 1), profile(r), [0.5], grid)
        errors.append(np.abs(u["outer"] + u["inner"] - profile(r) * np.exp(-rate * 0.5)).max())
    assert orders(errors) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("coarsening", [1, 2])
def test_a_round_nucleus_on_pixels_has_its_true_area(coarsening):
    rate, profile = circular_mode()
    pixels = jp.Grid([60, 60], 0.07)
    r = radii(pixels)
    masks = {"outer": (r > 1) & (r < 2), "inner": r < 1}
    setting = jp.Setting(pixels, masks | {name + " first": mask * profile(r) for name, mask in masks.items()})
    inputs = setting.on(grid := pixels.coarsened(coarsening)).inputs
    first = {name: inputs[name + " first"] / np.maximum(inputs[name], 1e-9) for name in masks}
    u = solve(shuttle(inputs["outer"], inputs["inner"]), first, [0, 0.5], grid, 1e-5, pixels=pixels.shape)
    inner, outer = (totals(u[name], inputs[name], grid) for name in ("inner", "outer"))
    assert np.log(inner[0] / inner[1]) / 0.5 == pytest.approx(rate, rel=0.01)
    assert np.diff(inner + outer) == pytest.approx(0, abs=1e-12)


def test_an_edge_within_another_domain():
    """The free species is held at 1 and 0 at the ends, and passes through the other's domain."""
    errors = []
    for cells in (10, 20):
        grid = jp.Grid([cells], 2 / cells)
        x = np.asarray(grid.centres()[0])
        pde = jp.ReactionDiffusion(
            {"free": 1.0, "nuclear": 1.0},
            decay={"nuclear": 1.0},
            domain={"nuclear": x > 1},
            boundary={"free": {"left": jp.Dirichlet(1.0), "right": jp.Dirichlet(0.0)}},
            exchange=[jp.Exchange("free", "nuclear", lambda u, x, t: 3 * u["free"] - u["nuclear"])],
        )
        u = solve(pde, 0.0, [40.0], grid)
        flux = 1.5 / (1 + 1.5 + 1 / np.tanh(1))
        free = np.interp(x, [0, 1, 2], [1, (1 - flux) / 2, 0])
        nuclear = (x > 1) * flux * np.cosh(2 - x) / np.sinh(1)
        errors.append(max(np.abs(u["free"] - free).max(), np.abs(u["nuclear"] - nuclear).max()))
    assert orders(errors) == pytest.approx(2, abs=0.2)


def test_saturable_uptake_shares_a_side_with_a_condition():
    """u'' = u − 1, with u'(0) = 0 and u'(1) = 0.5 − 3u / (0.2 + u)."""
    size = brentq(lambda a: a * np.sinh(1) - 0.5 + 3 - 0.6 / (1.2 + a * np.cosh(1)), -0.64, 0)
    uptake = jp.Exchange(None, None, lambda u, x, t: -3 * u / (0.2 + u), at="right")
    pde = jp.ReactionDiffusion(1.0, 1.0, 1.0, boundary={"right": jp.Flux(0.5)}, exchange=[uptake])
    errors = []
    for cells in (80, 160):
        grid = jp.Grid([cells], 1 / cells)
        u = jax.jit(lambda grid=grid: jp.steady_state(pde, jp.Setting(grid, light=True)))()
        errors.append(np.abs(u - 1 - size * np.cosh(grid.centres()[0])).max())
    assert orders(errors) == pytest.approx(2, abs=0.2)


def test_a_linear_exchange_at_the_edge_is_a_robin_condition():
    grid = jp.Grid([30, 24], (0.08, 0.1))
    cell, outside = radii(grid) < 1, lambda x, t: 1 + 0.3 * x[1]
    exchange = jp.Exchange(None, None, lambda u, x, t: 2 * (outside(x, t) - u), at="edge")
    ours, robin = (
        solve(jp.ReactionDiffusion(1.0, domain=cell, **terms), 0.0, [0.3], grid, 1e-5)
        for terms in ({"exchange": [exchange]}, {"boundary": jp.Robin(2.0, outside)})
    )
    assert ours == pytest.approx(robin, rel=0.01)


def test_the_edge_is_what_no_exchange_crosses():
    grid = jp.Grid([40], 0.1)
    x = np.asarray(grid.centres()[0])
    masks = {"outer": (x > 1) & (x < 3), "inner": x > 3}
    u = solve(shuttle(*masks.values(), boundary={"outer": {"edge": jp.Flux(2.0)}}), 0.0, [1.5], grid)
    assert sum(totals(u[name], mask, grid) for name, mask in masks.items()) == pytest.approx(3.0)


def test_with_a_flow_and_with_taxis():
    """A flux of 1 passes through a, which is carried, and through b, which climbs a fixed signal."""
    errors = []
    for cells in (20, 40):
        grid = jp.Grid([cells], 2 / cells)
        x = np.asarray(grid.centres()[0])
        pde = jp.ReactionDiffusion(
            {"a": 1.0, "b": 1.0, "signal": 0},
            velocity={"a": -0.8},
            taxis={"b": {"signal": 0.5}},
            domain={"a": x < 1, "b": x > 1},
            boundary={"a": {"left": jp.Flux(1.0)}, "b": {"right": jp.Dirichlet(1.0)}},
            exchange=[jp.Exchange("a", "b", lambda u, x, t: 3 * u["a"] - u["b"])],
        )
        u = solve(pde, {"signal": x}, [30.0], grid, 1e-6)
        at_interface = (1 + 2 - np.exp(-0.5)) / 3
        exact = np.where(x < 1, (at_interface + 1.25) * np.exp(0.8 * (1 - x)) - 1.25, 2 - np.exp(0.5 * (x - 2)))
        errors.append(np.abs(u["a"] + u["b"] - exact).max())
    assert orders(errors) == pytest.approx(2, abs=0.25)


def test_an_empty_compartment_fills_though_its_diffusion_vanishes():
    errors = []
    for cells in (40, 80):
        grid = jp.Grid([cells], 2 / cells)
        x = np.asarray(grid.centres()[0])
        pde = jp.ReactionDiffusion(
            {"a": 1.0, "b": lambda u, x, t: u["b"]},
            domain={"a": x < 1, "b": x > 1},
            boundary={"a": {"left": jp.Dirichlet(3.5)}, "b": {"right": jp.Robin(1.5)}},
            exchange=[jp.Exchange("a", "b", lambda u, x, t: 1.75 * u["a"] - u["b"])],
        )
        u = solve(pde, 0.0, [0.1, 15.0], grid, 1e-6)
        assert u["b"].min() > -1e-9 and u["b"][0].max() > 0.01
        errors.append(
            np.abs(u["a"][1] + u["b"][1] - np.where(x < 1, 3.5 - 1.5 * x, np.abs(7 - 3 * x) ** 0.5)).max()
        )
    assert orders(errors) == pytest.approx(2, abs=0.2)


def test_growth_stretches_the_interface():
    """Both sides stay nearly mixed. The interface lies across x, so only growth along x dilutes its flux."""
    grid = jp.Grid([2, 8], 0.25)
    x = np.broadcast_to(grid.centres()[1], grid.shape)
    pde = jp.ReactionDiffusion(
        {"a": 500.0, "b": 500.0},
        domain={"a": x < 1, "b": x > 1},
        growth=lambda t: (1 + 3 * t, 1 + t),
        exchange=[jp.Exchange("a", "b", lambda u, x, t: 0.5 * u["a"])],
    )
    u = solve(pde, {"a": 1.0}, [1.0], grid, 1e-6)
    assert u["a"].sum() == pytest.approx(2**-0.5, rel=1e-3)
    assert (u["a"] + u["b"]).sum() == pytest.approx(1, rel=1e-5)


def test_a_field_is_read_on_the_donors_side_all_round():
    grid = jp.Grid([8, 8], 1.0)
    inner = np.pad(np.ones((4, 4)), 2)
    pde = jp.ReactionDiffusion(
        {"inner": 1.0, "outer": 1.0},
        domain={"inner": inner, "outer": 1 - inner},
        exchange=[jp.Exchange("outer", "inner", lambda u, x, t: 0.01 * (1 - inner))],
    )
    assert solve(pde, {"outer": 1.0}, [1.0], grid)["inner"].sum() == pytest.approx(0.16)


@pytest.mark.slow
def test_a_ball_in_single_precision_conserves_mass_and_stays_positive():
    grid = jp.Grid([10, 10, 10], 0.28)
    inner = radii(grid) < 0.9
    pde = jp.ReactionDiffusion(
        {"inner": 1.0, "outer": 0.1},
        domain={"inner": inner, "outer": ~inner},
        boundary=jp.Periodic(),
        exchange=[jp.Exchange("inner", "outer", lambda u, x, t: 5 * u["inner"] / (0.01 + u["inner"]))],
    )
    u = solve(pde, {"inner": 1.0}, [0.05, 3.0], grid, 1e-5, dtype=np.float32)
    assert u["inner"].dtype == np.float32
    assert (u["inner"] + u["outer"]).sum(axis=(1, 2, 3)) == pytest.approx(inner.sum(), rel=1e-4)
    assert min(u["outer"].min(), u["inner"].min()) > -1e-6
    assert u["inner"][-1].max() < 1e-3


@pytest.mark.parametrize("mode", [jax.jacfwd, pytest.param(jax.jacrev, marks=pytest.mark.slow)])
def test_derivatives_match_differences(mode):
    grid = jp.Grid([8, 7], 0.4)
    inner = np.clip(3 - 3 * radii(grid), 0, 1)

    @jax.jit
    def predict(p):
        def flux(u, x, t):
            return p[0] * u["outer"] / (p[1] + u["outer"]) - p[2] * u["inner"]

        pde = jp.ReactionDiffusion(
            {"outer": p[3], "inner": 0.5, "bath": 0},
            domain={"outer": 1 - inner, "inner": inner, "bath": jp.Pool(volume=p[4])},
            exchange=[
                jp.Exchange("outer", "inner", flux),
                jp.Exchange("bath", "outer", lambda u, x, t: u["bath"] - u["outer"], at="top"),
            ],
        )
        u = jp.time_course(pde, {"bath": 1.0}, [1.0], jp.Setting(grid, tolerance=1e-9, light=True))
        return u["inner"].sum() + u["bath"].sum()

    p = np.array([2.0, 0.5, 0.3, 1.2, 3.0])
    assert jax.jit(mode(predict))(p) == pytest.approx(central_differences(predict, p, 1e-4), rel=1e-5)


def flux(u, x, t):
    return 1.0


MASK = np.arange(4) < 2


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (lambda: {"exchange": [("a", "b", flux)]}, "must be a list, such as"),
        (lambda: {"exchange": [jp.Exchange("a", "b", 1.0)]}, "and then a function"),
        (lambda: {"exchange": [jp.Exchange("a", "B", flux)]}, "Did you mean 'b'"),
        (lambda: {"exchange": [jp.Exchange("a", "a", flux)]}, "two different species"),
        (lambda: {"exchange": [jp.Exchange("a", None, flux)]}, "say where"),
        (lambda: {"exchange": [jp.Exchange("a", "b", flux)], "domain": MASK}, "different domains"),
        (lambda: {"exchange": [jp.Exchange("a", None, flux, at="top")]}, "unknown side 'top'"),
        (lambda: {"exchange": [jp.Exchange("a", None, flux, at="edge")], "domain": {"b": MASK}}, "no edge"),
        (lambda: {"exchange": [jp.Exchange("a", None, lambda u, x, t: u, at="left")]}, "one number or field"),
        (lambda: {"exchange": [jp.Exchange("a", "still", flux, at="left")]}, "'still' cannot move"),
        (lambda: {"exchange": [jp.Exchange("a", None, flux, at="left")], "boundary": jp.Dirichlet(1)}, "both"),
        (lambda: {"domain": {"a": jp.Pool()}, "boundary": {"a": jp.Flux(1)}}, "takes no boundary condition"),
        (lambda: {"domain": {"a": jp.Pool(5.0)}}, r"Pool\(volume="),
        (lambda: {"domain": {"a": jp.Pool(volume=0)}}, "one positive number"),
    ],
)
def test_mistakes_are_named(terms, message):
    with pytest.raises(jp.InputError, match=message):
        solve(
            jp.ReactionDiffusion({"a": 1.0, "b": 1.0, "still": 0}, **terms()), jnp.ones(4), [1.0], jp.Grid([4])
        )
