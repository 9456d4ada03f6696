"""Finding the experiments whose model gives the same when it is padded to a common size."""

from collections.abc import Sequence

import numpy as np

from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.problem.layout import Layout
from jaxpde.problem.padding import Padding, families, most_padded
from jaxpde.problem.term import Term
from jaxpde.runtime.model_programs import ModelPrograms

_PROBES = 4
_AGREEMENT = 1e-8  # of the prediction's largest value


def paddings_of(terms: Sequence[Term], layout: Layout) -> list[Padding | None]:
    """Each term's padding, if it has one that changes no prediction."""
    paddings: list[Padding | None] = [None] * len(terms)
    for members, padding in families(terms):
        shares = np.random.default_rng(0).uniform(0.1, 0.9, (_PROBES, layout.size))
        probes = layout.natural(layout.quantile(shares))
        if _is_harmless([terms[index] for index in members], padding, probes):
            for index in members:
                paddings[index] = padding
    return paddings


def _is_harmless(terms: list[Term], padding: Padding, probes: np.ndarray) -> bool:
    """Whether all terms take the same steps, and those with most padding predict the same with and without.

    The first rules out a model that branches on a size. The second rules out one that computes with a size,
    or that reads its inputs' padding.
    """
    try:
        padded = {id(term): ModelPrograms(term, padding=padding) for term in terms}
    except Exception:  # any error means that the model cannot run on padded inputs
        return False
    if len({tuple(_operations(term.trace()[0])) for term in terms}) > 1:
        return False
    for term in most_padded(terms, padding):
        models = ModelPrograms(term), padded[id(term)]
        exact, seen = (
            np.array([model.shaped(model.values(probe[None], TIGHT_TOLERANCE, light=True)) for probe in probes])
            for model in models
        )
        is_known = np.isfinite(exact)
        allowed = _AGREEMENT * np.abs(np.where(is_known, exact, 0)).reshape(len(probes), -1).max(axis=1)
        is_close = (allowed >= np.abs(seen - exact).T).T
        if not is_known.any() or not is_close[is_known].all():
            return False
    return True


def _operations(jaxpr: object) -> list[str]:
    return [equation.primitive.name for equation in jaxpr.eqns]  # type: ignore[attr-defined]
