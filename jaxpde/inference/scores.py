"""What each experiment says about the parameters near a fit: its curvature, and its gradient block by block."""

from typing import NamedTuple

import jax
import numpy as np

from jaxpde.errors import SolveError
from jaxpde.inference.cells import Cells, ValueScores, pool
from jaxpde.inference.input_noise import gradient_covariance
from jaxpde.inference.spectrum import Spectrum
from jaxpde.problem.expansion import Quadratic, Scores
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.neighbours import Blocks, find_blocks
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.problem.term import Term
from jaxpde.runtime.evaluator import compiled_terms, evaluator_of

# A symmetry of the model then shows in the curvature as 1e-14 or less.
_TOLERANCE = 1e-7


class BlockSums(NamedTuple):
    """For each block, the sum of its values' gradients, and the sum of their outer products."""

    gradients: np.ndarray
    products: np.ndarray
    lengths: tuple[int, ...]
    edge_factor: float


class ExperimentScores(NamedTuple):
    """An experiment's share, in the entries `place` of the search vector. `blocks` needs correlation.

    The rows of `cells` belong to the first entries of `place`, which are the model's. `from_inputs` is the
    covariance that any noise in the model's inputs gives the gradient.
    """

    place: np.ndarray
    quadratic: Quadratic
    blocks: BlockSums | None
    cells: Cells
    from_inputs: np.ndarray


def gather_scores(problem: Problem, x: np.ndarray) -> tuple[list[ExperimentScores], Quadratic]:
    """Each experiment's evidence at `x`, and that of the penalties and priors."""
    layout, found = problem.layout, []
    places = np.where(layout.is_free, np.cumsum(layout.is_free) - 1, -1)
    for index, compiled in enumerate(compiled_terms(problem)):
        term, slots = compiled.term, compiled.varied_slots
        try:
            expansion = compiled.expansion(layout.natural(x)[None], _TOLERANCE, for_search=False)
        except NO_SUCH_MODE as error:
            raise SolveError("JAX cannot differentiate the model.") from error
        quadratic, prediction, scores = jax.tree.map(
            lambda lanes: np.asarray(lanes)[0], (expansion.quadratic, expansion.prediction, expansion.scores)
        )
        del expansion  # its Jacobian
        kept = places[slots] >= 0
        own = _after_own_fit(scores, kept) if len(problem.terms) > 1 else scores
        blocks = _blocks_of(problem.experiments[index], term, own.slopes[:, 0])
        from_inputs = np.zeros(quadratic.curvature.shape)
        if problem.experiments[index].remeasure is not None:
            of_model = gradient_covariance(problem.experiments[index], compiled, layout.natural(x), scores)
            from_inputs[: len(of_model), : len(of_model)] = of_model
        found.append(
            ExperimentScores(
                places[slots][kept],
                Quadratic(quadratic.value, quadratic.gradient[kept], quadratic.curvature[np.ix_(kept, kept)]),
                blocks and _block_sums(term, blocks, own, kept),
                _cells_of(problem, index, scores, own, term.noise.link(prediction), kept),
                from_inputs[np.ix_(kept, kept)],
            )
        )
    regularisation = evaluator_of(problem, problem.full).regularisation(x[None])
    return found, Quadratic(*(part[0] for part in regularisation))


def _cells_of(
    problem: Problem, index: int, scores: Scores, own: Scores, levels: np.ndarray, is_free: np.ndarray
) -> Cells:
    chunks = problem.terms[index].observations.chunks
    counted = np.asarray(chunks.counted)
    position = np.asarray(chunks.position)[counted]
    rows = (scores.rows[:, each][counted] for each in np.flatnonzero(is_free[: scores.rows.shape[1]]))
    slopes, own_slopes = (each.slopes[:, 0][counted] for each in (scores, own))
    values = ValueScores(position, slopes, own_slopes, scores.bends[counted], levels[position], rows)
    return pool(problem.experiments[index], values, len(problem.experiments))


def _after_own_fit(scores: Scores, is_free: np.ndarray) -> Scores:
    """The scores as they would be, to first order, if the experiment were fitted alone.

    Where it differs from the others its residuals are smooth, and would pass for noise that neighbours share.
    """
    free = np.flatnonzero(is_free[: scores.rows.shape[1]])
    slopes, weights = np.array(scores.slopes), np.maximum(scores.bends, 0)
    gradient, curvature = np.zeros(free.size), np.zeros((free.size, free.size))
    for rows, slope, weight in zip(scores.rows, slopes[:, 0], weights, strict=True):
        rows = rows[free].astype(float)
        gradient += rows @ slope
        curvature += (rows * weight) @ rows.T
    if not np.isfinite(curvature).all():
        return scores
    step = -Spectrum.of(curvature).inverse @ gradient
    for rows, slope, weight in zip(scores.rows, slopes[:, 0], weights, strict=True):
        slope += weight * (step @ rows[free])
    return scores._replace(slopes=slopes)


def _blocks_of(experiment: Experiment, term: Term, slopes: np.ndarray) -> Blocks | None:
    chunks, field = term.observations.chunks, np.zeros(experiment.data.shape)
    # Without its weight, a slope is a residual in units of the noise.
    field.flat[chunks.position[chunks.counted]] = np.nan_to_num(slopes / chunks.weight)[chunks.counted]
    return find_blocks(experiment, field)


def _block_sums(term: Term, blocks: Blocks, scores: Scores, kept: np.ndarray) -> BlockSums:
    def gradients(members: np.ndarray) -> np.ndarray:
        chunk, value = np.divmod(members, scores.slopes.shape[-1])
        slopes, rows = (each[chunk, :, value].T.astype(float) for each in (scores.slopes, scores.rows))
        return np.concatenate([rows * slopes[0], slopes[1:]])[kept]

    chunks = term.observations.chunks
    counted = np.flatnonzero(chunks.counted)
    block = blocks.labels.ravel()[chunks.position.ravel()[counted]]
    order, counts = counted[np.argsort(block, kind="stable")], np.bincount(block)
    counts = counts[counts > 0]
    parts = map(gradients, np.split(order, np.cumsum(counts)[:-1]))
    sums, products = map(np.array, zip(*((part.sum(axis=1), part @ part.T) for part in parts), strict=True))
    # A bound or a penalty keeps the total off zero, and that is no noise.
    centred = sums - np.outer(counts / counts.sum(), sums.sum(axis=0))
    return BlockSums(centred, products, blocks.lengths, blocks.edge_factor)
