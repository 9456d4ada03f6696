"""Series of profiles from a table, which has a column of times, or a column for each time."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.table_cells import is_number, plain_number
from jaxpde.io.table_summaries import statistic_named
from jaxpde.io.tables import LabelledColumns, notes_on_columns, read_labelled
from jaxpde.io.units import MICROMETRES, SECONDS, size_of
from jaxpde.models.invasion.data import InvasionData
from jaxpde.models.invasion.units import common_unit, unit_in
from jaxpde.text import listed

_NUMBER = re.compile(r"(?:^[-−])?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?")
_WORD = re.compile(r"[^\W\d_]+")
_RADII = ("r", "radius", "radii", "radial")
# A column tells series apart if, with it, the table has this many times more distinct times and positions.
_TELLS_APART = 1.4
_MOST_SERIES = 1000


class Profiles(NamedTuple):
    """A table's series, and `notes` on how it was read."""

    series: list[InvasionData]
    notes: list[str]


class _Rows(NamedTuple):
    """An entry for each value. `labels` has the text of the other columns."""

    position: np.ndarray
    time: np.ndarray
    value: np.ndarray
    labels: dict[str, np.ndarray]

    def chosen(self, mask: np.ndarray) -> "_Rows":
        labels = {name: cells[mask] for name, cells in self.labels.items()}
        return _Rows(self.position[mask], self.time[mask], self.value[mask], labels)


def read_profiles(
    path: str | PathLike[str],
    position: str,
    time: str | None = None,
    value: str | None = None,
    *,
    series: Sequence[str] | None = None,
    where: Mapping[str, Any] = {},
    **options: Any,
) -> list[InvasionData]:
    """The series of profiles in the table at `path`, for `invasion_problem`.

    - `position`, `time`, `value`: the columns' names. Without the last two, each column whose name has a number
      holds the values at that time, as `12` or `t = 12 h` does.
    - `series`: the columns that tell series apart, such as wells. Each starts from its own first profile. By
      default they are found. With `[]` all rows are replicates of one series.
    - `where`: only the rows that have these values, or one of a list, in these columns.
    - `options`: further arguments of each `InvasionData`. Units are by default those in the columns' names.

    For example:

        read_profiles("scratch.csv", "x_um", "time_h", "density", where={"treatment": "control"})
    """
    return profiles_in(path, position, time, value, series, where, options).series


