"""The copy of a problem's files in its run folder, from which the problem can be built again anywhere."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxpde.io.atomic import replacing, sha256_of
from jaxpde.results.record import Inputs


class Relocation(NamedTuple):
    """The files are copies under `root`, with the first `depth` parts of their full paths left out."""

    root: Path
    depth: int


def keep_inputs(folder: Path, files: Sequence[Path]) -> Inputs | None:
    """Copy the files, the first of which is the problem's, and return the summary's record of them.

    The copy is named after its contents, so it replaces nothing.
    """
    sources = list(dict.fromkeys(_absolute(path) for path in files if path.is_file()))
    if not sources or sources[0] != _absolute(files[0]):
        return None
    depth = min(len(source.parts) - 1 for source in sources)
    while len({source.parts[:depth] for source in sources}) > 1 and depth > 1:
        depth -= 1
    hashes = {Path(*source.parts[depth:]).as_posix(): sha256_of(source) for source in sources}
    copy = f"inputs-{hashlib.sha256(repr(hashes).encode()).hexdigest()[:8]}"
    for source, name in zip(sources, hashes, strict=True):
        if not (folder / copy / name).exists():
            with replacing(folder / copy / name) as temporary:
                shutil.copyfile(source, temporary)
    here = _absolute(folder)
    original = os.path.relpath(sources[0], here) if here.anchor == sources[0].anchor else sources[0]
    return Inputs(folder=copy, depth=depth, sha256=hashes, original=Path(original).as_posix())


def problem_files(folder: Path, record: Inputs) -> Iterator[tuple[Path, Relocation | None]]:
    """The copy of the problem file, and then the original, for a model that reads files of its own."""
    copy = folder / record.folder
    yield copy / next(iter(record.sha256)), Relocation(copy, record.depth)
    if (original := _absolute(folder / record.original)).is_file():
        yield original, None


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
