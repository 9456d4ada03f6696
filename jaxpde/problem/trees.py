"""Parameters that are pytrees, such as networks. A search sees one flat vector of their weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.setting import Setting
from jaxpde.text import listed

_ZERO_LEAF = 0.2  # the scale of a leaf of zeros, as a share of the smallest other leaf's


@dataclass(frozen=True)
class Structure:
    """All of a pytree but its weights, which are the entries of its floating-point arrays.

    `static` has each other leaf in its place, and `None` in that of an array of weights. `paths` name those
    arrays, as "layers.0.weight".
    """

    treedef: Any
    static: tuple[Any, ...]
    paths: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @staticmethod
    def of(tree: PyTree) -> "Structure":
        leaves, treedef = jax.tree.flatten(tree)
        arrays = _arrays_by_path(tree)
        if not any(array.size for array in arrays.values()):
            raise InputError(
                "the tree has no floating-point array to fit. Python's numbers count as fixed, so write "
                "jnp.array(1.0) for 1.0."
            )
        if eqx.is_array(tree):
            raise InputError("a single array is no tree. Write Parameter(start=Gaussian(array, sd)).")
        if len(arrays) != sum(map(eqx.is_inexact_array, leaves)):
            raise InputError("two of the tree's arrays have the same path. Take the dots out of its keys.")
        static = tuple(None if eqx.is_inexact_array(leaf) else _hashable(leaf) for leaf in leaves)
        return Structure(treedef, static, tuple(arrays), tuple(array.shape for array in arrays.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        """As a tree, since the treedef of an Equinox module does not survive the way to a worker."""
        return Structure.of, (self.build(np.zeros(sum(self.sizes))),)

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    def build(self, weights: AnyArray) -> PyTree:
        """The tree with these `weights`."""
        arrays = iter(self.by_path(weights).values())
        return self.treedef.unflatten(next(arrays) if leaf is None else _thawed(leaf) for leaf in self.static)

    def by_path(self, weights: AnyArray) -> dict[str, AnyArray]:
        ends = np.cumsum(self.sizes).tolist()
        return {
            path: weights[end - size : end].reshape(shape)
            for path, shape, size, end in zip(self.paths, self.shapes, self.sizes, ends, strict=True)
        }

    def weights(self, given: Any) -> AnyArray:
        """Those of a tree like this one, or of its arrays by path. A number or a vector stays as it is."""
        if given is None or isinstance(given, int | float) or eqx.is_array(given):
            return given
        is_by_path = isinstance(given, Mapping) and given.keys() == set(self.paths)
        arrays = given if is_by_path else _arrays_by_path(given)
        if arrays.keys() != set(self.paths):
            raise InputError(
                f"the tree must have the arrays {listed(self.paths)}; got {listed(arrays) or 'none'}."
            )
        if not is_by_path and _function_names(jax.tree.leaves(given)) != _function_names(self.static):
            raise InputError(
                f"the tree has the functions {listed(_function_names(jax.tree.leaves(given)))}, but was "
                f"declared with {listed(_function_names(self.static))}. Only its weights can change."
            )
        module = jnp if any(isinstance(each, jax.core.Tracer) for each in arrays.values()) else np
        parts = [module.asarray(arrays[path], dtype=float) for path in self.paths]
        for path, shape, part in zip(self.paths, self.shapes, parts, strict=True):
            if part.shape != shape:
                raise InputError(f"{path} must have the shape {shape}; got {part.shape}.")
        return module.concatenate([part.ravel() for part in parts])

    def scales(self, weights: np.ndarray) -> np.ndarray:
        """For each weight, the root mean square of its array. A layer of zeros is meant to start small."""
        arrays = self.by_path(weights).values()
        scales = np.array([np.linalg.norm(array) / math.sqrt(max(array.size, 1)) for array in arrays])
        of_zeros = _ZERO_LEAF * min(scales[scales > 0], default=1.0)
        return np.repeat(np.where(scales > 0, scales, of_zeros), self.sizes)


# The parameters that are trees, by name.
Trees = tuple[tuple[str, Structure], ...]


class WithTrees(eqx.Module):
    """A function of `(p, setting)` that gets each tree built from its weights."""

    function: Callable[[dict[str, Any], Setting], Any]
    trees: Trees = eqx.field(static=True)

    def __call__(self, p: dict[str, Any], setting: Setting) -> Any:
        return self.function(p | {name: tree.build(p[name]) for name, tree in self.trees}, setting)


@dataclass(frozen=True)
class _Constant:
    """An array of integers or booleans, such as a mask on the weights, in a form that `jit` can compare."""

    content: bytes
    dtype: str
    shape: tuple[int, ...]


def _hashable(leaf: Any) -> Any:
    if not eqx.is_array(leaf):
        return leaf
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        raise InputError("the tree holds a random key, but a model must give the same result each time.")
    return _Constant(np.asarray(leaf).tobytes(), str(leaf.dtype), leaf.shape)


def _thawed(leaf: Any) -> Any:
    return np.frombuffer(leaf.content, leaf.dtype).reshape(leaf.shape) if isinstance(leaf, _Constant) else leaf


def _arrays_by_path(tree: PyTree) -> dict[str, AnyArray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
        if eqx.is_inexact_array(leaf)
    }


def _function_names(leaves: Any) -> list[str]:
    """By name, as a cell that is run again defines its functions anew."""
    return [getattr(leaf, "__name__", type(leaf).__name__) for leaf in leaves if callable(leaf)]
