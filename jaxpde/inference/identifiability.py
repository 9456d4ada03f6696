"""Naming the combinations of parameters that the data determine, and those that they leave open."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from jaxpde.inference.combinations import Identifiability
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.problem.problem import Problem

_ROUNDING = 1e-3
_MOST_BASES = 3000
_MOST_WEAK = 3
_WEAK = 0.5  # a standard error, in natural units: on the log scale, a 95% interval of a factor 2.7 either way


def identify(problem: Problem, x: np.ndarray, uncertainty: Uncertainty) -> Identifiability:
    from scipy.sparse.csgraph import connected_components

    layout, is_model = problem.layout, ~problem.is_noise
    labels, is_log = np.array(layout.free_labels(), object), layout.coordinates.is_log
    natural, spectrum = layout.natural(x)[layout.is_free], uncertainty.spectrum
    # The projector on the null space links the entries that can make up for each other.
    null = spectrum.null * spectrum.scale[:, None]
    projector = (null @ null.T)[np.ix_(is_model, is_model)]
    count, group_of = connected_components(np.abs(projector) > _ROUNDING**2)
    determined, undetermined = [], []
    for group in range(count):
        members = group_of == group
        entries = np.flatnonzero(is_model)[members]
        values, vectors = np.linalg.eigh(projector[np.ix_(members, members)])
        scale = spectrum.scale[entries, None]
        fixed, free = (vectors[:, values < 0.5] * scale).T, (vectors[:, values >= 0.5] / scale).T
        own = _named(fixed, free, labels[entries].tolist(), natural[entries], is_log[entries])
        determined += own[0]
        undetermined += own[1]
    return Identifiability(determined, undetermined, _weak(problem, uncertainty, labels, is_model))


def _named(
    fixed: np.ndarray, free: np.ndarray, labels: list[str], natural: np.ndarray, is_log: np.ndarray
) -> tuple[list[str], list[str]]:
    """Rows of `fixed` are gradients that the data determine, and rows of `free` are moves that they allow."""
    if not len(free):
        return labels, []
    if not len(fixed):
        return [], [f"any {label}" for label in labels]
    # Each form has the change of its own coordinates for a step on the search scale.
    forms = [(False, np.where(is_log, natural, 1))]
    if np.all(natural != 0):
        forms.insert(0, (True, np.where(is_log, 1, 1 / natural)))
    found = [(is_product, _sparsest(fixed / rate), _sparsest(free * rate)) for is_product, rate in forms]
    exact = [each for each in found if all(_fraction(entry) is not None for entry in each[1].flat)]
    is_product, gradients, moves = (exact or found)[0]
    combination = _product if is_product else _sum
    change = _scaled if is_product else _shifted
    changes = [
        ", ".join(change(label, size) for label, size in zip(labels, move, strict=True) if size)
        for move in moves
    ]
    near = "" if exact else ", while the change is small"
    return [combination(labels, row) for row in gradients], [each + near for each in changes]


def _sparsest(rows: np.ndarray) -> np.ndarray:
    """The basis of the rows' span with the fewest entries, then the fewest negative ones, then the earliest."""
    from scipy.linalg import qr

    count, size = rows.shape
    rows = np.linalg.qr(rows.T)[0].T
    surest = tuple(sorted(qr(rows, pivoting=True, mode="r")[1][:count]))
    bases = []
    for pivots in [*itertools.islice(itertools.combinations(range(size), count), _MOST_BASES // count), surest]:
        if pivots is surest or np.linalg.svd(rows[:, pivots], compute_uv=False)[-1] > _ROUNDING:
            basis = np.linalg.solve(rows[:, pivots], rows)
            bases.append(np.where(np.abs(basis) < _ROUNDING, 0, basis))
    return min(bases, key=lambda basis: (np.count_nonzero(basis), np.sum(basis < 0)))


def _weak(problem: Problem, uncertainty: Uncertainty, labels: np.ndarray, is_model: np.ndarray) -> list[str]:
    layout = problem.layout
    kept = is_model & np.array([uncertainty.determines(axis) for axis in np.eye(layout.size)])
    (lower, upper, unit), is_log = (each[kept] for each in layout.box), layout.coordinates.is_log[kept]
    # Between linear bounds, loose also means a good part of the range.
    unit = np.where(is_log | np.isinf(upper - lower), unit, np.maximum(unit, (upper - lower) / 3))
    variances, vectors = np.linalg.eigh(uncertainty.covariance()[np.ix_(kept, kept)] / np.outer(unit, unit))
    weak = []
    for vector in vectors.T[variances > _WEAK**2][::-1][:_MOST_WEAK]:
        main = np.sort(np.argsort(-np.abs(vector))[:4])
        main = main[np.abs(vector[main]) > 0.3 * np.abs(vector).max()]
        names, sizes = labels[kept][main].tolist(), np.round(vector[main] / vector[main[0]], 1)
        if is_log[main].all():
            weak.append(_product(names, sizes))
        else:
            others = (
                f"{'with' if size > 0 else 'against'} {name}" for name, size in zip(names, sizes, strict=True)
            )
            weak.append(" ".join([names[0], *itertools.islice(others, 1, None)]))
    return weak


def _product(labels: Sequence[str], powers: np.ndarray) -> str:
    above, below = (
        [_power(label, sign * power) for label, power in zip(labels, powers, strict=True) if sign * power > 0]
        for sign in (1, -1)
    )
    return "*".join(above or "1") + (
        "" if not below else f"/{below[0]}" if len(below) == 1 else f"/({'*'.join(below)})"
    )


def _sum(labels: Sequence[str], weights: np.ndarray) -> str:
    terms = "".join(
        _shifted("", weight, label) for label, weight in zip(labels, weights, strict=True) if weight
    )
    return terms.removeprefix(" + ").strip()


def _scaled(label: str, power: float) -> str:
    return f"{label}{'*' if power > 0 else '/'}{_power('t', abs(power))}"


def _shifted(label: str, size: float, by: str = "t") -> str:
    factor = _number(abs(size))
    return f"{label} {'+' if size > 0 else '-'} {'' if factor == '1' else f'{factor}*'}{by}"


def _power(label: str, power: float) -> str:
    text = _number(power)
    return label if text == "1" else f"{label}**({text})" if "/" in text else f"{label}**{text}"


def _number(value: float) -> str:
    return f"{value:.3g}" if (fraction := _fraction(value)) is None else str(fraction)


def _fraction(value: float) -> Fraction | None:
    fraction = Fraction(float(value)).limit_denominator(4)
    return fraction if math.isclose(fraction, value, abs_tol=1e-4) else None
