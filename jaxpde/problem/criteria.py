"""Information criteria, for values of which `inflation` are worth one independent value."""

import math

_FEWEST = 8  # independent values


def bic(deviance: float, parameters: int, values: int, inflation: float = 1.0) -> float:
    """Equation 2.9 of Hross et al."""
    return deviance / inflation + parameters * math.log(max(values / inflation, min(values, _FEWEST)))


def aic(deviance: float, parameters: int, inflation: float = 1.0) -> float:
    return deviance / inflation + 2 * parameters
