"""Compiling a function of one start, and running it over many: vmapped in batches, a batch to a thread."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# From a batch of lanes to their results.
Program = Callable[[Sequence[PyTree]], list[PyTree]]

_ACCELERATOR_WIDTH = 10


class Job(NamedTuple):
    """`function(shared, lane)`, for lanes shaped like this one. `shared` goes to the device once."""

    function: Callable[[PyTree, PyTree], PyTree]
    shared: PyTree
    lane: PyTree


class Lanes:
    """Runs jobs for many lanes. `compile_seconds` adds up the time spent tracing and compiling them.

    `width` lanes are vmapped together. On a CPU the default is one: a batch waits for its slowest lane, and
    threads use the cores better. The width can change a result's last bits; the number of threads cannot.
    """

    def __init__(self, width: int | None = None):
        self.on_cpu = jax.default_backend() == "cpu"
        self.width = width or (1 if self.on_cpu else _ACCELERATOR_WIDTH)
        self.compile_seconds = 0.0
        self.cancelled = threading.Event()

    def compile(self, *jobs: Job) -> list[Program]:
        """A program for each job. One compiles while the next is traced."""
        began = time.perf_counter()
        options: Any = {"xla_cpu_prefer_vector_width": 512} if self.on_cpu else None
        pending = []
        with ThreadPoolExecutor(_cores()) as pool:
            for function, shared, lane in jobs:
                arrays, static = eqx.partition(shared, eqx.is_array)
                (leaves, tree), (static_leaves, static_tree) = (
                    jax.tree.flatten(arrays),
                    jax.tree.flatten(static),
                )
                lowered = _batched.lower(
                    function, (tree, tuple(static_leaves), static_tree), leaves, self._stack([lane])
                )
                pending.append((pool.submit(lowered.compile, options), leaves))
        self.compile_seconds += time.perf_counter() - began
        return [partial(self._run, compiled.result(), jax.device_put(leaves)) for compiled, leaves in pending]

    def map(self, work: Callable[[Sequence[Item]], list[Outcome]], items: Sequence[Item]) -> list[Outcome]:
        """`work` on each batch of items, with the outcomes in order. Long work should watch `cancelled`."""
        batches = [items[first : first + self.width] for first in range(0, len(items), self.width)]
        with ThreadPoolExecutor(_cores() if self.on_cpu else 1) as pool:
            try:
                return [outcome for outcomes in pool.map(work, batches) for outcome in outcomes]
            except BaseException:
                self.cancelled.set()
                raise

    def _run(self, compiled: Callable[..., PyTree], leaves: list[Any], batch: Sequence[PyTree]) -> list[PyTree]:
        tree: Any
        results, tree = jax.tree.flatten(jax.device_get(compiled(leaves, self._stack(batch))))
        return [tree.unflatten(leaf[place] for leaf in results) for place in range(len(batch))]

    def _stack(self, batch: Sequence[PyTree]) -> PyTree:
        padded = [*batch, *[batch[-1]] * (self.width - len(batch))]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *padded)


@partial(jax.jit, static_argnums=(0, 1))
def _batched(function: Callable[..., PyTree], structure: Any, leaves: list[Any], lanes: PyTree) -> PyTree:
    tree, static_leaves, static_tree = structure
    for_lane = partial(function, eqx.combine(tree.unflatten(leaves), static_tree.unflatten(static_leaves)))
    if len(jax.tree.leaves(lanes)[0]) > 1:
        return jax.vmap(for_lane)(lanes)
    # Even one lane of vmap turns slices into gathers and branches into selects.
    return jax.tree.map(lambda leaf: leaf[None], for_lane(jax.tree.map(lambda leaf: leaf[0], lanes)))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
