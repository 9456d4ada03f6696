"""A circuit from tables with a row for each time and position, and a column for each gene."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.tables import read_columns, read_table
from jaxpde.models.circuit.description import Circuit, Regulation, Schedule
from jaxpde.models.circuit.measurements import Measurements, circuit_of


def circuit_from_table(
    tables: Any,
    *,
    time: str = "time",
    position: str = "position",
    genes: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    maternal: str | None = None,
    divisions: Sequence[float] = (),
    mitoses: Sequence[float] | None = None,
    nuclei: int | None = None,
    knock_outs: Mapping[str, Sequence[str]] | None = None,
    regulation: Regulation = "sqrt",
) -> Circuit:
    """A circuit of your own genes, from a file, a DataFrame or a dict of columns.

    For several genotypes, `tables` maps each one's name to its table, and `knock_outs` to the genes that it
    cannot make. The rows of the first time are the initial values, and the rest are fitted.

    - `time`, `position`: the names of those columns.
    - `genes`: the columns to fit. By default all that are left.
    - `inputs`: columns that regulate the genes, but are given and not fitted.
    - `maternal`: the column of a gradient that stays the same, as Bicoid does.
    - `divisions`: when the nuclei divide. `mitoses` are the times before each without production.
    - `nuclei`: how many there are in the end. By default the positions of the last time are the nuclei.
    """
    is_several = isinstance(tables, Mapping) and all(map(_is_table, tables.values()))
    by_name = (
        dict(tables) if is_several else {str(tables) if isinstance(tables, str | PathLike) else "table": tables}
    )
    for name in (knock_outs or {}).keys() - by_name.keys():
        raise unknown("genotype", name, by_name)
    given = [time, position, *inputs, *[maternal] * (maternal is not None)]
    measured = []
    for name, table in by_name.items():
        columns = _columns(name, table, [str(each) for each in given], genes)
        genes = genes or [key for key in columns if key not in given]
        values = np.column_stack(
            [columns[key] for key in (*genes, *inputs)] + [columns[maternal] if maternal else 0 * columns[time]]
        )
        measured.append(
            Measurements(name, columns[time], columns[position], values, (knock_outs or {}).get(name, ()))
        )
    if not genes:
        raise InputError("there is no column for a gene.")
    schedule = Schedule(
        tuple(divisions), tuple([0.0] * len(divisions) if mitoses is None else mitoses), 0.0
    ).checked()
    return circuit_of(
        measured, (*genes, *inputs, maternal or "maternal"), len(genes), schedule, nuclei, regulation
    )


def _is_table(given: Any) -> bool:
    return isinstance(given, str | PathLike | Mapping) or hasattr(given, "columns")


def _columns(name: str, table: Any, given: list[str], genes: Sequence[str] | None) -> dict[str, np.ndarray]:
    wanted = [*given, *(genes or ())]
    if isinstance(table, str | PathLike):
        return (
            dict(zip(wanted, read_columns(table, *wanted), strict=True))
            if genes
            else read_table(table, *wanted)
        )
    with located(name):
        for key in set(wanted) - set(table):
            raise unknown("column", key, map(str, table))
        try:
            columns = {str(key): np.asarray(table[key], float) for key in (wanted if genes else table)}
        except (TypeError, ValueError) as error:
            raise InputError(f"a column is not numbers ({error}). Name the genes' columns in genes.") from None
        if len({column.shape for column in columns.values()}) > 1:
            raise InputError("the columns differ in length.")
    return columns
