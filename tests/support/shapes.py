"""Masks drawn from formulas."""

import numpy as np


def drawn(is_inside, grid, samples=1):
    """The part of each cell where `is_inside(y, x)` holds, from so many `samples` along each axis.

    The coordinates are from the middle of the `grid`.
    """
    rows, columns = grid.shape
    places = (np.indices((rows * samples, columns * samples)) + 0.5) / samples
    y, x = (
        place * size - extent / 2 for place, size, extent in zip(places, grid.spacing, grid.extent, strict=True)
    )
    return is_inside(y, x).reshape(rows, samples, columns, samples).mean(axis=(1, 3))


def disc(radius, y0=0.0, x0=0.0):
    return lambda y, x: np.hypot(y - y0, x - x0) < radius
