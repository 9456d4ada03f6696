"""A circuit from tables with a row for each time and position, and a column for each gene."""

import dataclasses
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.table_cells import rough_numbers
from jaxpde.io.tables import Columns, notes_on_columns, read_table, survey_table
from jaxpde.models.circuit.description import Circuit, Regulation, Schedule
from jaxpde.models.circuit.files.gene_columns import gene_columns
from jaxpde.models.circuit.measurements import Measurements, circuit_of

if TYPE_CHECKING:
    import pandas
    from numpy.typing import ArrayLike

TableLike: TypeAlias = "str | PathLike[str] | pandas.DataFrame | Mapping[str, ArrayLike]"


def circuit_from_table(
    tables: "TableLike | Mapping[str, TableLike]",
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
    - `genes`: the columns to fit. By default the other columns of numbers, except indices, IDs and errors.
    - `inputs`: columns that regulate the genes, but are given and not fitted.
    - `maternal`: the column of a gradient that stays the same, as Bicoid does.
    - `divisions`: when the nuclei divide. `mitoses` are the times before each without production.
    - `regulation`: the sigmoid Φ, as `"sqrt"`, `"tanh"` or `"step"`.
    - `nuclei`: how many there are in the end. By default the positions of the last time are the nuclei.
    """
    is_several = isinstance(tables, Mapping) and all(map(_is_table, tables.values()))
    given_tables: Any = tables
    by_name: dict[str, Any] = (
        dict(given_tables)
        if is_several
        else {str(tables) if isinstance(tables, str | PathLike) else "table": tables}
    )
    knock_outs = knock_outs or {}
    if strangers := knock_outs.keys() - by_name.keys():
        raise unknown("genotype", min(strangers), by_name)
    regulators = [*inputs, maternal] if maternal else list(inputs)
    if not genes:
        given = [time, position, *regulators]
        surveys = [_survey(name, table, given) for name, table in by_name.items()]
        genes = gene_columns(surveys, given, {gene for own in knock_outs.values() for gene in own})
    if not genes:
        raise InputError(
            "there is no column for a gene. If one was taken for an index or ID, name it in genes."
        )
    measured, notes = [], [f"The columns fitted as genes: {', '.join(map(repr, genes))}."]
    for name, table in by_name.items():
        columns, own_notes = _columns(name, table, [time, position, *genes, *regulators])
        gradient = columns[maternal] if maternal else np.zeros_like(columns[time])
        values = np.column_stack([*(columns[key] for key in (*genes, *inputs)), gradient])
        measured.append(Measurements(name, columns[time], columns[position], values, knock_outs.get(name, ())))
        notes += own_notes
    schedule = Schedule(
        tuple(divisions), tuple([0.0] * len(divisions) if mitoses is None else mitoses), 0.0
    ).checked()
    circuit = circuit_of(
        measured, (*genes, *inputs, maternal or "maternal"), len(genes), schedule, nuclei, regulation
    )
    return dataclasses.replace(circuit, notes=(*notes, *circuit.notes))


def _is_table(given: Any) -> bool:
    return isinstance(given, str | PathLike | Mapping) or hasattr(given, "columns")


def _survey(name: str, table: Any, given: list[str]) -> dict[str, np.ndarray]:
    """Every column, with NaN for whatever is not a number."""
    if isinstance(table, str | PathLike):
        return survey_table(table, *given)
    columns = _columns(name, table, given).values
    for key in table:
        if str(key) not in given:
            cells = np.atleast_1d(table[key])
            is_numeric = cells.dtype.kind in "iuf"
            columns[str(key)] = cells.astype(float) if is_numeric else rough_numbers(list(map(str, cells)))
    with located(name):
        _check_shapes(columns)
    return columns


def _columns(name: str, table: Any, wanted: list[str]) -> Columns:
    if isinstance(table, str | PathLike):
        return read_table(table, *wanted)
    keys, columns = {str(key): key for key in table}, {}
    with located(name):
        for column in wanted:
            if str(column) not in keys:
                raise unknown("column", column, keys)
            try:
                columns[column] = np.asarray(table[keys[str(column)]], float)
            except (TypeError, ValueError) as error:
                raise InputError(f"the column {column!r} is not all numbers ({error}).") from None
        _check_shapes(columns)
    left_out = [key for key in keys if key not in map(str, wanted)]
    return Columns(columns, [f"{name}: {note}" for note in notes_on_columns(left_out)])


def _check_shapes(columns: Mapping[str, np.ndarray]) -> None:
    if len({column.shape for column in columns.values()}) > 1:
        raise InputError("the columns differ in length, or two have the same name.")
