"""From a `Circuit` to the text of a circuit file."""

import numpy as np

from jaxpde.models.circuit.description import FLY_SCHEDULES, LAST_CYCLE, Circuit, Genotype, Table, names_of
from jaxpde.models.circuit.embryo import Nuclei
from jaxpde.models.circuit.files.conventions import format_times
from jaxpde.models.circuit.files.extras import EXTRAS, format_extras
from jaxpde.models.circuit.files.parameters import format_limits, format_values
from jaxpde.models.circuit.files.reader import MISSING, PEAK_SECTIONS, genotype_lines
from jaxpde.models.circuit.files.sections import Sections, section


def format_circuit(circuit: Circuit) -> str:
    """A whole file. Its $input holds the fixed values, and each fitted entry's middle of range, or zero."""
    header = {
        "number_of_genes": len(circuit.genes),
        "number_of_external_inputs": len(circuit.inputs),
        "gene_IDs": circuit.genes,
        "external_gene_IDs": circuit.inputs or "NA",
        "number_of_cell_divisions": len(circuit.schedule.divisions),
        "numbers_of_nuclei_at_cycle_14": Nuclei(circuit.genotypes[0].facts.lineage).count,
        "diffusion_schedule": circuit.diffusion_schedule,
    }
    fitted = {name: np.isnan(values) for name, values in circuit.fixed.items()}
    middles = {
        name: np.nan_to_num(bounds, posinf=0, neginf=0).mean(axis=0) for name, bounds in circuit.ranges.items()
    }
    delays = np.zeros(len(circuit.genes), int)
    tables = [_tables(circuit, genotype, index) for index, genotype in enumerate(circuit.genotypes)]
    bodies = {
        "problem": "\n".join(f"{label}:\n{entry}" for label, entry in header.items()),
        "genotypes": "\n".join(
            " ".join([*named, genotype.alleles])
            for named, genotype in zip(tables, circuit.genotypes, strict=True)
        ),
        "input": format_values(
            {name: np.where(fitted[name], middles[name], circuit.fixed[name]) for name in fitted}
            | {"delays": delays}
        ),
        "tweak": format_values(
            {name: flags.astype(int) for name, flags in fitted.items()} | {"delays": delays}
        ),
        "limits": format_limits({**circuit.ranges, "delays": (delays, delays)}, circuit.penalty_strength),
        **{name: body for named in tables for name, body in named.items()},
    }
    if circuit.schedule not in FLY_SCHEDULES:
        bodies["times"] = format_times(circuit.schedule)
    if extras := format_extras(circuit):
        bodies[EXTRAS] = extras
    for kind, peaks in circuit.peaks.items():
        row = Table(np.array([2 ** (LAST_CYCLE - 1)]), np.zeros(1), peaks[None])
        names = {"genes": names_of(circuit.genes), "inputs": names_of(circuit.inputs), "bcd": None}[kind]
        bodies[f"{PEAK_SECTIONS[kind]}.0"] = _format_table(row, names)
    return "\n".join(section(name, body) for name, body in bodies.items())


def format_absent_sections(sections: Sections, circuit: Circuit) -> str:
    """The sections that are named but absent. jaxpde does not need them, but the labs' programs stop."""
    absent: dict[str, str] = {}
    for line, genotype in zip(genotype_lines(sections), circuit.genotypes, strict=True):
        for name, body in zip(line.fields()[3:-1], _unused_tables(circuit, genotype), strict=False):
            if name not in sections:
                absent.setdefault(name, body)
    return "".join("\n" + section(name, body) for name, body in absent.items())


def _unused_tables(circuit: Circuit, genotype: Genotype) -> tuple[str, str]:
    """A history of the initial values, and external inputs with no columns."""
    no_inputs = genotype.bias._replace(values=genotype.bias.values[:, :0])
    return _format_table(genotype.bias, names_of(circuit.genes)), _format_table(no_inputs, [])


def _tables(circuit: Circuit, genotype: Genotype, index: int) -> dict[str, str]:
    """The sections that a genotype's line names, in its order."""
    genes = names_of(circuit.genes)
    history, no_inputs = _unused_tables(circuit, genotype)
    tables = {
        "bias": _format_table(genotype.bias, genes),
        "facts": _format_table(genotype.facts, genes),
        "bcd": _format_table(genotype.bcd, None),
        "hist": history,
        "ext": _format_table(genotype.external, names_of(circuit.inputs)) if genotype.external else no_inputs,
    }
    if genotype.weights is not None:
        tables["weights"] = _format_table(genotype.facts._replace(values=genotype.weights), genes)
    return {f"{stem}_{index}": body for stem, body in tables.items()}


def _format_table(table: Table, names: list[str] | None) -> str:
    """A table under a header with its genes' names. Without names it is a gradient, which has no times."""
    # A measured −1 moves by its last bit, or it would be read back as missing.
    values = np.where(table.values == MISSING, np.nextafter(MISSING, 0), table.values)
    values = table.values if names is None else np.nan_to_num(values, nan=MISSING)
    rows = (values if names is None else np.column_stack([table.time, values])).tolist()
    lines = [
        " ".join(map(repr, [lineage, *row])) for lineage, row in zip(table.lineage.tolist(), rows, strict=True)
    ]
    return "\n".join(lines if names is None else [" ".join(["lin", "t", *names]), *lines])
