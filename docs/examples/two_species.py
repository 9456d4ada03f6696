"""A ligand is secreted into a tissue, and is taken up by a diffusing scavenger, which it uses up."""

import jax.numpy as jnp

import jaxpde as jp


def predict(p, setting):
    def reaction(u, x, t):
        uptake = p["uptake"] * u["ligand"] * u["scavenger"]
        return {"ligand": 10 * setting.inputs["source"] - uptake, "scavenger": 1 - uptake}

    diffusion = {"ligand": p["D_ligand"], "scavenger": p["D_scavenger"]}
    pde = jp.ReactionDiffusion(diffusion, decay=1.0, reaction=reaction, domain=setting.inputs["tissue"])
    u = jp.steady_state(pde, setting)
    return p["brightness"] * jnp.stack([u["ligand"], u["scavenger"]]) + 20


def build(experiments):
    (files,) = experiments
    channels, tissue = files.frames(), files.mask("tissue")
    inputs = {"tissue": tissue, "source": files.mask("source")}
    parameters = {
        name: jp.Parameter(1, 1e4, start=(30, 1e3)) for name in ("D_ligand", "D_scavenger", "brightness")
    }
    experiment = jp.Experiment(predict, channels, inputs=inputs, mask=tissue, noise=jp.LogNormal())
    return jp.Problem(parameters | {"uptake": jp.Parameter(0.01, 100)}, [experiment])
