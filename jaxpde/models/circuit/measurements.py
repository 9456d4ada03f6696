"""From levels by time and position to a circuit: nuclei, lineages, and ranges that follow the data."""

import dataclasses
import string
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located, unknown
from jaxpde.models.circuit.description import (
    FLY_SCHEDULES,
    LAST_CYCLE,
    Circuit,
    Genotype,
    Regulation,
    Schedule,
    Table,
    parameter_shapes,
)
from jaxpde.models.circuit.gene_weights import gene_weights

_FIRST_NUCLEUS = 2 ** (LAST_CYCLE - 1)
# The most that one regulator at its peak may add to u. Φ is long since a step there, so it decides no fit.
_STRONGEST_EFFECT = 1000.0
# A derivative by a weight is of the size of a level squared, and standard errors keep it in single precision.
_FAINTEST, _BRIGHTEST = 1e-18, 1e18
_LETTERS = string.ascii_letters


class Measurements(NamedTuple):
    """One genotype. `values` has a column for each gene, then each input, then the maternal gradient."""

    name: str
    time: np.ndarray
    position: np.ndarray
    values: np.ndarray
    knocked_out: Sequence[str]


class _Axis(NamedTuple):
    """The last cycle's nuclei."""

    first: float
    spacing: float
    nuclei: int

    def table(
        self, rows: Measurements, columns: slice, times: np.ndarray, schedule: Schedule, *, filled: bool
    ) -> Table:
        """The mean in each nucleus at each time. If `filled`, gaps are bridged along the axis."""
        parts = []
        for time in times:
            # Data taken at the moment of a division are of the daughters.
            to_come = int(np.sum(np.array(schedule.divisions) > time))
            parts.append(self.means(rows, columns, rows.time == time, time, to_come, filled=filled))
        return Table(*map(np.concatenate, zip(*parts, strict=True)))

    def means(
        self, rows: Measurements, columns: slice, chosen: np.ndarray, time: float, to_come: int, *, filled: bool
    ) -> Table:
        place = np.clip(
            np.round((rows.position[chosen] - self.first) / self.spacing), 0, self.nuclei - 1
        ).astype(int)
        values, own = rows.values[chosen, columns], np.arange(((self.nuclei - 1) >> to_come) + 1)
        sums, counts = np.zeros((2, len(own), values.shape[1]))
        np.add.at(sums, place >> to_come, np.nan_to_num(values))
        np.add.at(counts, place >> to_come, ~np.isnan(values))
        means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
        for column, known in zip(means.T, counts.T > 0, strict=True):
            if filled and known.any():
                column[:] = np.interp(own, own[known], column[known])
        return Table((_FIRST_NUCLEUS >> to_come) + own, np.full(len(own), time), means)


def circuit_of(
    measured: Sequence[Measurements],
    names: tuple[str, ...],
    n_genes: int,
    schedule: Schedule,
    nuclei: int | None,
    regulation: Regulation,
) -> Circuit:
    n_inputs = len(names) - n_genes - 1
    if n_genes + n_inputs > len(_LETTERS):
        raise InputError(f"a table may have at most {len(_LETTERS)} genes and inputs.")
    for rows in measured:
        with located(rows.name):
            is_faulty = ~np.isfinite(rows.time + rows.position) | np.isinf(rows.values).any(axis=1)
            if is_faulty.any():
                raise InputError(
                    f"row {is_faulty.argmax() + 1} of the data lacks a time or a position, or has an infinite "
                    "value. Correct or remove it."
                )
            if len(np.unique(rows.time)) < 2:
                raise InputError("two times are needed: the first gives the initial values.")
    with located(measured[0].name):
        axis = _axis(measured, nuclei)
    genotypes = []
    for rows in measured:
        with located(rows.name):
            genotypes.append(_genotype(rows, names, n_genes, axis, schedule))
    times = np.concatenate([rows.time for rows in measured])
    peaks = np.fmax.reduce(np.abs(np.vstack([rows.values for rows in measured])), initial=0.0)
    levels = np.where(peaks > 0, peaks, peaks.max() or 1)
    if not _FAINTEST < levels.min() <= levels.max() < _BRIGHTEST:
        raise InputError(
            f"each column's peak must lie between {_FAINTEST:g} and {_BRIGHTEST:g}. Use other units."
        )
    levels_by_kind = {"genes": levels[:n_genes], "inputs": levels[n_genes:-1], "bcd": levels[-1:]}
    limits = _limits(levels_by_kind, np.ptp(times))
    shapes = parameter_shapes(n_genes, n_inputs, "B")
    ranges = {name: tuple(np.full(shape, end, float) for end in limits[name]) for name, shape in shapes.items()}
    fixed = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    fixed["m"][:] = np.nan if peaks[-1] > 0 else 0.0
    notes = []
    if (weights := gene_weights([each.facts for each in genotypes], levels[:n_genes])) is not None:
        genotypes = [
            dataclasses.replace(each, weights=np.broadcast_to(weights, each.facts.values.shape))
            for each in genotypes
        ]
        listed = ", ".join(f"{name!r} by {weight:.3g}" for name, weight in zip(names, weights, strict=False))
        notes.append(f"The genes are on different scales, so each is weighted for its noise: {listed}.")
    return Circuit(
        _LETTERS[:n_genes],
        _LETTERS[n_genes : n_genes + n_inputs],
        schedule._replace(gastrulation=float(times.max())),
        "B",
        tuple(genotypes),
        ranges,  # type: ignore[arg-type]
        fixed,
        peaks={kind: own for kind, own in levels_by_kind.items() if own.size},
        regulation=regulation,
        names=names,
        axis=(float(axis.first), float(axis.spacing)),
        notes=tuple(notes),
    )


