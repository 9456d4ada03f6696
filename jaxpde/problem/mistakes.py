"""Turning what a user's code raises under JAX into a message that quotes their line and says what to write."""

import ast
import inspect
import linecache
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpde.errors import InputError, JaxpdeError, UnknownName, unknown
from jaxpde.numerics.equation import ReactionDiffusion
from jaxpde.problem.user_lines import Line, is_users_file

_TRACED = "a traced value, which has no number while the model is compiled"
_ASSIGNMENT = "Make a new one, as y = jnp.asarray(y).at[index].set(value), or build it with jnp.stack."
_RENAMED = {"float": "the value itself", "int": "value.astype(int)", "round": "jnp.round"}
_MOST_LINES = 3  # of another library's message


class _Step(NamedTuple):
    """One of the user's frames in a traceback, with the `expression` that was being evaluated there."""

    frame: FrameType
    line: Line
    expression: ast.expr | None


@contextmanager
def pointing_at_mistakes(function: Any, names: Iterable[str]) -> Iterator[None]:
    """Raise an error from a user's `function` as an `InputError`. `names` are its parameters and inputs."""
    try:
        yield
    except Exception as error:
        steps = _users_steps(error)
        if isinstance(error, JaxpdeError) and not (steps and isinstance(error, InputError)):
            raise
        advice = _advice(error, steps[-1] if steps else None, list(names))
        line = _line_of(error, steps) if steps else _definition_of(function)
        if line is None and advice is None:  # the fault is a library's
            raise
        text = advice or _in_brief(error)
        raise InputError(f"{line}: {text}" if line else text) from error


def _users_steps(error: BaseException) -> list[_Step]:
    """From the outermost to the innermost."""
    steps, step = [], error.__traceback__
    while step is not None:
        code = step.tb_frame.f_code
        if is_users_file(code.co_filename):
            line = Line(code.co_filename, step.tb_lineno)
            steps.append(_Step(step.tb_frame, line, _expression(code, step.tb_lasti, line)))
        step = step.tb_next
    return steps


