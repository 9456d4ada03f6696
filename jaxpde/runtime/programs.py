"""A function of one lane, compiled for batches of lanes on this machine's devices."""

import hashlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from jaxpde.numerics.arrays import join_static, split_static
from jaxpde.problem.limits import working_memory

Leaves = list[np.ndarray]

_threads, _thread_numbers = threading.local(), itertools.count()
_LARGE = 2**20  # bytes


class Job(NamedTuple):
    """`function(shared, lane)`, for lanes shaped like this one. `shared` goes to each device once.

    Unless it `runs_long`, it is compiled in whatever way is quickest.
    """

    function: Callable[[PyTree, PyTree], PyTree]
    shared: PyTree
    lane: PyTree
    runs_long: bool = False


class _OnDevice(NamedTuple):
    compiled: Callable[..., PyTree]
    arrays: list[Any]
    room: threading.Semaphore


class Program:
    """From a batch of up to `width` lanes to their results. Each thread keeps to one device.

    Programs with the same `copies` share the devices' copies of large arrays.
    """

    def __init__(self, job: Job, width: int, copies: MutableMapping[Any, Any] | None = None):
        self.job, self.width, self._copies = job, width, {} if copies is None else copies
        self._arrays, self._static = split_static(job.shared)
        self._lane_tree: Any = jax.tree.structure(job.lane)
        self._traced = self._trace(self._arrays)
        self._lowered = self._traced.lower()
        self._devices: dict[Any, _OnDevice] = {}
        self._compiling = threading.Lock()

    def __call__(self, batch: Sequence[PyTree]) -> list[PyTree]:
        return self.timed(batch)[0]

    def timed(self, batch: Sequence[PyTree]) -> tuple[list[PyTree], float]:
        """The results, and the seconds of computing that they took."""
        results, seconds = self.run(self._stacked(batch))
        tree = self._lowered.out_tree
        return [tree.unflatten(leaf[place] for leaf in results) for place in range(len(batch))], seconds

    def run(self, lanes: Leaves) -> tuple[Leaves, float]:
        compiled, arrays, room = self._on(_own_device())
        with room:
            began = time.perf_counter()
            results = jax.device_get(jax.tree.leaves(compiled(arrays, self._lane_tree.unflatten(lanes))))
            return results, time.perf_counter() - began

    def prepare(self) -> None:
        for device in jax.local_devices():
            self._on(device)

    @cached_property
    def identity(self) -> str:
        """A hash of the computation and its data, which is the same in any process."""
        return digest((self._lowered.as_text(), list(_constants(self._traced.jaxpr, set())), self._arrays))

    def _on(self, device: Any) -> _OnDevice:
        with self._compiling:
            if device not in self._devices:
                is_first = device == jax.local_devices()[0]
                arrays = [self._placed(array, None if is_first else device) for array in self._arrays]
                compiled = (self._lowered if is_first else self._trace(arrays).lower()).compile(
                    _options(device.platform, self.job.runs_long)
                )
                # As many calls at once as fit in the memory. That number cannot change a result.
                needed = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
                room = threading.Semaphore(max(1, working_memory() // (needed + 1)))
                self._devices[device] = _OnDevice(compiled, arrays, room)
            return self._devices[device]

    def _placed(self, array: Any, device: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.nbytes < _LARGE:
            return jax.device_put(array, device)
        key = array.ctypes.data, array.shape, array.strides, array.dtype, device
        if (copy := self._copies.get(key)) is None:
            copy = self._copies[key] = jax.device_put(array, device)
        return copy

    def _trace(self, arrays: list[Any]) -> Any:
        lanes = self._lane_tree.unflatten(self._stacked([self.job.lane]))
        return _batched.trace(self.job.function, self._static, arrays, lanes)

    def _stacked(self, batch: Sequence[PyTree]) -> Leaves:
        padded = [*batch, *[batch[-1]] * (self.width - len(batch))]
        return [np.stack(leaves) for leaves in zip(*map(jax.tree.leaves, padded), strict=True)]


@partial(jax.jit, static_argnums=(0, 1))
def _batched(function: Callable[..., PyTree], static: Any, arrays: list[Any], lanes: PyTree) -> PyTree:
    for_lane = partial(function, join_static(arrays, static))
    if len(jax.tree.leaves(lanes)[0]) > 1:
        return jax.vmap(for_lane)(lanes)
    # Even one lane of vmap turns slices into gathers and branches into selects.
    return jax.tree.map(lambda leaf: leaf[None], for_lane(jax.tree.map(lambda leaf: leaf[0], lanes)))


def _constants(jaxpr: Any, seen: set[int]) -> Iterator[Any]:
    """The arrays that functions closed over. Newer versions of JAX leave them out of a program's text."""
    seen.add(id(jaxpr))
    atoms = [*jaxpr.outvars] if hasattr(jaxpr, "outvars") else []
    for equation in jaxpr.eqns:
        atoms += equation.invars
        for inner in jax.tree.leaves(dict(equation.params)):
            if hasattr(inner, "eqns") and id(inner) not in seen:
                yield from _constants(inner, seen)
    for array in [*getattr(jaxpr, "consts", ()), *(atom.val for atom in atoms if hasattr(atom, "val"))]:
        if np.ndim(array):
            is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
            yield jax.random.key_data(array) if is_key else np.asarray(array)


@cache
def _options(platform: str, runs_long: bool) -> Any:
    if platform != "cpu":
        return None
    options: Any = {"xla_cpu_prefer_vector_width": 512}
    if runs_long:
        return options
    # Up to jax 0.10 the older emitters are there, which compile in 60% of the time.
    quick = options | {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: None).lower().compile(quick)
    except jax.errors.JaxRuntimeError:
        return options
    return quick


def _own_device() -> Any:
    if not hasattr(_threads, "number"):
        _threads.number = next(_thread_numbers)
    devices = jax.local_devices()
    return devices[_threads.number % len(devices)]


def digest(tree: PyTree) -> str:
    """A hash of the strings and numbers in a pytree."""
    total = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        array = np.frombuffer(leaf.encode(), np.uint8) if isinstance(leaf, str) else np.asarray(leaf)
        total.update(f"{array.dtype}{array.shape}".encode())
        total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
