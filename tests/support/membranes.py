"""Closed forms on the edge of the unit disc."""

import jax
import jax.numpy as jnp
from scipy import optimize, special

import jaxpde as jp
from tests.support.shapes import disc, drawn

WIDTH = 2.5
CENTRE = (1.263, 1.243)


def setting_of(shape, cells, samples, **options):
    grid = jp.Grid((cells, cells), WIDTH / cells)
    return jp.Setting(
        grid, {"cell": drawn(shape, grid, samples)}, **{"tolerance": 1e-7, "light": True} | options
    )


def unit_disc(cells, samples, **options):
    return setting_of(disc(1, CENTRE[0] - WIDTH / 2, CENTRE[1] - WIDTH / 2), cells, samples, **options)


def on_membrane(setting):
    """The membrane, and each cell's angle and length."""
    membrane = jp.Membrane(setting.inputs["cell"])
    y, x = membrane.points(setting)
    return membrane, jnp.arctan2(y - CENTRE[0], x - CENTRE[1]), membrane.lengths(setting)


@jax.jit
def diffusion_error(setting):
    """The relative error of the D that the decay of cos 2θ shows."""
    membrane, angle, lengths = on_membrane(setting)
    wave = jnp.cos(2 * angle)
    (u,) = jp.time_course(jp.ReactionDiffusion(0.5, domain=membrane), wave, [0.5], setting)
    return jnp.log((wave**2 * lengths).sum() / (u * wave * lengths).sum()) - 1


def binding(membrane, k_on, k_off, along, **terms):
    return jp.ReactionDiffusion(
        {"free": 1.0, "bound": along},
        domain={"bound": membrane, "free": membrane.mask},
        exchange=[jp.Exchange("free", "bound", lambda u, x, t: k_on * u["free"] - k_off * u["bound"])],
        **terms,
    )


@jax.jit
def binding_error(setting):
    """The relative errors of the rate k² at which J₁(kr)·cos θ decays, and of the total amount."""
    k_on, k_off, along = 2.0, 1.5, 0.1

    def bound(k):
        return k_on * special.j1(k) / (k_off + along - k**2)

    k = optimize.brentq(lambda k: k * special.jvp(1, k) + k_on * special.j1(k) - k_off * bound(k), 0.1, 1.2)
    membrane, angle, lengths = on_membrane(setting)
    y, x = (k * (own - centre) for own, centre in zip(setting.grid.centres(), CENTRE, strict=True))
    free = x * (1 / 2 - (x**2 + y**2) / 16 + (x**2 + y**2) ** 2 / 384)
    initial = {"free": 1 + free, "bound": k_on / k_off + bound(k) * jnp.cos(angle)}
    u = jp.time_course(binding(membrane, k_on, k_off, along), initial, [0.0, 2.0], setting)
    means = (u["bound"] * lengths).sum(axis=(1, 2), keepdims=True) / lengths.sum()
    first, last = ((u["bound"] - means) * jnp.cos(angle) * lengths).sum(axis=(1, 2))
    totals = (u["bound"] * lengths + u["free"] * membrane.mask * setting.grid.volumes()).sum(axis=(1, 2))
    return jnp.log(first / last) / (2 * k**2) - 1, totals[1] / totals[0] - 1
