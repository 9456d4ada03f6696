"""One line of the comparison."""

from typing import NamedTuple


class Row(NamedTuple):
    """Seconds of jaxpde and of a peer. `at_most` turns the ratio over, for a cost that must stay low."""

    job: str
    ours: float
    theirs: float
    target: float
    note: str = ""
    at_most: bool = False

    def __str__(self) -> str:
        ratio = self.ours / self.theirs if self.at_most else self.theirs / self.ours
        is_met = ratio <= self.target if self.at_most else ratio >= self.target
        target = f"{'≤ ' * self.at_most}{self.target:g}×{', missed' * (not is_met)}"
        cells = (
            self.job,
            _time(self.ours),
            _time(self.theirs),
            f"{float(f'{ratio:.3g}'):,g}×",
            target,
            self.note,
        )
        return f"| {' | '.join(cells)} |"


def _time(seconds: float) -> str:
    scale, unit = next(
        ((s, u) for s, u in ((1, "s"), (1e3, "ms")) if seconds * s >= 0.1 + 0.9 * (s > 1)), (1e6, "µs")
    )
    return f"{seconds * scale:.3g} {unit}"
