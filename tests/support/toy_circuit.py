"""A small invented circuit as a file's text, and a plain SciPy integration of it."""

import itertools
import math

import numpy as np
from scipy.integrate import solve_ivp

SCHEDULES = {
    0: ([], [], 50),
    1: ([21.1], [5.1], 71.1),
    2: ([12.4, 33.5], [3.3, 5.1], 83.5),
    3: ([9.5, 21.9, 43.0], [3.0, 3.3, 5.1], 93),
    4: ([7.8, 17.3, 29.7, 50.8], [3.3, 3.0, 3.3, 5.1], 100.8),
}
SIGMOIDS = {
    "sqrt": lambda u: (u / np.sqrt(1 + u**2) + 1) / 2,
    "tanh": lambda u: 1 / (1 + np.exp(-2 * u)),
    "step": lambda u: 1.0 * (u >= 0),
}
FIRST, LAST = 8203, 8216


class ToyCircuit:
    """Two genes in 14 nuclei, with or without one external input."""

    def __init__(self, divisions=1, diffusion="B", alleles="WW", inputs=True, regulation="sqrt"):
        self.divisions, self.diffusion, self.alleles, self.inputs = divisions, diffusion, alleles, inputs
        self.times, self.mitoses, self.gastrulation = SCHEDULES[divisions]
        self.sigmoid = SIGMOIDS[regulation]
        self.first_cycle = 14 - divisions
        self.p = {
            "R": [12.0, 18.0],
            "W": [[0.004, -0.03], [-0.02, 0.002]] if regulation != "step" else [[0.0, 0.0], [-0.02, 0.0]],
            "E": [[0.02], [-0.015]] if inputs else [],
            "m": [0.05, -0.02],
            "h": [-1.5, 1.0],
            "D": [0.2] if diffusion in "AC" else [0.2, 0.05],
            "half_life": [8.0, 14.0],
        }
        self.measured = [5.0, *(time + 4 for time in self.times), self.gastrulation - 3, self.gastrulation + 2]
        self.knots = {0.0: self.first_cycle, 6.0: self.first_cycle, self.gastrulation - 20: 14}

    def nuclei(self, cycle):
        return list(range(FIRST >> (14 - cycle), (LAST >> (14 - cycle)) + 1))

    def cycle_at(self, time):
        return self.first_cycle + sum(time > division for division in self.times)

    def bcd(self, lineage):
        cycle = lineage.bit_length()
        return round(60 * math.exp(-((lineage << (14 - cycle)) - FIRST) / 8), 3)

    def bias(self, lineage):
        return [10.0 + lineage % 7, 3.0 * (lineage % 3)]

    def stored_input(self, lineage, time):
        missing = (time == 6.0 and lineage % 2) or (time == 0.0 and lineage % 3 == 0)
        return -1 if missing else 20.0 + 9 * (lineage % 5) + time

    def input_at(self, lineage, time):
        cycle = lineage.bit_length()
        if cycle < 14:
            daughters = [n for n in (2 * lineage, 2 * lineage + 1) if n in self.nuclei(cycle + 1)]
            return sum(self.input_at(daughter, time) for daughter in daughters) / len(daughters)
        series = {knot: self.stored_input(lineage >> (14 - at), knot) for knot, at in self.knots.items()}
        series = {knot: max(value, 0) for knot, value in series.items() if value != -1 or knot == 0}
        return np.interp(time, list(series), list(series.values()))

    def slope(self, time, flat, cycle, producing, diffusing):
        p = {name: np.array(value) for name, value in self.p.items()}
        nuclei = self.nuclei(cycle)
        g = flat.reshape(len(nuclei), 2)
        weights = p["W"] * [allele in "WR" for allele in self.alleles]
        u = g @ weights.T + np.outer([self.bcd(n) for n in nuclei], p["m"]) + p["h"]
        if self.inputs:
            u += np.outer([self.input_at(n, time) for n in nuclei], p["E"])
        production = producing * p["R"] * [allele in "WT" for allele in self.alleles] * self.sigmoid(u)
        mirrored = np.vstack([g[:1], g, g[-1:]])
        rate = diffusing * p["D"] / (4 ** (14 - cycle) if self.diffusion in "BCE" else 1)
        return (
            production - math.log(2) / p["half_life"] * g + rate * (mirrored[2:] - 2 * g + mirrored[:-2])
        ).ravel()

    def solve(self):
        """Rows of lineage, time and the two levels."""
        starts = [time - length for time, length in zip(self.times, self.mitoses, strict=True)]
        events = sorted({*self.times, *starts, *self.measured, *self.knots, self.gastrulation - 12})
        levels, rows = {n: self.bias(n) for n in self.nuclei(self.first_cycle)}, []
        for begin, end in itertools.pairwise(events):
            middle = (begin + end) / 2
            cycle = self.cycle_at(middle)
            producing = not any(start < middle < time for start, time in zip(starts, self.times, strict=True))
            diffusing = self.diffusion != "E" or middle < self.gastrulation - 12
            initial = np.ravel([levels[n] if n in levels else levels[n // 2] for n in self.nuclei(cycle)])
            solution = solve_ivp(
                self.slope,
                (begin, end),
                initial,
                args=(cycle, producing, diffusing),
                method="DOP853",
                rtol=1e-10,
                atol=1e-10,
            )
            levels = dict(zip(self.nuclei(cycle), solution.y[:, -1].reshape(-1, 2), strict=True))
            rows += [[n, end, *level] for n, level in levels.items() if end in self.measured]
        return np.array(rows)

    def text(self, facts=None, weights=None, old_format=False):
        """The file. Without `facts`, every value is 50."""
        if facts is None:
            facts = [[n, time, 50, 50] for time in self.measured for n in self.nuclei(self.cycle_at(time))]

        def rows(table):
            return "\n".join(" ".join(f"{number:.12g}" for number in row) for row in table)

        def parameters(values):
            blocks = [
                f"{name}_label:\n{rows(np.atleast_2d(block))}"
                for name, block in values.items()
                if name != "E" or not old_format
            ]
            return "\n".join(blocks + ([] if old_format else ["delays:\n1 1"]))

        header = {
            "genes": 2,
            "inputs": int(self.inputs),
            "gene_IDs": "HK",
            "input_IDs": "C" if self.inputs else "NA",
        }
        if old_format:
            del header["inputs"], header["input_IDs"]
        header |= {"divisions": self.divisions, "nuclei": LAST - FIRST + 1, "schedule": self.diffusion}
        names = "bias facts bcd" + ("" if old_format else " hist ext") + ("" if weights is None else " weights")
        sections = {
            "comment": "An invented circuit.",
            "problem": "\n".join(f"{label}:\n{entry}" for label, entry in header.items()),
            "genotypes": f"{names} {self.alleles}",
            "input": parameters(self.p),
            "eqparms": parameters(self.p),
            "tweak": parameters(
                {name: np.full(np.shape(block), name != "h") for name, block in self.p.items()}
            ),
            "limits": "Lambda:\n0.01\nR:\n(10, 30) (10, 30)\nW:\nN/A\n"
            + ("" if old_format else "external:\nN/A\n")
            + f"m:\nN/A\nh:\nN/A\nD:\n{'(0, 0.3) ' * len(self.p['D'])}\nhalf_life:\n(5, 20) (5, 20)",
            "bias": "lin t hb Kr\n" + rows([n, 0, *self.bias(n)] for n in self.nuclei(self.first_cycle)),
            "facts": "lin t hb Kr\n" + rows(facts),
            "bcd": rows([n, self.bcd(n)] for cycle in range(self.first_cycle, 15) for n in self.nuclei(cycle)),
        }
        if self.inputs:
            sections["ext"] = rows(
                [n, knot, self.stored_input(n, knot)]
                for knot, at in self.knots.items()
                for n in self.nuclei(at)
            )
        if weights is not None:
            sections["weights"] = rows(weights)
        return "\n".join(f"${name}\n{body}\n$$\n" for name, body in sections.items())
