"""Rows of totals, means and the like, as people add them to a table.

A label cannot settle it, since a region may be called "median" and a genotype "sd". So a labelled row is a
summary only if its numbers are that statistic of the other rows.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

import numpy as np


def _sd(values: np.ndarray) -> list[float]:
    return [values.std(ddof=1), values.std()]


# The words for each statistic, and the values that it may have.
_STATISTICS: dict[str, Callable[[np.ndarray], list[float]]] = {
    "totals?|subtotal|sum|summe": lambda values: [values.sum()],
    "sem|se|std ?err(?:or)?|standard error": lambda values: [sd / len(values) ** 0.5 for sd in _sd(values)],
    "sd|std|std? ?dev|standard deviation": _sd,
    "mean|average|avg|mittelwert|moyenne": lambda values: [values.mean()],
    "median": lambda values: [float(np.median(values))],
    "var|variance": lambda values: [sd**2 for sd in _sd(values)],
    "min|minimum": lambda values: [values.min()],
    "max|maximum": lambda values: [values.max()],
    "n|count": lambda values: [len(values)],
}
# Excel's subtotals put the group's name first.
_LABEL = re.compile(rf"(?:.*? )??(?:{'|'.join(f'({words})' for words in _STATISTICS)})(?: \(.*\))?")
_LONGEST_LABEL = 80


def statistic_named(text: str) -> str | None:
    """The key of the statistic that a cell names, as "Mean", "Std. Dev." or "embryo 1 Total:" do."""
    if len(text) > _LONGEST_LABEL:
        return None
    match = _LABEL.fullmatch(text.lower().replace(".", "").rstrip(":"))
    return list(_STATISTICS)[match.lastindex - 1] if match and match.lastindex else None


def summary_rows(values: np.ndarray, labels: Mapping[int, str], texts: Mapping[int, list[str]]) -> list[int]:
    """The labelled rows of `values` that sum up all the data above them, or those since the last summary.

    `labels` has each one's word for a statistic, and `texts` its numbers as they were rounded.
    """
    is_data, is_labelled = np.ones(len(values), bool), np.isin(np.arange(len(values)), list(labels))
    categories: set[str] = set()  # labels that some row of data has
    group = np.zeros((0, values.shape[1]))
    after_summary = 0
    for row, label in labels.items():
        if label in categories or (statistic := statistic_named(label)) is None:
            continue
        if row > after_summary:
            group = values[after_summary:row]
        # With no data above it, a summary is of those below.
        whole = is_data[:row] if len(group) else ~is_labelled
        if _sums_up(texts[row], statistic, group) or _sums_up(
            texts[row], statistic, values[np.flatnonzero(whole)]
        ):
            is_data[row], after_summary = False, row + 1
        else:
            categories.add(label)
    return [row for row, label in labels.items() if not is_data[row] and label not in categories]


def _sums_up(texts: list[str], statistic: str, rows: np.ndarray) -> bool:
    for text, column in zip(texts, rows.T, strict=True):
        if not text:
            continue
        known = column[~np.isnan(column)]
        if len(known) < 2:
            return False
        # Both the summary and the rows above it are rounded, unless they are whole numbers.
        last_digit = int(Decimal(text).as_tuple().exponent)
        rounding = 0.5 if last_digit == 0 else 10.0 ** min(last_digit, 300)
        if not np.isclose(_STATISTICS[statistic](known), float(text), rtol=1e-3, atol=rounding).any():
            return False
    return True
