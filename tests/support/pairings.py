"""Pairings of a model with data of a known truth. In some the model made the data, and in others it is wrong.

Each function takes a random generator, and gives the problem and the true value of its answers.
"""

from functools import cache, partial

import jax.numpy as jnp
import numpy as np
from scipy import ndimage, signal

import jaxpde as jp
from jaxpde.models.ccl21.artificial import branching_vessels
from tests.support.artificial_frap import bleach, in_a_box

TIMES = np.linspace(0, 10, 160)
DOSES = np.repeat(np.geomspace(0.1, 30, 8), 3)
PLACES = np.linspace(0, 300, 200)
AGES = np.linspace(1, 12, 8)
RADII = np.hypot(*(np.indices((32, 32)) - 15.5))


def blurred_noise(random, shape, width):
    noise = ndimage.gaussian_filter(random.normal(size=shape), width, mode="wrap")
    return noise / noise.std()


def running_noise(random, count, memory):
    """Each value keeps the share `memory` of the one before."""
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=count + 100))[100:]


def _decay(p, setting):
    return p["amplitude"] * jnp.exp(-TIMES / p["lifetime"]) + p["floor"]


def decay_problem(*curves, noise=None):
    parameters = {
        "amplitude": jp.Parameter(1, 1e4, start=(50, 200)),
        "lifetime": jp.Parameter(0.01, 100, start=(1, 4)),
        "floor": jp.Parameter(-100, 100, start=(1, 20)),
    }
    return jp.Problem(parameters, [jp.Experiment(_decay, curve, noise=noise) for curve in curves])


def decay_curve(lifetime=2.0, fast=0.0):
    """The share `fast` decays five times as quickly."""
    return 100 * ((1 - fast) * np.exp(-TIMES / lifetime) + fast * np.exp(-5 * TIMES / lifetime)) + 10


def decay(random, *, fast=0.0, memory=0.0, drift=0.0, sigma=2.0):
    noise = sigma * running_noise(random, TIMES.size, memory)
    return decay_problem(decay_curve(fast=fast) + drift * TIMES + noise), {"lifetime": 2.0}


def decay_with_uneven_noise(random):
    return decay_problem(decay_curve() * (1 + 0.06 * random.normal(size=TIMES.size))), {"lifetime": 2.0}


def counted_decay(random, *, dead_time=0.0, fast=0.0, exposure=1.0):
    rate = exposure * (4 * decay_curve(fast=fast) - 30)
    counts = random.poisson(rate / (1 + dead_time * rate))
    return decay_problem(counts, noise=jp.Poisson()), {"lifetime": 2.0}


def decay_with_heavy_tails(random, *, fast=0.0):
    curve = decay_curve(fast=fast) + random.standard_t(2.5, TIMES.size)
    return decay_problem(curve, noise=jp.StudentT()), {"lifetime": 2.0}


def decays_of_specimens(random, *, fast=0.0):
    lifetimes = 2 * random.lognormal(0, 0.3 - 0.4 * fast, 6)
    curves = [decay_curve(each, fast) + random.normal(0, 1, TIMES.size) for each in lifetimes]
    return decay_problem(*curves), {"lifetime": 2.0}


def _saturation(p, setting):
    return p["most"] * DOSES / (p["half_dose"] + DOSES)


def dose_response(random, *, hill=1.0, inhibition=np.inf):
    response = 50 * DOSES**hill / (2**hill + DOSES**hill * (1 + DOSES / inhibition))
    measured = response + random.normal(0, 1.2, DOSES.size)
    parameters = {
        "most": jp.Parameter(1, 1e3, start=(20, 80)),
        "half_dose": jp.Parameter(0.01, 100, start=(1, 5)),
    }
    experiment = jp.Experiment(_saturation, measured, positions=DOSES)
    return jp.Problem(parameters, [experiment]), {"half_dose": 2.0}


def _logistic(p, setting):
    return p["capacity"] / (1 + (p["capacity"] / p["first"] - 1) * jnp.exp(-p["rate"] * TIMES[::4]))


def growth(random, *, shape=1.0, memory=0.0):
    """Richards' curve, which is the logistic one if `shape` is 1."""
    size = 100 / (1 + (50**shape - 1) * np.exp(-shape * 1.2 * TIMES[::4])) ** (1 / shape)
    measured = size * np.exp(0.04 * running_noise(random, size.size, memory))
    parameters = {
        "capacity": jp.Parameter(1, 1e4, start=(50, 200)),
        "first": jp.Parameter(0.01, 50, start=(1, 5)),
        "rate": jp.Parameter(0.01, 20, start=(0.5, 2)),
    }
    return jp.Problem(parameters, [jp.Experiment(_logistic, measured, noise=jp.LogNormal())]), {"rate": 1.2}