def profiles_in(
    path: str | PathLike[str],
    position: str,
    time: str | None,
    value: str | None,
    series: Sequence[str] | None,
    where: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Profiles:
    """As `read_profiles`, with notes for a result."""
    file = Path(path).name
    if (time is None) != (value is None):
        raise InputError(
            "name both the columns time and value, or neither if each time has a column of its own."
        )
    if time is None or value is None:
        table = read_labelled(path, position, also=lambda name: bool(_NUMBER.search(name)))
        with located(file):
            rows, time_unit = _from_columns(table)
    else:
        table = read_labelled(path, position, time, value)
        labels = {name: np.array(cells) for name, cells in table.labels.items()}
        rows, time_unit = _Rows(*table.values.T, labels), unit_in(time, SECONDS)  # type: ignore[call-arg]
    with located(file):
        rows = _selected(rows.chosen(np.isfinite(rows.position + rows.time)), where)
        named = [series] if isinstance(series, str) else series
        columns = _telling_apart(rows) if named is None else [_column(rows, name) for name in named]
        groups = _groups(rows, columns)
        defaults = {"length_unit": unit_in(position, MICROMETRES), "time_unit": time_unit}
        given: dict[str, Any] = (
            defaults | dict(options) | {"symmetry": _symmetry(position, options.get("symmetry"))}
        )
    notes = table.notes + notes_on_columns(
        [name for name in rows.labels if name not in [*columns, *(_column(rows, each) for each in where)]]
    )
    if series is None and columns:
        notes.append(
            f"took {listed(columns)} to tell {len(groups)} series apart, which share the parameters. "
            "Choose some with where, or pool them with series = []."
        )
    name = given.pop("name", None) or file
    data = [
        InvasionData(own.value, own.position, own.time, name=label or name, **given)
        for label, own in groups.items()
    ]
    return Profiles(data, [f"{file}: {each}" for each in notes])


def _symmetry(position: str, given: str | None) -> str | None:
    if given is None and any(word.lower() in _RADII for word in _WORD.findall(position)[:1]):
        raise InputError(
            f'{position!r} seems to be a radius. Give symmetry as "circular" for a flat colony, "spherical" '
            'for a spheroid, or "none" for a straight front.'
        )
    return None if given == "none" else given


def _from_columns(table: LabelledColumns) -> tuple[_Rows, str | None]:
    """The rows of a table with a column for each time, and the unit of those times."""
    names = table.names[1:]
    if len(names) < 2:
        raise InputError(
            "name the columns time and value. Or else give each time a column, with the time in its name."
        )
    times, units, forms = zip(*map(_time_in, names), strict=True)
    for name, form in zip(names, forms, strict=True):
        if form != forms[0]:
            raise InputError(
                f"the columns {names[0]!r} and {name!r} do not seem to hold the same quantity. Keep only the "
                "densities, with names that differ in their time alone."
            )
    if any(units) and any(time and not unit for time, unit in zip(times, units, strict=True)):
        raise InputError("only some of the times in the header have a unit. Give one to all.")
    unit, factors = common_unit(units, next(filter(None, reversed(units)), None), SECONDS)
    time, position = np.meshgrid(np.multiply(times, factors), table.values[:, 0])
    labels = {name: np.repeat(cells, len(names)) for name, cells in table.labels.items()}
    return _Rows(position.ravel(), time.ravel(), table.values[:, 1:].ravel(), labels), unit


def _time_in(name: str) -> tuple[float, str | None, list[str]]:
    """The time in a column's name, any unit beside it, and the other words."""
    numbers = list(_NUMBER.finditer(name))
    beside = [_unit_beside(name, number) for number in numbers]
    timed = [pair for pair in zip(numbers, beside, strict=True) if pair[1] or len(numbers) == 1]
    if len(timed) != 1 or re.fullmatch(r"[1-9]\d{0,2},\d{3}", timed[0][0][0]):
        raise InputError(f"the time of the column {name!r} is unclear. Name it as 12, or as 12 h.")
    number, unit = timed[0]
    words = [word.lower() for word in _WORD.findall(_NUMBER.sub(" ", name)) if word != unit]
    return float(number[0].replace(",", ".").replace("−", "-")), unit, words


def _unit_beside(name: str, number: re.Match[str]) -> str | None:
    """That of `12 h`, or of `day 2`."""
    words = _WORD.findall(re.split(r"\d", name[number.end() :])[0])[:1]
    if not re.search(r"\d", name[: number.start()]):
        words += [word for word in _WORD.findall(name[: number.start()])[-1:] if len(word) > 2]
    return next((word for word in words if not np.isnan(size_of(word, SECONDS))), None)


def _column(rows: _Rows, name: str) -> str:
    for own in rows.labels:
        if own.casefold().split() == name.casefold().split():
            return own
    raise unknown("further column", name, rows.labels)


def _plain(label: Any) -> str:
    """A label in a form in which 1 and 1.0 are the same, and so are Control and control."""
    text = str(label).strip()
    if is_number(text):
        return f"{float(plain_number(text, '.') or plain_number(text, ',') or text):.15g}"
    return " ".join(text.casefold().split())


def _codes(cells: np.ndarray) -> np.ndarray:
    """The plain form of each label."""
    distinct, index = np.unique(cells, return_inverse=True)
    return np.array([_plain(each) for each in distinct], str)[index]


def _selected(rows: _Rows, where: Mapping[str, Any]) -> _Rows:
    for name, wanted in where.items():
        codes = _codes(rows.labels[_column(rows, name)])
        choices = [_plain(each) for each in (wanted if isinstance(wanted, list | tuple) else [wanted])]
        if absent := [each for each in choices if each not in codes]:
            raise InputError(
                f"no row has {absent[0]!r} under {name!r}. Choose from: {listed(np.unique(codes))}."
            )
        rows = rows.chosen(np.isin(codes, choices))
    if not rows.value.size:
        raise InputError("no row has both a position and a time.")
    return rows


def _telling_apart(rows: _Rows) -> list[str]:
    """The columns by which values at the same time and position belong to series that run side by side."""
    places = np.unique([rows.position, rows.time], axis=1, return_inverse=True)[1]
    columns = []
    for name, cells in rows.labels.items():
        distinct, codes = np.unique(_codes(cells), return_inverse=True)
        pairs = np.unique(places * distinct.size + codes)
        if distinct.size > _MOST_SERIES or pairs.size < _TELLS_APART * (places.max() + 1):
            continue
        # A column of other measurements has values that are rare, or that come only early or late.
        spans = np.array([_span(rows.time[codes == code]) for code in range(distinct.size)])
        if spans[:, 0].max() < spans[:, 1].min() and np.bincount(codes).min() > places.max() / 4:
            columns.append(name)
    return columns


def _span(values: np.ndarray) -> tuple[float, float]:
    return values.min(), values.max()


def _groups(rows: _Rows, columns: Sequence[str]) -> dict[str, _Rows]:
    """Each series by its name, in the order of the table."""
    if not columns:
        return {"": rows}
    codes = np.array([_codes(rows.labels[name]) for name in columns])
    _, firsts, group = np.unique(codes, axis=1, return_index=True, return_inverse=True)
    if firsts.size > _MOST_SERIES:
        raise InputError(
            f"there are {firsts.size:,} series, and the limit is {_MOST_SERIES:,}. Choose some with where."
        )
    groups = {}
    for first in np.sort(firsts):
        labels = {name: str(rows.labels[name][first]) for name in columns}
        name = " / ".join(f"{column} {label}" for column, label in labels.items())
        if any(map(statistic_named, labels.values())):
            raise InputError(
                f"the series {name!r} seems to sum up others. Remove it, or choose series with where."
            )
        groups[name] = rows.chosen(group == group[first])
    return groups
