"""Running many independent searches: vmapped in batches, a batch to a thread, and saved as they go."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

import jax
from jaxtyping import PyTree

from jaxpde.runtime.programs import Job, Leaves, Program, cores, digest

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
        self._copies: WeakValueDictionary[Any, Any] = WeakValueDictionary()

    def compile(self, *jobs: Job) -> list[Program]:
        """A program for each job. One compiles while the next is traced."""
        began, programs, pending = time.perf_counter(), [], []
        with ThreadPoolExecutor(cores() if self._executor is None else 1) as pool:
            for job in jobs:
                programs.append(program := self._program(job))
                pending.append(pool.submit(program.prepare))
        for future in pending:
            future.result()
        self.compile_seconds += time.perf_counter() - began
        return programs

    def map(self, work: Callable[[Sequence[Item]], list[Outcome]], items: Sequence[Item]) -> list[Outcome]:
        """`work` on each batch of items, with the outcomes in order."""
        batches = [items[first : first + self.width] for first in range(0, len(items), self.width)]
        local = max(cores() if self.on_cpu else 1, jax.local_device_count())
        failures: list[BaseException] = []

        def guarded(batch: Sequence[Item]) -> list[Outcome]:
            try:
                return work(batch)
            except BaseException as error:
                failures.append(error)
                self._cancelled.set()
                raise

        with ThreadPoolExecutor(local if self._executor is None else _MOST_CALLS_IN_FLIGHT) as pool:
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
        store, saved = self._checkpoints, time.monotonic()
        if store is not None:
            key = digest([getattr(leaf, "identity", leaf) for leaf in jax.tree.leaves((task, state))])
            if (leaves := store.read(key)) is not None:
                state = jax.tree.unflatten(jax.tree.structure(state), leaves)
        is_going = goes_on(state)
        while is_going and not self._cancelled.is_set():
            state = advance(state)
            is_going = goes_on(state)
            is_due = time.monotonic() - saved > _SECONDS_BETWEEN_SAVES or self._cancelled.is_set()
            if store is not None and (is_due or not is_going):
                store.write(key, jax.tree.leaves(state))
                saved = time.monotonic()
        return state

    def _program(self, job: Job) -> Program:
        if self._executor is None:
            return Program(job, self.width, self._copies)
        from jaxpde.runtime.remote import RemoteProgram

        return RemoteProgram(job, self.width, self._executor, self._cancelled)


def fitting_accelerator(footprint: int) -> int:
    """How many evaluations of `footprint` numbers to vmap on an accelerator."""
    return max(1, _ACCELERATOR_VALUES // footprint)
