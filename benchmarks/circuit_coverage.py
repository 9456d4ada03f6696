"""How often the intervals of an artificial gene circuit hold its true weights."""

import argparse
import dataclasses

import numpy as np

import jaxpde as jp
from benchmarks.common import on_every_core, six_genes
from benchmarks.coverage import holds
from jaxpde.models.circuit.mutants import positions_of

NOISE = 5.0
THREE_GENES = {
    "R": [14.0, 18.0, 16.0],
    "W": [[0.008, -0.02, 0.0], [0.012, 0.004, -0.025], [-0.015, 0.01, 0.006]],
    "E": [],
    "m": [0.03, -0.015, -0.02],
    "h": [-1.0, 0.2, 0.5],
    "D": [0.1, 0.15, 0.08],
    "half_life": [9.0, 8.0, 10.0],
}


def three_genes() -> jp.Problem:
    """40 nuclei at 9 times, under a maternal gradient. The table only sets the layout and the ranges."""
    time, position = (
        each.ravel() for each in np.meshgrid(np.arange(0, 61, 7.5), np.arange(40.0), indexing="ij")
    )
    first = {"a": 60 * np.exp(-position / 8), "b": 40 * np.exp(-(((position - 22) / 6) ** 2)), "c": position}
    columns = {gene: np.where(time > 0, 200.0, levels) for gene, levels in first.items()}
    table = {"time": time, "position": position, "maternal": 150 * np.exp(-position / 12), **columns}
    return jp.circuit_problem(jp.circuit_from_table(table, maternal="maternal"))


def six_genes_as_table() -> jp.Problem:
    """The paper's data as a user would give them: with the defaults of a table, and every threshold free."""
    circuit = six_genes().model.circuit
    (genotype,) = circuit.genotypes
    rows = [genotype.bias, genotype.facts.rows(genotype.facts.time > 0)]
    lineage, time, values = (np.concatenate(columns) for columns in zip(*rows, strict=True))
    bcd = dict(zip(genotype.bcd.lineage, genotype.bcd.values[:, 0], strict=True))
    table = {"time": time, "position": positions_of(circuit, lineage), "bcd": [bcd[each] for each in lineage]}
    table |= dict(zip(circuit.gene_names, values.T, strict=True))
    divisions, mitoses, _ = circuit.schedule
    return jp.circuit_problem(
        jp.circuit_from_table(table, maternal="bcd", divisions=divisions, mitoses=mitoses)
    )


def study(genes: int, known: dict, seed: int, profiled: bool, penalised: bool) -> list[list[float]]:
    """Whether each weight is within two standard errors, within its profile's interval, and that is closed."""
    template = three_genes() if genes == 3 else six_genes() if penalised else six_genes_as_table()
    (genotype,), (clean,) = template.model.circuit.genotypes, jp.simulate(template, known)
    noisy = clean + np.random.default_rng(seed).normal(0, NOISE, clean.shape) + 0 * genotype.facts.values
    artificial = dataclasses.replace(genotype, facts=genotype.facts._replace(values=noisy))
    problem = jp.circuit_problem(dataclasses.replace(template.model.circuit, genotypes=(artificial,)))
    # Six genes take long to find from random starts, and it is the intervals that are on trial.
    result = jp.fit(problem, progress=False, **{"starts": 4} if genes == 3 else {"starts": 1, "initial": known})
    truth = {f"W{list(index)}": weight for index, weight in np.ndenumerate(known["W"])}
    rows = [(np.abs(result.parameters["W"] - known["W"]) < 2 * result.standard_errors()["W"]).ravel().tolist()]
    if not profiled:
        return rows + [[np.nan] * len(truth)] * 2
    intervals = jp.profile(result, "W", progress=False).intervals()
    return [*rows, holds(intervals, truth), [None not in intervals[name] for name in truth]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, choices=(3, 6), default=3)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--profiled", type=int, default=100, help="how many of the data sets get profiles")
    parser.add_argument(
        "--penalty", action="store_true", help="fit six genes as a lab's file, with its penalty"
    )
    options = parser.parse_args()
    known = (
        THREE_GENES if options.genes == 3 else jp.fit(six_genes(), starts=2, seed=7, progress=False).parameters
    )
    found = np.array(
        on_every_core(
            study,
            [
                (options.genes, known, seed, seed < options.profiled, options.penalty)
                for seed in range(options.sets)
            ],
        ),
        float,
    )
    for name, own in zip(
        ("± 2 standard errors hold", "profiles hold", "profiles are closed"), found.swapaxes(0, 1), strict=True
    ):
        if np.isnan(own).all():
            continue
        print(
            f"{name}: {np.nansum(own):.0f} of {np.sum(~np.isnan(own))}, {np.nanmean(own):.1%}; "
            f"the least for one weight {np.nanmean(own, axis=0).min():.0%}"
        )


if __name__ == "__main__":
    main()
