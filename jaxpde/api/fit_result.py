"""The result of a fit, with its problem."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpde.api.fields import circuit_of, fields_of, noise_mismatch
from jaxpde.api.result import Result, Start, StoredResult
from jaxpde.api.saving import identity_of, save
from jaxpde.api.scoring import scores
from jaxpde.errors import SolveError
from jaxpde.inference.combinations import Identifiability
from jaxpde.inference.identifiability import identify
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.models.circuit.fitting import penalty_notes
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.search import Evolved
from jaxpde.problem import criteria
from jaxpde.problem.assembly import label_of
from jaxpde.problem.layout import Values
from jaxpde.problem.neighbours import pattern_share
from jaxpde.problem.observations import Censored
from jaxpde.problem.problem import Problem
from jaxpde.results.provenance import data_hash, versions
from jaxpde.results.result_file import Convergence, Fields
from jaxpde.results.summary import FORMAT_VERSION
from jaxpde.runtime.lanes import Lanes

_SMALL = 2**22  # values
_NEAR_BEST = 0.5  # in units of log-likelihood


class Seconds(NamedTuple):
    """The time of a fit, and the part of it spent tracing and compiling."""

    total: float
    compile: float


@dataclass(frozen=True, repr=False)
class FitResult(Result):
    """The best fit, and how each start fared. It prints as a table.

    `problem` is the one that was fitted. It differs from `requested` if the outlier mixture fell back to
    log-normal noise, or a grid was refined. Every objective is that of the full data at the tight tolerance.
    `evolved` has each run of a strategy as it was before the local search, and `settings` are `fit`'s options.
    """

    problem: Problem
    requested: Problem
    runs: list[Run]
    evolved: list[Evolved]
    settings: Mapping[str, Any]
    evaluations: int
    seconds: Seconds
    mixture_fell_back: bool
    _origin: Mapping[str, Any] | None = None
    _stored: StoredResult | None = None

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
        return criteria.bic(
            self.problem.deviance(self.best.loss), self.problem.n_estimated, self.problem.full.count
        )

    @property
    def aic(self) -> float:
        return criteria.aic(
            self.problem.deviance(self.best.loss), self.problem.n_estimated, self.problem.full.count
        )

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The covariance of the search vector, and the dependence between neighbours that went into it."""
        return Uncertainty(self.problem, self.x, self.best.loss)

    def standard_errors(self, *, adjust: bool = True) -> Values:
        """By name, in natural units: 0 where fixed, and infinite where the data say nothing.

        `adjust=False` gives the textbook ones, which take all values to be independent, and all experiments
        to have exactly the same parameters.
        """
        layout = self.problem.layout
        natural, errors = layout.natural(self.x)[layout.is_free], np.zeros(layout.is_free.size)
        errors[layout.is_free] = np.where(layout.coordinates.is_log, natural, 1) * [
            self.uncertainty.standard_error(axis, adjust) for axis in np.eye(layout.size)
        ]
        return layout.named(errors)

    @property
    def identifiability(self) -> Identifiability:
        """The combinations of parameters that the data determine, and the changes that they leave open."""
        return identify(self.problem, self.x, self.uncertainty)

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
        return sum(bool(run.objective <= self.objective + _NEAR_BEST * self._nat) for run in self.runs)

    @property
    def at_bound(self) -> dict[str, str]:
        """The fitted entries that lie at a bound, each with `"lower"` or `"upper"`."""
        layout = self.problem.layout
        sides = zip(layout.free_labels(), layout.box.touched(self.x), strict=True)
        return {label: "upper" if side > 0 else "lower" for label, side in sides if side}

    @property
    def censored(self) -> Censored:
        """How many values were too dark to measure, and how many were saturated."""
        counts = [experiment.bounds().censored() for experiment in self.problem.experiments]
        return Censored(*np.sum(counts, axis=0).tolist())

    @cached_property
    def predictions(self) -> list[np.ndarray]:
        """The best model of each experiment."""
        pairs = zip(self.problem.experiments, self._unplaced_predictions, strict=True)
        return [experiment.placed(field) for experiment, field in pairs]

    @property
    def fields(self) -> list[Fields]:
        return self._fields

    @property
    def convergence(self) -> list[Convergence]:
        if self._stored:
            return self._stored.convergence
        return [
            Convergence(each.evaluations_per_generation * np.arange(1, len(each.curve) + 1), each.curve)
            for each in self.evolved
        ]

    def summary(self, *, uncertainty: bool = True) -> dict[str, Any]:
        """The contents of summary.json. The keys on `uncertainty` take a Jacobian, and may be left out."""
        with ThreadPoolExecutor(1) as beside:
            if self.problem.full.count < _SMALL:
                beside.submit(lambda: self._experiments)  # both mostly compile, each on one core
            statistics, notes = self._statistics if uncertainty else ({}, [])
        notes = [*notes, *penalty_notes(self.problem, self.parameters)]
        return {
            "format_version": FORMAT_VERSION,
            **self._scores,
            "n_parameters": self.problem.n_parameters,
            "n_estimated": self.problem.n_estimated,
            "bic": self.bic,
            "aic": self.aic,
            "nat": self._nat,
            "parameters": self.parameters,
            **statistics,
            "experiments": self._experiments,
            "at_bound": self.at_bound,
            "censored": self.censored._asdict(),
            "mixture_fell_back": self.mixture_fell_back,
            "grids": self.problem.grids,
            "notes": list(dict.fromkeys([*self.problem.notes, *notes])),
            "starts_at_best": self.starts_at_best,
            "starts": [
                start._asdict()
                | {"penalty": run.penalty}
                | self._scores_of(run, start)
                | self._before_polish(index)
                for index, (start, run) in enumerate(zip(self.starts, self.runs, strict=True))
            ],
            "evaluations": self.evaluations,
            "seconds": self.seconds._asdict(),
            "settings": self.settings,
            "versions": self._stored.summary()["versions"] if self._stored else versions(),
            **self._description,
        }

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a run folder, as `fit` does with `out`."""
        save(self, Path(folder))

    @cached_property
    def origin(self) -> Mapping[str, Any]:
        """What a run folder knows the problem by."""
        return self._origin or identity_of(Descent(self.requested, None, Lanes()))

    @property
    def _nat(self) -> float:
        return float(max(self.problem.full.likelihood_unit(self.objective), np.finfo(float).eps))

    @cached_property
    def _unplaced_predictions(self) -> list[np.ndarray]:
        return [np.asarray(field) for field in self.problem.predict(self.x)]

    @cached_property
    def _fields(self) -> list[Fields]:
        problem, predictions = self.problem, self._unplaced_predictions
        natural = problem.layout.natural(self.x)
        return [
            fields_of(
                problem,
                index,
                prediction,
                problem.outlier_probability(index, self.x, prediction),
                problem.noise_values(index, natural, self.best.loss),
            )
            for index, prediction in enumerate(predictions)
        ]

    @property
    def _description(self) -> dict[str, Any]:
        """What a reader needs in place of the problem."""
        layout, circuit = self.problem.layout, circuit_of(self.problem)
        return {
            "description": self.problem.description,
            "units": self.problem.units,
            "layout": [
                {"name": block.name, "index": layout.index_of(block), "free": _briefly(block.parameter.free)}
                for block in layout.blocks
            ],
            "circuit": circuit
            and {
                "regulators": circuit.regulator_names,
                "peaks": np.concatenate(list(circuit.maxima().values())),
                "is_fly": circuit.axis is None,
            },
        }

    @cached_property
    def _scores(self) -> dict[str, float]:
        return scores(self.problem, self.parameters, self.best.loss, self.best.penalty)

    def _scores_of(self, run: Run, start: Start) -> dict[str, float]:
        if start.objective is None or "rms" not in self._scores:
            return {}
        return {"rms": scores(self.problem, start.parameters, run.loss, run.penalty)["rms"]}

    def _before_polish(self, index: int) -> dict[str, float]:
        if self._stored and index < len(starts := self._stored.summary()["starts"]):
            return {key: starts[index][key] for key in ("generations", "unpolished") if key in starts[index]}
        if index >= len(self.evolved):
            return {}
        return {"generations": len(self.evolved[index].curve), "unpolished": self.evolved[index].run.objective}

    @cached_property
    def _statistics(self) -> tuple[dict[str, Any], list[str]]:
        """What the summary says of the uncertainty, or a note on why it says nothing."""
        absent = dict.fromkeys(("standard_errors", "textbook_errors", "dependence", "identifiability"))
        if not self.problem.affords_jacobian:
            return absent, [
                "Standard errors take a solve for each parameter. In Python, standard_errors() gives them."
            ]
        try:
            uncertainty = self.uncertainty
        except SolveError as error:
            return absent, [f"There are no standard errors: {error}"]
        dependence: dict[str, Any] = {"inflation": uncertainty.inflation, "blocks": uncertainty.block_lengths}
        if uncertainty.scatter:
            labels, axes = self.problem.layout.free_labels(), np.eye(self.problem.n_parameters)
            dependence["scatter"] = {
                labels[entry]: uncertainty.widening_by_scatter(axes[entry])
                for entry in uncertainty.scatter.place
            }
        return {
            "standard_errors": self.standard_errors(),
            "textbook_errors": self.standard_errors(adjust=False),
            "dependence": dependence,
            "identifiability": self.identifiability._asdict(),
        }, []

    @cached_property
    def _experiments(self) -> list[dict[str, Any]]:
        problem = self.problem
        losses = problem.losses(self.x) if len(problem.terms) > 1 else np.array([self.best.loss])
        columns = problem.experiments, problem.parameters_seen(), problem.deviances(losses), self.fields
        return [
            {
                "name": label_of(experiment, index),
                "noise": type(experiment.noise).__name__,
                "log_residuals": experiment.noise.log,
                "n_values": int(experiment.used.sum()),
                "n_outliers": int(np.sum(fields.outlier_probability > 0.5)),
                "pattern_share": self._pattern_share(index),
                "noise_mismatch": noise_mismatch(fields.histogram),
                "n_estimated": seen + (not problem.is_likelihood),
                "deviance": float(deviance),
                "data_sha256": data_hash(experiment),
            }
            for index, (experiment, seen, deviance, fields) in enumerate(zip(*columns, strict=True))
        ]

    def _pattern_share(self, index: int) -> float:
        experiment, fields = self.problem.experiments[index], self.fields[index]
        noise = self.problem.noise_values(index, self.problem.layout.natural(self.x), self.best.loss)
        residuals = experiment.expected_residuals(self._unplaced_predictions[index], noise.get("sigma"))
        return pattern_share(
            experiment.placed(residuals) * (1 - fields.outlier_probability), experiment.positions
        )

    def _named(self, run: Run) -> Values:
        return self.problem.layout.named(self.problem.layout.natural(run.x))


def _briefly(free: np.ndarray) -> Any:
    return bool(free.all()) if free.all() or not free.any() else free
