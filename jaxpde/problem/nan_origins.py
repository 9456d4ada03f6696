"""Finding the line of a user's own arithmetic at which a value stops being finite.

A function is run again from its jaxpr. Beside each value goes the number of the user's line that spoilt it,
until it leaves their code. So a NaN that a `where` drops is never blamed.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun

from jaxpde.numerics.diagnosis import Failure, collected_failures
from jaxpde.problem.sensitivity import is_costly
from jaxpde.problem.user_lines import Line, is_users_file

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_LOOPS_AND_BRANCHES = ("scan", "while", "cond")
# Frames that do the arithmetic on behalf of their caller.
_ARRAY_LIBRARIES = ("/jax/", "/equinox/", "/jaxtyping/", "/contextlib.py", "/functools.py")


class Sighting(NamedTuple):
    """One run. `origin` spoilt the `value` itself, and `handed_on` most often spoilt what a solver was given.

    Each of the solvers' `failures` comes with the line that called the solver.
    """

    value: np.ndarray
    origin: Line | None
    handed_on: Line | None
    failures: list[tuple[Failure, Line | None]]


class Watched:
    """A `function` from a search vector to one array. It is compiled once, for vectors like `x`."""

    def __init__(self, function: Callable[[Any], Any], x: np.ndarray):
        self._lines: list[Line | None] = [None]
        self._handed_on = Counter[int]()
        self._solver_lines: dict[int, Line | None] = {}
        with collected_failures() as self._failures:
            self._traced = jax.make_jaxpr(lambda x: function(x))(x)
        self._compiled = jax.jit(lambda x: self._run(self._traced, [x], [None], None))

    def __call__(self, x: np.ndarray) -> Sighting:
        for log in (self._failures, self._handed_on, self._solver_lines):
            log.clear()
        (value,), (origin,) = jax.device_get(self._compiled(x))
        jax.effects_barrier()
        handed_on = max(self._handed_on, key=self._handed_on.__getitem__, default=0)
        failures = [(failure, self._solver_lines.get(at)) for at, failure in enumerate(self._failures)]
        return Sighting(value, self._lines[int(origin or 0)], self._lines[handed_on], failures)

    def _run(
        self, closed: Any, arguments: list[Any], origins: list[Any], caller: Line | None
    ) -> tuple[list[Any], list[Any]]:
        """The jaxpr's results, and their origins: indices of `_lines`, or `None` off the user's lines.

        `caller` is the user's line that led into it, as an equation's traceback ends at its own jaxpr.
        """
        jaxpr = closed.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))
        origin_of = dict(zip(jaxpr.invars, origins, strict=True))

        def read(atoms: Any) -> tuple[list[Any], list[Any]]:
            return (
                [values[atom] if isinstance(atom, Var) else atom.val for atom in atoms],
                [origin_of.get(atom) if isinstance(atom, Var) else None for atom in atoms],
            )

        for equation in jaxpr.eqns:
            results, own = self._step(equation, *read(equation.invars), caller)
            values.update(zip(equation.outvars, results, strict=True))
            origin_of.update(zip(equation.outvars, own, strict=True))
        return read(jaxpr.outvars)

    def _step(
        self, equation: Any, arguments: list[Any], origins: list[Any], caller: Line | None
    ) -> tuple[list[Any], list[Any]]:
        name, parameters = equation.primitive.name, equation.params
        callers = [Line(frame.file_name, frame.line_num) for frame in _frames_of(equation)]
        caller = next((each for each in callers if is_users_file(each.file)), caller)
        inner = parameters.get("jaxpr", parameters.get("call_jaxpr"))
        is_users = bool(callers) and is_users_file(callers[0].file)
        if name in _CALLS and not _is_one_operation(equation, inner, is_users):
            return self._run(inner, arguments, origins, caller)
        if name in _LOOPS_AND_BRANCHES:
            parameters = jax.tree.map(partial(self._watched, caller), dict(parameters))
        elif name == "debug_callback":
            parameters = {**parameters, "callback": partial(self._noting, caller, parameters["callback"])}
        results = _evaluated(equation, parameters, arguments)
        inherited = _largest(origins)
        if not is_users or name in _LOOPS_AND_BRANCHES:
            self._hand_on(inherited)
            return results, [None for _ in results]
        self._lines.append(callers[0])
        return results, [_origin(each, arguments, inherited, len(self._lines) - 1) for each in results]

    def _watched(self, caller: Line | None, parameter: Any) -> Any:
        """The body of a loop or a branch, which reports what it hands on."""
        if not isinstance(parameter, ClosedJaxpr):
            return parameter

        def body(*arguments: Any) -> list[Any]:
            results, origins = self._run(parameter, list(arguments), [None for _ in arguments], caller)
            self._hand_on(_largest(origins))
            return results

        return jax.make_jaxpr(body)(*parameter.in_avals)

    def _hand_on(self, origin: Any) -> None:
        def count(origin: np.ndarray) -> None:
            self._handed_on[int(origin)] += 1

        if origin is not None:
            lax.cond(origin > 0, lambda: jax.debug.callback(count, origin), lambda: None)

    def _noting(self, line: Line | None, callback: Callable[..., Any], *arguments: Any) -> Any:
        self._solver_lines[len(self._failures)] = line
        return callback(*arguments)


def _frames_of(equation: Any) -> list[Any]:
    """From the innermost outwards."""
    frames = equation.source_info.traceback.frames if equation.source_info.traceback else []
    return [frame for frame in frames if not _is_array_library(frame.file_name)]


def _is_array_library(file: str) -> bool:
    return any(part in file.replace("\\", "/") for part in _ARRAY_LIBRARIES) and not is_users_file(file)


def _is_one_operation(call: Any, inner: Any, is_users: bool) -> bool:
    """Whether a `call` is of a function such as jnp.log, whose insides keep the lines of its first caller."""
    file = inner.jaxpr.debug_info.func_src_info.partition(" at ")[2].rpartition(":")[0]
    is_libraries = not is_users_file(file) if is_users else _is_array_library(file) and "/numpy/" in file
    return is_libraries and not is_costly(call)


def _evaluated(equation: Any, parameters: Any, arguments: list[Any]) -> list[Any]:
    if equation.primitive.name in _CALLS:
        return jaxpr_as_fun(parameters.get("jaxpr", parameters.get("call_jaxpr")))(*arguments)
    results = equation.primitive.bind(*arguments, **parameters)
    return list(results) if equation.primitive.multiple_results else [results]


def _largest(origins: list[Any]) -> Any:
    known = [origin for origin in origins if origin is not None]
    return reduce(jnp.maximum, known) if known else None


def _origin(result: Any, arguments: list[Any], inherited: Any, own: int) -> Any:
    """That of an operation's `result`: its `own` line if it spoilt finite arguments, or else theirs."""
    if not _is_float(result):
        return None
    is_spoilt = ~jnp.isfinite(result)
    is_new = is_spoilt
    for argument in filter(_is_float, arguments):
        is_finite = jnp.isfinite(argument)
        is_new &= is_finite if is_finite.shape == is_spoilt.shape else is_finite.all()
    return jnp.select([is_new.any(), is_spoilt.any()], [own, 0 if inherited is None else inherited], 0)


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(jax.typeof(value).dtype, jnp.floating)
