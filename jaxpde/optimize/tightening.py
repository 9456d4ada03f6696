"""The rule that keeps a search honest: score its result again, and tighten the solver if it was misled.

An optimiser exploits the errors of a loose tolerance. So only the value at the tight tolerance counts. Where
the value that the search saw differs from it by more than is allowed, the search is repeated more accurately.
"""

from jaxpde.numerics.setting import TIGHT_TOLERANCE


def must_repeat(tolerance: float, error: float, allowed: float) -> bool:
    """Whether a search at `tolerance` was misled by its `error`, and can be tightened. NaN is too large."""
    return bool(tolerance > TIGHT_TOLERANCE and not abs(error) <= allowed)


def tightened(tolerance: float, factor: float = 10) -> float:
    """The tolerance to repeat it at."""
    return max(tolerance / factor, TIGHT_TOLERANCE)
