"""Parameters and experiments, joined into one objective."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from jaxpde.errors import InputError, located, unknown
from jaxpde.findings import Finding, note
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.problem.assembly import (
    assemble,
    check_penalties,
    check_prediction,
    full_term,
    label_of,
    surrogate_terms,
)
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.layout import Layout, Values
from jaxpde.problem.model import Model
from jaxpde.problem.objective import Objective, Penalty
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.parameter import Parameter
from jaxpde.problem.term import Term

Point = Mapping[str, Any] | Float[ArrayLike, " free"]

_MOST_FOR_JACOBIAN = 300  # parameters of one experiment, each of which costs a solve


class Problem:
    """What to fit, and to what.

    - `parameters`: shared by all experiments. Those of the noise models are added unless declared.
    - `experiments`: each with its data, its prediction and its noise.
    - `penalties`: functions of the named values that are added to the objective.
    - `model`: a `Model` with checks and plots of its own.
    - `files`: the files that it was read from, which no result may replace.
    - `notes`: what a reader of the result should know of how the problem was set up, as text or `Finding`s.
    - `units`, `description`: for tables and the report: each parameter's unit, and a sentence on the model.

    The objective is the negative log-likelihood, or the weighted sum of squares, plus penalties and priors.
    Methods that take a point accept named values, or the search vector: the free entries on their scales.
    Their `tolerance` is the solvers'.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        experiments: Sequence[Experiment],
        *,
        penalties: Sequence[Penalty] = (),
        model: Model | None = None,
        files: Sequence[Path] = (),
        notes: Sequence[str | Finding] = (),
        units: Mapping[str, str] = {},
        description: str = "",
    ):
        self.experiments = tuple(experiments)
        if not self.experiments:
            raise InputError("a problem needs at least one experiment.")
        self.declared = dict(parameters)
        self.parameters = self.declared | _noise_defaults(self.experiments, self.declared)
        if not isinstance(model, Model | None):
            raise InputError(f"model must be an instance of a subclass of jaxpde.Model; got {model!r}.")
        self.penalties, self.model, self.files = tuple(penalties), model or Model(), tuple(files)
        findings = (note("setup", each) if isinstance(each, str) else each for each in notes)
        self.findings = tuple(dict.fromkeys(findings))
        self.resolved: Mapping[str, Any] | None = None  # a problem file's options, with their defaults
        self.units, self.description = dict(units), description
        self.layout = Layout(self.parameters, [experiment.parameters for experiment in self.experiments])
        self.is_likelihood = self.experiments[0].noise.is_likelihood
        if any(experiment.noise.is_likelihood != self.is_likelihood for experiment in self.experiments):
            raise InputError(
                "a sum of squares cannot be added to a likelihood. Use Normal() in place of LeastSquares()."
            )
        if not self.is_likelihood and any(parameter.prior for parameter in self.layout.parameters):
            raise InputError(
                "a prior needs a likelihood. Use Normal() in place of LeastSquares(), or a penalty."
            )
        self.terms: list[Term] = []
        for index, experiment in enumerate(self.experiments):
            with located(label_of(experiment, index)):
                self.terms.append(
                    full_term(experiment, self.layout.slots_of(index), self.layout.trees_of(index))
                )
                check_prediction(experiment, self.terms[-1])
        check_penalties(self.penalties, self.layout)
        self.full = assemble(self.terms, self.layout, self.penalties)

    @cached_property
    def surrogates(self) -> list[Objective]:
        """Cheaper versions of `full` to explore on, from the coarsest up. Small problems have none."""
        ladders = [surrogate_terms(*pair) for pair in zip(self.experiments, self.terms, strict=True)]
        return [
            assemble(
                [
                    [*ladder, full][min(level, len(ladder))]
                    for ladder, full in zip(ladders, self.terms, strict=True)
                ],
                self.layout,
                self.penalties,
            )
            for level in range(max(map(len, ladders)))
        ]

    def coarsest(self, dtype: DTypeLike = np.float64) -> Objective:
        """The cheapest version of the objective, with models that solve in `dtype`."""
        objective = (*self.surrogates, self.full)[0]
        stacks = tuple(
            dataclasses.replace(stack, setting=stack.setting.astype(dtype)) for stack in objective.stacks
        )
        return dataclasses.replace(objective, stacks=stacks)

    @property
    def notes(self) -> tuple[str, ...]:
        """The texts of its `findings`."""
        return tuple(finding.text for finding in self.findings)

    @property
    def n_data(self) -> int:
        return sum(int(experiment.present.sum()) for experiment in self.experiments)

    @property
    def grids(self) -> list[tuple[int, ...] | None]:
        """The shape of each experiment's grid."""
        return [grid.shape if (grid := term.setting.grid) else None for term in self.terms]

    @property
    def n_parameters(self) -> int:
        return self.layout.size

    @property
    def n_estimated(self) -> int:
        """The parameters that an information criterion counts. Least squares adds σ."""
        return self.n_parameters + (not self.is_likelihood)

    @property
    def is_noise(self) -> np.ndarray:
        """Whether each entry of the search vector belongs to a noise model."""
        marked = np.zeros(self.layout.is_free.size, bool)
        marked[[int(term.slots[name]) for term in self.terms for name in term.noise_names]] = True
        return marked[self.layout.is_free]

    def parameters_seen(self) -> list[int]:
        """How many free entries each experiment depends on: the shared ones, and its own."""
        is_free = self.layout.is_free
        return [sum(int(is_free[slots].sum()) for slots in term.slots.values()) for term in self.terms]

    @property
    def affords_jacobian(self) -> bool:
        return max(self.parameters_seen()) <= _MOST_FOR_JACOBIAN

    def objective(self, point: Point, *, tolerance: ArrayLike = TIGHT_TOLERANCE) -> Float[Array, ""]:
        """The objective. It is pure, and composes with `jit`, `vmap`, `grad`, `jacfwd` and `hessian`."""
        loss, regularisation = self.parts(point, tolerance=tolerance)
        return loss + regularisation

    def parts(self, point: Point, *, tolerance: ArrayLike = TIGHT_TOLERANCE) -> tuple[Array, Array]:
        """The objective in two parts: the data's loss, and the sum of penalties and priors."""
        return _parts(self.full, self._natural(point), _as_float(tolerance))

    def predict(self, point: Point, *, tolerance: ArrayLike = TIGHT_TOLERANCE) -> list[Array]:
        """The noise-free prediction for each experiment. Named values may leave out the noise's."""
        return [self.predict_term(term, point, tolerance) for term in self.terms]

    def predict_term(self, term: Term, point: Point, tolerance: ArrayLike) -> Array:
        return _prediction(term, self.natural_for_prediction(point), _as_float(tolerance))

    def natural_for_prediction(self, point: Point) -> Any:
        """The natural values of all entries. Named values may leave out the noise's."""
        if isinstance(point, Mapping):
            point = {name: np.nan for each in self.terms for name in each.noise_names} | dict(point)
        return self._natural(point)

    def outlier_probability(self, index: int, point: Point, prediction: ArrayLike) -> np.ndarray:
        """That of each of an experiment's values: 0 without a mixture, and NaN where it is not used."""
        if not isinstance((term := self.terms[index]).noise, OutlierMixture):
            return np.where(self.experiments[index].used, 0.0, np.nan)
        return np.asarray(_outlier_probability(term, self._natural(point), prediction))

    def noise_values(self, index: int, natural: np.ndarray, loss: float) -> dict[str, Any]:
        """An experiment's noise parameters. For least squares that is the σ which the data's `loss` implies."""
        if not self.is_likelihood:
            return {"sigma": math.sqrt(loss / self.full.count)}
        return {name: natural[self.terms[index].slots[name]] for name in self.terms[index].noise_names}

    def pack(self, values: Mapping[str, Any]) -> Float[Array, " free"]:
        """Named values as a search vector."""
        return self.layout.coordinates.search(self.layout.flatten(values))

    def unpack(self, x: Float[ArrayLike, " free"]) -> Values:
        """A search vector as named values, fixed ones too."""
        return self.layout.named(self._natural(x))

    def deviances(self, losses: np.ndarray) -> np.ndarray:
        """−2 log-likelihood of each experiment, for their `losses`. Least squares estimates one σ for all."""
        if self.is_likelihood:
            return 2 * losses
        counts, constants = np.array(
            [(term.observations.count, term.observations.constant) for term in self.terms]
        ).T
        variance = max(losses.sum() / counts.sum(), np.finfo(float).tiny)
        return counts * math.log(2 * math.pi * variance) + losses / variance + 2 * constants

    def deviance(self, loss: float) -> float:
        """That of all the data. It does not depend on how their `loss` is shared among the experiments."""
        return float(self.deviances(np.full(len(self.terms), loss / len(self.terms))).sum())

    def with_parameters(self, **changes: Mapping[str, Any]) -> "Problem":
        """A copy with some arguments of some parameters changed: `with_parameters(kappa={"value": 3})`.

        For a local parameter, a setting is one number for all experiments or a list with an entry for each.
        """
        shared, experiments = dict(self.declared), [experiment.copy() for experiment in self.experiments]
        for name, settings in changes.items():
            if name not in self.layout.names:
                raise unknown("parameter", name, self.layout.names)
            for block in (block for block in self.layout.blocks if block.name == name):
                own = {
                    key: given if key == "start" else self.layout.share_of(block, given)
                    for key, given in settings.items()
                }
                with located(name):
                    parameter = block.parameter.replace(**own)
                (shared if block.owner is None else experiments[block.owner].parameters)[name] = parameter
        return self.replace(parameters=shared, experiments=experiments)

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some of the constructor's arguments changed."""
        names = "experiments", "penalties", "model", "files", "units", "description"
        kept: dict[str, Any] = {name: getattr(self, name) for name in names} | {"notes": self.findings}
        changed = Problem(changes.pop("parameters", self.declared), **kept | changes)
        changed.resolved = self.resolved
        return changed

    def __repr__(self) -> str:
        return f"Problem({self.n_parameters} free parameters, {self.n_data} values)"

    def _nuisance_at_start(self) -> Values:
        """The model's nuisance parameters in the middle of their starts, for values that leave them out."""
        if not self.model.nuisance:
            return {}
        middle = self.layout.named(self.layout.natural(self.layout.quantile(np.full(self.n_parameters, 0.5))))
        return {name: middle[name] for name in self.model.nuisance & middle.keys()}

    def _natural(self, point: Point) -> Any:
        if isinstance(point, Mapping):
            return self.layout.flatten(self._nuisance_at_start() | dict(point))
        # On the host where possible, as each JAX operation outside `jit` compiles a program.
        is_plain = isinstance(point, np.ndarray)
        x: Any = point if is_plain else jnp.asarray(point, float)
        if x.shape != (self.n_parameters,):
            raise InputError(f"the search vector must have the shape ({self.n_parameters},); got {x.shape}.")
        return (self.layout if is_plain else self.layout.coordinates).natural(x)


