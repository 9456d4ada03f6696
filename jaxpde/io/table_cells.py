"""The text of a table's cells, and the numbers that it stands for."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxpde.errors import InputError

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([.,]\d*)?") for mark in ",."}
_SPACE_IN_THOUSANDS = re.compile(r"(?<=\d)[ \u00a0\u202f'](?=\d{3}(\D|$))")


def csv_reader(lines: Sequence[str], separator: str) -> Any:
    """The `csv` module's reader. The separator " " stands for any run of spaces and tabs."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_number(text: str) -> bool:
    """Whether it is one with either decimal mark."""
    return bool(_PLAIN.fullmatch(text) or plain_number(text, ".") or plain_number(text, ","))


def plain_number(text: str, mark: str) -> str | None:
    """A number with this decimal mark as Python spells it, or `None` if it is not one."""
    if mark == "." and _PLAIN.fullmatch(text):
        return text
    other = "," if mark == "." else "."
    plain = _SPACE_IN_THOUSANDS.sub("", text.replace("\u2212", "-"))
    if _GROUPED[other].fullmatch(plain):
        plain = plain.replace(other, "")
    if other in plain:
        return None
    plain = plain.replace(mark, ".")
    return plain if _PLAIN.fullmatch(plain) else None


def number(line: int, text: str, column: str, mark: str) -> float:
    if is_missing(text):
        return np.nan
    if (plain := plain_number(text, mark)) is None:
        raise InputError(
            f"line {line}: {text[:40]!r} under {column!r} is not a number. Correct it, or leave it blank."
        )
    return float(plain)


def rough_numbers(cells: Sequence[str]) -> np.ndarray:
    """Enough to tell what kind of column it is. Words are NaN, and so is all of a column of mostly words."""
    values = np.array([float(plain_number(text, ".") or plain_number(text, ",") or "nan") for text in cells])
    is_text = 2 * np.sum(~np.isnan(values)) < sum(not is_missing(text) for text in cells)
    return np.full(len(values), np.nan) if is_text else values


def decimal_mark(cells: Iterable[tuple[int, str]], separator: str) -> str:
    """A mark that cannot be one between thousands settles it. 1,234 alone is refused, but not 1.234."""
    doubt = None
    for line, text in cells:
        for mark in ".,":
            is_last = mark in text and text.rfind(mark) == max(text.rfind("."), text.rfind(","))
            if is_last and text.count(mark) == 1 and not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text):
                return mark
        if doubt is None and "," in text and separator != ",":
            doubt = f"line {line}: {text} may be a fraction or thousands. Save it with a decimal point."
    if doubt:
        raise InputError(doubt)
    return "."
