"""From the sections of a circuit file to a `Circuit`."""

import re
from typing import NamedTuple

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.models.circuit.description import (
    FLY_SCHEDULES,
    LAST_CYCLE,
    MAX_GENES,
    Circuit,
    Genotype,
    Table,
    cycle_of,
    parameter_shapes,
)
from jaxpde.models.circuit.files.conventions import read_command_line, stated_schedule
from jaxpde.models.circuit.files.extras import EXTRAS, read_extras
from jaxpde.models.circuit.files.parameters import Shapes, read_limits, read_values
from jaxpde.models.circuit.files.sections import Line, Sections

MISSING = -1.0
PEAK_SECTIONS = {"genes": "penalty_data", "inputs": "external_penalty_data", "bcd": "maternal_penalty_data"}


class _Header(NamedTuple):
    genes: str
    inputs: str
    divisions: int
    nuclei: int
    diffusion_schedule: str


def parse_circuit(sections: Sections) -> Circuit:
    if "problem" not in sections:
        raise InputError(
            "there is no $problem section. Expected a circuit file in UTF-8, or a problem file ending in .toml."
        )
    with located("$problem"):
        header = _header(sections.lines("problem"))
        shapes = parameter_shapes(len(header.genes), len(header.inputs), header.diffusion_schedule)
    rows = genotype_lines(sections)
    if not rows:
        raise InputError(
            "$genotypes is empty. List each genotype's bias, facts and bcd sections, and its alleles."
        )
    genotypes = tuple(_genotype(sections, line, header) for line in rows)
    limits = sections.lines("limits") if "limits" in sections else None
    with located("$limits"):
        ranges, strength = read_limits(limits, shapes) if limits else ({}, ())
    with located(f"${EXTRAS}"):
        extras = read_extras(sections.lines(EXTRAS)) if EXTRAS in sections else {}
    command_line = read_command_line(sections)
    extras.setdefault("regulation", command_line.regulation)
    extra_schedule = extras.pop("schedule", None)
    schedule = stated_schedule(sections, command_line, header.divisions) or extra_schedule
    if schedule is None and header.divisions >= len(FLY_SCHEDULES):
        raise InputError(
            f"$problem: without a $times section, the number of divisions must be 0 to "
            f"{len(FLY_SCHEDULES) - 1}; got {header.divisions}."
        )
    return Circuit(
        header.genes,
        header.inputs,
        schedule or FLY_SCHEDULES[header.divisions],
        header.diffusion_schedule,
        genotypes,
        ranges,
        _fixed(sections, shapes),
        strength,
        _peaks(sections, header, genotypes),
        **extras,
    )


def genotype_lines(sections: Sections) -> list[Line]:
    return [line for line in sections.lines("genotypes") if not line.text.endswith(":")]


def stored_values(sections: Sections, name: str, shapes: Shapes) -> dict[str, np.ndarray]:
    lines = sections.number_lines(name)
    with located(f"${name}"):
        return read_values(lines, shapes)


def _header(lines: list[Line]) -> _Header:
    entries = [line for line in lines if re.fullmatch(r"[^\W_]+|N/A", line.text, re.IGNORECASE)]
    counts = [line for line in entries if line.text.isdecimal()]
    words = [line.text for line in entries if not line.text.isdecimal()]
    if len(counts) not in (3, 4) or len(words) not in (2, 3) or any(len(line.text) > 9 for line in counts):
        raise InputError(
            "expected, each on its own line under a label that ends in a colon: the number of genes, that of "
            "external inputs, the genes' letters, the inputs' letters, the number of divisions, that of "
            "nuclei, and the diffusion schedule. The two entries on inputs may be left out."
        )
    n_genes, *_, divisions, nuclei = (int(line.text) for line in counts)
    n_inputs = int(counts[1].text) if len(counts) == 4 else 0
    genes, inputs = words[0], words[1] if n_inputs and len(words) == 3 else ""
    if max(n_genes, n_inputs) > MAX_GENES:
        raise InputError(f"a circuit may have at most {MAX_GENES} genes, and as many inputs.")
    for kind, count, letters in (("genes", n_genes, genes), ("external inputs", n_inputs, inputs)):
        if len(letters) != count:
            raise InputError(f"there are {count} {kind}, but {len(letters)} letters for them in {letters!r}.")
    return _Header(genes, inputs, divisions, nuclei, words[-1].upper())