def spotted_profile(random, *, quadratic=False):
    """A row for each nucleus, some too bright. Decay that is `quadratic` gives a power law."""
    level = (1 + PLACES / 100) ** -2 if quadratic else np.exp(-PLACES / 50)
    spots = np.where(random.random(PLACES.size) < 0.08, random.uniform(1.5, 3, PLACES.size), 1)
    measured = (200 * level + 4) * spots * random.lognormal(0, 0.04, PLACES.size)
    return jp.gradient_problem(jp.GradientData(measured, PLACES, source="left")), {"decay_length": 50.0}


def gradient_profile(random, *, memory=0.0, source_width=0.0):
    """The model has its source at the left edge. In truth it may reach into the tissue."""
    outside = np.exp(-np.abs(PLACES - source_width) / 50) / 2
    level = np.where(source_width > PLACES, 1 - outside, outside) - np.exp(-(PLACES + source_width) / 50) / 2
    level = level / level.max() if source_width else np.exp(-PLACES / 50)
    measured = (200 * level + 12) * np.exp(0.06 * running_noise(random, PLACES.size, memory))
    data = jp.GradientData(measured, PLACES, source="left")
    return jp.gradient_problem(data, noise=jp.LogNormal()), {"decay_length": 50.0}


def gradient_image(random, *, blur=0.0, gain=1.0, ceiling=255, vignetting=0.0):
    """An 8-bit image. A `ceiling` below 255 is a detector that levels off softly, unknown to the model."""
    x = 4 * (np.indices((40, 64))[1] + 0.5)
    light = gain * (180 * np.exp(-x / 50) + 12) * np.exp(-vignetting * (x / 128 - 1) ** 2)
    light = light if ceiling == 255 else ceiling * np.tanh(light / ceiling)
    light = light * np.exp(0.1 * blurred_noise(random, x.shape, blur))
    image = jp.Image(np.clip(np.round(light), 0, 255).astype(np.uint8), 4.0)
    data = jp.GradientData(image, source="left")
    return jp.gradient_problem(data, noise=jp.LogNormal()), {"decay_length": 50.0}


@cache
def _vessels():
    return branching_vessels((64, 64), pixel_size=6) > 0


def ccl21(random, *, blur=0.0, in_vessels=200.0, haze=0.0):
    """Vessels may bind more than the tissue does, and out-of-focus light may add a haze around them."""
    truth = {"S_tissue": 200.0, "S_vessel": in_vessels}
    clean = jp.artificial_image(pixel_size=6, vessels=_vessels(), parameters=truth, spots=0).clean
    clean = (1 - haze) * clean + haze * ndimage.gaussian_filter(clean, 10)
    image = jp.Image(clean * np.exp(0.1 * blurred_noise(random, clean.shape, blur)), 6.0)
    return jp.ccl21_problem(image, _vessels(), border=12, noise=jp.LogNormal()), {"D_over_gamma": 600.0}


def _spreading(p, setting):
    variance = 4 + 2 * p["D"] * AGES[:, None, None]
    return p["amount"] / variance * jnp.exp(-(RADII**2) / (2 * variance)) + p["floor"]


def spreading(random, *, stuck=0.0, loss=0.0, blur=0.0, texture=0.0, flicker=0.0):
    """Frames of a spot that spreads. A share may be `stuck`, and all may be lost at the rate `loss`."""
    variance = 4 + 2 * 1.5 * AGES[:, None, None]
    spot = (1 - stuck) / variance * np.exp(-(RADII**2) / (2 * variance)) + stuck / 4 * np.exp(-(RADII**2) / 8)
    frames = 700 * spot * np.exp(-loss * AGES[:, None, None]) + 10
    frames += 2 * blurred_noise(random, frames.shape, (0, blur, blur))
    frames += texture * blurred_noise(random, RADII.shape, 1) + flicker * random.normal(size=(AGES.size, 1, 1))
    parameters = {
        "D": jp.Parameter(0.01, 100, start=(0.5, 4)),
        "amount": jp.Parameter(1, 1e5, start=(300, 1500)),
        "floor": jp.Parameter(0.1, 100, start=(5, 20)),
    }
    return jp.Problem(parameters, [jp.Experiment(_spreading, frames)]), {"D": 1.5}


