"""A run folder's record of the files that jaxpde wrote there, which tells them from a user's."""

from collections.abc import Iterable
from pathlib import Path

from jaxpde.errors import located
from jaxpde.io.atomic import sha256_of, write_text

_RECORD = ".jaxpde-written"  # a line for each version of each file: its SHA-256 and its name


def mark_as_written(folder: Path, paths: Iterable[Path]) -> None:
    """Note files that are in the folder, or are about to enter it."""
    entries = _entries(folder) | {(sha256_of(path), path.name) for path in paths}
    write_text(folder / _RECORD, "".join(f"{digest}  {name}\n" for digest, name in sorted(entries)))


def is_recorded(path: Path) -> bool:
    """Whether the file is just as jaxpde wrote it."""
    digests = _digests(path)
    return bool(digests) and sha256_of(path) in digests


def is_edited(path: Path) -> bool:
    """Whether jaxpde wrote a file of this name, and its contents have changed since."""
    return bool(_digests(path)) and not is_recorded(path)


def _digests(path: Path) -> set[str]:
    return {digest for digest, name in _entries(path.parent) if name == path.name}


def _entries(folder: Path) -> set[tuple[str, str]]:
    with located(path := folder / _RECORD):
        words = path.read_text(encoding="utf-8", errors="replace").split() if path.exists() else []
    return set(zip(words[::2], words[1::2], strict=False))
