"""A map of the diffusion coefficient, with 1,024 unknowns, from the steady states around nine sources."""

import jax
import numpy as np
import optax

import jaxpde as jp


def predict(p, setting):
    diffusion = jp.resample(p["D"], setting.grid)

    def around(source):
        return jp.steady_state(jp.ReactionDiffusion(diffusion, decay=1.0, source=source), setting)

    return jax.lax.map(around, setting.inputs["sources"])


grid = jp.Grid((64, 64), 2.0)
y, x = map(np.asarray, grid.centres())
inputs = {"sources": [np.hypot(y - row, x - column) < 6 for row in (20, 64, 108) for column in (20, 64, 108)]}

# Artificial data: a slow patch and a fast one, and 3% of noise.
y, x = map(np.asarray, grid.coarsened(2).centres())
truth = 400 * np.exp(
    np.exp(-((np.hypot(y - 85, x - 40) / 18) ** 2)) - np.exp(-((np.hypot(y - 45, x - 85) / 22) ** 2))
)
clean = jax.jit(predict)({"D": truth}, jp.Setting(grid, inputs))
images = jp.Image(clean * np.random.default_rng(0).lognormal(0, 0.03, clean.shape), 2.0)

problem = jp.Problem(
    {"D": jp.Parameter(1, 1e5, shape=(32, 32), start=(200, 200)), "sigma": jp.Parameter(value=0.03)},
    [jp.Experiment(predict, images, inputs=inputs, noise=jp.LogNormal())],
    penalties=[jp.Smoothness("D", step=0.05)],
)
result = jp.fit(problem, local=optax.lbfgs(), starts=1)
error = np.sqrt(np.mean(np.log(result.parameters["D"] / truth) ** 2))
print(f"The map is within {error:.1%} of the truth, on average.")
