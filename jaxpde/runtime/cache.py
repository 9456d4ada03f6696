"""Where downloads and compiled programs are kept between runs."""

import itertools
import os
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

MOST_BYTES, MOST_PROGRAMS = 2**29, 4000
_PROGRAMS_BETWEEN_TRIMS = 50

_programs = itertools.count(1)


def cache_folder() -> Path:
    """The folder named by `JAXPDE_CACHE`, or the system's place for a user's caches."""
    return Path(os.environ.get("JAXPDE_CACHE") or platformdirs.user_cache_path("jaxpde"))


@cache
def keep_compiled_programs() -> None:
    """Keep them for later cells and processes, unless JAX has been given a cache of its own."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    folder = cache_folder() / "compiled"
    try:
        # A program holds any arrays that a model closes over, so the folder is its owner's alone.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # JAX looks for a cache only once, and may have done so
    _forget_damaged_programs(folder)
    trim(folder)


def trim_if_due() -> None:
    """Call it for each program that is compiled. A notebook's process may live for weeks."""
    if next(_programs) % _PROGRAMS_BETWEEN_TRIMS == 0:
        trim(cache_folder() / "compiled")


def trim(folder: Path) -> None:
    """Delete the programs that were used longest ago, down to the limits.

    JAX's own limit would read the whole folder again for every program that it adds.
    """
    entries = []
    for path in folder.glob("*-cache"):
        with suppress(OSError):  # another process may be trimming too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        total += size
        if total > MOST_BYTES or count >= MOST_PROGRAMS:
            with suppress(OSError):
                path.unlink()


def _forget_damaged_programs(folder: Path) -> None:
    """A kill or a full disk can cut an entry short. JAX would warn of it in every run, and never replace it."""
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **more: Any) -> None:
        match = re.match(
            r"Error (reading|writing) persistent compilation cache entry for '(\w+)'", str(message)
        )
        if not match:
            show(message, *details, **more)
        elif match[1] == "reading":
            for path in folder.glob(f"{match[2]}-*"):
                path.unlink(missing_ok=True)

    warnings.showwarning = mend
