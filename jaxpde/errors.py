"""The package's own errors, and helpers that word them."""

import difflib
import errno
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class JaxpdeError(Exception):
    """Base of every error that jaxpde raises on purpose."""


class InputError(JaxpdeError, ValueError):
    """A file, an argument or a model is wrong. The message gives the cause and the fix."""


class UnknownName(InputError):
    """A `name` that is not among those of its `kind`."""

    kind: str
    name: object


class SolveError(JaxpdeError, RuntimeError):
    """The input is well formed, but no finite result could be computed from it."""


class StorageError(JaxpdeError):
    """A result could not be written, for want of space."""


class WorkerError(JaxpdeError, RuntimeError):
    """The workers of an executor keep failing."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    choices = (
        f"Choose from: {', '.join(by_lower_case.values())}." if by_lower_case else "None is expected here."
    )
    error = UnknownName(f"unknown {kind} {name!r}. {hint}{choices}")
    error.kind, error.name = kind, name
    return error


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"the level must lie between 0 and 1, as 0.95 does; got {level:g}.")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Prefix errors with the file, section or parameter that they concern."""
    try:
        yield
    except JaxpdeError as error:
        if str(error).startswith(f"{place}: "):
            raise
        kind = InputError if isinstance(error, UnknownName) else type(error)
        raise kind(f"{place}: {error}") from error.__cause__
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageError(f"{place}: {error.strerror}. Make room, and run the same again.") from error
        if " requested and " in str(error.args[:1]):  # NumPy's error for a short write has no number
            raise StorageError(f"{place}: {error}. Make room, and run the same again.") from error
        raise InputError(f"{place}: {error.strerror or error}. Check the path.") from error


def optional(module: str, *, extra: str) -> Any:
    """A module that only one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"this needs {module}. Install jaxpde with its extra, as jaxpde[{extra}].") from error
