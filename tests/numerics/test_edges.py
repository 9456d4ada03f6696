import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp

COMPILE_BOUND = True

Y, X = np.indices((48, 48)) - np.array([23.8, 23.6])[:, None, None]
RADIUS = np.hypot(Y, X)
Z3, Y3, X3 = np.indices((22, 22, 22)) - 10.4


@jax.jit
def area_of_edge(setting):
    """At a steady state, all that enters through the edge decays."""
    mask = setting.inputs["mask"]
    pde = jp.ReactionDiffusion(1.0, decay=1.0, domain=mask, boundary={"edge": jp.Flux(1.0)})
    return jnp.sum(jp.steady_state(pde, setting) * mask) * setting.grid.spacing.prod()


@pytest.mark.parametrize(
    ("mask", "area", "error"),
    [
        (RADIUS < 6.1, 2 * np.pi * 6.1, 0.01),
        (RADIUS < 20.2, 2 * np.pi * 20.2, 0.004),
        (abs(RADIUS - 18) < 1, 4 * np.pi * 18, 0.005),
        ((abs(Y) < 5) & (abs(X) < 2), 28, 1e-6),
        ((abs(Y) < 15) & (abs(X) < 15) & ((X < 0) | (Y < 0)), 120, 1e-6),
        (Z3**2 + Y3**2 + X3**2 < 64, 4 * np.pi * 64, 0.005),
        ((abs(Z3) < 5) & (abs(Y3) < 3) & (abs(X3) < 4), 376, 1e-6),
    ],
    ids=["small disc", "disc", "thin ring", "rectangle", "inner corner", "ball", "box"],
)
def test_a_flux_enters_through_the_true_area_of_an_edge(mask, area, error):
    setting = jp.Setting(jp.Grid(mask.shape), {"mask": mask})
    np.testing.assert_allclose(area_of_edge(setting), area, rtol=error)
    if mask.ndim == 2:
        np.testing.assert_allclose(area_of_edge(setting.on(setting.grid.refined(2))), area, rtol=error)
