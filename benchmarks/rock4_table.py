"""Derives the coefficients of jaxpde.numerics.rock4, and writes them: `python -m benchmarks.rock4_table`.

The construction is Abdulle's (SIAM J. Sci. Comput. 23, 2041). The stability polynomial is a quartic w times a
polynomial that is orthogonal for the weight w²/√(1 − x²). The latter's recurrence gives the first stages. The
last four are found from the conditions of fourth order, here in a form that needs only two registers.
"""

import math
from itertools import combinations

import numpy as np
from numpy.polynomial import polynomial
from scipy import linalg, optimize

from jaxpde.numerics.rock4 import STAGES, TABLE, Stage, reach

EXPONENTIAL = np.array([1 / math.factorial(power) for power in range(5)])
UNDAMPED = 1.0  # the polynomials are orthogonal on [−reach, −UNDAMPED]
LAST_SHARE = 0.9  # the time of the last stage is free, and this one keeps the coefficients small
ESTIMATE = 0.0025  # for du/dt = λu, the estimate of the error is this times (λ · step)⁴
MISS = 3.0  # the most by which the estimate for inputs in time may fall short at a jump
GUESS = (-0.1, 2.6, -2.0, -0.86, -4.5, 0.8, -0.16, 2.9, 0.16)


def recurrence(stages: int) -> np.ndarray:
    """For all but the last four stages, the multiples of the last move and of the slope in the next move."""
    angles = np.pi * (np.arange(stages + 4) + 0.5) / (2 * (stages + 4))
    z = -UNDAMPED - (reach(stages) - UNDAMPED) * np.sin(angles) ** 2
    quartic = EXPONENTIAL * 0.7 ** np.arange(5)
    for _ in range(30):
        weights, rows = polynomial.polyval(z, quartic) ** 2, []
        before, now, taylor_move, taylor = np.zeros_like(z), np.ones_like(z), np.zeros(5), np.eye(5)[0]
        for _ in range(stages - 4):
            on_before = weights @ (z * now * before) / (weights @ before**2) if rows else 0
            on_slope = -1 / (weights @ (z * now**2) / (weights @ now**2) + on_before)
            rows.append((on_slope * on_before, on_slope))
            before, now = now, now + on_slope * (on_before * (now - before) + z * now)
            taylor_move = on_slope * (on_before * taylor_move + np.append(0, taylor[:-1]))
            taylor = taylor + taylor_move
        for power in range(5):
            quartic[power] = EXPONENTIAL[power] - quartic[:power] @ taylor[power:0:-1]
    return np.array(rows)


def butcher(updates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the weights of the Runge–Kutta method with these updates of the two registers."""
    state, move, matrix = np.zeros(len(updates)), np.zeros(len(updates)), []
    for slope, (state_by_move, state_by_slope, move_by_move, move_by_slope) in zip(
        np.eye(len(updates)), updates, strict=True
    ):
        matrix.append(state)
        state = state + state_by_move * move + state_by_slope * slope
        move = move_by_move * move + move_by_slope * slope
    return np.array(matrix), state


def trees(matrix: np.ndarray) -> np.ndarray:
    """Each stage's elementary weights up to fourth order, scaled so that the conditions of order sum to 1."""
    c = matrix.sum(axis=1)
    third = [3 * c**2, 6 * matrix @ c]
    fourth = [4 * c**3, 8 * c * (matrix @ c), 12 * matrix @ c**2, 24 * matrix @ (matrix @ c)]
    return np.array([c**0, 2 * c, *third, *fourth])


def derive(stages: int, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the method with so many `stages`, and the unknowns of its last four."""
    first = np.tile(recurrence(stages), 2)

    def updates(x: np.ndarray) -> np.ndarray:
        return np.vstack([first, [0, x[0], 0, 1], [x[1], x[2], 1, x[3]], [x[4], x[5], 1, x[6]], [*x[7:], 0, 0]])

    def defects(x: np.ndarray) -> np.ndarray:
        matrix, weights = butcher(updates(x))
        return np.append(trees(matrix) @ weights - 1, matrix[-1].sum() - LAST_SHARE)

    solution = optimize.least_squares(defects, guess, method="lm", xtol=1e-15, ftol=1e-15, gtol=1e-15)
    if np.abs(solution.fun).max() > 1e-13:
        raise ArithmeticError(f"no method of {stages} stages was found.")
    with_end = np.vstack([updates(solution.x), np.zeros(4)])
    matrix, weights = butcher(with_end)
    conditions = trees(matrix)

    def error_weights(used: list[int]) -> np.ndarray:
        """A sum of five slopes that vanishes to third order."""
        error = np.zeros(stages + 1)
        error[used] = linalg.null_space(conditions[:4, used])[:, 0]
        return error * ESTIMATE * 24 / (conditions[-1] @ error)

    shares = matrix.sum(axis=1)
    jumps = np.linspace(0.001, 0.999, 500)
    is_after = shares > jumps[:, None]
    missed = np.abs(is_after @ weights - (1 - jumps))

    def worst_miss(error: np.ndarray) -> float:
        """The true error over the estimate, for a jump in the rate at the worst place."""
        return (missed / np.maximum(np.abs(is_after @ error), 1e-9)).max()

    choices = [[0, *middle, stages] for middle in combinations(range(max(1, stages - 6), stages), 3)]
    with_inputs = min(map(error_weights, choices), key=worst_miss)
    errors = error_weights([-6, -5, -4, -3, -2]), with_inputs * max(worst_miss(with_inputs) / MISS, 1)
    return np.column_stack([shares, with_end, *errors]), solution.x


def main() -> None:
    guess, methods = np.array(GUESS), []
    for stages in STAGES:
        rows, guess = derive(stages, guess)
        methods.append(rows)
    header = "Written by benchmarks/rock4_table.py\n" + ",".join(Stage._fields)
    np.savetxt(TABLE, np.vstack(methods), "%.17g", ",", header=header)


if __name__ == "__main__":
    main()