def _expression(code: CodeType, instruction: int, line: Line) -> ast.expr | None:
    """That of one instruction on the `line`, if its source is known."""
    linecache.checkcache(line.file)
    first, last, start, end = next(islice(code.co_positions(), instruction // 2, None), (None,) * 4)
    if first != line.number or last is None or start is None or end is None:
        return None
    rows = [linecache.getline(line.file, number).encode() for number in range(first, last + 1)]
    rows[-1] = rows[-1][:end]
    try:
        return ast.parse(b"(%b)" % b"".join(rows)[start:], mode="eval").body
    except (SyntaxError, ValueError):  # it is a statement
        return None


def _advice(error: Exception, step: _Step | None, names: list[str]) -> str | None:
    """The cause and the fix, if the mistake is a known one."""
    expression = step.expression if step else None
    called = ast.unparse(expression.func) if isinstance(expression, ast.Call) else ""
    errors = jax.errors
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, KeyError) and error.args:
        return _on_missing_key(error.args[0], step, names)
    if isinstance(error, errors.TracerBoolConversionError):
        return _on_condition(called)
    if isinstance(error, errors.NonConcreteBooleanIndexError):
        return f"the mask is {_TRACED}, so it cannot pick entries. Write jnp.where(mask, values, 0)."
    if isinstance(error, errors.TracerIntegerConversionError):
        return (
            f"this count or index is {_TRACED}. Take counts from shapes or plain numbers, index a jnp.asarray, "
            "or loop with jax.lax.fori_loop."
        )
    if isinstance(error, TypeError) and (usage := _usage_of_function(error)):
        return f"{_in_brief(error)}. {usage}"
    if "JAX arrays are immutable" in str(error):
        return f"a JAX array cannot be changed in place. {_ASSIGNMENT}"
    if isinstance(error, errors.TracerArrayConversionError | errors.ConcretizationTypeError):
        return _on_conversion(called, step)
    if isinstance(error.__cause__, errors.ConcretizationTypeError):  # as NumPy wraps it in an assignment
        return _on_conversion(called, step)
    if isinstance(error, IndexError) and re.search("must have static|Slice entries must be static", str(error)):
        return f"an end of the slice is {_TRACED}. Use a mask with jnp.where, or jax.lax.dynamic_slice."
    if "Shapes must be" in str(error) and "Tracer" in str(error):
        return f"this size is {_TRACED}. Take sizes from shapes, such as setting.grid.shape."
    if "None is not a valid value" in str(error):
        return "None stands where an array must be. See that the function returns its result."
    if isinstance(error, TypeError) and "string indexing" in str(error):
        return 'this is one array, with no species in it. Name the species in a dict, as diffusion={"a": 1.0}.'
    if isinstance(error, TypeError) and re.search("'dict'|<class 'dict'>", str(error)):
        cause = _in_brief(error).rstrip(".")
        return f'{cause}. If that dict holds the species, pick one by its name, as u["name"].'
    return None


def _usage_of_function(error: TypeError) -> str | None:
    """What to write, if a solver has called a function with another number of arguments than it takes."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if "positional argument" not in str(error) or is_users_file(frames[-1].f_code.co_filename):
        return None
    if not _functions_at_fault(error, frames):
        return None
    return "An equation's terms are functions of (u, x, t), a boundary's value of (x, t), and growth of t."


def _on_condition(called: str) -> str:
    if called in ("max", "min"):
        return f"Python's {called} cannot compare {_TRACED}. Write jnp.{called}imum(a, b)."
    return (
        f"Python's if, while, and, or and not cannot test {_TRACED}. Write jnp.where(condition, a, b), "
        "and join conditions with &, | and ~."
    )


def _on_conversion(called: str, step: _Step | None) -> str:
    if called in _RENAMED or called.endswith((".item", ".tolist")):
        return f"{called}() cannot take {_TRACED}. Write {_RENAMED.get(called, _RENAMED['float'])}."
    name = called.rpartition(".")[2]
    if step and called and getattr(jnp, name, None) is (function := _resolved(called, step.frame)) is not None:
        return f"{function.__name__} needs a plain number for a size or a range, but got {_TRACED}."
    if called:
        twins = {"jnp": jnp, "jax.scipy.special": jax.scipy.special}
        twin = next((f"{home}.{name}" for home, module in twins.items() if hasattr(module, name)), None)
        return (
            f"{called} cannot take {_TRACED}. "
            f"Write {twin or 'it with functions of jnp'}, where jnp is jax.numpy."
        )
    if step and re.match(r"[^=]+\]\s*[-+*/]?=[^=]", step.line.text):
        return f"a NumPy array cannot store {_TRACED}. {_ASSIGNMENT}"
    return f"NumPy and math cannot take {_TRACED}. Use jax.numpy, and index jnp.asarray(array)."


def _on_missing_key(key: Any, step: _Step | None, names: list[str]) -> str:
    holder = None
    if step and isinstance(node := step.expression, ast.Subscript):
        holder = _resolved(ast.unparse(node.value), step.frame)
        if isinstance(node.value, ast.Call):  # a solver's result, which is gone by now
            holder = dict.fromkeys(_species_near(step.frame))
    if not isinstance(holder, Mapping):
        return str(unknown("parameter or input", key, names))
    if not holder:
        return f"there is no {key!r} in it. A solution has the species that its diffusion names."
    known = [str(name) for name in holder]
    if set(known) <= set(names):
        others = " Parameters are in p, and inputs in setting.inputs." if key in names else ""
        return f"{unknown('parameter or input', key, known)}{others}"
    return str(unknown("species or key", key, known))


def _resolved(dotted: str, frame: FrameType) -> Any:
    """What a name such as `setting.inputs` stands for in a frame, or `None`."""
    first, *attributes = dotted.split(".")
    found = frame.f_locals.get(first, frame.f_globals.get(first))
    for attribute in attributes:
        found = getattr(found, attribute, None)
    return found


def _equations_in(frames: Iterable[FrameType]) -> list[ReactionDiffusion]:
    return [each for frame in frames for each in frame.f_locals.values() if isinstance(each, ReactionDiffusion)]


def _species_near(frame: FrameType) -> tuple[str, ...]:
    equations = _equations_in([frame])
    return (equations[0].species or ()) if len(equations) == 1 else ()


def _line_of(error: Exception, steps: list[_Step]) -> Line:
    """The line at fault. A solver refuses a name, or what a function gave, when that line has long been run."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    below = frames[frames.index(steps[-1].frame) + 1 :]
    suspects = _functions_at_fault(error, below)
    lines = []
    if isinstance(error, UnknownName):
        name = re.escape(str(error.name))
        functions = [*suspects, *(step.frame.f_code for step in reversed(steps))]
        lines = [_line_with(rf"""["']{name}["']\s*:|\b{name}=""", function) for function in functions]
    return next(filter(None, [*lines, *map(_definition_of, suspects)]), steps[-1].line)


def _functions_at_fault(error: Exception, frames: list[FrameType]) -> list[Any]:
    """The equation's functions that a solver, in its `frames`, could not call or whose result it refused."""
    equations = _equations_in(frames)
    if not equations:
        return []
    by_role = {role: _functions_in(given) for role, given in vars(equations[-1]).items()}
    every = [function for own in by_role.values() for function in own]
    # Python names a function that was called with too many arguments or too few, and a solver names a role.
    suspects = [each for each in every if f"{getattr(each, '__qualname__', each)}()" in str(error)]
    for role, own in by_role.items():
        if re.search(rf"the {role}\b|\b{role}\(", str(error)):
            suspects += own
    # Of several, it is the one that the innermost frame holds, or reads from the equation by its role.
    for frame in reversed(frames):
        held = [
            *frame.f_locals.values(),
            *(each for name in frame.f_code.co_names for each in by_role.get(name, ())),
        ]
        if found := [each for each in suspects if any(each is other for other in held)]:
            return found
    return suspects


def _functions_in(given: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(given, is_leaf=callable) if callable(leaf)]


def _line_with(pattern: str, function: Any) -> Line | None:
    with suppress(OSError, TypeError):
        (rows, first), file = inspect.getsourcelines(function), inspect.getfile(function)
        found = [number for number, row in enumerate(rows, start=max(first, 1)) if re.search(pattern, row)]
        if found and is_users_file(file):
            return Line(file, found[0])
    return None


def _definition_of(function: Any) -> Line | None:
    function = inspect.unwrap(function)
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    return Line(code.co_filename, code.co_firstlineno) if code and is_users_file(code.co_filename) else None


def _in_brief(error: Exception) -> str:
    return " ".join([f"{type(error).__name__}:", *str(error).splitlines()[:_MOST_LINES]])
