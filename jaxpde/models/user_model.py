"""A user's own model: a Python function that builds the problem from a problem file's data."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.errors import InputError, JaxpdeError, located, unknown
from jaxpde.io.project import Project
from jaxpde.io.schema import AnyKeys, FrameKeys, ImageKeys, SymmetryKeys, TableKeys, checked
from jaxpde.models.document import Document
from jaxpde.problem.image import Image
from jaxpde.problem.problem import Problem


class ExperimentFiles:
    """One `[[experiment]]` of a problem file. `files["key"]` is a key's value, and methods read files."""

    def __init__(self, document: Document, table: dict[str, Any]):
        self._document, self._table = document, {key.lower(): value for key, value in table.items()}
        self._asked: set[str] = set()
        self._shape: tuple[int, ...] | None = None

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise InputError(f"an [[experiment]] lacks the key {key!r}. Add it.")
        return value

    def get(self, key: str, default: Any = None) -> Any:
        self._asked.add(key.lower())
        return self._table.get(key.lower(), default)

    def path(self, key: str) -> Path:
        """The file that a key names."""
        return self._document.path(str(self[key]))

    @property
    def symmetry(self) -> str | None:
        """That key's value, for `Grid(..., symmetry=...)`. Images and frames come with it."""
        symmetry = self._keys(SymmetryKeys).symmetry
        return None if symmetry == "none" else symmetry

    def image(self, key: str = "image") -> Image:
        """An image, read with the keys pixel_size, channel, select, offset, saturation and symmetry."""
        return self._remembered(self._document.image(self._keys(ImageKeys, image=key)))

    def frames(self, key: str = "image") -> Image:
        """A series of frames, read with the keys of `image` and with interval."""
        return self._remembered(self._document.frames(self._keys(FrameKeys, image=key)))

    def labels(self, key: str) -> np.ndarray:
        """A label image. ImageJ outlines are drawn on the image that was read last."""
        return self._document.read_labels(str(self[key]), self._shape)

    def mask(self, key: str) -> np.ndarray:
        return self.labels(key) > 0

    def points(self) -> list[np.ndarray]:
        """The positions and the values that the keys table, position and value name."""
        keys = self._keys(TableKeys)
        return self._document.columns(keys.table, keys.position, keys.value)

    def _keys(self, keys: type[AnyKeys], **renamed: str) -> AnyKeys:
        # What a reader only passes on stays unasked, so that a model that ignores it is refused.
        passed_on = {name: self._table.get(name) for name in ("exclude", "times")}
        given = {
            name: self[renamed[name]]
            if name in renamed
            else passed_on[name]
            if name in passed_on
            else self.get(name)
            for name in keys.model_fields
        }
        return checked(keys, {name: value for name, value in given.items() if value is not None})

    def _remembered(self, image: Image) -> Image:
        self._shape = image.grid.shape
        return image.with_symmetry(self.symmetry)

    def _refuse_lost_symmetry(self, problem: Problem) -> None:
        """A model that takes an image's values alone, or makes its own grid, may leave it behind."""
        if self.symmetry and all(each.symmetry != self.symmetry for each in problem.experiments):
            raise InputError(
                f"the file's symmetry is {self.symmetry}, but no experiment of the model has a grid with it. "
                "Give the experiment the Image itself, or Grid(..., symmetry=files.symmetry)."
            )

    def _refuse_unused(self) -> None:
        if unused := self._table.keys() - self._asked:
            raise unknown("key, which the model does not use:", min(unused), sorted(self._asked))


def from_user_model(document: Document) -> Problem:
    """Call `build(experiments, **options)` in the file that `model = "file.py:build"` names."""
    file, _, name = document.keys.model.strip().rpartition(".py")
    path, name = document.path(f"{file}.py"), name.removeprefix(":") or "build"
    experiments = [ExperimentFiles(document, table) for table in document.tables]
    project = Project([path.parent, document.files[0].parent])
    with located(path), _explaining(path), project.importing():
        module = project.run(path)
        if not callable(build := getattr(module, name, None)):
            raise unknown(
                "function", name, [key for key, value in vars(module).items() if inspect.isfunction(value)]
            )
        signature = inspect.signature(build)
        arguments = [experiments] if experiments else []
        try:
            signature.bind(*arguments, **document.keys.options)
        except TypeError as error:
            raise InputError(
                f"{name}{signature} does not fit the problem file: {error}. It gets the list of experiments, "
                "if there are any, and each of [options] by name."
            ) from None
        problem = build(*arguments, **document.keys.options)
        if not isinstance(problem, Problem):
            raise InputError(f"{name} must return a jaxpde.Problem; got {type(problem).__name__}.")
    with located(path):
        document.files.extend(project.files(path))  # part of the model, so a run folder keeps them too
    for experiment in experiments:
        experiment._refuse_lost_symmetry(problem)
        experiment._refuse_unused()
    if document.noise is None:
        return problem
    return problem.replace(experiments=[each.copy(noise=document.noise) for each in problem.experiments])


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    """Turn the errors of the model's code into messages that give the line, and any helper's file."""
    try:
        yield
    except JaxpdeError:
        raise
    except Exception as error:
        places = {
            frame.f_code.co_filename: line
            for frame, line in traceback.walk_tb(error.__traceback__)
            if "__project__" in frame.f_globals
        }
        if isinstance(error, OSError) and not places:  # the model's own file cannot be read
            raise
        lines = "".join(
            f"line {line}: " if file == str(path.absolute()) else f"{Path(file).name}, line {line}: "
            for file, line in places.items()
        )
        raise InputError(f"{lines}{type(error).__name__}: {error}") from error
