"""Columns of numbers from tables: CSV, TSV, columns between spaces, spreadsheets, and FlyEx's files."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.parts import WORKBOOKS, split_part
from jaxpde.io.table_cells import csv_reader, decimal_mark, is_number, number, plain_number, rough_numbers
from jaxpde.io.table_rows import Header, Row, data_rows
from jaxpde.io.table_summaries import statistic_named, summary_rows
from jaxpde.io.workbooks import read_sheets

_MAX_BYTES = 200_000_000
_HEADER_WITHIN = 200  # lines
_SEPARATORS = ("\t", ";", ",", "|", " ")
_MOST_LISTED = 20


class Columns(NamedTuple):
    """The columns that were asked for, by name, and `notes` on the rows and columns that were left out."""

    values: dict[str, np.ndarray]
    notes: list[str]


class LabelledColumns(NamedTuple):
    """Columns of numbers with their `names`, which may repeat, and the text of the other columns by name.

    The `notes` are on rows alone, as only the caller knows which `labels` it leaves out.
    """

    names: list[str]
    values: np.ndarray  # rows × names
    labels: dict[str, list[str]]
    notes: list[str]


def read_columns(path: str | PathLike[str], *names: str) -> list[np.ndarray]:
    """The columns with these `names`, in any letter case, of the table at `path`. Blank cells and NA are NaN.

    The header is the first line that has all the names, so a title may stand above it. Comments, rows with no
    values in these columns, and rows that sum up the others are left out. `book.xlsx:NAME` chooses a sheet,
    which is needed if several have the columns.
    """
    return list(read_table(path, *names).values.values())


def read_table(path: str | PathLike[str], *names: str) -> Columns:
    """As `read_columns`, with notes for a result."""
    file, sheet = split_part(path)
    with located(file):
        lines, header = _open(file, sheet, names)
        block = _plain_block(lines[header.line :], header.separator, len(header.names))
        if block is None:
            _, values, remarks = _read_rows(lines, header, names)
        else:
            values, remarks = block[:, header.places], {}
    notes = [*_notes_on_lines(remarks), *notes_on_columns(list(_other_places(header).keys()))]
    return Columns(dict(zip(names, values.T, strict=True)), [f"{Path(path).name}: {note}" for note in notes])


def survey_table(path: str | PathLike[str], *names: str) -> dict[str, np.ndarray]:
    """These columns, and then every other that has a name, with NaN for whatever is not a number there."""
    table = read_labelled(path, *names)
    others = {name: rough_numbers(cells) for name, cells in table.labels.items()}
    return dict(zip(names, table.values.T, strict=True)) | others


def read_labelled(
    path: str | PathLike[str], *names: str, also: Callable[[str], bool] = lambda _: False
) -> LabelledColumns:
    """The numbers in these columns and in those whose names `also` accepts, and the text in the rest."""
    file, sheet = split_part(path)
    with located(file):
        lines, header = _open(file, sheet, names)
        more = [place for place, name in enumerate(header.names) if place not in header.places and also(name)]
        header = header._replace(places=[*header.places, *more])
        every = [*names, *(header.names[place] for place in more)]
        rows, values, remarks = _read_rows(lines, header, every)
    labels = {
        name: [row.cells[place] if place < len(row.cells) else "" for row in rows]
        for name, place in _other_places(header).items()
    }
    return LabelledColumns(every, values, labels, list(_notes_on_lines(remarks)))


def notes_on_columns(left_out: Sequence[str]) -> list[str]:
    if not left_out:
        return []
    return [f"left out the {_counted('column', len(left_out))} {_listed(list(map(repr, left_out)))}."]


def _open(file: Path, sheet: str | None, names: Sequence[str]) -> tuple[list[str], Header]:
    if file.stat().st_size > _MAX_BYTES:
        raise InputError(f"a table may have at most {_MAX_BYTES // 10**6} MB.")
    if file.suffix.lower() in WORKBOOKS:
        lines = _sheet_with(read_sheets(file, sheet), names)
    else:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    if any("\0" in line for line in lines[:_HEADER_WITHIN]):
        raise InputError("the file is not text in UTF-8. Save the table as CSV UTF-8, or as .xlsx.")
    try:
        header = _find_header(lines, names)
    except csv.Error as error:
        raise InputError(f"the file is not a table ({error}).") from None
    if len(set(header.places)) < len(names):
        raise InputError(f"a column is asked for twice, in {', '.join(names)}.")
    return lines, header


def _other_places(header: Header) -> dict[str, int]:
    return {name: place for place, name in enumerate(header.names) if name and place not in header.places}


def _read_rows(
    lines: list[str], header: Header, names: Sequence[str]
) -> tuple[list[Row], np.ndarray, dict[int, str]]:
    """The rows of data, their values in the columns `names`, and what a result should say of each line."""
    rows, left_out = data_rows(lines, header)
    if not rows:
        raise InputError("there are no rows below the header.")
    mark = decimal_mark(((row.line, text) for row in rows for text in row.asked), header.separator)
    values = np.array(
        [
            [number(row.line, text, name, mark) for text, name in zip(row.asked, names, strict=True)]
            for row in rows
        ]
    )
    labels = _summary_labels(rows)
    texts = {index: [plain_number(text, mark) or "" for text in rows[index].asked] for index in labels}
    summaries = set(summary_rows(values, labels, texts))
    kept = [index for index in range(len(rows)) if index not in summaries]

    left_out |= {rows[index].line: "a summary" for index in summaries}
    remarks = {line: f"left out {{}} ({reason})." for line, reason in left_out.items()}
    for index in np.flatnonzero(np.isnan(values).any(axis=1)).tolist():
        remarks.setdefault(rows[index].line, "left out the missing values in {}.")
    uses = Counter(labels.values())
    for index, label in labels.items():
        if uses[label] == 1:
            remarks.setdefault(
                rows[index].line, "took {} for data: the label names a summary, but the numbers differ."
            )
    return [rows[index] for index in kept], values[kept], remarks


def _summary_labels(rows: list[Row]) -> dict[int, str]:
    """The cell that names a statistic, by its row's index. Of several, the rarest is the label."""
    uses = Counter(text for row in rows for text in row.cells if not text[-1:].isdigit())
    words = {text for text, count in uses.items() if count < len(rows) and statistic_named(text)}
    return {
        index: min(sorted(own), key=uses.__getitem__)
        for index, row in enumerate(rows)
        if (own := words.intersection(row.cells))
    }


