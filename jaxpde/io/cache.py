"""Where downloads and compiled programs are kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The folder named by `JAXPDE_CACHE`, or the system's place for a user's caches."""
    return Path(os.environ.get("JAXPDE_CACHE") or platformdirs.user_cache_path("jaxpde"))
