"""Information criteria, for values of which `inflation` are worth one independent value."""

import math

_FEWEST = 8  # independent values


def noise_inflation(inflation: float, values: int) -> float:
    """The part of an inflation that can be noise. Residuals that run together over much of the data are misfit.

    Taken for noise, a small smooth misfit of the best model would excuse any misfit of the worst.
    """
    return min(inflation, max(values / _FEWEST, 1.0))


def bic(deviance: float, parameters: int, values: int, inflation: float = 1.0) -> float:
    """Equation 2.9 of Hross et al."""
    inflation = noise_inflation(inflation, values)
    return deviance / inflation + parameters * math.log(values / inflation)


def aic(deviance: float, parameters: int, values: int, inflation: float = 1.0) -> float:
    return deviance / noise_inflation(inflation, values) + 2 * parameters
