"""Where downloads and compiled programs are kept between runs."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs


def cache_folder() -> Path:
    """The folder named by `JAXPDE_CACHE`, or the system's place for a user's caches."""
    return Path(os.environ.get("JAXPDE_CACHE") or platformdirs.user_cache_path("jaxpde"))


def keep_compiled_programs() -> None:
    """Keep them for later processes, unless JAX has been given a cache of its own."""
    import jax

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        _forget_damaged_programs(cache_folder() / "compiled")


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
