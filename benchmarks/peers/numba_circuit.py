"""A gene circuit hand-tuned in numba, and its fit by SciPy's `least_squares`.

It takes Bogacki and Shampine's steps in float64 with `fastmath`, loops over nuclei innermost, and allocates
nothing in a step.
"""

import time

import numba
import numpy as np
from scipy import optimize

_compiled = numba.njit(fastmath=True, error_model="numpy", nogil=True, cache=True)


@_compiled
def _rates(out, g, t, weights, drive, drift, production, decay, diffusion, coupling, count):
    for a in range(len(g)):
        row, own = out[a], g[a]
        for i in range(count):
            row[i] = drive[a, i] + t * drift[a, i]
        for b in range(len(g)):
            weight = weights[a, b]
            for i in range(count):
                row[i] += weight * g[b, i]
        made, lost, spread = production[a], decay[a], diffusion[a] * coupling
        for i in range(count):
            row[i] = made * (row[i] / np.sqrt(1 + row[i] * row[i]) + 1) - lost * own[i]
        for i in range(count - 2):
            row[i + 1] += spread * (own[i] - 2 * own[i + 1] + own[i + 2])
        row[0] += spread * (own[1] - own[0])
        row[count - 1] += spread * (own[count - 2] - own[count - 1])


@_compiled
def _levels(
    R,
    W,
    E,
    m,
    h,
    D,
    half_life,
    tolerance,
    floor,
    initial,
    lengths,
    mother,
    producing,
    coupling,
    counts,
    bcd,
    external,
):
    genes, nuclei = initial.shape
    g, stage, drive, drift = initial.copy(), initial.copy(), np.zeros_like(initial), np.zeros_like(initial)
    k1, k2, k3, k4 = np.zeros_like(g), np.zeros_like(g), np.zeros_like(g), np.zeros_like(g)
    levels, decay, step, size = np.empty((len(lengths), genes, nuclei)), np.log(2) / half_life, 1.0, g.size
    for span, length in enumerate(lengths):
        count, production = counts[span], 0.5 * producing[span] * R
        for a in range(genes):
            for i in range(nuclei):
                stage[a, i] = g[a, mother[span, i]]
                drive[a, i], drift[a, i] = m[a] * bcd[span, i] + h[a], 0.0
            for e in range(E.shape[1]):
                for i in range(nuclei):
                    drive[a, i] += E[a, e] * external[span, 0, e, i]
                    drift[a, i] += (
                        E[a, e] * (external[span, 1, e, i] - external[span, 0, e, i]) / (length + 1e-300)
                    )
        g, stage, t, attempts = stage, g, 0.0, 0
        _rates(k1, g, t, W, drive, drift, production, decay, D, coupling[span], count)
        while t < length:
            dt, attempts = min(step, length - t), attempts + 1
            if attempts > 100_000:
                return levels * np.nan
            y, s, f1, f2, f3, f4 = g.ravel(), stage.ravel(), k1.ravel(), k2.ravel(), k3.ravel(), k4.ravel()
            for i in range(size):
                s[i] = y[i] + 0.5 * dt * f1[i]
            _rates(k2, stage, t + 0.5 * dt, W, drive, drift, production, decay, D, coupling[span], count)
            for i in range(size):
                s[i] = y[i] + 0.75 * dt * f2[i]
            _rates(k3, stage, t + 0.75 * dt, W, drive, drift, production, decay, D, coupling[span], count)
            for i in range(size):
                s[i] = y[i] + dt * (2 / 9 * f1[i] + 1 / 3 * f2[i] + 4 / 9 * f3[i])
            _rates(k4, stage, t + dt, W, drive, drift, production, decay, D, coupling[span], count)
            error = 0.0
            for i in range(size):
                error += ((-5 / 72 * f1[i] + f2[i] / 12 + f3[i] / 9 - f4[i] / 8) / (abs(s[i]) + floor)) ** 2
            ratio = dt * np.sqrt(error / size) / tolerance
            proposed = dt * min(5.0, max(0.1, 0.85 * (ratio + 1e-30) ** (-1 / 3)))
            step = max(step, proposed) if ratio <= 1 and dt < step else proposed
            if ratio <= 1:
                g, stage, k1, k4, t = stage, g, k4, k1, (t + dt if dt < length - t else length)
        levels[span] = g
    return levels


class NumbaCircuit:
    """The wild type of a circuit's problem, on jaxpde's own search vector."""

    def __init__(self, problem):
        (experiment,), layout = problem.experiments, problem.layout
        inputs, self.box = experiment.setting.inputs, layout.box
        self.fixed, self.free, self.slots = (
            layout.coordinates.fixed,
            layout.coordinates.free,
            layout.coordinates.slots,
        )
        self.genes, coupling = len(inputs["initial"]), inputs["coupling"]
        self.spans = tuple(
            map(
                np.ascontiguousarray,
                (
                    inputs["initial"],
                    inputs["end"] - inputs["start"],
                    inputs["mother"],
                    inputs["producing"],
                    coupling[:, 0],
                    (coupling > 0).sum(axis=1) + 1,
                    inputs["bcd"],
                    inputs["external"],
                ),
            )
        )
        row, gene = np.nonzero(experiment.used)
        shape = len(coupling), *inputs["initial"].shape
        self.places = np.ravel_multi_index((inputs["row_span"][row], gene, inputs["row_nucleus"][row]), shape)
        self.floor, self.data = float(inputs["floor"]), experiment.data[experiment.used]
        self.weights = 1.0 if experiment.weights is None else experiment.weights[experiment.used]
        self.reach = np.zeros(len(self.fixed))
        for penalty in problem.penalties:
            for name, reach in penalty.reach.items():
                self.reach[self.slots[name]] = np.sqrt(penalty.strength) * reach

    def arguments(self, x):
        natural = self.fixed.copy()
        natural[self.free] = x
        R, W, E, m, h, D, half_life = (
            natural[self.slots[name]] for name in ("R", "W", "E", "m", "h", "D", "half_life")
        )
        return natural, (R, W, E.reshape(self.genes, -1), m, h, np.resize(D, self.genes), half_life)

    def residuals(self, x, tolerance):
        """Their squares sum to the cost. The last is the penalty's."""
        natural, arguments = self.arguments(x)
        levels = _levels(*arguments, tolerance, self.floor, *self.spans)
        excess = np.exp(min(np.sum((natural * self.reach) ** 2), 100)) - np.e
        return np.append(self.weights * (levels.take(self.places) - self.data), np.sqrt(max(excess, 0)))

    def seconds_to_solve(self, points, tolerance):
        """For all the points, without any of Python's work around the solver."""
        arguments = [(*self.arguments(x)[1], tolerance, self.floor, *self.spans) for x in points]
        began = time.perf_counter()
        for each in arguments:
            _levels(*each)
        return time.perf_counter() - began

    def fit(self, start, goal, tolerance, most_iterations=100):
        """The end, the seconds until the cost fell to `goal` or infinity, and the seconds in all."""
        began, reached, (lower, upper, unit) = time.perf_counter(), [np.inf], self.box

        def watch(intermediate_result):
            if 2 * intermediate_result.cost <= goal:
                reached.append(time.perf_counter() - began)

        # In natural units, so that the finite differences suit every parameter.
        end = optimize.least_squares(
            lambda z: np.nan_to_num(self.residuals(z * unit, tolerance), nan=1e4),
            start / unit,
            bounds=(lower / unit, upper / unit),
            max_nfev=most_iterations,
            callback=watch,
        )
        return end.x * unit, min(reached), time.perf_counter() - began