def _notes_on_lines(remarks: Mapping[int, str]) -> Iterator[str]:
    """A note for each kind of remark, whose `{}` stands for its lines."""
    for remark in dict.fromkeys(remarks[line] for line in sorted(remarks)):
        lines = np.sort([line for line, own in remarks.items() if own == remark])
        runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
        spans = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        yield remark.format(f"{_counted('line', len(lines))} {_listed(spans)}")


def _counted(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def _listed(items: Sequence[str]) -> str:
    shown = ", ".join(items[:_MOST_LISTED])
    return shown if len(items) <= _MOST_LISTED else f"{shown} and more"


def _plain_block(lines: list[str], separator: str, width: int) -> np.ndarray | None:
    """The rows, if they hold nothing but plain numbers. That is ten times as fast as looking at each cell."""
    with suppress(ValueError):
        if any(map(str.strip, lines)):
            block = np.loadtxt(lines, delimiter=separator.strip(" ") or None, comments=None, ndmin=2)
            return block if block.shape[1] == width and np.isfinite(block).all() else None
    return None


def _sheet_with(sheets: dict[str, list[str]], names: Sequence[str]) -> list[str]:
    """The one sheet that has these columns, or else the longest, for its error to name what is missing."""
    matching = []
    for title, lines in sheets.items():
        with suppress(InputError, csv.Error):
            _find_header(lines, names)
            matching.append(title)
    if len(matching) > 1:
        raise InputError(
            f"the sheets {', '.join(map(repr, matching))} all have these columns. Name one, as in "
            f"{f'book.xlsx:{matching[0]}'!r}."
        )
    return sheets[matching[0]] if matching else max(sheets.values(), key=len, default=[])


def _split(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    return ([cell.strip() for cell in row] for row in csv_reader(lines, separator))


def _key(name: str) -> str:
    return " ".join(name.lstrip("#").casefold().split())


def _headers(lines: list[str]) -> Iterator[tuple[int, str, list[list[str]]]]:
    """Each reading of an early line as a header: the next line's index, the separator, each column's names."""
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        if channels := re.findall(r"channel \d+ - ([^,>]+)", line) if line.startswith("#<") else None:
            genes = next((each.split() for each in lines[:index] if each.strip() and each[0] != "#"), [])
            spelt_out = genes[-len(channels) :] if len(genes) > len(channels) else channels
            others = [[name, name.split()[0]] for name in re.findall(r"<([^>]*)>", line)[:-1]]
            yield index + 1, " ", others + [list(pair) for pair in zip(channels, spelt_out, strict=True)]
            continue
        for separator in _SEPARATORS:
            cells = next(_split([line.lstrip("# ") if separator == " " else line], separator), [])
            yield index + 1, separator, [[cell] for cell in cells]


def _find_header(lines: list[str], names: Sequence[str]) -> Header:
    likeliest: tuple[tuple[int, bool, int], list[list[str]]] = ((-1, False, 0), [])
    for first, separator, header in _headers(lines):
        places = [_places(header, name) for name in names]
        below = next(
            (row for row in _split(lines[first : first + 20], separator) if any(row) and not _is_comment(row)),
            [],
        )
        fits = len(below) == len(header) or (separator != " " and len(header) > 1)
        if all(places) and fits:
            for name, found in zip(names, places, strict=True):
                if len(found) > 1:
                    raise InputError(f"{len(found)} columns are named {name!r}. Rename all but one.")
            return Header(first, separator, [aliases[0] for aliases in header], [found[0] for found in places])
        words = sum(not is_number(aliases[0]) for aliases in header if aliases[0])
        merit = sum(map(bool, places)) * fits, len(below) == len(header) > 1 and words == len(header), words
        likeliest = max(likeliest, (merit, header), key=lambda pair: pair[0])
    merit, header = likeliest
    if not any(merit[:2]):
        raise InputError(f"no line names the columns {', '.join(map(repr, names))}. Add a header that does.")
    raise unknown(
        "column",
        next(name for name in names if not _places(header, name)),
        [alias for each in header for alias in each],
    )


def _is_comment(cells: list[str]) -> bool:
    """Before the columns are known, a label such as "#1" is told from a comment by the numbers beside it."""
    return cells[0] == "#" or (cells[0].startswith("#") and not any(map(is_number, cells)))


def _places(header: list[list[str]], name: str) -> list[int]:
    exact = [place for place, aliases in enumerate(header) if name in aliases]
    return exact or [place for place, aliases in enumerate(header) if _key(name) in map(_key, aliases)]
