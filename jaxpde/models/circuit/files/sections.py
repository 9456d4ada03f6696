"""The text of a circuit file, cut into its `$name` sections."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxpde.errors import InputError

_SEPARATORS = re.compile(r"[\s,;]+")
_TRAILING_COMMENT = re.compile(r"#|//")
_OPENS_A_NUMBER = re.compile(r"[-+.\d]")


class Line(NamedTuple):
    """A line without its comment and its outer white space. `number` counts from 1."""

    number: int
    text: str

    def error(self, cause: str) -> InputError:
        return InputError(f"line {self.number}: {cause}")

    def fields(self) -> list[str]:
        return [field for field in _SEPARATORS.split(self.text) if field]

    def holds_numbers(self) -> bool:
        return bool(_OPENS_A_NUMBER.match(self.text))

    def number_from(self, field: str) -> float:
        try:
            if math.isfinite(value := float(field)):
                return value
        except ValueError:
            pass
        raise self.error(
            f"{field[:40]!r} is not a finite number. A comment must not begin with a digit, '-' or '.'."
        )

    def numbers(self, count: int | None = None, what: str = "") -> list[float]:
        fields = self.fields()
        if count not in (None, len(fields)):
            hint = " Write decimals with a point, not a comma." if re.search(r"\d,\d", self.text) else ""
            raise self.error(f"expected {count} numbers ({what}), but found {len(fields)}.{hint}")
        return [self.number_from(field) for field in fields]


class Sections:
    """The sections of a text, by name in any letter case. Each runs to `$$` or to the next name."""

    def __init__(self, text: str):
        self._lines = text.split("\n")
        self._spans: dict[str, list[tuple[int, int]]] = {}
        marks = [(row, line.strip()) for row, line in enumerate(self._lines) if line.lstrip().startswith("$")]
        for (row, mark), (end, _) in zip(marks, [*marks[1:], (len(self._lines), "")], strict=False):
            if name := _SEPARATORS.split(mark)[0].strip("$"):
                self._spans.setdefault(name.lower(), []).append((row, end))

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def lines(self, name: str) -> list[Line]:
        """The lines of a section that are not blank."""
        if name not in self:
            raise InputError(f"the section ${name} is missing.")
        (first, end), *repeats = self._spans[name.lower()]
        if repeats:
            raise InputError(
                f"${name} opens on line {first + 1} and again on line {repeats[0][0] + 1}. Keep one."
            )
        texts = (
            _TRAILING_COMMENT.split(self._lines[row], maxsplit=1)[0].strip() for row in range(first + 1, end)
        )
        return [Line(number, text) for number, text in enumerate(texts, start=first + 2) if text.strip(",;")]

    def words(self, name: str) -> list[str]:
        """The words of a section of free text, in which `//` may be part of a path."""
        lines = (line for first, end in self._spans.get(name, []) for line in self._lines[first + 1 : end])
        return [word for line in lines for word in re.split(r"(?:^|\s)#", line)[0].split()]

    def number_lines(self, name: str) -> list[Line]:
        """The lines of a section that are neither labels nor comments."""
        return [line for line in self.lines(name) if line.holds_numbers()]

    def text_with(self, name: str, body: str) -> str:
        """The whole text with one section replaced, or added at the end."""
        if name not in self:
            return "\n".join(self._lines).rstrip("\n") + "\n\n" + section(name, body)
        first, end = self._spans[name.lower()][0]
        closed = end < len(self._lines) and self._lines[end].lstrip().startswith("$$")
        return "\n".join([*self._lines[:first], section(name, body).rstrip("\n"), *self._lines[end + closed :]])


def section(name: str, body: str) -> str:
    return f"${name}\n{body}\n$$\n"
