"""Why a fit's starts failed, and where."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.problem.assembly import label_of, surrogate_terms
from jaxpde.problem.nan_origins import Sighting, Watched
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.problem.term import Term
from jaxpde.text import listed, rounded

_MOST_POINTS, _MOST_CAUSES, _MOST_VALUES = 20, 3, 16
_SEARCH_TOLERANCE = 1e-5
_NARROW = "Mend the model there, or narrow the parameters' ranges or starts."


class _Cause(NamedTuple):
    """Starts with the same `kind` are counted together. `text` is about one of them."""

    kind: object
    text: str


def explain_failure(problem: Problem, points: Sequence[np.ndarray]) -> str:
    """Sentences on what is not finite at the search vectors `points`, with an example of each cause."""
    points = [np.asarray(x, float) for x in points[:_MOST_POINTS]]
    examination = _Examination(problem)
    by_kind: dict[object, list[tuple[np.ndarray, str]]] = {}
    for x in points:
        try:
            cause = next(examination.causes(x), None)
        except Exception as error:  # It runs other libraries' programs anew, and must not hide the failure.
            return (
                f"The objective or its gradient was not finite, as with {_values(problem, x)}. "
                f"The cause could not be traced ({type(error).__name__}). {_NARROW}"
            )
        if cause:
            by_kind.setdefault(cause.kind, []).append((x, cause.text))
    if not by_kind:
        return (
            "The objective and its gradient are finite where they stopped, as with "
            f"{_values(problem, points[0])}. "
            "So it is the curvature, or the next step, that is not. "
            "Narrow the parameters' ranges or starts, or try the local method lbfgs."
        )
    sentences = [
        f"In {len(own)} of {len(points)} examined, as with {_values(problem, own[0][0])}, {own[0][1]}"
        for own in sorted(by_kind.values(), key=len, reverse=True)[:_MOST_CAUSES]
    ]
    return " ".join([*sentences, _NARROW])


class _Examination:
    """The parts of an objective, in the order of computing. Each is compiled when it is reached."""

    def __init__(self, problem: Problem):
        self.problem = problem
        self._watched = cache(self._watch)
        self._surrogates = cache(partial(_surrogates, problem))

    def causes(self, x: np.ndarray) -> Iterator[_Cause]:
        problem = self.problem
        experiments, penalties = range(len(problem.terms)), range(len(problem.penalties))
        for is_slope in (False, True):
            for index in experiments:
                yield from self._in_prediction(index, x, _SEARCH_TOLERANCE, is_slope=is_slope)
            for index in penalties:
                yield from self._in_penalty(index, x, is_slope=is_slope)
            for index in experiments:
                yield from self._in_noise(index, x, is_slope=is_slope)
        for index in experiments:
            yield from self._in_prediction(index, x, TIGHT_TOLERANCE, is_slope=False)
        for index in experiments:
            yield from self._on_coarse_grid(index, x)

    def _on_coarse_grid(self, index: int, x: np.ndarray) -> Iterator[_Cause]:
        """A large problem is explored there first."""
        for term in self._surrogates(index)[:1]:
            for is_slope in (False, True):
                seen = self._watched(_coarse_prediction, index, is_slope=is_slope)(x)
                if not np.isfinite(seen.value).all():
                    text = (
                        f"the {'gradient' if is_slope else 'value'} fails for "
                        f"{label_of(self.problem.experiments[index], index)} on the coarse grid of "
                        f"{term.setting.cells.shape} cells that a fit explores on, where inputs are averaged."
                    )
                    yield _Cause(("coarse", index, is_slope), " ".join([text, *_places(seen, is_slope)]))

    def _in_prediction(
        self, index: int, x: np.ndarray, tolerance: float, *, is_slope: bool
    ) -> Iterator[_Cause]:
        experiment = self.problem.experiments[index]
        seen = self._watched(_prediction, index, tolerance, is_slope=is_slope)(x)
        used = experiment.used if seen.value.shape == experiment.used.shape else True
        if not (is_spoilt := ~np.isfinite(seen.value) & used).any():
            return
        subject = f"the prediction of {label_of(experiment, index)}"
        if is_slope:
            text = f"the gradient fails: {subject} is finite, but its derivative is not."
        else:
            text = (
                f"the value fails: {subject} is not finite at {is_spoilt.sum():,} of {experiment.used.sum():,} "
                f"values, first at the index {np.argwhere(is_spoilt)[0].tolist()}."
            )
        places = _places(seen, is_slope)
        gaps = [name for name, array in experiment.setting.inputs.items() if not np.isfinite(array).all()]
        if gaps and not seen.origin:
            places.append(f"Its input {listed(gaps)} has values that are not finite.")
        reasons = [(failure.reason, line) for failure, line in seen.failures[:1]]
        yield _Cause((subject, is_slope, seen.origin, *reasons), " ".join([text, *places]))

    def _in_penalty(self, index: int, x: np.ndarray, *, is_slope: bool) -> Iterator[_Cause]:
        seen, penalty = self._watched(_penalty, index, is_slope=is_slope)(x), self.problem.penalties[index]
        if np.isfinite(seen.value).all():
            return
        subject = f"penalty {index + 1} ({getattr(penalty, '__name__', type(penalty).__name__)})"
        text = f"the value fails: {subject} is {seen.value}."
        if is_slope:
            text = f"the gradient fails: {subject} is finite, but its derivative is not."
        yield _Cause((subject, is_slope), " ".join([text, *_places(seen, is_slope)]))

    def _in_noise(self, index: int, x: np.ndarray, *, is_slope: bool) -> Iterator[_Cause]:
        experiment = self.problem.experiments[index]
        seen = self._watched(_loss, index, is_slope=is_slope)(x)
        if np.isfinite(seen.value).all():
            return
        predicted = self._watched(_prediction, index, _SEARCH_TOLERANCE, is_slope=False)(x).value[
            experiment.used
        ]
        subject = f"under the noise model {experiment.noise.name}"
        text = (
            f"the {'gradient' if is_slope else 'value'} fails: the prediction of "
            f"{label_of(experiment, index)} is finite, from {predicted.min():.3g} to {predicted.max():.3g}, "
            f"but {'the derivative of its' if is_slope else 'its'} likelihood {subject} is not."
        )
        places = _places(seen, is_slope)
        if experiment.noise.log and predicted.min() <= 0:
            places.append("That noise needs a positive prediction: add a background, or use additive noise.")
        yield _Cause((subject, index, is_slope), " ".join([text, *places]))

    def _watch(self, part: Callable[..., Any], *arguments: Any, is_slope: bool) -> Watched:
        function, x = partial(part, self.problem, *arguments), np.zeros(self.problem.n_parameters)
        if not is_slope:
            return Watched(function, x)
        try:
            return Watched(lambda x: jax.jvp(function, (x,), (np.ones(x.shape),))[1], x)
        except NO_SUCH_MODE:
            return Watched(jax.grad(lambda x: function(x).sum()), x)


def _prediction(problem: Problem, index: int, tolerance: float, x: Any) -> Any:
    return problem.predict_term(problem.terms[index], x, tolerance)


def _surrogates(problem: Problem, index: int) -> list[Term]:
    return surrogate_terms(problem.experiments[index], problem.terms[index])


def _coarse_prediction(problem: Problem, index: int, x: Any) -> Any:
    """At the values that are used."""
    term = _surrogates(problem, index)[0]
    return term.observations.chunks.select(problem.predict_term(term, x, _SEARCH_TOLERANCE).ravel())


def _penalty(problem: Problem, index: int, x: Any) -> Any:
    return jnp.asarray(problem.penalties[index](problem.unpack(x)), float)


def _loss(problem: Problem, index: int, x: Any) -> Any:
    return problem.terms[index].value(problem.layout.coordinates.natural(x), jnp.asarray(_SEARCH_TOLERANCE))


def _places(seen: Sighting, is_slope: bool) -> list[str]:
    """Which solve gave up, and which of the user's lines spoilt finite numbers."""
    sentences = []
    for failure, line in seen.failures[:1]:
        where = f", called at {line}," if line else ""
        when = f" at t = {rounded(failure.time, 4)}" if np.isfinite(failure.time) else ""
        sentences.append(f"{failure.solver}{where} gave up{when}: {failure.reason.rstrip('.')}.")
    if line := seen.origin or seen.handed_on:
        sentences.append(f"A NaN or an infinity arises at {line}.")
        if is_slope:
            sentences.append(
                "A root or a power has no finite slope at 0, so add a small number under it. A branch that "
                "jnp.where drops must be finite too."
            )
    return sentences


def _values(problem: Problem, x: np.ndarray) -> str:
    """The free parameters. An array or a tree is given by its range."""
    layout, natural, parts = problem.layout, problem.layout.natural(x), []
    for block in layout.blocks:
        label, entries = layout.label_of(block), natural[block.slots]
        if not block.parameter.free.any():
            continue
        if entries.size == 1:
            parts.append(f"{label} = {entries.item():.4g}")
        else:
            parts.append(f"{label} in [{entries.min():.3g}, {entries.max():.3g}]")
    return ", ".join(parts[:_MOST_VALUES]) + (
        f" and {len(parts) - _MOST_VALUES} more" if parts[_MOST_VALUES:] else ""
    )
