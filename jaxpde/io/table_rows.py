"""Which of the lines below a table's header are data. Only the cells that were asked for decide it."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxpde.errors import InputError
from jaxpde.io.table_cells import csv_reader, is_missing, is_number
from jaxpde.io.table_summaries import statistic_named

_FORMULA_ERROR = re.compile(r"#n/a|#[A-Z/0]+[!?]", re.IGNORECASE)
_IMAGEJ_LABELS = ("Mean", "SD", "Min", "Max")
_OPENS_A_NUMBER = re.compile(r"[-+\u2212.,]*\d")


class Header(NamedTuple):
    """`line` counts from 1, and `places` are those of the columns that were asked for."""

    line: int
    separator: str
    names: list[str]
    places: list[int]


class Row(NamedTuple):
    """`asked` has the cells in the columns that were asked for."""

    line: int
    cells: list[str]
    asked: list[str]


def data_rows(lines: list[str], header: Header) -> tuple[list[Row], dict[int, str]]:
    """The rows that should hold numbers, and why each other line that is not blank was left out."""
    rows, left_out = [], {}
    for row in _rows(lines, header):
        if reason := _why_not_data(row, header):
            left_out[row.line] = reason
        else:
            rows.append(row)
    # Units below the header, or a footer. Words in between may head another table, so they are refused later.
    with_digits = [index for index, row in enumerate(rows) if any(map(_OPENS_A_NUMBER.match, row.asked))]
    if with_digits:
        first, end = with_digits[0], with_digits[-1] + 1
        left_out |= {row.line: "text" for row in rows[:first] + rows[end:]}
        rows = rows[first:end]
    left_out |= dict.fromkeys(_imagej_summaries(rows, header), "a summary")
    rows = [row for row in rows if row.line not in left_out]
    for row in rows:
        _check_width(row, header)
    return rows, left_out


def _imagej_summaries(rows: list[Row], header: Header) -> Iterator[int]:
    """The lines that ImageJ's Summarize added. Their numbers no longer fit once a row above is deleted."""
    labels = [row.cells[: min(header.places)] for row in rows]
    for first in range(1, len(rows) - len(_IMAGEJ_LABELS) + 1):
        if all(word in labels[first + offset] for offset, word in enumerate(_IMAGEJ_LABELS)):
            yield from (row.line for row in rows[first : first + len(_IMAGEJ_LABELS)])


def _rows(lines: list[str], header: Header) -> Iterator[Row]:
    # The blank line at the end makes a quote that the last line leaves open run on, as any other does.
    reader, line = csv_reader([*lines[header.line :], ""], header.separator), header.line + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            row, last = Row(line, cells, _asked(cells, header)), header.line + reader.line_num
            if last > line:
                _check_quotes(row, lines[line - 1 : last], header)
            if any(cells):
                yield row
            line = last + 1
    except csv.Error as error:
        raise InputError(
            f"line {line} cannot be read ({error}). Look for a quote that is not closed."
        ) from None


def _asked(cells: list[str], header: Header) -> list[str]:
    return [cells[place] if place < len(cells) else "" for place in header.places]


def _check_quotes(row: Row, lines: Sequence[str], header: Header) -> None:
    """A quoted cell may span lines, but must not swallow rows."""
    unquoted = csv_reader([line.replace('"', "") for line in lines], header.separator)
    with_numbers = sum(any(is_number(text.strip()) for text in _asked(cells, header)) for cells in unquoted)
    expected = 1 if any(map(is_number, row.asked)) else 0
    if with_numbers > expected:
        raise InputError(
            f"line {row.line} opens a quote and does not close it, which hides rows. Close or remove it."
        )


def _why_not_data(row: Row, header: Header) -> str | None:
    words = [text for text in row.asked if not is_number(text) and not is_missing(text)]
    is_blank = all(map(is_missing, row.asked))
    first = row.cells[0]
    has_hash = first.startswith("#") and not _FORMULA_ERROR.fullmatch(first)
    # Beside numbers it is a label, as in "#1". Between spaces, a "#" of its own shifts the columns.
    if has_hash and (words or is_blank or (first == "#" and header.separator == " ")):
        return "a comment"
    if is_blank:
        return "no values"
    if row.asked == _asked(header.names, header):
        return "the header again"
    if any(map(statistic_named, words)):
        return "a summary"
    return None


def _check_width(row: Row, header: Header) -> None:
    """Refuse a row whose numbers may have moved to other columns, as they do at a stray decimal comma."""
    width = len(header.names)
    is_long, is_short = any(row.cells[width:]), header.separator == " " and len(row.cells) < width
    if not is_long and not is_short:
        return
    # Had the numbers moved to the right, a number would follow the last one that was asked for.
    after = next(filter(None, row.cells[max(header.places) + 1 :]), "")
    if is_short or is_number(after) or is_missing(after):
        raise InputError(f"line {row.line} has {len(row.cells)} cells, but the header has {width}.")
