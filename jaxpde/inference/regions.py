"""Saying in a few words where a model misses its data."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxpde.inference.cells import pieces
from jaxpde.inference.lack_of_fit import OwnFit
from jaxpde.problem.experiment import Experiment

_STRETCHES = 7  # of a curve. Other data are cut into thirds.
_THIRDS = ("first", "middle", "last")
_LEVELS = ["where it predicts least", "where it predicts middling values", "where it predicts most"]
_PLACES = [
    *("at the top left", "at the top", "at the top right"),
    *("on the left", "in the centre", "on the right"),
    *("at the bottom left", "at the bottom", "at the bottom right"),
]


class _Cut(NamedTuple):
    """Each cell's piece of the data, and a phrase for each piece."""

    labels: np.ndarray
    phrases: list[str]

    def crossed(self, other: "_Cut") -> "_Cut":
        phrases = [f"{first} {second}" for first, second in itertools.product(self.phrases, other.phrases)]
        return _Cut(self.labels * len(other.phrases) + other.labels, phrases)


def where_it_misses(experiment: Experiment, fit: OwnFit) -> str:
    """Such as "below the data in the last frames in the centre": where the residuals add up to most."""
    regions = []
    for labels, phrases in _cuts(experiment, fit.cells.ranks, fit.cells.levels):
        slopes, bends = (np.bincount(labels, each, len(phrases)) for each in (fit.slopes, fit.cells.bends))
        regions += [
            (slope**2 / bend, slope, phrase)
            for slope, bend, phrase in zip(slopes, bends, phrases, strict=True)
            if bend > 0
        ]
    _, slope, phrase = max(regions)
    return f"{'above' if slope > 0 else 'below'} the data {phrase}"


def _cuts(experiment: Experiment, ranks: list[np.ndarray], levels: np.ndarray) -> list[_Cut]:
    cuts = _along_axes(experiment, ranks)
    if len(cuts) == 1:
        return cuts
    lowest, highest = np.quantile(levels, [0.002, 0.998])
    edges = np.linspace(lowest, highest, len(_LEVELS) + 1)[1:-1]
    by_level = _Cut(np.digitize(levels, edges), _LEVELS)
    is_image = experiment.pixels.ndim > 1 if experiment.pixels else len(ranks) > 2
    if experiment.positions is None and is_image:
        by_place = _Cut(3 * pieces(ranks[-2], 3) + pieces(ranks[-1], 3), _PLACES)
        pairs = itertools.combinations([*cuts[:-2], by_place, by_level], 2)
        return [*cuts, by_place, by_level, *itertools.starmap(_Cut.crossed, pairs)]
    return [*cuts, by_level, *itertools.starmap(_Cut.crossed, itertools.combinations(cuts, 2))]


def _along_axes(experiment: Experiment, ranks: list[np.ndarray]) -> list[_Cut]:
    columns = [] if experiment.positions is None else [np.unique(each) for each in experiment.positions.T]
    count, cuts = _STRETCHES if len(ranks) == 1 else len(_THIRDS), []
    for axis, column in enumerate(columns):
        noun = "position" if len(columns) == 1 else f"coordinate {axis + 1} ="
        cuts.append(_numbered(pieces(ranks[axis], count), column[ranks[axis]], f"at {noun}"))
    for own, noun in zip(ranks[len(columns) :][::-1], _nouns(experiment)[::-1], strict=False):
        if len(ranks) > 1 and np.ptp(own) >= len(_THIRDS):
            cut = _Cut(pieces(own, count), [f"in the {third} {noun}s" for third in _THIRDS])
        else:
            cut = _numbered(pieces(own, count), own + 1, f"at {noun}")
        cuts.insert(len(columns), cut)
    return cuts


def _numbered(labels: np.ndarray, places: np.ndarray, opening: str) -> _Cut:
    present, labels = np.unique(labels, return_inverse=True)
    phrases = []
    for label in range(present.size):
        first, last = np.sort(places[labels == label])[[0, -1]]
        phrases.append(f"{opening} {first:g}" if first == last else f"{opening} {first:g} to {last:g}")
    return _Cut(labels, phrases)


def _nouns(experiment: Experiment) -> list[str]:
    """What each axis of the data counts."""
    axes, pixels = len(experiment.data.shape), experiment.pixels
    if axes == 1:
        return ["value"]
    in_space = ["plane", "row", "column"] if pixels and pixels.ndim == 3 else ["row", "column"]
    return (["layer"] * axes + ["frame", *in_space])[-axes:]
