"""Genotypes that were never measured, and patterns as tidy tables."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxpde.errors import InputError, unknown
from jaxpde.models.circuit.description import LAST_CYCLE, Circuit, Table, cycle_of
from jaxpde.models.circuit.embryo import Nuclei


def mutant(
    circuit: Circuit, genotype: int, knock_out: Sequence[str], dose: float, times: Sequence[float] | None
) -> Circuit:
    """A circuit with one genotype, derived from a measured one, whose facts are blank rows for all nuclei.

    A gene that is knocked out is neither made nor inherited, and an input that is knocked out is zero.
    """
    if genotype not in range(len(circuit.genotypes)):
        raise InputError(f"the genotype must be 0 to {len(circuit.genotypes) - 1}; got {genotype}.")
    if not 0 <= dose < np.inf:
        raise InputError(f"the dose must not be negative; got {dose}.")
    parent, names = circuit.genotypes[genotype], circuit.regulator_names
    is_out = np.zeros(len(names), bool)
    is_out[[_place_of(name, names) for name in knock_out]] = True
    genes, inputs = is_out[: len(circuit.genes)], is_out[len(circuit.genes) : -1]
    derived = dataclasses.replace(
        parent,
        alleles="".join(np.where(genes, "S", list(parent.alleles))),
        bias=parent.bias._replace(values=parent.bias.values * ~genes),
        facts=_blank_rows(circuit, parent.facts, np.unique(parent.facts.time if times is None else times)),
        bcd=parent.bcd._replace(values=parent.bcd.values * dose * ~is_out[-1]),
        external=parent.external and parent.external._replace(values=parent.external.values * ~inputs),
        weights=None,
    )
    return dataclasses.replace(circuit, genotypes=(derived,))


def _place_of(name: str, names: list[str]) -> int:
    places = [place for place, own in enumerate(names) if own.casefold() == name.casefold()]
    if name not in names and len(places) != 1:
        raise unknown("gene", name, names)
    return names.index(name) if name in names else places[0]


def _blank_rows(circuit: Circuit, facts: Table, times: np.ndarray) -> Table:
    if not times.size or not np.isfinite(times).all():
        raise InputError("give at least one time, and only finite ones.")
    nuclei = Nuclei(facts.lineage)
    # The last measured time keeps the row of nuclei as it was fitted.
    times = np.union1d(times, facts.time.max())
    rows = [nuclei.of(LAST_CYCLE - int(np.sum(np.array(circuit.schedule.divisions) > time))) for time in times]
    lineage = np.concatenate(rows)
    return Table(
        lineage, np.repeat(times, list(map(len, rows))), np.full((len(lineage), len(circuit.genes)), np.nan)
    )


def positions_of(circuit: Circuit, lineage: np.ndarray) -> np.ndarray:
    """The middle of each nucleus: on the table's axis, or else in % of egg length, one to a last nucleus."""
    first, spacing = circuit.axis or (0.5, 1.0)
    daughters = 2.0 ** (LAST_CYCLE - cycle_of(lineage))
    return first + spacing * (lineage * daughters - 2 ** (LAST_CYCLE - 1) + (daughters - 1) / 2)
