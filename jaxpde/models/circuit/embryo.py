"""One genotype's development, laid out as arrays.

Time is cut into spans at every event: a mitosis, a division, a measurement, a knot of the inputs. Within
a span the equations are smooth and the inputs are linear. Every span has room for the last cycle's
nuclei, so one compiled loop serves all cycles.
"""

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.models.circuit.description import LAST_CYCLE, Circuit, Genotype, Table, cycle_of

_DIFFUSION_ENDS = 12.0  # minutes before gastrulation, under schedule E
_MAX_SPANS = 4096


class Nuclei:
    """The row of nuclei in each cycle: the last cycle's, and their ancestors."""

    def __init__(self, lineage: np.ndarray):
        # Data that end before the last cycle stand for all their descendants.
        latest = lineage[cycle_of(lineage) == cycle_of(lineage).max()]
        generations = LAST_CYCLE - int(cycle_of(latest[0]))
        if generations < 0:
            raise InputError(
                f"lineage {latest[0]} lies past cycle {LAST_CYCLE}, whose nuclei are 8192 to 16383."
            )
        self.first, self.last = int(latest.min()) << generations, (int(latest.max() + 1) << generations) - 1
        self.count = self.last - self.first + 1
        self.room = -(-self.count // 8) * 8  # whole vectors of the processor

    def of(self, cycle: int) -> np.ndarray:
        generations = LAST_CYCLE - cycle
        return np.arange(self.first >> generations, (self.last >> generations) + 1)

    def place(self, lineage: np.ndarray) -> np.ndarray:
        """Each nucleus's place in the row of its cycle."""
        return lineage - (self.first >> (LAST_CYCLE - cycle_of(lineage)))

    def padded(self, row: np.ndarray) -> np.ndarray:
        """A cycle's values, whose last axis is filled up to `room`."""
        return np.pad(row, [(0, 0)] * (row.ndim - 1) + [(0, self.room - row.shape[-1])])

    def values(self, table: Table, lineages: np.ndarray) -> np.ndarray:
        """The table's values for these nuclei, as genes × nuclei, and NaN where it has none."""
        found = np.full((table.values.shape[1], len(lineages)), np.nan)
        wanted = (table.lineage >= lineages[0]) & (table.lineage <= lineages[-1])
        found[:, table.lineage[wanted] - lineages[0]] = table.values[wanted].T
        return found


def lay_out(circuit: Circuit, genotype: Genotype) -> dict[str, np.ndarray]:
    """The inputs of `GeneCircuit` for a genotype, which predict the rows of its facts."""
    schedule, facts = circuit.schedule, genotype.facts
    nuclei = Nuclei(facts.lineage)
    begin = _initial_time(genotype.bias)
    divisions = np.array(schedule.divisions)
    mitoses = divisions - np.array(schedule.mitoses)
    first_cycle = LAST_CYCLE - len(divisions)
    _check_times(facts, begin, divisions, first_cycle)

    diffusion_ends = schedule.gastrulation - _DIFFUSION_ENDS if circuit.diffusion_schedule == "E" else np.inf
    knots = np.unique(genotype.external.time) if genotype.external else np.zeros(0)
    events = np.concatenate([[begin, diffusion_ends], divisions, mitoses, knots, facts.time])
    ends = np.unique(events[(events >= begin) & (events <= facts.time.max())])
    if len(ends) > _MAX_SPANS:
        raise InputError(
            f"the data and the inputs have {len(ends)} distinct times, and the limit is {_MAX_SPANS}."
        )
    # Data taken at the very moment of a division, or of the start, get a span of no length.
    instants = np.intersect1d(facts.time, np.append(divisions[divisions > begin], begin))
    ends = np.sort(np.concatenate([ends, instants]))
    start, end = ends[:-1], ends[1:]
    cycle = first_cycle + np.searchsorted(divisions, start, side="right")
    previous = np.append(cycle[0], cycle[:-1])
    middle = (start + end)[:, None] / 2

    with located("bias"):
        initial = _complete(nuclei, genotype.bias, cycle[0])
    with located("bcd"):
        bcd = {each: _complete(nuclei, genotype.bcd, each)[0] for each in set(cycle)}
    with located("external inputs"):
        external = _external_inputs(nuclei, genotype.external, len(circuit.inputs), ends)
    strength = 4.0 ** (cycle - LAST_CYCLE) if circuit.diffusion_schedule in "BCE" else np.ones(len(cycle))
    neighbours = np.arange(nuclei.room - 1) < np.array([len(nuclei.of(each)) - 1 for each in cycle])[:, None]
    at_ends = np.stack(
        [
            [_mean_of_daughters(nuclei, external[span + side], each) for side in (0, 1)]
            for span, each in enumerate(cycle)
        ]
    )
    row_span = np.searchsorted(end, facts.time)
    return {
        "initial": initial,
        # Errors are relative to the level, down to this.
        "floor": np.asarray(np.fmax.reduce(facts.values, axis=None, initial=initial.max()) / 200 or 1.0),
        "start": start,
        "end": end,
        "mother": np.stack([_mothers(nuclei, *pair) for pair in zip(previous, cycle, strict=True)]),
        "producing": ~np.any((middle > mitoses) & (middle < divisions), axis=1),
        "coupling": neighbours * (strength * (start < diffusion_ends))[:, None],
        "bcd": np.stack([bcd[each] for each in cycle]),
        "external": at_ends,
        "produces": np.array([allele in "WT" for allele in genotype.alleles]),
        "regulates": np.array([allele in "WR" for allele in genotype.alleles]),
        "row_span": row_span + (cycle[row_span] < cycle_of(facts.lineage)),
        "row_nucleus": _places(nuclei, facts),
    }


def _initial_time(bias: Table) -> float:
    times = np.unique(bias.time)
    if len(times) != 1:
        raise InputError(
            f"the bias gives the initial values, so it must have one time; it has {times.tolist()}."
        )
    return float(times[0])


def _check_times(facts: Table, begin: float, divisions: np.ndarray, first_cycle: int) -> None:
    earliest, latest = (
        first_cycle + np.searchsorted(divisions, facts.time, side=side) for side in ("left", "right")
    )
    earliest = np.where(facts.time == begin, latest, earliest)
    cycle = cycle_of(facts.lineage)
    if (wrong := np.flatnonzero(facts.time < begin)).size:
        raise InputError(
            f"the facts at time {facts.time[wrong[0]]:g} come before the initial values, at {begin:g}."
        )
    if (wrong := np.flatnonzero((cycle < earliest) | (cycle > latest))).size:
        row = wrong[0]
        raise InputError(
            f"the facts have lineage {facts.lineage[row]}, of cycle {cycle[row]}, at time {facts.time[row]:g}, "
            f"which falls in cycle {latest[row]}. Check the row and the number of divisions."
        )


def _places(nuclei: Nuclei, facts: Table) -> np.ndarray:
    place = nuclei.place(facts.lineage)
    outside = (place < 0) | (facts.lineage > nuclei.last >> (LAST_CYCLE - cycle_of(facts.lineage)))
    if outside.any():
        raise InputError(
            f"the facts have lineage {facts.lineage[outside][0]}, which is no ancestor of their last "
            f"nuclei, {nuclei.first} to {nuclei.last}. Remove its rows."
        )
    return place


def _complete(nuclei: Nuclei, table: Table, cycle: int) -> np.ndarray:
    lineages = nuclei.of(cycle)
    values = nuclei.values(table, lineages)
    if (missing := lineages[np.isnan(values).any(axis=0)]).size:
        raise InputError(
            f"lineage {missing[0]} has no value. Give one for each from {lineages[0]} to {lineages[-1]}."
        )
    return nuclei.padded(values)


def _mothers(nuclei: Nuclei, previous: int, cycle: int) -> np.ndarray:
    return nuclei.padded(nuclei.place(nuclei.of(cycle) >> (cycle - previous)))


def _external_inputs(nuclei: Nuclei, table: Table | None, count: int, times: np.ndarray) -> np.ndarray:
    """The inputs at `times` in the last cycle's nuclei, as times × inputs × nuclei."""
    if table is None:
        return np.zeros((len(times), count, nuclei.count))
    knots = np.unique(table.time)
    known = np.full((len(knots), count, nuclei.count), np.nan)
    for slot, knot in enumerate(knots):
        rows = table.rows(table.time == knot)
        for cycle in np.unique(cycle_of(rows.lineage)):
            if cycle > LAST_CYCLE:
                raise InputError(f"lineage {rows.lineage.max()} lies past cycle {LAST_CYCLE}.")
            ancestors = nuclei.place(nuclei.of(LAST_CYCLE) >> (LAST_CYCLE - cycle))
            copied = nuclei.values(rows, nuclei.of(cycle))[:, ancestors]
            known[slot] = np.where(np.isnan(copied), known[slot], copied)
    listed = np.isin(nuclei.of(LAST_CYCLE)[:, None] >> np.arange(LAST_CYCLE), table.lineage).any(axis=1)
    if not listed.all():
        raise InputError(
            f"no row is for lineage {nuclei.of(LAST_CYCLE)[~listed][0]} or an ancestor of it. Add one."
        )
    known[0] = np.nan_to_num(known[0])
    return np.apply_along_axis(
        lambda series: np.interp(times, knots[~np.isnan(series)], series[~np.isnan(series)]), 0, known
    )


def _mean_of_daughters(nuclei: Nuclei, values: np.ndarray, cycle: int) -> np.ndarray:
    for daughters in range(LAST_CYCLE, cycle, -1):
        _, first, count = np.unique(nuclei.of(daughters) >> 1, return_index=True, return_counts=True)
        values = np.add.reduceat(values, first, axis=-1) / count
    return nuclei.padded(values)
