"""Where downloads and compiled programs are kept between runs."""

import os
from pathlib import Path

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
