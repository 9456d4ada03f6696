"""Spreading cells by NumPy and SciPy alone, on nodes, as a truth for the invasion model."""

import numpy as np
from scipy.integrate import odeint


def profiles(first, length, times, D, r, K, m=0.0, gamma=1.0, dimensions=1, nodes=601):
    """A function that gives the density, as times × positions, from `first(x)` on a closed line from 0."""
    x, h = np.linspace(0, length, nodes, retstep=True)
    faces = (x[1:] + x[:-1]) / 2
    volumes = np.diff(np.concatenate([[0], faces, [length]]) ** dimensions) / dimensions

    def rate(u, t):
        share = np.maximum(u, 0) / K
        # Kirchhoff's form, which needs no diffusion at the faces.
        flux = faces ** (dimensions - 1) * D * K / (m + 1) * np.diff(share ** (m + 1)) / h
        return np.diff(flux, prepend=0, append=0) / volumes + r * K * share * (1 - share**gamma)

    solved = odeint(rate, first(x), times, ml=1, mu=1, rtol=1e-8, atol=1e-12 * K, mxstep=50_000)
    return lambda positions: np.array([np.interp(positions, x, row) for row in solved])


def movie(first, pixels, pixel_size, times, D, r, K, split=2):
    """Fisher's equation from `first(y, x)` in a closed square, by Euler's method on split pixels."""
    h = pixel_size / split
    u = first(*(np.indices((pixels * split,) * 2) + 0.5) * h).astype(float)
    frames = [u]
    for span in np.diff(times):
        steps = int(np.ceil(span * max(5 * D / h**2, 300 * r)))
        for _ in range(steps):
            wide = np.pad(u, 1, "edge")
            laplacian = (wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2] - 4 * u) / h**2
            u = u + span / steps * (D * laplacian + r * u * (1 - u / K))
        frames.append(u)
    return np.reshape(frames, (len(times), pixels, split, pixels, split)).mean(axis=(2, 4))