def _as_float(number: ArrayLike) -> Any:
    return jnp.asarray(number, float) if isinstance(number, Array) else np.asarray(number, float)


@eqx.filter_jit
def _parts(objective: Objective, natural: Array, tolerance: Array) -> tuple[Array, Array]:
    return objective.parts(natural, tolerance)


@eqx.filter_jit
def _prediction(term: Term, natural: Array, tolerance: Array) -> Array:
    return term.prediction(term.parameters(natural), tolerance)


@eqx.filter_jit
def _outlier_probability(term: Term, natural: Array, prediction: Any) -> Array:
    return term.outlier_probability(term.parameters(natural), prediction)


def _noise_defaults(
    experiments: Sequence[Experiment], declared: Mapping[str, Parameter]
) -> dict[str, Parameter]:
    """The noise parameters that nobody declared, with ranges that suit the most varied data."""
    defaults: dict[str, Parameter] = {}
    scales: dict[str, bool] = {}
    for spread, experiment in sorted(((each.spread(), each) for each in experiments), key=lambda pair: pair[0]):
        for name, parameter in experiment.noise.parameters(spread).items():
            if name not in experiment.parameters:
                if scales.setdefault(name, experiment.noise.log) != experiment.noise.log:
                    raise InputError(
                        f"additive and multiplicative noise cannot share {name}. "
                        "Declare it in each experiment's parameters."
                    )
                if name not in declared:
                    defaults[name] = parameter
    return defaults
