"""A linear model with normal noise, whose fit and uncertainty have closed forms."""

import numpy as np

import jaxpde as jp

COUNT, SIGMA = 30, 0.4
T = np.linspace(0, 1, COUNT)
DESIGN = np.column_stack([np.ones(COUNT), T, T**2])
DATA = DESIGN @ [1.0, -2.0, 3.0] + np.random.default_rng(4).normal(0, SIGMA, COUNT)
ESTIMATE, (SSE,), *_ = np.linalg.lstsq(DESIGN, DATA)
UNSCALED = np.linalg.inv(DESIGN.T @ DESIGN)


def predict(p, setting):
    return setting.inputs["design"] @ p["beta"]


def linear_problem(data=DATA, design=DESIGN, *, bounds=(-100, 100), parameters=None, **options):
    experiment = jp.Experiment(predict, data, inputs={"design": design}, **options)
    return jp.Problem(
        {"beta": jp.Parameter(*bounds, shape=design.shape[-1]), **(parameters or {})}, [experiment]
    )


def known_noise(**options):
    return linear_problem(parameters={"sigma": jp.Parameter(value=SIGMA)}, **options)


def fitted(problem, starts=1, **options):
    return jp.fit(problem, starts=starts, progress=False, **options)
