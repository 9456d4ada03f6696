"""Learn the growth law of a front from its profiles, with a network in place of the unknown rate."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxpde as jp


def profiles(diffusion, rate, setting):
    pde = jp.ReactionDiffusion(diffusion, reaction=lambda u, x, t: u * rate(u))
    return jp.time_course(pde, setting.inputs["first"], setting.inputs["times"], setting)


def predict(p, setting):
    return profiles(p["D"], jax.vmap(p["rate"]), setting)


def true_rate(u):
    return 2 * (1 - u) * (u + 0.2)


grid = jp.Grid((80,), 0.25)
inputs = {"first": 0.6 * np.exp(-(grid.centres()[0] ** 2) / 8), "times": np.array([0.5, 1, 2, 3, 4, 6])}
clean = jax.jit(lambda setting: profiles(0.8, true_rate, setting))(jp.Setting(grid, inputs, tolerance=1e-7))
measured = np.random.default_rng(1).normal(clean, 0.01)

network = eqx.nn.MLP("scalar", "scalar", width_size=5, depth=1, activation=jnp.tanh, key=jax.random.key(0))
parameters = {"D": jp.Parameter(0.1, 10), "rate": jp.Parameter(tree=network, prior=jp.Gaussian(0, 3))}
result = jp.fit(jp.Problem(parameters, [jp.Experiment(predict, measured, inputs=inputs, grid=grid)]), starts=4)
print(result)

levels = np.linspace(0.1, 0.9, 5)
print(result.predict(lambda p, setting: jax.vmap(p["rate"])(setting.inputs["u"]), inputs={"u": levels}))
print("The truth is", true_rate(levels))
