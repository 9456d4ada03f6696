"""Writing a file whole or not at all, and never over an input."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxpde.errors import InputError, located

UNFINISHED = ".unfinished-jaxpde-"


@contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is written and, if `durable`, on disk."""
    target = Path(path)
    with located(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.parent / f"{UNFINISHED}{threading.get_native_id()}.{target.name}"
        try:
            yield temporary
            if durable:
                with temporary.open("rb+") as file:
                    os.fsync(file)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def sha256_of(path: Path) -> str:
    with located(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def spare_inputs(path: Path, inputs: Iterable[Path]) -> Path:
    """`path`, unless writing there would destroy one of the `inputs`."""
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path}: the result would replace this input file. Choose another place for it.")
    return path