def frap(random, *, kinetics, photons=10, exponent=1.0, **truth):
    """Three frames before the bleach and 20 after it. An `exponent` below 1 makes the diffusion anomalous."""
    truth, times, initial = {"D": 2.0} | truth, 0.5 * np.arange(20), bleach((40, 40), 7, 0.8)
    after = in_a_box(truth, initial, 0.5 * (times / 0.5) ** exponent, 0.4)
    counts = random.poisson(photons * np.concatenate([np.ones((3, 40, 40)), after]))
    series = jp.FrapSeries(jp.Image(counts.astype(np.uint16), 0.4, interval=0.5), pre_bleach=3)
    return jp.frap_problem(series, kinetics=kinetics, noise=jp.Poisson()), {"D": 2.0}


# The check was built on the first set, and mended after a look at the second. The third only measures it.
FIRST = {
    "right": {
        "decay": decay,
        "decay, shared noise": partial(decay, memory=0.7),
        "decay, noise that grows with the signal": decay_with_uneven_noise,
        "six decays that differ": decays_of_specimens,
        "dose response": dose_response,
        "gradient image, saturated": partial(gradient_image, gain=2.5),
        "spreading spot, blurred noise": partial(spreading, blur=1.5),
        "FRAP, 10 photons": partial(frap, kinetics="diffusion"),
    },
    "wrong": {
        "decay with a fast part": partial(decay, fast=0.5),
        "decay on a drift, shared noise": partial(decay, drift=2.5, memory=0.7, sigma=1.0),
        "six decays with a fast part": partial(decays_of_specimens, fast=0.5),
        "dose response, inhibited": partial(dose_response, inhibition=50),
        "gradient image, detector levels off": partial(gradient_image, ceiling=100),
        "spreading spot, part stuck": partial(spreading, stuck=0.15, blur=1.5),
        "FRAP, 60% mobile": partial(frap, kinetics="diffusion", mobile_fraction=0.6),
        "FRAP, 90% mobile": partial(frap, kinetics="diffusion", mobile_fraction=0.9, photons=40),
    },
}
SECOND = {
    "right": {
        "counted decay": counted_decay,
        "decay, heavy tails": decay_with_heavy_tails,
        "growth, shared noise": partial(growth, memory=0.4),
        "gradient profile, shared noise": partial(gradient_profile, memory=0.8),
        "gradient image, saturated, blurred noise": partial(gradient_image, gain=2.0, blur=1.5),
        "CCL21, blurred noise": partial(ccl21, blur=1.0),
        "spreading spot, fixed texture and flicker": partial(spreading, texture=2.0, flicker=0.3),
        "FRAP, 60% mobile, 10 photons": partial(frap, kinetics="immobile", mobile_fraction=0.6),
    },
    "wrong": {
        "counted decay, dead time": partial(counted_decay, dead_time=0.004),
        "decay with a fast part, heavy tails": partial(decay_with_heavy_tails, fast=0.4),
        "growth, not logistic": partial(growth, shape=0.4),
        "gradient profile, wide source, shared noise": partial(gradient_profile, source_width=50, memory=0.5),
        "gradient image, saturated, vignetted": partial(gradient_image, gain=3.0, vignetting=0.6),
        "CCL21, brighter vessels": partial(ccl21, in_vessels=320, blur=1.0),
        "spreading spot that fades": partial(spreading, loss=0.12),
        "FRAP with binding": partial(
            frap, kinetics="immobile", free_fraction=0.4, residence_time=3, photons=40
        ),
    },
}
THIRD = {
    "right": {
        "counted decay, few photons": partial(counted_decay, exposure=0.15),
        "decay, widely shared noise": partial(decay, memory=0.85, sigma=3.0),
        "growth": growth,
        "gradient profile with outliers": spotted_profile,
        "gradient image, a third saturated": partial(gradient_image, gain=5.0, blur=0.8),
        "CCL21": ccl21,
        "spreading spot, flicker": partial(spreading, flicker=1.0),
        "FRAP, 80% mobile, 40 photons": partial(frap, kinetics="immobile", mobile_fraction=0.8, photons=40),
    },
    "wrong": {
        "counted decay with a fast part": partial(counted_decay, fast=0.6),
        "growth, early slowing, shared noise": partial(growth, shape=0.25, memory=0.4),
        "dose response, shallow": partial(dose_response, hill=0.6),
        "gradient profile with outliers, power law": partial(spotted_profile, quadratic=True),
        "gradient image, levels off, blurred noise": partial(gradient_image, ceiling=60, blur=1.0),
        "CCL21 with haze": partial(ccl21, haze=0.4),
        "spreading spot, part stuck, fixed texture": partial(spreading, stuck=0.1, texture=1.5),
        "FRAP, anomalous": partial(frap, kinetics="diffusion", exponent=0.6, photons=40),
    },
}
