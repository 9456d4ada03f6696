"""Letting only as many large calls run at once as fit in the memory."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from jaxpde.problem.limits import working_memory

_NEGLIGIBLE = 2**24  # bytes

_changed = threading.Condition()
_held: list[int] = []
_allowed = 0


def reserved(size: int) -> AbstractContextManager[None]:
    """Hold `size` bytes, once the other calls leave that many. A call that is alone always runs."""
    return nullcontext() if size < _NEGLIGIBLE else _holding(size)


@contextmanager
def _holding(size: int) -> Iterator[None]:
    global _allowed
    with _changed:
        _changed.wait_for(lambda: not _held or sum(_held) + size <= _allowed)
        if not _held:
            _allowed = working_memory()
        _held.append(size)
    try:
        yield
    finally:
        with _changed:
            _held.remove(size)
            _changed.notify_all()
