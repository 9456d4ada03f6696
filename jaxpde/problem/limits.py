"""The limits on the size of a problem, and the memory that its programs may use."""

import math
from collections.abc import Sequence

from jaxpde.errors import InputError
from jaxpde.problem.memory import memory

MAX_VALUES = 2**28
MAX_FRAMES = 100_000
MAX_PARAMETERS = 2**22

_BYTES_PER_VALUE = 250  # at the peak of a fit with few parameters
_ALWAYS_ALLOWED = 2**27  # bytes: less than JAX itself takes
_MOST_WORKING_MEMORY = 3 * 2**30  # larger programs spread over the cores on their own


def check_size(shape: Sequence[int]) -> None:
    if (count := math.prod(shape)) > MAX_VALUES:
        raise InputError(f"there are {count:,} values, and the limit is {MAX_VALUES:,}. Crop or bin them.")


def check_frames(count: int) -> None:
    if count > MAX_FRAMES:
        raise InputError(f"there are {count:,} frames, and the limit is {MAX_FRAMES:,}. Use fewer.")


def check_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise InputError(
            f"there are {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. Use a coarser field."
        )


def check_memory(values: int) -> None:
    """Refuse a data set that the system would kill the process for."""
    needed = values * _BYTES_PER_VALUE
    # Asking the system takes longer than reading a small frame.
    if needed > _ALWAYS_ALLOWED and needed > (allowed := memory()).total:
        raise InputError(
            f"fitting {values:,} values takes about {needed / 1e9:.1f} GB of memory, and {allowed.holder} has "
            f"{allowed.total / 1e9:.1f} GB. Crop or bin them."
        )


def working_memory() -> int:
    """The bytes that all running calls of one program may take together."""
    return min(memory().free // 2, _MOST_WORKING_MEMORY)