def _limits(peaks: Mapping[str, np.ndarray], duration: float) -> dict[str, tuple[ArrayLike, ArrayLike]]:
    """Ranges in the data's own units. Every parameter has one, so there is no penalty."""
    pace = peaks["genes"] / duration
    regulators = {"W": peaks["genes"], "E": peaks["inputs"], "m": peaks["bcd"], "h": np.ones(1)}
    return {
        "R": (pace, 15 * pace),
        **{name: (-_STRONGEST_EFFECT / peak, _STRONGEST_EFFECT / peak) for name, peak in regulators.items()},
        "D": (0, 20 / duration),
        "half_life": (duration / 20, duration / 2),
    }


def _axis(measured: Sequence[Measurements], nuclei: int | None) -> _Axis:
    everywhere = np.concatenate([rows.position for rows in measured])
    last = np.unique(measured[0].position[measured[0].time == measured[0].time.max()])
    if nuclei is not None:
        if not 2 <= nuclei <= _FIRST_NUCLEUS or not np.ptp(everywhere):
            raise InputError(f"nuclei must be 2 to {_FIRST_NUCLEUS}, and the positions must differ.")
        spacing = np.ptp(everywhere) / nuclei
        return _Axis(everywhere.min() + spacing / 2, spacing, nuclei)
    steps = np.diff(last)
    gaps = np.round(steps / np.median(steps)) if steps.size else np.zeros(1)
    spacing = np.ptp(last) / max(gaps.sum(), 1)
    if not gaps.all() or np.abs(last[1:] - last[0] - spacing * gaps.cumsum()).max() > spacing / 4:
        raise InputError(
            "the positions of the last time are not evenly spaced. Give nuclei, the number to bin them in."
        )
    before, after = (
        int(max(0, reach / spacing + 0.25))
        for reach in (last[0] - everywhere.min(), everywhere.max() - last[-1])
    )
    if (count := before + int(gaps.sum()) + 1 + after) > _FIRST_NUCLEUS:
        raise InputError(
            f"the positions make {count:,} nuclei, and the limit is {_FIRST_NUCLEUS:,}. Give nuclei."
        )
    return _Axis(last[0] - before * spacing, spacing, count)


def _genotype(
    rows: Measurements, names: tuple[str, ...], n_genes: int, axis: _Axis, schedule: Schedule
) -> Genotype:
    genes, times = names[:n_genes], np.unique(rows.time)
    if strangers := set(rows.knocked_out) - set(genes):
        raise unknown("gene", min(strangers), genes)
    is_out = np.isin(genes, rows.knocked_out)
    bias = axis.table(rows, slice(n_genes), times[:1], schedule, filled=True)
    if (blank := np.flatnonzero(np.isnan(bias.values[0]) & ~is_out)).size:
        raise InputError(f"{genes[blank[0]]} has no value at the first time, {times[0]:g}. Give one, or 0.")
    everywhen = np.ones(len(rows.time), bool)
    cycles = [
        axis.means(rows, slice(-1, None), everywhen, 0.0, to_come, filled=True)
        for to_come in range(len(schedule.divisions) + 1)
    ]
    if np.isnan(cycles[0].values).any():
        raise InputError(f"the maternal gradient, {names[-1]}, has no value.")
    # Inputs keep the resolution of the last cycle at all times, as under a schedule without divisions.
    return Genotype(
        rows.name,
        "".join(np.where(is_out, "R", "W")),
        bias._replace(values=np.nan_to_num(bias.values)),
        axis.table(rows, slice(n_genes), times[1:], schedule, filled=False),
        Table(*map(np.concatenate, zip(*cycles, strict=True))),
        axis.table(rows, slice(n_genes, -1), times, FLY_SCHEDULES[0], filled=True)
        if len(names) > n_genes + 1
        else None,
    )