def _genotype(sections: Sections, line: Line, header: _Header) -> Genotype:
    *names, alleles = line.fields()
    if not 3 <= len(names) <= 6 or (header.inputs and len(names) < 5):
        optional = (
            "history, external and, if any, weights"
            if header.inputs
            else "then any history, external and weights"
        )
        raise line.error(
            f"a genotype names its bias, facts, bcd, {optional} sections, and ends with its alleles."
        )
    n_genes = len(header.genes)
    facts = _table(sections, names[1], n_genes)
    last = facts.lineage[cycle_of(facts.lineage) == LAST_CYCLE]
    if last.size and np.ptp(last) + 1 != header.nuclei:
        raise InputError(
            f"${names[1]} spans {np.ptp(last) + 1} nuclei in cycle {LAST_CYCLE}, "
            f"but $problem states {header.nuclei}. "
            "Correct the number, or add the missing rows with values of -1."
        )
    return Genotype(
        name=names[1],
        alleles=alleles.upper(),
        bias=_table(sections, names[0], n_genes),
        facts=facts,
        bcd=_table(sections, names[2], 1, timed=False),
        external=_table(sections, names[4], len(header.inputs)) if header.inputs else None,
        weights=_weights(sections, names[5], facts) if len(names) == 6 else None,
    )


def _table(sections: Sections, name: str, width: int, *, timed: bool = True) -> Table:
    lines = sections.number_lines(name)
    with located(f"${name}"):
        if not lines:
            raise InputError("the section has no rows.")
        what = f"lineage, time and {width} values" if timed else "lineage and value"
        rows = np.array([line.numbers(1 + timed + width, what) for line in lines])
        lineage, values = rows[:, 0], rows[:, 1 + timed :]
        if (wrong := np.flatnonzero((lineage % 1 != 0) | (lineage < 1) | (lineage >= 2**LAST_CYCLE))).size:
            raise lines[wrong[0]].error(f"a lineage must be a whole number from 1 to {2**LAST_CYCLE - 1}.")
        if timed:
            values[values == MISSING] = np.nan
        table = Table(lineage.astype(int), rows[:, 1] if timed else np.zeros(len(rows)), values)
        seen: dict[tuple[int, float], int] = {}
        for key, line in zip(table.keys(), lines, strict=True):
            if seen.setdefault(key, line.number) != line.number:
                raise line.error(f"the row repeats the nucleus and time of line {seen[key]}. Keep one.")
        return table


def _weights(sections: Sections, name: str, facts: Table) -> np.ndarray:
    weights = _table(sections, name, facts.values.shape[1]).matching(facts)
    if (wrong := np.flatnonzero((~(weights >= 0) & ~np.isnan(facts.values)).any(axis=1))).size:
        raise InputError(
            f"${name}: lineage {facts.lineage[wrong[0]]} at time {facts.time[wrong[0]]:g} has a missing "
            "or negative weight. Each value in the facts needs one."
        )
    return np.nan_to_num(weights)


def _fixed(sections: Sections, shapes: Shapes) -> dict[str, np.ndarray]:
    fixed = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    if "tweak" not in sections:
        return fixed
    tweak = stored_values(sections, "tweak", shapes)
    if not all(np.isin(flags, (0, 1)).all() for flags in tweak.values()):
        raise InputError("$tweak: each entry must be 1 (fitted) or 0 (fixed at its $input value).")
    if all(tweak[name].all() for name in shapes):
        return fixed
    stored = stored_values(sections, "input", shapes)
    return {name: np.where(tweak[name] == 0, stored[name], np.nan) for name in shapes}


def _peaks(sections: Sections, header: _Header, genotypes: tuple[Genotype, ...]) -> dict[str, np.ndarray]:
    widths = {"genes": len(header.genes), "inputs": len(header.inputs), "bcd": 1}
    suffixes = {suffix for index, genotype in enumerate(genotypes) for suffix in (index, genotype.alleles)}
    peaks = {}
    for kind, stem in PEAK_SECTIONS.items():
        names = [
            name
            for suffix in suffixes
            if (name := f"{stem}.{suffix}") in sections and sections.number_lines(name)
        ]
        if names and widths[kind]:
            values = np.vstack(
                [_table(sections, name, widths[kind], timed=kind != "bcd").values for name in names]
            )
            peaks[kind] = np.fmax.reduce(values, axis=0, initial=0.0)
    return peaks
