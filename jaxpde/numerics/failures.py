"""Making a failed solve in another library fail one start, and not the whole fit.

diffrax, optimistix and lineax raise from inside a compiled program, through `equinox.error_if`. A search
visits extreme parameters on purpose, so it needs NaN there, as jaxpde's own solvers give.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import equinox._errors
import jax

# It keeps what is traced here apart from JAX's cached traces of the same functions, which raise.
_in_a_model = jax.make_user_context(default_value=False)
_tracing = threading.RLock()


@contextmanager
def errors_as_nan() -> Iterator[None]:
    """Trace as under EQX_ON_ERROR=nan, which Equinox otherwise reads only once, when it is imported."""
    with _tracing, _in_a_model(True):
        before = equinox._errors.EQX_ON_ERROR
        equinox._errors.EQX_ON_ERROR = "nan" if before == "raise" else before
        try:
            yield
        finally:
            equinox._errors.EQX_ON_ERROR = before
