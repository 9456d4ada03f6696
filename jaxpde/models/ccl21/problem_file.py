"""The keys of CCL21's problem files, and the problems that they describe."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxpde.errors import InputError, located
from jaxpde.io.schema import FilteredImageKeys, FrameKeys, Keys, TableKeys, Word
from jaxpde.models.ccl21.distance import ccl21_distance_problem
from jaxpde.models.ccl21.fitting import ccl21_problem
from jaxpde.models.ccl21.variants import ccl21_profile_problem, ccl21_time_problem
from jaxpde.models.document import Document
from jaxpde.problem.image import Image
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
    options, experiments = document.options(option_keys, build), document.experiments(_Ccl21Image)
    images = [document.image(keys) for keys in experiments]
    return build(images, **_with_vessels(document, experiments, images), **options)


def _ccl21_in_time(document: Document) -> Problem:
    options, experiments = (
        document.options(_Ccl21Options, ccl21_time_problem),
        document.experiments(_Ccl21Frames),
    )
    images = [document.frames(keys, keys.vessels) for keys in experiments]
    times = [keys.times for keys in experiments]
    return ccl21_time_problem(images, times=times, **_with_vessels(document, experiments, images), **options)


def _ccl21_profile(document: Document) -> Problem:
    options, (keys, *others) = document.options(Keys, ccl21_profile_problem), document.experiments(TableKeys)
    if others:
        raise InputError("the 1D model takes one [[experiment]].")
    distance, intensity = document.columns(keys.table, keys.position, keys.value)
    with located(keys.table):
        return ccl21_profile_problem(distance, intensity, **options)


READERS: dict[str, Callable[[Document], Problem]] = {
    "ccl21": partial(_ccl21, ccl21_problem, _Ccl21Options),
    "ccl21-distance": partial(_ccl21, ccl21_distance_problem, _DistanceOptions),
    "ccl21-time": _ccl21_in_time,
    "ccl21-1d": _ccl21_profile,
}
