"""The built-in models' keys in a problem file, and the problems that they describe."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from jaxpde.errors import InputError, located
from jaxpde.io.schema import FilteredImageKeys, FrameKeys, Keys, TableKeys, Word
from jaxpde.models.ccl21.distance import ccl21_distance_problem
from jaxpde.models.ccl21.fitting import ccl21_problem
from jaxpde.models.ccl21.variants import ccl21_profile_problem, ccl21_time_problem
from jaxpde.models.circuit.files.file import read_circuit
from jaxpde.models.circuit.files.from_table import circuit_from_table
from jaxpde.models.circuit.fitting import circuit_problem
from jaxpde.models.document import Document
from jaxpde.models.frap.fitting import frap_problem
from jaxpde.models.frap.series import FrapSeries
from jaxpde.models.gradient.fitting import GradientData, gradient_problem
from jaxpde.numerics.boundary import SIDES
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise
from jaxpde.problem.problem import Problem


class _Ccl21Options(Keys):
    heparan: Word | None = None
    border: float | None = None


class _DistanceOptions(_Ccl21Options):
    dimensions: int | None = None
    weighted: bool | None = None


class _Ccl21Image(FilteredImageKeys):
    vessels: str


class _Ccl21Frames(FrameKeys):
    vessels: str


def _with_vessels(document: Document, experiments: list[Any], images: list[Image]) -> dict[str, Any]:
    pairs = list(zip(experiments, images, strict=True))
    return {
        "vessels": [document.labels(keys.vessels, image, may_be_full=False) for keys, image in pairs],
        "exclude": [document.excluded(keys, image) for keys, image in pairs],
        "names": [keys.label for keys in experiments],
    }


def _ccl21(build: Callable[..., Problem], option_keys: type[Keys], document: Document) -> Problem:
    options, experiments = document.options(option_keys), document.experiments(_Ccl21Image)
    images = [document.image(keys) for keys in experiments]
    return build(images, **_with_vessels(document, experiments, images), **options)


def _ccl21_in_time(document: Document) -> Problem:
    options, experiments = document.options(_Ccl21Options), document.experiments(_Ccl21Frames)
    images = [document.frames(keys, keys.vessels) for keys in experiments]
    times = [keys.times for keys in experiments]
    return ccl21_time_problem(images, times=times, **_with_vessels(document, experiments, images), **options)


def _ccl21_profile(document: Document) -> Problem:
    options, (keys, *others) = document.options(), document.experiments(TableKeys)
    if others:
        raise InputError("the 1D model takes one [[experiment]].")
    distance, intensity = document.columns(keys.table, keys.position, keys.value)
    with located(keys.table):
        return ccl21_profile_problem(distance, intensity, **options)


class _FrapOptions(Keys):
    kinetics: Word | None = None


class _FrapFrames(FrameKeys):
    pre_bleach: NonNegativeInt | None = None
    domain: str | None = None


def _frap(document: Document) -> Problem:
    def series(keys: _FrapFrames) -> FrapSeries:
        frames = document.frames(keys, keys.domain)
        domain, exclude = document.labels(keys.domain, frames), document.excluded(keys, frames)
        return FrapSeries(
            frames,
            pre_bleach=keys.pre_bleach,
            times=keys.times,
            domain=domain,
            exclude=exclude,
            name=keys.label,
        )

    options = document.options(_FrapOptions)
    return frap_problem([series(keys) for keys in document.experiments(_FrapFrames)], **options)


class _GradientImage(FilteredImageKeys):
    source: str | None = None
    domain: str | None = None


class _GradientTable(TableKeys):
    source: str | tuple[float, float] | None = None
    domain: tuple[float, float] | None = None


def _gradient(document: Document) -> Problem:
    def data(keys: Any) -> GradientData:
        if isinstance(keys, _GradientTable):
            position, values = document.columns(keys.table, keys.position, keys.value)
            return GradientData(values, position, source=keys.source, domain=keys.domain, name=keys.table)
        image = document.image(keys)
        is_side = keys.source is not None and (keys.source.strip().lower() in SIDES or "." not in keys.source)
        domain, exclude = document.labels(keys.domain, image), document.excluded(keys, image)
        source = keys.source if is_side else document.labels(keys.source, image)
        return GradientData(image, source=source, domain=domain, exclude=exclude, name=keys.label)

    options = document.options()
    experiments: list[Keys] = document.experiments(_GradientImage, with_table=_GradientTable)
    return gradient_problem([data(keys) for keys in experiments], **options)


class _CircuitOptions(Keys):
    regulation: Word | None = None


class _TableCircuitOptions(_CircuitOptions):
    time: str | None = None
    position: str | None = None
    genes: list[str] | None = None
    inputs: list[str] | None = None
    maternal: str | None = None
    divisions: list[float] | None = None
    mitoses: list[float] | None = None
    nuclei: int | None = None


class _CircuitExperiment(Keys):
    circuit: str


class _CircuitTable(Keys):
    table: str
    knock_out: tuple[str, ...] = ()


def _circuit(document: Document) -> Problem:
    experiments: list[Any] = document.experiments(_CircuitExperiment, with_table=_CircuitTable)
    if all(isinstance(keys, _CircuitTable) for keys in experiments):
        options = document.options(_TableCircuitOptions)
        noise, tables = options.pop("noise"), {keys.table: document.path(keys.table) for keys in experiments}
        knock_outs = {keys.table: keys.knock_out for keys in experiments}
        return circuit_problem(circuit_from_table(tables, knock_outs=knock_outs, **options), noise=noise)
    if len(experiments) > 1:
        raise InputError("a circuit file is the only [[experiment]]. List further genotypes in it.")
    return from_circuit_file(document.path(experiments[0].circuit), **document.options(_CircuitOptions))


def from_circuit_file(path: Path, regulation: Any = None, noise: Noise | None = None) -> Problem:
    file = read_circuit(path)
    with located(path):
        file = file.with_regulation(regulation or file.circuit.regulation)
        return circuit_problem(file.circuit, noise=noise, source=file)


MODELS: dict[str, Callable[[Document], Problem]] = {
    "ccl21": partial(_ccl21, ccl21_problem, _Ccl21Options),
    "ccl21-distance": partial(_ccl21, ccl21_distance_problem, _DistanceOptions),
    "ccl21-time": _ccl21_in_time,
    "ccl21-1d": _ccl21_profile,
    "frap": _frap,
    "gradient": _gradient,
    "circuit": _circuit,
}
