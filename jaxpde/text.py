"""What messages and plain-text tables share."""

from collections.abc import Iterable, Sequence

_MOST_LISTED, _LONGEST_NAME = 8, 40


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Columns under a header. A row of one cell may be as long as it likes."""
    rows = [[printable(cell) for cell in row] for row in rows]
    full = [row for row in rows if len(row) > 1]
    widths = [
        max(len(row[column]) for row in full if column < len(row)) for column in range(max(map(len, full)))
    ]
    lines = [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip() for row in rows
    ]
    return [lines[0], "-" * max(map(len, lines)), *lines[1:]]


def printable(text: str) -> str:
    """A user's text, with any control characters spelt out so that no terminal acts on them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def rounded(number: float, digits: int) -> str:
    """To so many significant digits, with an exponent only where it is very large or small."""
    return f"{float(f'{number:.{digits}g}'):g}"


def listed(names: Iterable[str]) -> str:
    """The first few names, for a sentence that must stay short."""
    every = [name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…" for name in names]
    shown = ", ".join(every[:_MOST_LISTED])
    return shown if len(every) <= _MOST_LISTED else f"{shown} and {len(every) - _MOST_LISTED:,} more"
