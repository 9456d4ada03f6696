"""The six-gene problem of Fomekong-Nanfack et al., built from a four-gene circuit with two inputs."""

import numpy as np

from jaxpde.errors import InputError
from jaxpde.models.circuit.description import Circuit, Genotype, Table, parameter_shapes

_RANGES = {"R": (10.0, 30.0), "D": (0.0, 0.3), "half_life": (5.0, 20.0)}


def six_gene_circuit(source: Circuit, *, threshold: float | None = -2.5) -> Circuit:
    """Make the `source` circuit's inputs cad and tll fitted genes, in the order cad, hb, Kr, gt, kni, tll.

    `threshold` fixes h of the four gap genes, which is the paper's reduced search. `None` fits them too.
    """
    wild_type = source.genotypes[0]
    if (source.genes, source.inputs) != ("HKGN", "CT") or wild_type.external is None:
        raise InputError("the six-gene problem needs a circuit of the genes HKGN with the inputs CT.")
    external = wild_type.external

    def with_inputs(table: Table) -> Table:
        cad, tll = external.matching(table).T
        return table._replace(values=np.column_stack([cad, table.values, tll]))

    genotype = Genotype(
        wild_type.name, "W" * 6, with_inputs(wild_type.bias), with_inputs(wild_type.facts), wild_type.bcd
    )
    shapes = parameter_shapes(6, 0, source.diffusion_schedule)
    ranges = {}
    for name, shape in shapes.items():
        lower, upper = _RANGES.get(name, (-np.inf, np.inf))
        ranges[name] = np.full(shape, lower), np.full(shape, upper)
    fixed = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    fixed["h"][1:5] = np.nan if threshold is None else threshold
    maxima = source.maxima()
    peaks = {"genes": np.r_[maxima["inputs"][0], maxima["genes"], maxima["inputs"][1]], "bcd": maxima["bcd"]}
    return Circuit(
        "CHKGNT", "", source.schedule, source.diffusion_schedule, (genotype,), ranges, fixed, (0.001,), peaks
    )
