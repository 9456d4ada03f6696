"""Eight models as a user writes them in a notebook. The peers hold their set-up and make their data.

Each call defines `predict` afresh, as running the cell again does. Another `edit` changes a constant in the
equations very slightly, as editing the cell does.
"""

import jax.numpy as jnp
import numpy as np

import jaxpde as jp
from benchmarks.peers import numba_heun, scipy_models, scipy_transport
from benchmarks.peers.least_squares import Job

PEERS = {
    "fisher": scipy_models.fisher,
    "stiff": scipy_models.stiff,
    "steady": scipy_models.steady,
    "movie": numba_heun.movie,
    "two_species": numba_heun.two_species,
    "ode": scipy_models.ode,
    "flow": scipy_transport.flow,
    "taxis": scipy_transport.taxis,
}


def _parameters(job: Job) -> dict[str, jp.Parameter]:
    return {name: jp.Parameter(*bounds) for name, bounds in job.bounds.items()}


def _nearly_one(edit: int) -> float:
    return 1 + 1e-6 * (edit + 1)


def fisher(edit: int = 0, seed: int = 1) -> jp.Problem:
    """Fisher–KPP on 100 cells: three experiments of four frames, and three parameters."""
    job, one = scipy_models.fisher(seed), _nearly_one(edit)

    def predict(p, setting):
        pde = jp.ReactionDiffusion(p["D"], reaction=lambda u, x, t: p["r"] * u * (one - u / p["K"]))
        return jp.time_course(pde, setting.inputs["first"], scipy_models.SCRATCH_TIMES, setting)

    grid = jp.Grid((100,), scipy_models.SCRATCH_SPACING)
    experiments = [
        jp.Experiment(predict, frames, inputs={"first": first}, grid=grid)
        for first, frames in zip(scipy_models.SCRATCHES, job.data, strict=True)
    ]
    return jp.Problem(_parameters(job), experiments)


def stiff(edit: int = 0, seed: int = 1) -> jp.Problem:
    """Calcium and its dye on 100 cells: three species, five frames of one, and four parameters."""
    job, k_on = scipy_models.stiff(seed), scipy_models.K_ON * _nearly_one(edit)

    def predict(p, setting):
        def reaction(u, x, t):
            binding = k_on * (u["calcium"] * u["dye"] - p["K_d"] * u["bound"])
            return {"calcium": -binding, "dye": -binding, "bound": binding}

        diffusion = {"calcium": p["D_calcium"], "dye": p["D_dye"], "bound": p["D_dye"]}
        pde = jp.ReactionDiffusion(diffusion, decay={"calcium": p["pump"]}, reaction=reaction)
        initial = {"calcium": setting.inputs["uncaged"], "dye": scipy_models.DYE, "bound": 0.0}
        return jp.time_course(pde, initial, scipy_models.CALCIUM_TIMES, setting)["bound"]

    grid = jp.Grid((100,), scipy_models.CALCIUM_SPACING)
    experiment = jp.Experiment(predict, job.data, inputs={"uncaged": scipy_models.UNCAGED}, grid=grid)
    return jp.Problem(_parameters(job), [experiment])


def steady(edit: int = 0, seed: int = 1) -> jp.Problem:
    """A morphogen with saturating uptake on 200 cells: three experiments, and three parameters."""
    job, one = scipy_models.steady(seed), _nearly_one(edit)

    def predict(p, setting):
        pde = jp.ReactionDiffusion(
            p["D"],
            decay=scipy_models.MORPHOGEN_DECAY,
            reaction=lambda u, x, t: -p["v_max"] * u / (one * p["K_m"] + u),
            boundary={"left": jp.Flux(setting.inputs["influx"])},
        )
        return jp.steady_state(pde, setting)

    grid = jp.Grid((scipy_models.MORPHOGEN_CELLS,), scipy_models.MORPHOGEN_SPACING)
    experiments = [
        jp.Experiment(predict, profile, inputs={"influx": influx}, grid=grid)
        for influx, profile in zip(scipy_models.INFLUXES, job.data, strict=True)
    ]
    return jp.Problem(_parameters(job), experiments)


def movie(edit: int = 0, seed: int = 1) -> jp.Problem:
    """Fisher–KPP on a real movie: 76 frames of 150², and three parameters."""
    job, one = numba_heun.movie(seed), _nearly_one(edit)
    times = numba_heun.MOVIE_INTERVAL * np.arange(1, len(job.data) + 1)

    def predict(p, setting):
        pde = jp.ReactionDiffusion(p["D"], reaction=lambda u, x, t: p["r"] * u * (one - u / p["K"]))
        return jp.time_course(pde, setting.inputs["first"], times, setting)

    frames = jp.Image(job.data, pixel_size=numba_heun.MOVIE_SPACING)
    experiment = jp.Experiment(predict, frames, inputs={"first": numba_heun.movie_frames()[0]})
    return jp.Problem(_parameters(job), [experiment])


