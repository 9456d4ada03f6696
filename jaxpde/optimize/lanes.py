"""Compiling a function of one start, and running it over many: vmapped in batches, a batch to a thread."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_ACCELERATOR_WIDTH = 10


class Lanes:
    """Runs `function(*shared, lane)` for many lanes. `compile_seconds` adds up its tracing and compiling.

    `width` lanes are vmapped together. On a CPU the default is one: a batch waits for its slowest lane, and
    threads use the cores better. The width can change a result's last bits; the number of threads cannot.
    """

    def __init__(self, width: int | None = None):
        self.on_cpu = jax.default_backend() == "cpu"
        self.width = width or (1 if self.on_cpu else _ACCELERATOR_WIDTH)
        self.compile_seconds = 0.0
        self.cancelled = threading.Event()

    def compile(self, function: Callable[..., PyTree], shared: PyTree, lane: PyTree) -> Callable[..., list[PyTree]]:
        """A function from a batch of lanes like `lane` to their results. `shared` is sent to the device once."""
        began = time.perf_counter()
        arrays, static = eqx.partition(shared, eqx.is_array)
        leaves, tree = jax.tree.flatten(arrays)
        static_leaves, static_tree = jax.tree.flatten(static)
        structure = tree, tuple(static_leaves), static_tree
        lowered = _batched.lower(function, structure, leaves, self._stack([lane]))
        program = lowered.compile({"xla_cpu_prefer_vector_width": 512} if self.on_cpu and not os.environ.get('NOVW') else None)
        self.compile_seconds += time.perf_counter() - began
        leaves = jax.device_put(leaves)

        def run(batch: Sequence[PyTree]) -> list[PyTree]:
            results = jax.device_get(program(leaves, self._stack(batch)))
            return [jax.tree.map(lambda leaf, place=place: leaf[place], results) for place in range(len(batch))]

        return run

    def map(self, work: Callable[[Sequence[Item]], list[Outcome]], items: Sequence[Item]) -> list[Outcome]:
        """`work` on each batch of items, with the outcomes in order. Long work should watch `cancelled`."""
        batches = [items[first : first + self.width] for first in range(0, len(items), self.width)]
        with ThreadPoolExecutor(_cores() if self.on_cpu else 1) as pool:
            try:
                return [outcome for outcomes in pool.map(work, batches) for outcome in outcomes]
            except BaseException:
                self.cancelled.set()
                raise

    def _stack(self, batch: Sequence[PyTree]) -> PyTree:
        padded = [*batch, *[batch[-1]] * (self.width - len(batch))]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *padded)


@partial(jax.jit, static_argnums=(0, 1))
def _batched(function: Callable[..., PyTree], structure: Any, leaves: list[Any], lanes: PyTree) -> PyTree:
    tree, static_leaves, static_tree = structure
    for_lane = partial(function, *eqx.combine(tree.unflatten(leaves), static_tree.unflatten(static_leaves)))
    if len(jax.tree.leaves(lanes)[0]) > 1:
        return jax.vmap(for_lane)(lanes)
    # Even one lane of vmap turns slices into gathers and branches into selects.
    return jax.tree.map(lambda leaf: leaf[None], for_lane(jax.tree.map(lambda leaf: leaf[0], lanes)))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
