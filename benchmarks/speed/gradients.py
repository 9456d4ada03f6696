"""The time of each model's reverse-mode gradient, over that of its value."""

import numpy as np

import jaxpde as jp
from benchmarks.common import six_genes, timed
from benchmarks.speed.row import Row
from benchmarks.speed.solvers import on_a_sponge, secretion
from tests.support import artificial_frap

_IN_TIME = "`ccl21-time`", "`circuit`"


def against_values(seed: int) -> list[Row]:
    import equinox as eqx
    import jax

    rows = []
    for name, problem in _problems(seed).items():
        x = problem.layout.quantile(np.full(problem.n_parameters, 0.5))
        arrays, static = eqx.partition(problem.full, eqx.is_array)

        def objective(x, arrays, static=static):
            return eqx.combine(arrays, static)(x, np.asarray(1e-5))

        seconds, arguments = [], jax.device_put((x, arrays))
        for function in map(jax.jit, (jax.value_and_grad(objective), objective)):
            seconds.append(timed(lambda f=function, a=arguments: jax.block_until_ready(f(*a)), repeats=7)[1])
        rows.append(
            Row(f"The gradient of {name}; its value", *seconds, 5 if name in _IN_TIME else 4, at_most=True)
        )
    return rows


def _problems(seed: int) -> dict[str, "jp.Problem"]:
    made, small = jp.artificial_image(seed=seed, dtype=np.uint16), jp.artificial_image((96, 96), pixel_size=4)
    frames = jp.Image(np.stack([small.image.values] * 3), 4.0)
    sponge = on_a_sponge(256)

    def on_mask(p, setting):
        return jp.steady_state(secretion(setting, p["D"]), setting)

    masked = jp.Experiment(on_mask, jp.Image(np.full((256, 256), 0.1), 1 / 256), inputs=sponge.inputs)
    return {
        "`ccl21`": jp.ccl21_problem(made.image, made.vessels),
        "`ccl21-distance`": jp.ccl21_distance_problem(made.image, made.vessels),
        "`ccl21-time`": jp.ccl21_time_problem(frames, small.vessels, [10, 30, 100]),
        "`frap`": jp.frap_problem(
            jp.FrapSeries(artificial_frap.plain_series(30, seed), pre_bleach=1), kinetics="binding"
        ),
        "`gradient`": jp.gradient_problem(jp.GradientData(made.image, source=made.vessels)),
        "`circuit`": six_genes(),
        "a steady state on a mask": jp.Problem({"D": jp.Parameter(0.01, 1)}, [masked]),
    }
