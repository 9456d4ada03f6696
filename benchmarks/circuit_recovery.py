"""Fits artificial data from a known six-gene circuit, and counts the signs that are recovered."""

import dataclasses

import numpy as np

import jaxpde as jp
from benchmarks.common import six_genes

NOISE = 5.0


def main() -> None:
    real = six_genes()
    known = jp.fit(real, starts=2, seed=7, progress=False).parameters
    circuit, (genotype,) = real.model.circuit, real.model.circuit.genotypes
    (clean,) = jp.simulate(real, known)
    noisy = clean + np.random.default_rng(0).normal(0, NOISE, clean.shape) + 0 * genotype.facts.values
    artificial = dataclasses.replace(genotype, facts=genotype.facts._replace(values=noisy))
    result = jp.fit(
        jp.circuit_problem(dataclasses.replace(circuit, genotypes=(artificial,))), starts=8, progress=False
    )
    strong = np.abs(known["W"]) * circuit.maxima()["genes"] > 1
    same = np.sign(result.parameters["W"]) == np.sign(known["W"])
    print(f"RMS {result.summary()['rms']:.3f}, noise {np.sqrt(np.nanmean((noisy - clean) ** 2)):.3f}")
    print(f"{same[strong].sum()} of {strong.sum()} signs with |W|·max > 1 are recovered")


if __name__ == "__main__":
    main()
