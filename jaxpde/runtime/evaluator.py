"""An objective, evaluated from the host at batches of points through each experiment's programs."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.assembly import alike
from jaxpde.problem.expansion import Quadratic
from jaxpde.problem.objective import Objective
from jaxpde.problem.padding import Padding
from jaxpde.problem.problem import Problem
from jaxpde.runtime.compiled_term import CompiledTerm
from jaxpde.runtime.programs import Batching, Job, Program, digest
from jaxpde.runtime.shared_shapes import paddings_of

# For each term, and each of its passes.
Jacobians = list[list[AnyArray]]


class Evaluator:
    """Methods take search vectors as rows, at most `capacity` of them.

    `width` points are vmapped. At a width of 1 they are solved in turn, as suits a CPU, and a point's result
    is the same in any batch. If it `is_large`, `parts` takes far less time than `shares`.
    """

    def __init__(
        self, objective: Objective, paddings: Sequence[Padding | None], width: int, only_searched: bool
    ):
        self.objective, self._arguments = objective, (objective, paddings, width, only_searched)
        coordinates = objective.coordinates
        self._size = len(coordinates.free)
        is_log = coordinates.log_entries()
        self.terms = [
            CompiledTerm(term, is_log, width, padding, only_searched=only_searched)
            for term, padding in zip(objective.terms(), paddings, strict=True)
        ]
        self.capacity = min(term.batching.width for term in self.terms)
        # Fixed entries point past the end of the search vector, where their derivatives are dropped.
        place = np.full(coordinates.fixed.size, self._size)
        place[coordinates.free] = np.arange(self._size)
        self.places = [place[term.varied_slots] for term in self.terms]
        self._batching = Batching(self.capacity, width == 1 and self.capacity > 1)
        self.is_large = not only_searched and not any(term.is_small for term in self.terms)
        self._keeps_jacobians = objective.has_costly_jacobian
        self._is_regularised = bool(objective.penalties or objective.priors.place.size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, self._arguments

    def search_programs(self) -> Iterator[Program]:
        """Those of `shares` and `total`. Each is traced as it is asked for."""
        yield from (program for term in self.terms for program in term.search_programs())
        if self._is_regularised:
            yield self._expanding_penalties

    def scoring_programs(self) -> Iterator[Program]:
        """Those of `parts`."""
        yield from (program for term in self.terms for program in term.scoring_programs())
        if self._is_regularised:
            yield self._scoring_penalties

    @cached_property
    def identity(self) -> str:
        """A hash of what a search computes, which is the same in any process."""
        coordinates, slots = self.objective.coordinates, [each.term.slots for each in self.terms]
        return digest(([program.identity for program in self.search_programs()], coordinates, slots))

    def natural(self, points: np.ndarray) -> np.ndarray:
        coordinates = self.objective.coordinates
        natural = np.repeat(coordinates.fixed[None], len(points), axis=0)
        with np.errstate(over="ignore"):
            natural[:, coordinates.free] = np.where(coordinates.is_log, np.exp(points), points)
        return natural

    def parts(
        self, points: np.ndarray, tolerance: float, *, often: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The data's loss, and the sum of penalties and priors. `often` is as in `CompiledTerm.measure`."""
        natural, losses = self.natural(points), np.zeros(len(points))
        with np.errstate(invalid="ignore"):
            for term in self.terms:
                losses += term.measure(natural, tolerance, often=often)[0]
        if not self._is_regularised:
            return losses, np.zeros(len(points))
        return losses, self._scoring_penalties.run([points])[0][0][: len(points)]

    def shares(self, points: np.ndarray, tolerance: float) -> tuple[list[Quadratic], Jacobians]:
        """Each term's Gauss–Newton model, in the entries `places` of the search vector.

        If the objective `has_costly_jacobian`, the Jacobians come too.
        """
        natural, shares, kept = self.natural(points), [], []
        for term in self.terms:
            share, _, jacobian, _ = term.expansion(natural, tolerance)
            shares.append(share)
            if self._keeps_jacobians:
                kept.append(jacobian)
        return shares, kept

    def total(self, points: np.ndarray, shares: list[Quadratic]) -> Quadratic:
        """The sum of the terms' `shares` at `points`, and of the exact model of penalties and priors."""
        value, gradient = self._summed(shares)
        curvature = np.zeros((len(points), self._size + 1, self._size + 1))
        for share, place in zip(shares, self.places, strict=True):
            curvature[:, place[:, None], place] += share.curvature
        data = Quadratic(value, gradient, curvature[:, :-1, :-1])
        return Quadratic(*map(np.add, data, self.regularisation(points))) if self._is_regularised else data

    def revisit(
        self, points: np.ndarray, tolerance: float, jacobians: Jacobians
    ) -> tuple[np.ndarray, np.ndarray]:
        """The exact value, and the gradient that the `jacobians` of points nearby imply. It takes one solve."""
        natural, pairs = self.natural(points), zip(self.terms, jacobians, strict=True)
        value, gradient = self._summed(
            [term.expansion(natural, tolerance, own).quadratic for term, own in pairs]
        )
        if not self._is_regularised:
            return value, gradient
        own = self._sloping_penalties.run([points])[0][0][: len(points)]
        return value + own[:, 0], gradient + own[:, 1:]

    def _summed(self, shares: list[Quadratic]) -> tuple[np.ndarray, np.ndarray]:
        gradient = np.zeros((len(shares[0].value), self._size + 1))
        # Of an entry that is named twice the last counts: a model may be handed the noise's, but not read them.
        for share, place in zip(shares, self.places, strict=True):
            gradient[:, place] += share.gradient
        return reduce(np.add, (share.value for share in shares)), gradient[:, :-1]

    def regularisation(self, points: np.ndarray) -> Quadratic:
        """The share of penalties and priors in `total`."""
        if not self._is_regularised:
            return Quadratic.zero(self._size, len(points))
        return Quadratic(*(part[: len(points)] for part in self._expanding_penalties.run([points])[0]))

    @cached_property
    def _expanding_penalties(self) -> Program:
        return self._of_penalties(Objective.regularisation_quadratic)

    @cached_property
    def _sloping_penalties(self) -> Program:
        return self._of_penalties(_regularisation_and_gradient)

    @cached_property
    def _scoring_penalties(self) -> Program:
        return self._of_penalties(_regularisation)

    def _of_penalties(self, function: Callable[[Objective, Array], Any]) -> Program:
        without_data = dataclasses.replace(self.objective, stacks=())
        return Program(Job(function, without_data, np.zeros(self._size)), self._batching)


_evaluators: WeakKeyDictionary[Problem, dict[tuple[int, int], Evaluator]] = WeakKeyDictionary()


def evaluator_of(problem: Problem, level: Objective, width: int = 1) -> Evaluator:
    """That of a problem's `full` objective or one of its surrogates. It is kept for as long as the problem."""
    own, key = _evaluators.setdefault(problem, {}), (id(level), width)
    if key not in own:
        own[key] = Evaluator(
            level, paddings_of(level.terms(), problem.layout), width, level is not problem.full
        )
    return own[key]


def compiled_terms(problem: Problem) -> list[CompiledTerm]:
    """Those of the full objective, in the order of the experiments."""
    terms = evaluator_of(problem, problem.full).terms
    return [terms[place] for place in np.argsort(np.concatenate(alike(problem.terms)))]


def _regularisation(objective: Objective, x: Array) -> Array:
    return objective.regularisation(objective.coordinates.natural(x))


def _regularisation_and_gradient(objective: Objective, x: Array) -> Array:
    return jnp.append(*jax.value_and_grad(_regularisation, 1)(objective, x))
