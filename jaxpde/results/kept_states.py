"""A model's states as a run folder keeps them: in single precision, and thinned to a bounded size."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxpde.problem.fields import State
from jaxpde.text import printable

_MOST_STATES = 64  # of one experiment
_MOST_IN_STATE, _MOST_IN_RUN = 2**20, 2**23  # values


def thinned(states: Sequence[State], experiments: int) -> list[State]:
    """One experiment's states, if so many `experiments` share the room."""
    kept = states[:_MOST_STATES]
    return [_thinned(state, min(_MOST_IN_STATE, _MOST_IN_RUN // (experiments * len(kept)))) for state in kept]


def are_same(first: Mapping[int, Sequence[State]], second: Mapping[int, Sequence[State]]) -> bool:
    """Whether two runs' states are the same, but for rounding."""
    ours, theirs = (
        [(index, state) for index in sorted(each) for state in each[index]] for each in (first, second)
    )
    outlines = [[(index, state.name, state.values.shape) for index, state in each] for each in (ours, theirs)]
    return outlines[0] == outlines[1] and all(
        np.allclose(one.values, other.values, rtol=1e-5, atol=0, equal_nan=True)
        for (_, one), (_, other) in zip(ours, theirs, strict=True)
    )


def _thinned(state: State, most: int) -> State:
    """The longest axis is halved until it fits. Frames keep their first and last, and cells their box."""
    values, shape = state.values, list(state.values.shape)
    while math.prod(shape) > max(most, 1):
        longest = int(np.argmax(shape))
        shape[longest] = math.ceil(shape[longest] / 2)
    leading = values.ndim - (0 if state.spacing is None else len(state.spacing))
    picks = [
        np.linspace(0, given - 1, kept).round() if axis < leading else (np.arange(kept) + 0.5) * given / kept
        for axis, (given, kept) in enumerate(zip(values.shape, shape, strict=True))
    ]
    picks = [pick.astype(int) for pick in picks]
    times, positions = (None if each is None else each[picks[0]] for each in (state.times, state.positions))
    spacing = None if state.spacing is None else state.spacing * values.shape[leading:] / shape[leading:]
    with np.errstate(over="ignore"):
        kept = np.asarray(values[np.ix_(*picks)], np.float32)
    return State(printable(state.name), state.is_input, kept, spacing, times, positions)
