"""Which of a table's columns are genes, where the user has not said."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

_NO_NAME = re.compile(r"(unnamed: \d+)?")  # pandas' name for a saved index
# Some genes have such names too, so the column must also hold whole numbers.
_ID_NAME = re.compile(
    r"(.*[ _.])?(id|index|idx|no|nr|num|number|#)\.?|level_\d|"
    r"(embryo|nucleus|nuc|cell|lineage|lin|replicate|rep|repeat|sample|specimen|experiment|batch|slide|well|"
    r"image|frame|slice|roi|track|label|row|bin|cycle|stage|genotype|group|date)(id|no|nr)?"
)
_ERROR_WORD = r"(sd|se|sem|std|stdev|stddev|err|error|var|n)"
_LARGEST_ID = 1e9


def gene_columns(
    tables: Sequence[Mapping[str, np.ndarray]], given: Sequence[str], knocked_out: Collection[str]
) -> list[str]:
    """The first table's columns that hold levels in some table. `given` begins with time and position."""
    time, position = given[:2]
    return [
        name
        for name in tables[0]
        if name not in given
        and not _NO_NAME.fullmatch(name.lower())
        and not _is_error_of_another(name, tables[0])
        and (
            name in knocked_out
            or any(_holds_levels(name, own[name], own[time], own[position]) for own in tables if name in own)
        )
    ]


def _is_error_of_another(name: str, columns: Collection[str]) -> bool:
    """As "hb_sd" and "SEM (hb)" are, beside "hb" or "hb_mean"."""
    words = re.findall(r"[^\W_]+", name.lower())
    stem = [word for word in words if not re.fullmatch(_ERROR_WORD, word)]
    if not stem or stem == words:
        return False
    return any(stem == re.findall(r"[^\W_]+", re.sub("mean|avg", "", other.lower())) for other in columns)


def _holds_levels(name: str, values: np.ndarray, time: np.ndarray, position: np.ndarray) -> bool:
    known = np.isfinite(values + time + position)
    values, time, position = values[known], time[known], position[known]
    if not values.size or _is_linear_in(position, values) or _is_linear_in(time, values):
        return False
    if np.any(values % 1):
        return True
    if _ID_NAME.fullmatch(name.lower()):
        return False
    if np.abs(values).max() > _LARGEST_ID:
        return True
    return not (
        _counts_rows(values) or _counts_places(values, position) or _labels_profiles(values, time, position)
    )


def _is_linear_in(axis: np.ndarray, values: np.ndarray) -> bool:
    """Whether the column is a constant, or the axis again in other units. A falling line may be a gradient."""
    if not np.ptp(values):
        return True
    if len(np.unique(axis)) < 3:
        return False
    return bool(np.corrcoef(axis, values / np.ptp(values))[0, 1] > 1 - 1e-8)


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers count the rows, which may since have been sorted or thinned out."""
    steps = np.diff(values)
    is_dense = len(np.unique(values)) == len(values) and np.ptp(values) < 4 * len(values)
    starts_again = values[1:] == values[0]  # as in tables that were joined
    return bool(is_dense or np.all(steps > 0) or np.all((steps == 1) | starts_again))


def _counts_places(values: np.ndarray, position: np.ndarray) -> bool:
    """Whether each position has a number of its own, one more than the last."""
    pairs = np.unique(np.column_stack([position, values]), axis=0)
    return len(pairs) == len(np.unique(position)) and bool(np.all(np.diff(pairs[:, 1]) == 1))


def _labels_profiles(values: np.ndarray, time: np.ndarray, position: np.ndarray) -> bool:
    """Whether at each time every number stands for a profile along most of the axis, as an embryo's does."""
    groups = np.unique(np.column_stack([time, values]), axis=0, return_inverse=True)[1].ravel()
    first, last = np.full(groups.max() + 1, np.inf), np.full(groups.max() + 1, -np.inf)
    np.minimum.at(first, groups, position)
    np.maximum.at(last, groups, position)
    return bool(np.all(last - first > 0.6 * np.ptp(position)))
