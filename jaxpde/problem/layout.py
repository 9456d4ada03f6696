"""Where each named parameter lies in the flat vector that optimisers see."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpde.errors import InputError, located, unknown
from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.limits import check_parameters
from jaxpde.problem.parameter import TREE_USAGE, Parameter
from jaxpde.problem.trees import Structure, Trees

# Name to array or tree. A local parameter has a list, with an entry for each experiment that declares it.
Values = dict[str, Any]

_NEAR_BOUND = 1e-6  # in natural units


class Coordinates(eqx.Module):
    """The map from the search vector x to the natural values of all entries, fixed ones too.

    `trees` has the name of each parameter that is a tree, its place in the list if it is local, and its form.
    """

    fixed: np.ndarray
    free: np.ndarray
    is_log: np.ndarray
    slots: Values
    trees: tuple[tuple[str, int | None, Structure], ...] = eqx.field(static=True, default=())

    def natural(self, x: Float[Array, " free"]) -> Float[Array, " entries"]:
        entries = jnp.where(self.is_log, jnp.exp(jnp.where(self.is_log, x, 0)), x)
        return jnp.asarray(self.fixed).at[self.free].set(entries)

    def search(self, natural: Float[Array, " entries"]) -> Float[Array, " free"]:
        entries = natural[self.free]
        return jnp.where(self.is_log, jnp.log(jnp.where(self.is_log, entries, 1)), entries)

    def log_entries(self) -> np.ndarray:
        """Whether each entry, fixed ones too, is searched on the log scale."""
        is_log = np.zeros(self.fixed.size, bool)
        is_log[self.free] = self.is_log
        return is_log

    def named(self, natural: AnyArray) -> Values:
        values = jax.tree.map(lambda slots: natural[slots], self.slots)
        for name, index, structure in self.trees:
            if index is None:
                values[name] = structure.build(values[name])
            else:
                values[name][index] = structure.build(values[name][index])
        return values


class Box(NamedTuple):
    """The bounds and the natural unit of each entry of the search vector."""

    lower: AnyArray
    upper: AnyArray
    unit: AnyArray

    def touched(self, x: np.ndarray) -> np.ndarray:
        """For each entry, −1 if it lies at its lower bound, 1 at its upper one, and else 0."""
        margin = _NEAR_BOUND * self.unit
        return np.select([x - self.lower <= margin, self.upper - x <= margin], [-1, 1], 0)


class Block(NamedTuple):
    """One `Parameter` in a layout. `owner` is the index of its experiment, or `None` if it is shared."""

    name: str
    owner: int | None
    parameter: Parameter
    slots: np.ndarray


class Layout:
    """The shared parameters of a problem, followed by those local to each experiment."""

    def __init__(self, shared: Mapping[str, Parameter], local: Sequence[Mapping[str, Parameter]]):
        self.blocks: list[Block] = []
        slots: Values = {}
        size = 0
        for owner, parameters in [(None, shared), *enumerate(local)]:
            for name, parameter in parameters.items():
                if not isinstance(parameter, Parameter):
                    is_tree = not jax.tree_util.all_leaves([parameter]) and not isinstance(parameter, Sequence)
                    usage = TREE_USAGE if is_tree else f"To fix it, write Parameter(value={parameter!r})."
                    raise InputError(f"{name} must be a Parameter. {usage}")
                if owner is not None and name in shared:
                    raise InputError(
                        f"{name} is both shared and local to an experiment. Declare it in one place."
                    )
                own = size + np.arange(parameter.value.size).reshape(parameter.shape)
                self.blocks.append(Block(name, owner, parameter, np.asarray(own)))
                slots[name] = np.asarray(own) if owner is None else [*slots.get(name, []), np.asarray(own)]
                size += own.size
        check_parameters(size)
        self.names = list(slots)
        fixed = self._join(parameter.value for parameter in self.parameters)
        is_log = self._join(np.full(p.free.sum(), p.scale == "log") for p in self.parameters).astype(bool)
        self.is_free = np.isnan(fixed)
        trees = tuple(
            (block.name, self.index_of(block), structure)
            for block in self.blocks
            if (structure := block.parameter.structure)
        )
        self.coordinates = Coordinates(np.nan_to_num(fixed), np.flatnonzero(self.is_free), is_log, slots, trees)
        self.box = Box(
            self._join(parameter.to_search_scale(parameter.lower) for parameter in self.parameters),
            self._join(parameter.to_search_scale(parameter.upper) for parameter in self.parameters),
            self._join(parameter.units() for parameter in self.parameters),
        )

    @property
    def parameters(self) -> list[Parameter]:
        return [block.parameter for block in self.blocks]

    @property
    def size(self) -> int:
        """The number of free entries."""
        return len(self.coordinates.free)

    @property
    def is_weight(self) -> np.ndarray:
        """Whether each entry of the search vector belongs to a tree."""
        return self._join(np.full(p.free.sum(), p.structure is not None) for p in self.parameters).astype(bool)

    def trees_of(self, experiment: int) -> Trees:
        """The trees among the parameters that one experiment sees."""
        return tuple(
            (block.name, structure)
            for block in self.blocks
            if block.owner in (None, experiment) and (structure := block.parameter.structure)
        )

    def slots_of(self, experiment: int) -> dict[str, np.ndarray]:
        """The slots of the parameters that one experiment sees."""
        return {block.name: block.slots for block in self.blocks if block.owner in (None, experiment)}

    def labels(self, *, whole_trees: bool = False) -> list[str]:
        """A label such as `W[0, 1]` for each entry, fixed ones too. It indexes the named values.

        A tree's weights are numbered through, or with `whole_trees` all have the tree's own label.
        """
        return [
            stem + (str(list(index)) if index and not (whole_trees and block.parameter.structure) else "")
            for block, stem in zip(self.blocks, map(self.label_of, self.blocks), strict=True)
            for index in np.ndindex(block.slots.shape)
        ]

    def label_of(self, block: Block) -> str:
        return block.name if block.owner is None else f"{block.name}[{self.index_of(block)}]"

    def index_of(self, block: Block) -> int | None:
        """A local parameter's place in the list under its name."""
        owners = [other.owner for other in self.blocks if other.name == block.name]
        return None if block.owner is None else owners.index(block.owner)

    def free_labels(self, *, whole_trees: bool = False) -> list[str]:
        """The label of each entry of the search vector."""
        labels = self.labels(whole_trees=whole_trees)
        return [label for label, is_free in zip(labels, self.is_free, strict=True) if is_free]

    def quantile(self, probability: np.ndarray) -> np.ndarray:
        """The starts at the given probabilities, whose last axis runs over the search vector."""
        ends = np.cumsum([parameter.free.sum() for parameter in self.parameters])
        parts = np.split(probability, ends[:-1], axis=-1)
        return np.concatenate(
            [p.quantile(part) for p, part in zip(self.parameters, parts, strict=True)], axis=-1
        )

    def finite_box(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the search vector, for methods that need them finite."""
        lower, upper = zip(*(parameter.finite_box() for parameter in self.parameters), strict=True)
        return self._join(lower), self._join(upper)

    def natural(self, x: np.ndarray) -> np.ndarray:
        """`Coordinates.natural` on the host, along the last axis. An entry at its bound is exactly that."""
        lower = self._join(parameter.lower[parameter.free] for parameter in self.parameters)
        upper = self._join(parameter.upper[parameter.free] for parameter in self.parameters)
        natural = np.tile(self.coordinates.fixed, (*np.shape(x)[:-1], 1))
        natural[..., self.is_free] = np.select(
            [x == self.box.lower, x == self.box.upper],
            [lower, upper],
            np.exp(x, out=np.array(x, dtype=float), where=self.coordinates.is_log),
        )
        return natural

    def named(self, natural: AnyArray) -> Values:
        """The entries by name, in the order of declaration."""
        values = self.coordinates.named(natural)
        return {name: values[name] for name in self.names}

    def by_path(self, values: Mapping[str, Any]) -> Values:
        """Named values with each tree as its arrays by path, which is how a record keeps them."""
        stored = dict(values)
        for name in {name for name, _, _ in self.coordinates.trees} & stored.keys():
            blocks, shares = [block for block in self.blocks if block.name == name], []
            for block in blocks:
                entries, structure = self._entries(block, values[name]), block.parameter.structure
                shares.append(structure.by_path(entries) if structure else entries)
            stored[name] = shares[0] if blocks[0].owner is None else shares
        return stored

    def nearest(self, values: Mapping[str, Any], otherwise: np.ndarray | float) -> np.ndarray:
        """The search vector within the bounds that is nearest the values. `otherwise` fills in absent ones."""
        entries = self._join(self._by_block(dict.fromkeys(self.names, np.nan) | dict(values)))[self.is_free]
        x = np.log(np.maximum(entries, np.finfo(float).tiny), out=entries, where=self.coordinates.is_log)
        return np.clip(np.where(np.isnan(x), otherwise, x), self.box.lower, self.box.upper)

    def flatten(self, values: Mapping[str, Any]) -> Float[Array, " entries"]:
        """Named values as one vector. Fixed parameters may be left out."""
        entries = list(self._by_block(values))
        if absent := [
            block.name for block in self.blocks if block.name not in values and block.parameter.free.any()
        ]:
            raise InputError(
                f"there is no value for {', '.join(dict.fromkeys(absent))}. "
                "Fix each to one, or give a fit's parameters."
            )
        return _module_for(entries).concatenate([np.zeros(0), *(entry.ravel() for entry in entries)])

    def _by_block(self, values: Mapping[str, Any]) -> Iterator[Any]:
        for name in values:
            if name not in self.names:
                raise unknown("parameter", name, self.names)
        for block in self.blocks:
            yield self._entries(block, values[block.name]) if block.name in values else block.parameter.value

    def _entries(self, block: Block, value: Any) -> AnyArray:
        """A block's entries, from the `value` that was given for its name."""
        given = self.share_of(block, value)
        if structure := block.parameter.structure:
            with located(block.name):
                given = structure.weights(given)
        try:
            entry = _module_for(given).asarray(given, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{block.name} must be numbers of the shape {block.slots.shape}.") from error
        if entry.ndim and entry.shape != block.slots.shape and entry.size + block.slots.size:
            raise InputError(f"{block.name} must have the shape {block.slots.shape}; got {entry.shape}.")
        return entry if entry.ndim else entry + np.zeros(block.slots.shape)

    def share_of(self, block: Block, given: Any) -> Any:
        """A block's part of what was given for its name: one entry, if that is a list over experiments."""
        if block.owner is None or not (isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0):
            return given
        owners = [other.owner for other in self.blocks if other.name == block.name]
        if len(given) != len(owners):
            raise InputError(
                f"{block.name} needs a list with one entry for each of {len(owners)} experiments; "
                f"got {len(given)}."
            )
        return given[owners.index(block.owner)]

    @staticmethod
    def _join(parts: Any) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(np.ravel(part) for part in parts)])


def _module_for(values: Any) -> Any:
    """NumPy unless JAX arrays are involved, since each JAX operation outside `jit` compiles a program."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)) else np
