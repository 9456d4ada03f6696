"""An image, or a stack of them, that NumPy has saved."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from jaxpde.errors import InputError
from jaxpde.io.stored import Stored
from jaxpde.problem.limits import check_size
from jaxpde.text import listed

NUMPY_SUFFIXES = (".npy", ".npz")


def read_array(path: Path) -> Stored:
    """An archive must hold one array."""
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return _read(file)
    with zipfile.ZipFile(path) as archive:
        if len(names := archive.namelist()) != 1:
            raise InputError(f"the file holds {len(names)} arrays: {listed(names)}. Save the image on its own.")
        with archive.open(names[0]) as member:
            return _read(member)


def _read(file: IO[bytes]) -> Stored:
    formats = np.lib.format
    is_first_version = formats.read_magic(file) == (1, 0)
    shape, _, dtype = (formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0)(
        file
    )
    if len(shape) not in (2, 3) or dtype.kind not in "buif":
        raise InputError(f"an image is an array of numbers with 2 or 3 axes; got {dtype} of {shape}.")
    check_size(shape)
    file.seek(0)
    pixels = formats.read_array(file)
    return Stored(pixels.astype(np.uint8) if dtype.kind == "b" else pixels, "QYX"[-len(shape) :])
