"""Columns of numbers from tables: CSV, TSV, columns between spaces, spreadsheets, and FlyEx's files."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os import PathLike

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.parts import WORKBOOKS, split_part
from jaxpde.io.workbooks import read_sheets

_MAX_BYTES = 200_000_000
_HEADER_WITHIN = 200  # lines
_SEPARATORS = ("\t", ";", ",", "|", " ")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average", "median", "sd", "stdev", "sem"}
_FORMULA_ERROR = re.compile(r"#n/a|#[A-Z/0]+[!?]", re.IGNORECASE)
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([.,]\d*)?") for mark in ",."}


def read_columns(path: str | PathLike[str], *names: str) -> list[np.ndarray]:
    """The columns with these names, in any letter case. Blank cells and NA are NaN.

    The header is the first line that has all the names, so a title may stand above it. `book.xlsx:NAME`
    chooses a sheet, which is needed if several have the columns.
    """
    return list(_read(path, names, with_the_rest=False).values())


def read_table(path: str | PathLike[str], *names: str) -> dict[str, np.ndarray]:
    """As `read_columns`, by name, and followed by every other named column that is not text."""
    return _read(path, names, with_the_rest=True)


def _read(path: str | PathLike[str], names: Sequence[str], *, with_the_rest: bool) -> dict[str, np.ndarray]:
    if len(set(names)) < len(names):
        raise InputError(f"{path}: a column is asked for twice, in {', '.join(names)}.")
    file, sheet = split_part(path)
    with located(file):
        if file.stat().st_size > _MAX_BYTES:
            raise InputError(f"a table may have at most {_MAX_BYTES // 10**6} MB.")
        if file.suffix.lower() in WORKBOOKS:
            lines = _sheet_with(read_sheets(file, sheet), names)
        else:
            lines = file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        if any("\0" in line for line in lines[:_HEADER_WITHIN]):
            raise InputError("the file is not text in UTF-8. Save the table as CSV UTF-8, or as .xlsx.")
        try:
            first, separator, header, places = _find_header(lines, names)
            if not with_the_rest and (block := _plain_block(lines[first:], separator, len(header))) is not None:
                return {name: block[:, place] for name, place in zip(names, places, strict=True)}
            rows = list(_rows(lines, first, separator, header))
        except csv.Error as error:
            raise InputError(f"the file is not a table ({error}).") from None
        if with_the_rest:
            rest = [place for place, name in enumerate(header) if name and place not in places]
            rest = [
                place
                for place in rest
                if not _is_text([cells[place] for _, cells in rows if place < len(cells)])
            ]
            names, places = [*names, *(header[place] for place in rest)], places + rest
            if len(set(names)) < len(names):
                raise InputError("two columns have the same name. Rename one.")
        rows = [
            (line, cells)
            for line, cells in rows
            if any(cells[place].lower() not in _MISSING for place in places if place < len(cells))
        ]
        if not rows:
            raise InputError("there are no rows below the header.")
        columns = [
            [(line, cells[place] if place < len(cells) else "") for line, cells in rows] for place in places
        ]
        mark = _decimal_mark([cell for column in columns for cell in column], separator)
        pairs = zip(names, columns, strict=True)
        return {name: np.array([_number(*cell, name, mark) for cell in column]) for name, column in pairs}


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


def _is_text(cells: list[str]) -> bool:
    words = [cell for cell in cells if cell.lower() not in _MISSING]
    return bool(words) and all(re.search(r"[^\W\d_eE]", cell) for cell in words)


def _split(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return (
        [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
    )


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


def _find_header(lines: list[str], names: Sequence[str]) -> tuple[int, str, list[str], list[int]]:
    likeliest: tuple[tuple[int, bool, int], list[list[str]]] = ((-1, False, 0), [])
    for first, separator, header in _headers(lines):
        places = [_places(header, name) for name in names]
        below = next(
            (
                row
                for row in _split(lines[first : first + 20], separator)
                if any(row) and not row[0].startswith("#")
            ),
            [],
        )
        fits = len(below) == len(header) or (separator != " " and len(header) > 1)
        if all(places) and fits:
            for name, found in zip(names, places, strict=True):
                if len(found) > 1:
                    raise InputError(f"{len(found)} columns are named {name!r}. Rename all but one.")
            return first, separator, [aliases[0] for aliases in header], [found[0] for found in places]
        words = sum(not _PLAIN.fullmatch(aliases[0].replace(",", ".")) for aliases in header if aliases[0])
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


def _places(header: list[list[str]], name: str) -> list[int]:
    exact = [place for place, aliases in enumerate(header) if name in aliases]
    return exact or [place for place, aliases in enumerate(header) if _key(name) in map(_key, aliases)]


def _rows(lines: list[str], first: int, separator: str, header: list[str]) -> Iterator[tuple[int, list[str]]]:
    for line, cells in enumerate(_split(lines[first:], separator), start=first + 1):
        is_comment = bool(cells) and cells[0].startswith("#") and not _FORMULA_ERROR.fullmatch(cells[0])
        is_summary = any(cell.lower().rstrip(":") in _SUMMARIES for cell in cells)
        if not any(cells) or is_comment or is_summary or cells == header:
            continue
        if any(cells[len(header) :]) or (separator == " " and len(cells) < len(header)):
            raise InputError(f"line {line} has {len(cells)} cells, but the header has {len(header)}.")
        yield line, cells


def _decimal_mark(cells: list[tuple[int, str]], separator: str) -> str:
    """A mark that cannot be one between thousands settles it. 1,234 alone is refused, but not 1.234."""
    for _, text in cells:
        for mark in ".,":
            is_last = mark in text and text.rfind(mark) == max(text.rfind("."), text.rfind(","))
            if is_last and text.count(mark) == 1 and not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text):
                return mark
    for line, text in cells:
        if "," in text and separator != ",":
            raise InputError(
                f"line {line}: {text} may be a fraction or thousands. Save it with a decimal point."
            )
    return "."


def _number(line: int, text: str, name: str, mark: str) -> float:
    if text.lower() in _MISSING:
        return np.nan
    other = "," if mark == "." else "."
    plain = re.sub(r"(?<=\d)[ \u00a0\u202f'](?=\d{3}(\D|$))", "", text.replace("\u2212", "-"))
    plain = plain.replace(other, "") if _GROUPED[other].fullmatch(plain) else plain
    if other in plain or not _PLAIN.fullmatch(plain := plain.replace(mark, ".")):
        raise InputError(
            f"line {line}: {text!r} under {name!r} is not a number. Correct it, or leave it blank."
        )
    return float(plain)
