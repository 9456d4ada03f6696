"""Public data sets, downloaded once and checked against their hashes.

If `JAXPDE_DATA` names a folder, the files are taken from its `circuits/` and nothing is downloaded.
"""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from jaxpde.errors import InputError, located, unknown
from jaxpde.runtime.cache import cache_folder

__all__ = ["NAMES", "fetch"]


class _Source(NamedTuple):
    folder: str
    sha256: str


_SERVER = "https://raw.githubusercontent.com"
_FLYSSM = "cicinsain/flyssm/9cbe72845344bb5ba3ca2096467bfbfbe6f4bc37/trunk/input"
_BIOPREDYN = "0u812/biopredynbench/a8bcf36f410606092fb0030b07f0e692fc934d4b/B6/Matlab"
_SOURCES = {
    "hkgn58c13k1_oldformat": _Source(
        _FLYSSM, "e8fd9eb0ace5945d361af9ea0fb0770cfb1503e034684ee374d513b793691eed"
    ),
    "tllg58c13-v5.4": _Source(_FLYSSM, "0b42674fea04d7314b7e33aa78eaf0ba4796e064c068da61a10e220f05104883"),
    "dm_hkgn53_wls_5_003": _Source(
        _BIOPREDYN, "9408202c98a3362174afe485350570cedcffd3a50de5d9944effe5d1cde6a5df"
    ),
}

NAMES = tuple(_SOURCES)


def fetch(name: str) -> Path:
    """The path of one of the files in `NAMES`."""
    if name not in _SOURCES:
        raise unknown("data set", name, NAMES)
    source = _SOURCES[name]
    if folder := os.environ.get("JAXPDE_DATA"):
        path = Path(folder) / "circuits" / name
        with located(f"{path} (from JAXPDE_DATA)"):
            if hashlib.sha256(path.read_bytes()).hexdigest() != source.sha256:
                raise InputError("the file differs from the published one. Replace it, or unset JAXPDE_DATA.")
        return path
    import pooch

    url = f"{_SERVER}/{source.folder}/{name}"
    try:
        return Path(
            pooch.retrieve(url, f"sha256:{source.sha256}", fname=name, path=cache_folder() / "circuits")
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} could not be downloaded from {url} ({error}). Try again, or save it as "
            f"circuits/{name} in a folder and set JAXPDE_DATA to that folder."
        ) from error
