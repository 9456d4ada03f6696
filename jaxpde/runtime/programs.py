"""A function of one lane, compiled for batches of lanes on this machine's devices."""

import hashlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.numerics.arrays import join_static, split_static
from jaxpde.runtime.cache import keep_compiled_programs, trim_if_due
from jaxpde.runtime.reservations import reserved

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


class Batching(NamedTuple):
    """A call takes up to `width` lanes. They are vmapped, or else run `in_turn`, which only saves calls."""

    width: int = 1
    in_turn: bool = False


class _Executable:
    """A traced function, which is compiled by whichever program needs it first."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.compiled: Any = None
        self.bytes_needed = 0


class _OnDevice(NamedTuple):
    executable: _Executable
    arrays: list[Any]


# By jaxpr, and then by device and options. So they last as long as JAX remembers the trace.
_executables: WeakKeyDictionary[Any, dict[Any, _Executable]] = WeakKeyDictionary()
# The devices' copies of large arrays, for as long as any program has them.
_copies: WeakValueDictionary[Any, Any] = WeakValueDictionary()


class Program:
    """From a batch of lanes to their results. Each thread keeps to one device."""

    def __init__(self, job: Job, batching: Batching):
        self.job, self.batching = job, batching
        self._arrays, self._static = split_static(job.shared)
        self._lane_tree: Any = jax.tree.structure(job.lane)
        self._traced = self._trace(self._arrays)
        self._devices: dict[Any, _OnDevice] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.job, self.batching)

    def __call__(self, batch: Sequence[PyTree]) -> list[PyTree]:
        return self.timed(batch)[0]

    def timed(self, batch: Sequence[PyTree]) -> tuple[list[PyTree], float]:
        """The results, and the seconds of computing that they took."""
        columns = zip(*map(jax.tree.leaves, batch), strict=True)
        results, seconds = self.run([np.stack(leaves) for leaves in columns])
        tree = self._traced.out_tree
        return [tree.unflatten(leaf[place] for leaf in results) for place in range(len(batch))], seconds

    def run(self, lanes: Leaves) -> tuple[Leaves, float]:
        """`timed`, for the leaves of lanes that are stacked already."""
        with self.room():
            began = time.perf_counter()
            results = self.launch(self._lane_tree.unflatten(map(self.padded, lanes)), len(lanes[0]))
            return list(map(np.asarray, jax.tree.leaves(results))), time.perf_counter() - began

    def launch(self, lanes: PyTree, count: int) -> PyTree:
        """The results on the device, for `padded` lanes of which the first `count` matter."""
        executable, arrays = self._on(_own_device())
        return executable.compiled(arrays, lanes, np.int32(count))

    def padded(self, lanes: np.ndarray) -> np.ndarray:
        """Stacked lanes, with the last repeated to fill a batch."""
        width = self.batching.width
        return lanes if len(lanes) == width else lanes.take(np.arange(width), axis=0, mode="clip")

    def room(self) -> AbstractContextManager[None]:
        """Wait until a call fits in the memory. How many run at once cannot change a result."""
        return reserved(self._on(_own_device()).executable.bytes_needed)

    def prepare(self) -> None:
        for device in jax.local_devices():
            self._on(device)

    @cached_property
    def identity(self) -> str:
        """A hash of the computation and its data, which is the same in any process."""
        text = self._traced.lower().as_text()
        return digest((text, list(_constants(self._traced.jaxpr, set())), self._arrays))

    def _on(self, device: Any) -> _OnDevice:
        if device not in self._devices:
            is_first = device == jax.local_devices()[0]
            arrays = [_placed(array, None if is_first else device) for array in self._arrays]
            traced = self._traced if is_first else self._trace(arrays)
            self._devices[device] = _OnDevice(_compiled(traced, device, self.job.runs_long), arrays)
        return self._devices[device]

    def _trace(self, arrays: list[Any]) -> Any:
        def stacked(leaf: Any) -> jax.ShapeDtypeStruct:
            leaf = leaf if hasattr(leaf, "shape") else np.asarray(leaf)
            return jax.ShapeDtypeStruct((self.batching.width, *leaf.shape), leaf.dtype)

        lanes = jax.tree.map(stacked, self.job.lane)
        return _batched.trace(self.job.function, self._static, self.batching, arrays, lanes, np.int32(1))


def _compiled(traced: Any, device: Any, runs_long: bool) -> _Executable:
    executable = _executables.setdefault(traced.jaxpr, {}).setdefault((device, runs_long), _Executable())
    with executable.lock:
        if executable.compiled is None:
            keep_compiled_programs()
            compiled = traced.lower().compile(compiler_options(device.platform, runs_long))
            sizes = compiled.memory_analysis()
            executable.bytes_needed = sizes.temp_size_in_bytes + sizes.output_size_in_bytes if sizes else 0
            executable.compiled = compiled
            trim_if_due()
    return executable


def _placed(array: Any, device: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.nbytes < _LARGE:
        return jax.device_put(array, device)
    key = array.ctypes.data, array.shape, array.strides, array.dtype, device
    if (copy := _copies.get(key)) is None:
        copy = _copies[key] = jax.device_put(array, device)
    return copy


@partial(jax.jit, static_argnums=(0, 1, 2))
def _batched(
    function: Callable[..., PyTree],
    static: Any,
    batching: Batching,
    arrays: list[Any],
    lanes: PyTree,
    count: Array,
) -> PyTree:
    for_lane = partial(function, join_static(arrays, static))
    if batching.width == 1:
        # Even one lane of vmap turns slices into gathers and branches into selects.
        return jax.tree.map(lambda leaf: leaf[None], for_lane(_lane(lanes, 0)))
    if not batching.in_turn:
        return jax.vmap(for_lane)(lanes)
    once = jax.jit(for_lane)

    def fill(place: Array, results: PyTree) -> PyTree:
        put = partial(lax.dynamic_update_index_in_dim, index=place, axis=0)
        return jax.tree.map(put, results, once(_lane(lanes, place)))

    shapes = once.eval_shape(_lane(lanes, 0))  # type: ignore[attr-defined]
    blank = jax.tree.map(lambda leaf: jnp.zeros((batching.width, *leaf.shape), leaf.dtype), shapes)
    return lax.fori_loop(np.int32(0), count, fill, blank)


def _lane(lanes: PyTree, place: Any) -> PyTree:
    return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, place, keepdims=False), lanes)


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
def compiler_options(platform: str, runs_long: bool) -> Any:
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
