"""Writing the input files of a demonstration."""

import tempfile
from pathlib import Path

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.atomic import write_bytes
from jaxpde.models.registry import by_demo
from jaxpde.results.summary import SUMMARY


def write_demo(name: str, folder: Path) -> Path:
    """Write a demonstration's input files, and return the one to fit. Other files of those names are kept."""
    if name not in by_demo():
        raise unknown("demo", name, by_demo())
    with tempfile.TemporaryDirectory() as scratch:
        main = by_demo()[name].write_demo(name, Path(scratch)).name
        contents = {folder / path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}
    with located(folder):
        if (folder / SUMMARY).exists() and not (folder / main).exists():
            raise InputError("the folder holds the run of another problem. Choose a new folder.")
        if taken := [
            path.name for path, content in contents.items() if path.exists() and path.read_bytes() != content
        ]:
            raise InputError(f"the demo would replace {', '.join(taken)}. Choose a new folder.")
    for path, content in contents.items():
        write_bytes(path, content)
    return folder / main
