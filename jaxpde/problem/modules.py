"""Telling a user's own Python modules from installed libraries."""

import site
import sysconfig
from types import ModuleType

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    site.getusersitepackages(),
)


def is_installed(path: str) -> bool:
    return path.startswith(_LIBRARIES) or "site-packages" in path or "dist-packages" in path


def is_users(module: ModuleType) -> bool:
    """Whether it is a Python file, or a folder of them, that is no part of an installed library."""
    if not issubclass(type(module), ModuleType):
        return False
    contents = object.__getattribute__(module, "__dict__")  # `vars` would set off a lazy import
    if str(contents.get("__name__")).partition(".")[0] == "jaxpde":
        return False
    if file := contents.get("__file__"):
        return str(file).endswith(".py") and not is_installed(str(file))
    is_folder = getattr(contents.get("__spec__"), "submodule_search_locations", None) is not None
    return is_folder and "." not in contents["__name__"] and not all(map(is_installed, contents["__path__"]))
