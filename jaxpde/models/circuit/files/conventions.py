"""Where a lab's file departs from the usual Φ and division times: its $version and $times sections."""

import re
from typing import NamedTuple

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.models.circuit.description import Regulation, Schedule
from jaxpde.models.circuit.files.sections import Line, Sections

# -g e is 1/(1 + exp(−2u)), which equals (tanh u + 1)/2.
_REGULATIONS: dict[str, Regulation] = {"s": "sqrt", "t": "tanh", "e": "tanh", "h": "step"}
_OLD_SCHEDULE = Schedule((12.0, 28.0, 52.0), (4.0, 4.0, 4.0), 88.0)
# As getopt reads a word: any switches, then perhaps an option whose value is the rest, or the next word.
_OPTIONS = re.compile(r"-(?P<switches>[a-zA-Z]*?)(?:(?P<option>[abcCefgirswWy])(?P<value>.*))?")


class CommandLine(NamedTuple):
    """What the options of the command that fitted a file say of its model."""

    regulation: Regulation = "sqrt"
    has_old_schedule: bool = False


def read_command_line(sections: Sections) -> CommandLine:
    """The options -g and -o in $version."""
    found = CommandLine()
    words = sections.words("version")
    for word, next_word in zip(words, [*words[1:], ""], strict=False):
        if not (match := _OPTIONS.fullmatch(word)):
            continue
        if "o" in match["switches"]:
            found = found._replace(has_old_schedule=True)
        if match["option"] == "g":
            letter = (match["value"] or next_word).strip("'\"")
            if letter not in _REGULATIONS:
                raise InputError(
                    f"$version: the file was fitted with the function -g {letter[:20]!r}, which jaxpde does "
                    f"not have. It has {', '.join(_REGULATIONS)}."
                )
            found = found._replace(regulation=_REGULATIONS[letter])
    return found


def stated_schedule(sections: Sections, command_line: CommandLine, divisions: int) -> Schedule | None:
    """The schedule that $times or the option -o gives for so many divisions, if either is there."""
    schedule = None
    if "times" in sections:
        with located("$times"):
            schedule = _read_times(sections.number_lines("times"), divisions)
    if not command_line.has_old_schedule:
        return schedule
    if divisions != len(_OLD_SCHEDULE.divisions):
        raise InputError(
            f"$version: -o stands for three divisions, at 12, 28 and 52 minutes, but $problem has {divisions}."
        )
    if schedule not in (None, _OLD_SCHEDULE):
        raise InputError("the option -o in $version and the section $times give different times. Keep one.")
    return _OLD_SCHEDULE


def _read_times(lines: list[Line], divisions: int) -> Schedule:
    if len(lines) < 4 or len(lines[0].fields()) != 1:
        raise InputError(
            "expected the most divisions, a line of gastrulation times for 0, 1, 2... divisions, a line of "
            "division times for each of those, and a line with the lengths of the mitoses."
        )
    most, gastrulations, *rows, mitoses = lines
    if len(rows) - most.numbers()[0] not in (0, 1):
        raise most.error(f"{most.text} divisions do not go with the {len(rows)} lines of division times below.")
    if len(rows) <= divisions:
        raise InputError(f"$problem has {divisions} divisions, but the times end at those for {len(rows) - 1}.")
    # The rows go on past their divisions, to those before the start.
    return Schedule(
        _first(rows[divisions], divisions, "division times")[::-1],
        _first(mitoses, divisions, "lengths of mitosis")[::-1],
        _first(gastrulations, divisions + 1, "gastrulation times")[-1],
    ).checked()


def _first(line: Line, count: int, what: str) -> tuple[float, ...]:
    if len(numbers := line.numbers()) < count:
        raise line.error(f"expected at least {count} {what}, but found {len(numbers)}.")
    return tuple(numbers[:count])


def format_times(schedule: Schedule) -> str:
    """The body of $times. With fewer divisions, the clock starts at the last one that is dropped."""
    origins = np.array([*schedule.divisions[::-1], 0.0])
    blocks = {
        "total_divisions": [[len(origins)]],
        "gastrulation_times": [(schedule.gastrulation - origins).tolist()],
        "division_times": [(origins - origin).tolist() for origin in origins],
        "division_durations": [[*schedule.mitoses[::-1], 0.0]],
    }
    lines = []
    for label, rows in blocks.items():
        lines += [f"{label}:", *(" ".join(map(repr, row)) for row in rows)]
    return "\n".join(lines)
