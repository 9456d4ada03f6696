"""The things that can be profiled: entries of parameters, and functions of the parameters."""

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.errors import InputError, located, unknown
from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.layout import Coordinates, Values
from jaxpde.problem.problem import Problem

Derived = Callable[[Values], AnyArray]
Wanted = str | Iterable[str] | Mapping[str, str | Derived] | None

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {"sqrt": jnp.sqrt, "log": jnp.log, "exp": jnp.exp}
_LONGEST_EXPRESSION = 500


class Quantity(NamedTuple):
    """An `entry` of the search vector, or else a `function` of the named values.

    Its *position* is its value on the scale that it is profiled on: the logarithm if `is_log`.
    """

    label: str
    is_log: bool
    entry: int | None = None
    function: Derived | None = None

    def locate(self, coordinates: Coordinates, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The position at `x`, and its gradient."""
        if self.entry is not None:
            return float(x[self.entry]), (np.arange(x.size) == self.entry).astype(float)
        position, gradient = _located(self, coordinates, x)
        return float(position), np.asarray(gradient)

    def position(self, values: Values) -> Array:
        assert self.function is not None
        value = jnp.asarray(self.function(values), float).reshape(())
        return jnp.log(value) if self.is_log else value

    def value(self, position: Any) -> Any:
        return np.exp(position) if self.is_log else position


@eqx.filter_jit
def _located(quantity: Quantity, coordinates: Coordinates, x: AnyArray) -> tuple[Array, Array]:
    return jax.value_and_grad(lambda x: quantity.position(coordinates.named(coordinates.natural(x))))(x)


def quantities_of(problem: Problem, x: np.ndarray, wanted: Wanted) -> list[Quantity]:
    """Names stand for all their free entries. `None` stands for every parameter but the trees."""
    layout = problem.layout
    labels = layout.free_labels()
    apart_from_trees = [
        label for label, is_weight in zip(labels, layout.is_weight, strict=True) if not is_weight
    ]
    asked = apart_from_trees if wanted is None else [wanted] if isinstance(wanted, str) else wanted
    found: dict[str, Quantity] = {}
    for label, given in asked.items() if isinstance(asked, Mapping) else ((text, text) for text in asked):
        text = "".join(given.split()) if isinstance(given, str) and given == label else None
        entries = [
            Quantity(own, bool(layout.coordinates.is_log[index]), index)
            for index, own in enumerate(labels)
            if text and f"{''.join(own.split())}[".startswith(f"{text}[")
        ]
        if any(layout.is_weight[each.entry] for each in entries):
            raise InputError(
                f"{label}: a tree's weights have no profiles. Give a function of the tree instead."
            )
        with located(label):
            found |= {each.label: each for each in entries or [_derived(problem, x, label, given)]}
    if not found:
        raise InputError("name at least one parameter to profile.")
    return list(found.values())


def _derived(problem: Problem, x: np.ndarray, label: str, given: str | Derived) -> Quantity:
    layout = problem.layout
    function = _parsed(given, layout.names) if isinstance(given, str) else given
    lower, upper = layout.finite_box()
    points = [x, lower, upper, *np.random.default_rng(0).uniform(lower, upper, (61, x.size))]
    try:
        with np.errstate(all="ignore"):
            values = np.array([function(layout.named(layout.natural(point))) for point in points], float)
    except KeyError as error:
        raise unknown("parameter", error.args[0], layout.names) from None
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"it cannot be computed: {error}. An array or a list needs an index, as in W[0, 1]."
        ) from None
    if values.size != len(points) or not np.isfinite(values.flat[0]):
        raise InputError("a quantity must be one finite number at the fit.")
    if np.all(values == values[0]):
        raise InputError("it is fixed, so it has no profile.")
    if label in layout.labels() or label in layout.names:
        raise InputError("a parameter has that name. Choose another for the quantity.")
    return Quantity(label, bool(np.all(values > 0)), function=function)


def _parsed(text: str, names: list[str]) -> Derived:
    """Arithmetic on the parameters' names. Nothing in the text is ever run."""
    wrong = InputError(
        f"write a parameter, or an expression of them with + - * / ** and {', '.join(_FUNCTIONS)}."
    )

    def built(node: ast.AST) -> Derived:
        match node:
            case ast.Constant(int() | float() as number):
                return lambda _: np.float64(number)
            case ast.Name(name):
                if name not in names:
                    raise unknown("parameter", name, names)
                return operator.itemgetter(name)
            case ast.Subscript(array, index):
                whole, place = built(array), ast.literal_eval(index)
                return lambda p: whole(p)[place]
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return applied(_OPERATORS[type(sign)], left, right)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return applied(_OPERATORS[type(sign)], operand)
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return applied(_FUNCTIONS[name], argument)
        raise wrong

    def applied(function: Callable[..., Any], *nodes: ast.AST) -> Derived:
        arguments = [built(node) for node in nodes]
        return lambda p: function(*(argument(p) for argument in arguments))

    if len(text) > _LONGEST_EXPRESSION:
        raise InputError(f"an expression may have at most {_LONGEST_EXPRESSION} characters.")
    try:
        return built(ast.parse(text.strip().replace("^", "**").replace("·", "*"), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError):
        raise wrong from None
