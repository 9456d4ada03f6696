"""The built-in models. Each is a folder here whose `registration.py` has a `BuiltIn` named `MODEL`.

Registrations import the rest of their folder only when it is used, so that `jaxpde --help` loads no JAX.
"""

import abc
import importlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from jaxpde.models.document import Document
    from jaxpde.problem.model import Model
    from jaxpde.problem.problem import Problem


class Template(NamedTuple):
    """What `jaxpde init` writes: the default noise's name, the tables of the file, and a parameter to show."""

    noise: str
    body: str
    parameter: str


class BuiltIn(abc.ABC):
    """All that the rest of the package knows of a model.

    - `templates`: one for each name that a problem file may give as its `model`.
    - `demos`: for each demonstration's name, a few words on it.
    - `own_file`: what its own kind of file is called, if it is the model that reads those that are not TOML.
    - `is_default`: whether `jaxpde init` writes its first template when none is named.
    """

    templates: ClassVar[Mapping[str, Template]]
    demos: ClassVar[Mapping[str, str]] = {}
    own_file: ClassVar[str | None] = None
    is_default: ClassVar[bool] = False

    @abc.abstractmethod
    def read(self, name: str, document: "Document") -> "Problem":
        """The problem in a problem file whose `model` is this name."""

    def write_demo(self, name: str, folder: Path) -> Path:
        """Write a demonstration's files, and return the one to fit."""
        raise NotImplementedError

    def read_own_file(self, path: Path) -> "Problem":
        raise NotImplementedError

    def simulate_own_file(
        self, path: Path, parameters: Mapping[str, Any] | str | None
    ) -> tuple["Model", list["np.ndarray"]]:
        """The predictions of such a file, which need not hold all that a fit needs."""
        raise NotImplementedError

    def restore(self, details: Mapping[str, Any]) -> "Model":
        """A `Model` that has this folder's `name`, from its stored `details`."""
        raise NotImplementedError


@cache
def built_ins() -> dict[str, BuiltIn]:
    """By the name of its folder."""
    folders = sorted(path.parent.name for path in Path(__file__).parent.glob("*/registration.py"))
    return {name: importlib.import_module(f"{__package__}.{name}.registration").MODEL for name in folders}


def by_template() -> dict[str, BuiltIn]:
    """By each name that a problem file may give, with the default first."""
    models = sorted(built_ins().values(), key=lambda model: not model.is_default)
    return {name: model for model in models for name in model.templates}


def by_demo() -> dict[str, BuiltIn]:
    return {name: model for model in built_ins().values() for name in model.demos}


def reader_of_other_files() -> BuiltIn:
    return next(model for model in built_ins().values() if model.own_file)
