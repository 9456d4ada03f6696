"""Loops of small steps, compiled for the CPU as one function.

XLA runs each operation in a loop as a task of its own, which takes longer than the arithmetic on a few hundred
numbers. It makes one function only of the very smallest loops, by a mark that can also be set from here.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax
from jax.experimental.xla_metadata import set_xla_metadata

Function = TypeVar("Function", bound=Callable[..., Any])


def one_kernel(function: Function) -> Function:
    """`jit(function)`, marked to be compiled as one piece. Derivatives taken through it are not marked.

    It may hold loops and plain array operations, but no FFT, sort, scatter, callback or call of LAPACK.
    """
    jitted = jax.jit(function)

    @wraps(function)
    def marked(*arguments: Any) -> Any:
        results = jitted(*arguments)
        if jax.default_backend() != "cpu":
            return results
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    return cast(Function, marked)
