"""The times of the frames in one file or several, from their stamps or else their intervals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxpde.errors import InputError
from jaxpde.io.stored import Stored

Stacks = Sequence[tuple[Path, Stored]]

_ADVICE = "Give interval or times, in seconds. To give times in Python, read with own_times=False."
_DATE_PRECISION = 2.0  # in seconds


def stated_times(stacks: Stacks) -> np.ndarray | None:
    """The seconds since the first frame. All files must state them in the same way, or none in any."""
    if _all_state("time stamps", [(file, stack.stamps is not None) for file, stack in stacks]):
        times = _on_one_clock(stacks)
        return times - times[0]
    if _all_state("an interval", [(file, stack.calibration.interval is not None) for file, stack in stacks]):
        return _end_to_end([stack for _, stack in stacks])
    return None


def _end_to_end(stacks: Sequence[Stored]) -> np.ndarray:
    """No file says how long the pause after it was, so its last frame lasts as long as its others."""
    times, start = [], 0.0
    for stack in stacks:
        assert stack.calibration.interval is not None
        times.append(start + stack.calibration.interval * np.arange(len(stack.pixels)))
        start += stack.calibration.interval * len(stack.pixels)
    return np.concatenate(times)


def _all_state(what: str, files: Sequence[tuple[Path, bool]]) -> bool:
    having = [file for file, has in files if has]
    lacking = [file for file, has in files if not has]
    if having and lacking:
        raise InputError(f"{lacking[0]}: {having[0].name} states {what}, but this file does not. {_ADVICE}")
    return bool(having)


def _stamps(file: Path, stack: Stored) -> np.ndarray:
    assert stack.stamps is not None
    stamps = stack.stamps[:, 0, 0]
    if (unstamped := np.flatnonzero(~np.isfinite(stamps))).size:
        raise InputError(
            f"{file}: frame {unstamped[0]}, counting from 0, has no readable time stamp. {_ADVICE}"
        )
    if (early := np.flatnonzero(np.diff(stamps) <= 0)).size:
        frame = early[0]
        fault = (
            "is repeated" if stamps[frame + 1] == stamps[frame] else f"is followed by {stamps[frame + 1]:g} s"
        )
        raise InputError(
            f"{file}: the time stamp {stamps[frame]:g} s of frame {frame}, counting from 0, {fault}. {_ADVICE}"
        )
    return stamps


def _on_one_clock(stacks: Stacks) -> np.ndarray:
    """Stamps either go on from one file to the next, or begin anew at each file's date."""
    stamps = [_stamps(file, stack) for file, stack in stacks]
    dates = [stack.calibration.start for _, stack in stacks]
    known = [date for date in dates if date is not None]
    if len(known) == len(dates) == len(set(known)) > 1:
        delays = np.array([(date - known[0]).total_seconds() for date in known])
        if _first_overlap(stamps) is not None:
            stamps = [own + delay for own, delay in zip(stamps, delays, strict=True)]
        elif np.ptp([own[0] for own in stamps] - delays) > _DATE_PRECISION:
            raise InputError(
                f"{stacks[0][0]}: the files' time stamps and their dates of acquisition disagree. {_ADVICE}"
            )
    if (late := _first_overlap(stamps)) is not None:
        raise InputError(
            f"{stacks[late][0]}: the time stamps do not go on from those of {stacks[late - 1][0].name}, "
            f"so the time between the two is not known. {_ADVICE}"
        )
    return np.concatenate(stamps)


def _first_overlap(stamps: Sequence[np.ndarray]) -> int | None:
    return next((place for place in range(1, len(stamps)) if stamps[place][0] <= stamps[place - 1][-1]), None)
