"""Writing a file whole or not at all, and never over an input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxpde.errors import InputError, located


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is written."""
    target = Path(path)
    with located(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.parent / f".{os.getpid()}.{target.name}"
        try:
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def spare_inputs(path: Path, inputs: Iterable[Path]) -> Path:
    """`path`, unless writing there would destroy one of the `inputs`."""
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path}: the result would replace this input file. Choose another place for it.")
    return path
