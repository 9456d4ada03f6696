"""Problem files: TOML that names a model, its data, and any changes to its parameters."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.circuit.file import read_circuit
from jaxpde.io.images import read_image, read_labels, read_mask
from jaxpde.io.schema import AnyKeys, FileKeys, ImageKeys, Keys, ParameterKeys, Word, checked
from jaxpde.models.ccl21 import ccl21_problem
from jaxpde.models.circuit.fitting import circuit_problem
from jaxpde.problem.image import Image
from jaxpde.problem.noise import LeastSquares, LogNormal, LogStudentT, Noise, Normal, OutlierMixture, StudentT
from jaxpde.problem.problem import Problem

_MAX_BYTES = 10_000_000

_NOISES: dict[str, Noise] = {
    "mixture": OutlierMixture(),
    "lognormal": LogNormal(),
    "normal": Normal(),
    "student": StudentT(),
    "log-student": LogStudentT(),
    "least-squares": LeastSquares(),
}


class _Document(NamedTuple):
    """A problem file as a model's reader sees it."""

    keys: FileKeys
    files: list[Path]  # the problem file, then each that it names

    def options(self, keys: type[Keys]) -> dict[str, Any]:
        with located("[options]"):
            options = checked(keys, self.keys.options).model_dump(exclude_none=True)
        if self.keys.noise is not None:
            if self.keys.noise not in _NOISES:
                raise unknown("noise", self.keys.noise, _NOISES)
            options["noise"] = _NOISES[self.keys.noise]
        return options

    def experiments(self, keys: type[AnyKeys]) -> list[AnyKeys]:
        tables = self.keys.experiment if isinstance(self.keys.experiment, list) else [self.keys.experiment]
        if not tables:
            raise InputError("there is no [[experiment]]. Add one for each data set.")
        experiments = []
        for number, table in enumerate(tables, start=1):
            with located(f"[[experiment]] {number}"):
                experiments.append(checked(keys, table))
        return experiments

    def path(self, name: str) -> Path:
        if "\0" in name:
            raise InputError(f"{name!r} is not a file name.")
        self.files.append(self.files[0].parent / Path(name.replace("\\", "/")).expanduser())
        return self.files[-1]

    def image(self, keys: ImageKeys) -> Image:
        return read_image(
            self.path(keys.image),
            **keys.model_dump(include={"pixel_size", "channel", "offset", "saturation"}),
        )


def read_problem(path: str | Path) -> Problem:
    """The problem in a problem file, whose name ends in .toml, or in a circuit file."""
    files = [Path(path)]
    with located(files[0]):
        problem = _from_problem_file(files) if is_problem_file(path) else _from_circuit_file(files[0])
    problem.files = tuple(files)
    return problem


def _from_circuit_file(path: Path, **options: Any) -> Problem:
    file = read_circuit(path)
    with located(path):
        return circuit_problem(file.circuit, source=file, **options)


def _from_problem_file(files: list[Path]) -> Problem:
    if files[0].stat().st_size > _MAX_BYTES:
        raise InputError(f"a problem file may have at most {_MAX_BYTES // 10**6} MB.")
    try:
        keys = checked(FileKeys, tomllib.loads(files[0].read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the file is not TOML in UTF-8: {error}.") from None
    if (model := keys.model.strip().lower()) not in _MODELS:
        raise unknown("model", keys.model, _MODELS)
    problem = _MODELS[model](_Document(keys, files))
    with located("[parameters]"):
        changes = {name: _changes(name, given) for name, given in keys.parameters.items()}
        return problem.with_parameters(**changes) if changes else problem


def is_problem_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".toml"


def _changes(name: str, given: Any) -> dict[str, Any]:
    with located(name):
        return checked(ParameterKeys, given).model_dump(exclude_none=True)


class _Ccl21Options(Keys):
    heparan: Word | None = None
    border: float | None = None


class _Ccl21Experiment(ImageKeys):
    vessels: str


def _ccl21(document: _Document) -> Problem:
    options, experiments = document.options(_Ccl21Options), document.experiments(_Ccl21Experiment)
    return ccl21_problem(
        [document.image(keys) for keys in experiments],
        [read_labels(document.path(keys.vessels)) for keys in experiments],
        exclude=[read_mask(document.path(keys.exclude)) if keys.exclude else None for keys in experiments],
        names=[keys.image for keys in experiments],
        **options,
    )


class _CircuitOptions(Keys):
    regulation: Word | None = None


class _CircuitExperiment(Keys):
    circuit: str


def _circuit(document: _Document) -> Problem:
    options, (experiment, *others) = (
        document.options(_CircuitOptions),
        document.experiments(_CircuitExperiment),
    )
    if others:
        raise InputError("a circuit takes one [[experiment]]. List further genotypes in its circuit file.")
    return _from_circuit_file(document.path(experiment.circuit), **options)


_MODELS: dict[str, Callable[[_Document], Problem]] = {"ccl21": _ccl21, "circuit": _circuit}
