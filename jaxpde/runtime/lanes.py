"""Running many independent searches: vmapped in batches, a batch to a thread, and saved as they go."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Protocol, TypeVar

import jax
from jaxtyping import PyTree
from threadpoolctl import ThreadpoolController

from jaxpde.runtime.programs import Batching, Job, Leaves, Program, cores, digest

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_WIDEST = 128
_ACCELERATOR_VALUES = 2**22  # in one batch: enough to fill a GPU, in a few GB
_MOST_CALLS_IN_FLIGHT = 1024
_SECONDS_BETWEEN_SAVES = 1.0


class Checkpoints(Protocol):
    def read(self, key: str) -> Leaves | None: ...

    def write(self, key: str, leaves: Leaves) -> None: ...


class Lanes:
    """Runs jobs for many lanes. `compile_seconds` adds up the time spent tracing and compiling them.

    `width` lanes are vmapped together. On a CPU the default is one: a batch waits for its slowest lane, and
    threads use the cores better. On an accelerator it is as many as suit lanes of `footprint` numbers. The
    width can change a result's last bits; the number of threads, devices or workers cannot.
    """

    def __init__(
        self,
        width: int | None = None,
        *,
        footprint: int = _ACCELERATOR_VALUES,
        executor: Executor | None = None,
        checkpoints: Checkpoints | None = None,
    ):
        self.on_cpu = jax.default_backend() == "cpu"
        self.width = width or (1 if self.on_cpu else min(_WIDEST, fitting_accelerator(footprint)))
        self.seconds_per_call = 0.2 if executor is None else 2.0
        self.compile_seconds = 0.0
        self._executor, self._checkpoints = executor, checkpoints
        self._cancelled = threading.Event()

    def compile(self, *jobs: Job) -> list[Program]:
        """A program for each job."""
        return self.prepare(map(self._program, jobs))

    def prepare(self, programs: Iterable[Program]) -> list[Program]:
        """Compile programs that are traced as they are asked for. One compiles while the next is traced."""
        began, prepared, pending = time.perf_counter(), [], []
        with ThreadPoolExecutor(cores() if self._executor is None else 1) as pool:
            for program in programs:
                prepared.append(program)
                pending.append(pool.submit(program.prepare))
        for future in pending:
            future.result()
        self.compile_seconds += time.perf_counter() - began
        return prepared

    def caller(self, target: Any) -> Callable[..., Any]:
        """What runs `function(target, *arguments)`, on a worker if there is an executor."""
        if self._executor is None:
            return lambda function, *arguments: function(target, *arguments)
        from jaxpde.runtime.remote import Remote

        return Remote(target, self._executor, self._cancelled)

    def map(
        self, work: Callable[[Sequence[Item]], list[Outcome]], items: Sequence[Item], capacity: int = 1
    ) -> list[Outcome]:
        """`work` on each batch of items, with the outcomes in order.

        A batch has `width` items, or up to `capacity` if that leaves work for every core.
        """
        local = max(cores() if self.on_cpu else 1, jax.local_device_count())
        size = max(self.width, min(capacity, -(-len(items) // local)) if self._executor is None else 1)
        batches = [items[first : first + size] for first in range(0, len(items), size)]
        failures: list[BaseException] = []

        def guarded(batch: Sequence[Item]) -> list[Outcome]:
            try:
                return work(batch)
            except BaseException as error:
                failures.append(error)
                self._cancelled.set()
                raise

        with (
            one_blas_thread(),
            ThreadPoolExecutor(local if self._executor is None else _MOST_CALLS_IN_FLIGHT) as pool,
        ):
            try:
                return [outcome for outcomes in pool.map(guarded, batches) for outcome in outcomes]
            except BaseException as error:
                self._cancelled.set()
                # The others fail only because they were cancelled.
                raise failures[0] if failures and isinstance(error, Exception) else error  # noqa: B904

    def run_checkpointed(
        self,
        task: PyTree,
        state: Outcome,
        advance: Callable[[Outcome], Outcome],
        goes_on: Callable[[Outcome], bool],
    ) -> Outcome:
        """Advance a pytree of arrays for as long as it `goes_on`, from where any earlier process left it.

        `task` holds the programs and the numbers that decide, with the first state, what becomes of it.
        """
        (ended,) = self.run_each_checkpointed(
            [task], [state], lambda states: [advance(states[0])], lambda states: goes_on(states[0])
        )
        return ended

    def run_each_checkpointed(
        self,
        tasks: list[PyTree],
        states: list[Outcome],
        advance: Callable[[list[Outcome]], list[Outcome]],
        goes_on: Callable[[list[Outcome]], bool],
    ) -> list[Outcome]:
        """`run_checkpointed` for independent states. Each is saved alone, so it can resume in other company."""
        store, saved, states, keys = self._checkpoints, time.monotonic(), list(states), []
        for place, pair in enumerate(zip(tasks, states, strict=True) if store else ()):
            keys.append(digest([getattr(leaf, "identity", leaf) for leaf in jax.tree.leaves(pair)]))
            if store and (leaves := store.read(keys[-1])) is not None:
                states[place] = jax.tree.unflatten(jax.tree.structure(pair[1]), leaves)
        is_going = goes_on(states)
        while is_going and not self._cancelled.is_set():
            states = advance(states)
            is_going = goes_on(states)
            is_due = time.monotonic() - saved > _SECONDS_BETWEEN_SAVES or self._cancelled.is_set()
            if store is not None and (is_due or not is_going):
                for key, state in zip(keys, states, strict=True):
                    store.write(key, jax.tree.leaves(state))
                saved = time.monotonic()
        return states

    def _program(self, job: Job) -> Program:
        if self._executor is None:
            return Program(job, Batching(self.width))
        from jaxpde.runtime.remote import RemoteProgram

        return RemoteProgram(job, Batching(self.width), self._executor, self._cancelled)


def one_blas_thread() -> AbstractContextManager[object]:
    """After each small product, NumPy's other threads would spin on the cores that do the real work."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def fitting_accelerator(footprint: int) -> int:
    """How many evaluations of `footprint` numbers to vmap on an accelerator."""
    return max(1, _ACCELERATOR_VALUES // footprint)
