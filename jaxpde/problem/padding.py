"""Padding small experiments that differ only in their sizes, so that they share a compiled model.

Inputs grow by repeating their last entries, and grids by cells that solvers leave out. Not every model allows
that, so whoever uses a padding first checks it against the model as it is.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxpde.numerics.setting import Setting
from jaxpde.problem.assembly import OnPixels
from jaxpde.problem.term import Term

Shape = tuple[int, ...]

_FEWEST_SHAPES = 3  # the padded model and its check are two programs already
_LARGEST = 2**14  # numbers: beyond that, padding costs more time than compiling
_FREE_PADDING, _MOST_GROWTH = 1024, 4  # a model may grow to so many numbers, or by this factor


class Sizes(NamedTuple):
    """The shapes of a model's grid, or () if it has none, and of its inputs in the order of their names."""

    grid: Shape
    inputs: tuple[Shape, ...]

    @staticmethod
    def of(term: Term) -> "Sizes":
        grid, inputs = term.setting.grid, term.setting.inputs
        return Sizes(grid.shape if grid else (), tuple(inputs[name].shape for name in sorted(inputs)))

    def flat(self) -> np.ndarray:
        return np.array(jax.tree.leaves(self), int)

    def like(self, flat: np.ndarray) -> "Sizes":
        return jax.tree.unflatten(jax.tree.structure(self), flat.tolist())


class Padding(NamedTuple):
    """What a term's model is padded to: its `sizes`, and the `length` of its flat prediction."""

    sizes: Sizes
    length: int

    def refined(self, term: Term, moved: Term) -> "Padding | None":
        """The padding of `term`, for the same term `moved` to another grid, if that only splits its cells."""
        factors, rests = np.divmod(Sizes.of(moved).flat(), np.maximum(Sizes.of(term).flat(), 1))
        return None if rests.any() else self._replace(sizes=self.sizes.like(self.sizes.flat() * factors))


def families(terms: Sequence[Term]) -> list[tuple[list[int], Padding]]:
    """The indices of terms that could share a model's program, and the padding that would let them."""
    kinds: dict[Any, list[list[int]]] = {}
    for index in sorted(range(len(terms)), key=lambda index: -terms[index].footprint):
        term = terms[index]
        if term.footprint > _LARGEST or term.suits_float32:
            continue
        groups = kinds.setdefault(_kind(term), [])
        if not groups or terms[groups[-1][0]].footprint > max(_FREE_PADDING, _MOST_GROWTH * term.footprint):
            groups.append([])
        groups[-1].append(index)
    found = []
    for group in (group for groups in kinds.values() for group in groups):
        sizes = [Sizes.of(terms[index]) for index in group]
        if len(set(sizes)) >= _FEWEST_SHAPES:
            largest = sizes[0].like(np.max([own.flat() for own in sizes], axis=0))
            length = max(terms[index].observations.padded_size for index in group)
            found.append((sorted(group), Padding(largest, length)))
    return found


def most_padded(terms: Sequence[Term], padding: Padding) -> list[Term]:
    """For each axis that is padded at all, a term that is the shortest along it."""
    sizes = np.array([Sizes.of(term).flat() for term in terms])
    chosen: list[int] = []
    for lengths in sizes.T[sizes.min(axis=0) < padding.sizes.flat()]:
        if lengths.min() not in lengths[chosen]:
            chosen.append(int(lengths.argmin()))
    return [terms[index] for index in chosen]


def padded(term: Term, padding: Padding) -> tuple[Term, np.ndarray]:
    """The term with its model padded, and where each of its values lies in that model's flat prediction."""
    setting, own, wanted = term.setting, Sizes.of(term), padding.sizes

    def scaled(pixels: Shape) -> Shape:
        return tuple(count * new // old for count, new, old in zip(pixels, wanted.grid, own.grid, strict=True))

    def on_padded_pixels(part: Any) -> Any:
        return dataclasses.replace(part, pixels=scaled(part.pixels)) if _is_on_pixels(part) else part

    inputs = {
        name: _extended(setting.inputs[name], shape)
        for name, shape in zip(sorted(setting.inputs), wanted.inputs, strict=True)
    }
    grid = setting.grid and setting.grid.padded(wanted.grid)
    larger = dataclasses.replace(
        term,
        predict=jax.tree.map(on_padded_pixels, term.predict, is_leaf=_is_on_pixels),
        setting=Setting(grid, inputs, dtype=setting.dtype, pixels=scaled(setting.pixels)),
    )
    shape, whole = term.trace()[1].shape, larger.trace()[1].shape
    places = np.arange(math.prod(whole), dtype=np.int32).reshape(whole)[tuple(map(slice, shape))]
    return larger, _extended(places.reshape(math.prod(shape)), (padding.length,))


def _extended(array: np.ndarray, shape: Shape) -> np.ndarray:
    if array.shape == shape:
        return array
    return np.pad(array, [(0, new - old) for old, new in zip(array.shape, shape, strict=True)], "edge")


def _is_on_pixels(part: Any) -> bool:
    return isinstance(part, OnPixels)


def _kind(term: Term) -> Any:
    """All that decides a model's program, apart from the sizes that can be padded."""
    setting, grid = term.setting, term.setting.grid

    def cells_per_pixel(pixels: Shape) -> Any:
        ratios = np.divide(setting.cells.shape, pixels)
        # Only then is a pixel's value the mean of its own cells alone.
        return tuple(ratios) if np.all(ratios % 1 == 0) else pixels

    def sizeless(part: Any) -> Any:
        return (part.predict, cells_per_pixel(part.pixels)) if _is_on_pixels(part) else part

    leaves, tree = jax.tree.flatten((jax.tree.map(sizeless, term.predict, is_leaf=_is_on_pixels), term.slots))
    return (
        tree,
        tuple((leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf for leaf in leaves),
        tuple((name, array.ndim, array.dtype) for name, array in sorted(setting.inputs.items())),
        grid and (grid.aspect, grid.symmetry, cells_per_pixel(setting.pixels)),
        term.passes,
    )
