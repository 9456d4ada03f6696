"""The result of a fit."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxpde
from jaxpde.api.scoring import scores
from jaxpde.io.run_folder import FORMAT_VERSION, MAPS, claim, fingerprint, write_run
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.search import Evolved
from jaxpde.problem.layout import Values
from jaxpde.problem.observations import Censored
from jaxpde.problem.problem import Problem
from jaxpde.report.table import format_fit

_NEAR_BEST = 0.5  # in units of log-likelihood
_NEAR_BOUND = 1e-6  # in natural units


class Start(NamedTuple):
    """Where one start ended. A failed one has no objective."""

    objective: float | None
    status: str
    parameters: Values
    iterations: int


class Seconds(NamedTuple):
    """The time of a fit, and the part of it spent tracing and compiling."""

    total: float
    compile: float


@dataclass(frozen=True, repr=False)
class FitResult:
    """The best fit, and how each start fared. It prints as a table.

    `problem` is the one that was fitted. It differs from `requested` if the outlier mixture fell back to
    log-normal noise, or a grid was refined. Every objective is that of the full data at the tight tolerance.
    `evolved` has each run of a strategy as it was before the local search.
    """

    problem: Problem
    requested: Problem
    runs: list[Run]
    evolved: list[Evolved]
    seed: int
    evaluations: int
    seconds: Seconds
    mixture_fell_back: bool

    @cached_property
    def best(self) -> Run:
        return min(self.runs, key=lambda run: run.objective)

    @property
    def objective(self) -> float:
        return self.best.objective

    @property
    def x(self) -> np.ndarray:
        """The best search vector."""
        return self.best.x

    @property
    def parameters(self) -> Values:
        """The best values by name, in natural units, fixed ones too."""
        return self._named(self.best)

    @property
    def bic(self) -> float:
        return self.problem.bic(self.best.loss)

    @property
    def starts(self) -> list[Start]:
        """Each start's end, in the order of the starts."""
        return [
            Start(
                run.objective if np.isfinite(run.objective) else None,
                str(run.status),
                self._named(run),
                run.iterations,
            )
            for run in self.runs
        ]

    @property
    def starts_at_best(self) -> int:
        """How many starts ended within half a unit of log-likelihood of the best."""
        margin = _NEAR_BEST * max(self.problem.full.nat(self.objective), np.finfo(float).eps)
        return sum(bool(run.objective <= self.objective + margin) for run in self.runs)

    @property
    def at_bound(self) -> dict[str, str]:
        """The fitted entries that lie at a bound, each with `"lower"` or `"upper"`."""
        layout = self.problem.layout
        labels, (lower, upper, unit) = np.array(layout.labels())[layout.is_free], layout.box
        sides = np.select(
            [self.x - lower <= _NEAR_BOUND * unit, upper - self.x <= _NEAR_BOUND * unit],
            ["lower", "upper"],
            "",
        )
        return {str(label): str(side) for label, side in zip(labels, sides, strict=True) if side}

    @property
    def censored(self) -> Censored:
        """How many values were too dark to measure, and how many were saturated."""
        counts = [experiment.bounds().censored() for experiment in self.problem.experiments]
        return Censored(*np.sum(counts, axis=0).tolist())

    @cached_property
    def predictions(self) -> list[np.ndarray]:
        """The best model of each experiment."""
        return self._placed(self.problem.predict(self.x))

    @cached_property
    def outlier_probability(self) -> list[np.ndarray]:
        """For each experiment, each value's probability of being an outlier, and NaN where it is not used."""
        return self._placed(self.problem.outlier_probability(self.x))

    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        return {
            "format_version": FORMAT_VERSION,
            "jaxpde_version": jaxpde.__version__,
            **self._scores,
            "n_parameters": self.problem.n_parameters,
            "bic": self.bic,
            "parameters": self.parameters,
            "at_bound": self.at_bound,
            "censored": self.censored._asdict(),
            "mixture_fell_back": self.mixture_fell_back,
            "grids": self.problem.grids,
            "notes": self.problem.notes,
            "starts_at_best": self.starts_at_best,
            "starts": [
                start._asdict() | self._scores_of(run, start) | self._before_polish(index)
                for index, (start, run) in enumerate(zip(self.starts, self.runs, strict=True))
            ],
            "seed": self.seed,
            "evaluations": self.evaluations,
            "seconds": self.seconds._asdict(),
            "problem_sha256": self._fingerprint,
        }

    def save(self, folder: str | PathLike[str]) -> None:
        """Write summary.json, and with it the best circuit or each experiment's prediction and outliers."""
        claim(Path(folder), self.requested, self._fingerprint)
        maps = {}
        if self.problem.source is None:
            maps = dict(zip(MAPS, (self.predictions, self.outlier_probability), strict=True))
        write_run(Path(folder), self.problem, self.summary(), maps)

    def __repr__(self) -> str:
        return format_fit(self.summary(), self.problem.layout)

    @cached_property
    def _scores(self) -> dict[str, float]:
        return scores(self.problem, self.parameters, self.best.loss, self.best.penalty)

    def _scores_of(self, run: Run, start: Start) -> dict[str, float]:
        if start.objective is None or "rms" not in self._scores:
            return {}
        return {"rms": scores(self.problem, start.parameters, run.loss, run.penalty)["rms"]}

    def _before_polish(self, index: int) -> dict[str, float]:
        if not self.evolved:
            return {}
        return {"generations": len(self.evolved[index].curve), "unpolished": self.evolved[index].run.objective}

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.requested)

    def _placed(self, fields: list[Any]) -> list[np.ndarray]:
        return [each.placed(field) for each, field in zip(self.problem.experiments, fields, strict=True)]

    def _named(self, run: Run) -> Values:
        return self.problem.layout.named(self.problem.layout.natural(run.x))
