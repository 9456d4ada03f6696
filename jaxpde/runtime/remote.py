"""Programs that run on the workers of a `concurrent.futures.Executor`.

A worker keeps nothing that matters: each call takes a state there and brings the next one back. So any worker
can take any call, and one that is lost costs only the call that it was on.
"""

import hashlib
import io
import logging
import os
import pickle
import subprocess
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor
from contextlib import contextmanager
from functools import cache, lru_cache
from multiprocessing.connection import Connection, Pipe
from typing import Any, Protocol, TypeAlias, cast

from jaxpde.errors import InputError, WorkerError, optional
from jaxpde.problem.modules import is_users
from jaxpde.runtime.programs import Batching, Job, Leaves, Program

_TRIES = 3
_BYTES_IN_TRANSIT = 2**29
_KEPT_TARGETS = 8
_SECONDS_TO_CONNECT = 10

_targets: dict[str, Any] = {}
_unpacking = threading.Lock()
_imported_in = os.getpid()
_CachedFunction = type(cache(abs))


class DaskClient(Protocol):
    """A `distributed.Client`."""

    def get_executor(self) -> Executor: ...


# What a verb takes as `executor`. A string is the address of a Dask scheduler.
ExecutorLike: TypeAlias = Executor | DaskClient | str


@contextmanager
def connected(executor: ExecutorLike | None) -> Iterator[Executor | None]:
    """An executor as it is, or that of a Dask client or of the Dask scheduler at an address."""
    if isinstance(executor, str):
        distributed = optional("distributed", extra="cluster")
        try:
            client = distributed.Client(executor, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {executor!r} ({error}). Start one, and give its address."
            ) from None
        with _without_dasks_tracebacks(), client, connected(client) as own:
            yield own
    elif hasattr(executor, "get_executor"):
        with _without_dasks_tracebacks(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # once for each worker
            yield _Cluster(executor)
    elif executor is None or hasattr(executor, "submit"):
        yield cast(Executor | None, executor)
    else:
        raise InputError(f"an executor is an Executor, a Dask client or its address; got {executor!r}.")


@contextmanager
def _without_dasks_tracebacks() -> Iterator[None]:
    """Dask logs one wherever it meets a broken connection. The run's own error says what happened."""

    def is_shown(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], OSError))

    loggers = [logging.getLogger(f"distributed.{name}") for name in ("batched", "client", "utils")]
    for logger in loggers:
        logger.addFilter(is_shown)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_shown)


class _Cluster(Executor):
    """A Dask client. Its own executor would log a traceback for each open call if the scheduler died."""

    def __init__(self, client: Any):
        self._client = client

    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False, **keywords)

    def check(self) -> None:
        """While it is "connecting", the client may yet find the scheduler again."""
        stream = self._client.scheduler_comm
        if self._client.status != "connecting" and (self._client.status != "running" or stream is None):
            raise WorkerError(
                "the connection to the Dask scheduler was lost. Start the scheduler again, or go on without "
                "one. A run with a folder resumes."
            ) from None


def _check_connection(executor: Executor) -> None:
    if isinstance(executor, _Cluster):
        executor.check()


class RemoteProgram(Program):
    """A program that is traced here and compiled by each worker."""

    def __init__(self, job: Job, batching: Batching, executor: Executor, cancelled: threading.Event):
        super().__init__(job, batching)
        self._workers = executor, cancelled

    def prepare(self) -> None:
        self._remote = Remote(self, *self._workers)

    def run(self, lanes: Leaves) -> tuple[Leaves, float]:
        return self._remote(Program.run, lanes)


class Remote:
    """Runs `function(target, *arguments)` on a worker, which gets the target only when it asks."""

    def __init__(self, target: Any, executor: Executor, cancelled: threading.Event):
        self._target, self._cancelled = target, cancelled
        self._executor: Executor | None = executor
        self._parcel = _packed(target)
        self._name = hashlib.sha256(self._parcel).hexdigest()
        self._transit = threading.Semaphore(max(2, _BYTES_IN_TRANSIT // len(self._parcel)))

    def __call__(self, *call: Any) -> Any:
        for tries_left in reversed(range(_TRIES)):
            if (executor := self._executor) is None:
                break
            try:
                if (answer := self._ask(executor, None, call)) is None:
                    with self._transit:
                        answer = self._ask(executor, self._parcel, call)
                return answer
            except BrokenExecutor:
                if self._executor is not None:
                    logging.getLogger("jaxpde").warning("The executor broke. This process does its work.")
                self._executor = None
            except Exception as error:  # each kind of executor has its own errors for a lost worker
                _check_connection(executor)
                if self._cancelled.is_set() or not tries_left:
                    raise WorkerError(
                        f"the workers failed {_TRIES} times ({type(error).__name__}: {error}). They need "
                        "jaxpde, the model's libraries and enough memory. A run with a folder resumes."
                    ) from error
        return call[0](self._target, *call[1:])

    def _ask(self, executor: Executor, parcel: bytes | None, call: tuple) -> Any:
        # The last argument keeps an executor from answering out of its cache.
        future = executor.submit(_work, self._name, parcel, call, uuid.uuid4().hex)
        is_done = threading.Event()
        future.add_done_callback(lambda _: is_done.set())
        while not is_done.wait(0.2):
            _check_connection(executor)
            if self._cancelled.is_set():
                future.cancel()
                raise CancelledError
        return future.result()


def _packed(content: Any) -> bytes:
    """A pickle that holds the user's own modules by value, as the workers need not have them."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            # A function under `functools.cache` is pickled by its name, and no worker knows a project's.
            if isinstance(item, _CachedFunction) and "__project__" in getattr(
                item.__wrapped__, "__globals__", {}
            ):
                return _cached, (item.__wrapped__, item.cache_parameters())
            return super().reducer_override(item)

    own = [
        module
        for name, module in list(sys.modules.items())
        if is_users(module)
        and module.__name__ == name
        and name not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(parcel := io.BytesIO()).dump(content)
        return parcel.getvalue()
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"the model cannot be sent to workers ({error}). It must not refer to open files or locks."
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)


def _work(name: str, parcel: bytes | None, call: tuple, _: str = "") -> Any:
    """One call on a worker, or `None` if it needs the parcel. Importing this module has turned on float64."""
    if os.getpid() != _imported_in:
        (helper := _helper()).send((name, parcel, call))
        if isinstance(answer := helper.recv(), Exception):
            raise answer
        return answer
    with _unpacking:
        target = _targets.pop(name, None) or (parcel and pickle.loads(parcel))
        if not target:
            return None
        _targets[name] = target
        if len(_targets) > _KEPT_TARGETS:
            del _targets[next(iter(_targets))]
    return call[0](target, *call[1:])


@cache
def _helper() -> Connection:
    """JAX hangs in a forked process, such as a worker of a default process pool. So that starts a new one."""
    ours, theirs = Pipe()
    command = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; _serve(int(sys.argv[1]))"
    subprocess.Popen(
        [sys.executable, "-c", command, str(theirs.fileno()), *sys.path], pass_fds=[theirs.fileno()]
    )
    theirs.close()
    return ours


def _serve(handle: int) -> None:
    connection = Connection(handle)
    while True:
        try:
            call = connection.recv()
        except (EOFError, OSError, KeyboardInterrupt):
            return
        try:
            connection.send(_work(*call))
        except Exception as error:
            connection.send(RuntimeError(f"{type(error).__name__}: {error}"))
