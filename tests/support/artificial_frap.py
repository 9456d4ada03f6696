"""FRAP series with a known truth, made with SciPy alone."""

import numpy as np
from scipy import fft, linalg, ndimage, sparse
from scipy.sparse.linalg import expm_multiply

from tests.support.sparse_laplacian import no_flux_laplacian


def kinetics_of(truth):
    """The rates of binding and unbinding, and the free share."""
    free = truth.get("free_fraction", truth.get("mobile_fraction", 1.0))
    off = 1 / truth.get("residence_time", np.inf)
    return off * (1 / free - 1), off, free


def bleach(shape, radius, depth=0.7):
    y, x = np.indices(shape)
    return 1 - depth * np.exp(-((np.hypot(y - 0.55 * shape[0], x - 0.6 * shape[1]) / radius) ** 4))


def in_a_box(truth, initial, times, pixel):
    """Exact for continuous diffusion."""
    on, off, free = kinetics_of(truth)
    rows, columns = ((np.pi * np.arange(cells) / (cells * pixel)) ** 2 for cells in initial.shape)
    rates, knots = truth["D"] * (rows[:, None] + columns), np.linspace(0, 1, 600) ** 4
    knots *= rates.max()
    systems = np.array([[[-rate - on, off], [on, -off]] for rate in knots])
    left = [np.interp(rates, knots, (linalg.expm(systems * t) @ [free, 1 - free]).sum(axis=1)) for t in times]
    return fft.idctn(np.array(left) * fft.dctn(initial), axes=(1, 2))


def in_a_domain(truth, initial, times, pixel, domain):
    on, off, free = kinetics_of(truth)
    inside = domain.ravel()
    links = no_flux_laplacian(domain.shape, pixel)[inside][:, inside]
    one = sparse.eye(inside.sum())
    laplacian = links - sparse.diags(np.ravel(links.sum(axis=1)))
    system = sparse.bmat([[truth["D"] * laplacian - on * one, off * one], [on * one, -off * one]]).tocsr()
    states = expm_multiply(system, np.kron([free, 1 - free], initial[domain]), 0, times[-1], len(times))
    frames = np.zeros((len(times), *domain.shape))
    frames[:, domain] = states.reshape(len(times), 2, -1).sum(axis=1)
    return frames


def membrane(truth, seed=0, shape=(200, 260), grain=0.0):
    """A camera's frames with vignetting, static specks, fading, and a blob in the last. 0.5 µm a pixel."""
    random, times = np.random.default_rng(seed), np.array([0, 4, 10, 25, 60.0])
    y, x = np.indices(shape)
    flat = (
        900
        * np.exp(-((y / shape[0] - 0.4) ** 2) - (x / shape[1] - 0.5) ** 2)
        * (1 + (random.random(shape) < 0.002))
    )
    after = (
        in_a_box(truth, bleach(shape, 14), times, 0.5) * np.array([0.97, 0.96, 0.92, 0.93, 0.88])[:, None, None]
    )
    blob = np.hypot(y - 40, x - 50) < 9
    after[-1][blob] *= 1.4
    noise = ndimage.gaussian_filter(random.normal(size=(6, *shape)), (0, grain, grain))
    frames = flat * np.concatenate([np.ones((1, *shape)), after]) * np.exp(0.04 * noise / noise.std())
    return np.round(frames).astype(np.uint16), times, blob


def nucleus(truth, seed=0, photons=4.0):
    """A photomultiplier's frames of an oval in the dark, 8 before the bleach and 30 after. 0.25 µm, 0.15 s."""
    random, shape = np.random.default_rng(seed), (90, 110)
    y, x = np.indices(shape)
    domain = np.hypot((y - 45) / 38, (x - 55) / 48) < 1
    structure = np.exp(2.5 * ndimage.gaussian_filter(random.normal(size=shape), 4))
    after = in_a_domain(truth, bleach(shape, 13, 0.8), 0.15 * np.arange(30), 0.25, domain)
    light = photons * structure * np.concatenate([[domain] * 8, after]) * 0.995 ** np.arange(38)[:, None, None]
    frames = random.gamma(3 * random.poisson(light + 0.05), 60 / photons / 3)
    return np.minimum(np.round(frames), 255).astype(np.uint8), domain


def plain_series(count, seed):
    """One frame before the bleach and `count` after it, of 128² pixels with D = 2, 80% mobile and debris."""
    import jaxpde as jp

    random, times = np.random.default_rng(seed), np.linspace(0, 30, count)
    recovery = in_a_box({"D": 2.0, "mobile_fraction": 0.8}, bleach((128, 128), 14), times, 0.5)
    light = 1000 * np.concatenate([np.ones((1, 128, 128)), recovery])
    light *= random.lognormal(0, 0.04, light.shape) * np.where(random.random(light.shape) < 0.002, 3, 1)
    return jp.Image(light.astype(np.uint16), 0.5, interval=times[1])