def two_species(edit: int = 0, seed: int = 1) -> jp.Problem:
    """A colony and its nutrient on a mask of 128²: six frames of both, and four parameters."""
    job, half = numba_heun.two_species(seed), numba_heun.HALF_SATURATION * _nearly_one(edit)
    times = numba_heun.CHAMBER_INTERVAL * np.arange(1, numba_heun.CHAMBER_FRAMES + 1)

    def predict(p, setting):
        def reaction(u, x, t):
            feeding = u["cells"] * u["nutrient"] / (half + u["nutrient"])
            return {"cells": p["growth"] * feeding, "nutrient": -p["uptake"] * feeding}

        diffusion = {"cells": p["D_cells"], "nutrient": p["D_nutrient"]}
        pde = jp.ReactionDiffusion(diffusion, reaction=reaction, domain=setting.inputs["chamber"])
        u = jp.time_course(pde, {"cells": setting.inputs["inoculum"], "nutrient": 1.0}, times, setting)
        return jnp.stack([u["cells"], u["nutrient"]])

    frames = jp.Image(job.data, pixel_size=numba_heun.CHAMBER_SPACING)
    inputs = {"chamber": numba_heun.CHAMBER, "inoculum": numba_heun.INOCULUM}
    return jp.Problem(
        _parameters(job), [jp.Experiment(predict, frames, inputs=inputs, mask=numba_heun.CHAMBER)]
    )


def ode(edit: int = 0, seed: int = 1) -> jp.Problem:
    """A signalling pathway of ten states: four are measured at 30 times, and six rates are fitted."""
    job, k_release = scipy_models.ode(seed), 0.05 * _nearly_one(edit)

    def predict(p, setting):
        def rate(y, t):
            ligand, receptor, active, inside, raf, mek, erk, nuclear, mrna, phosphatase = y
            binding = p["k_on"] * ligand * receptor - k_release * active
            return jnp.array(
                [
                    -binding,
                    0.02 * inside - binding,
                    binding - p["k_in"] * active,
                    p["k_in"] * active - 0.04 * inside,
                    p["k_act"] * active * (1 - raf) - p["k_off"] * raf,
                    2 * raf * (1 - mek) - p["k_off"] * mek,
                    2 * mek * (1 - erk) - (0.3 + p["k_feedback"] * phosphatase) * erk,
                    0.2 * (erk - nuclear),
                    0.1 * nuclear**2 / (0.25 + nuclear**2) - 0.1 * mrna,
                    0.05 * mrna - p["k_decay"] * phosphatase,
                ]
            )

        states = jp.ode_course(rate, scipy_models.PATHWAY_START, scipy_models.PATHWAY_TIMES, setting)
        return states[:, scipy_models.PATHWAY_OBSERVED]

    return jp.Problem(_parameters(job), [jp.Experiment(predict, job.data)])


def flow(edit: int = 0, seed: int = 1) -> jp.Problem:
    """Pulses that are carried along 100 cells: three experiments of four frames, and three parameters."""
    job, one = scipy_transport.flow(seed), _nearly_one(edit)

    def predict(p, setting):
        pde = jp.ReactionDiffusion(
            p["D"], one * p["decay"], velocity=p["speed"], boundary={"right": jp.Outflow()}
        )
        return jp.time_course(pde, setting.inputs["first"], scipy_transport.AXON_TIMES, setting)

    grid = jp.Grid((scipy_transport.CELLS,), scipy_transport.AXON_SPACING)
    experiments = [
        jp.Experiment(predict, frames, inputs={"first": first}, grid=grid)
        for first, frames in zip(scipy_transport.PULSES, job.data, strict=True)
    ]
    return jp.Problem(_parameters(job), experiments)


def taxis(edit: int = 0, seed: int = 1) -> jp.Problem:
    """Cells that follow their food on 100 cells: five frames of one species, and four parameters."""
    job, one = scipy_transport.taxis(seed), _nearly_one(edit)

    def predict(p, setting):
        pde = jp.ReactionDiffusion(
            {"cells": p["D_cells"], "food": p["D_food"]},
            reaction=lambda u, x, t: {"food": -one * p["uptake"] * u["cells"] * u["food"]},
            taxis={"cells": {"food": p["chi"]}},
        )
        initial = {"cells": setting.inputs["first"], "food": 1.0}
        return jp.time_course(pde, initial, scipy_transport.BAND_TIMES, setting)["cells"]

    grid = jp.Grid((scipy_transport.CELLS,), scipy_transport.BAND_SPACING)
    experiment = jp.Experiment(predict, job.data, inputs={"first": scipy_transport.INOCULUM}, grid=grid)
    return jp.Problem(_parameters(job), [experiment])
