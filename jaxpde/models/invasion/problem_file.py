"""The keys of an invasion's problem file, and the problem that they describe."""

from typing import Any

import numpy as np
from pydantic import Field, FiniteFloat

from jaxpde.errors import InputError
from jaxpde.io.schema import FrameKeys, ImageKeys, Keys, Symmetry, Word
from jaxpde.models.document import Document
from jaxpde.models.invasion.data import InvasionData
from jaxpde.models.invasion.fitting import invasion_problem
from jaxpde.models.invasion.table import profiles_in
from jaxpde.problem.image import Image
from jaxpde.problem.problem import Problem


class _Options(Keys):
    equation: Word | None = None
    time_unit: str | None = None


class _Movie(FrameKeys):
    kymograph: bool = False
    symmetry: Symmetry | None = None
    domain: str | None = None
    background: FiniteFloat | str | None = None
    missing: Word | None = None


class _Table(Keys):
    table: str
    position: str
    time: str | None = None
    value: str | None = None
    series: str | list[str] | None = None
    where: dict[str, Any] = Field(default_factory=dict)
    symmetry: Symmetry | None = None
    domain: tuple[float, float] | None = None
    background: FiniteFloat | None = None
    missing: Word | None = None
    length_unit: str | None = None
    time_unit: str | None = None


def read(document: Document) -> Problem:
    options = document.options(_Options, invasion_problem)
    experiments: list[Any] = document.experiments(_Movie, with_table=_Table)  # type: ignore[type-var]
    data: list[InvasionData] = []
    for keys in experiments:
        data += _from_table(document, keys) if isinstance(keys, _Table) else [_from_movie(document, keys)]
    return invasion_problem(data, **options)


def _from_table(document: Document, keys: _Table) -> list[InvasionData]:
    options = keys.model_dump(
        exclude={"table", "position", "time", "value", "series", "where"}, exclude_none=True
    )
    path = document.path(keys.table)
    found = profiles_in(path, keys.position, keys.time, keys.value, keys.series, keys.where, options)
    document.notes.extend(found.notes)
    return found.series


def _from_movie(document: Document, keys: _Movie) -> InvasionData:
    symmetry = None if keys.symmetry == "none" else keys.symmetry
    if keys.kymograph:
        return _from_kymograph(document, keys, symmetry)
    if symmetry:
        raise InputError(
            "a movie shows the whole colony, so it takes no symmetry. Only profiles and kymographs do."
        )
    background: Any = keys.background
    frames = document.frames(keys, keys.domain, background if isinstance(background, str) else None)
    if isinstance(background, str):
        blank = ImageKeys(image=background, pixel_size=1, channel=keys.channel)
        background = document.image(blank).values - frames.offset
    return InvasionData(
        frames,
        time=keys.times,
        domain=document.labels(keys.domain, frames),
        exclude=document.excluded(keys, frames),
        background=background,
        missing=keys.missing,  # type: ignore[arg-type]
        name=keys.label,
    )


def _from_kymograph(document: Document, keys: _Movie, symmetry: str | None) -> InvasionData:
    """A mask of it is a picture too, and marks the columns that it touches."""
    if not isinstance(keys.image, str) or isinstance(keys.background, str) or np.size(keys.pixel_size or 1) > 1:
        raise InputError("a kymograph is one image, with one number each for pixel_size and background.")
    if keys.times is not None and keys.interval is not None:
        raise InputError("give either times or interval.")
    picture = document.image(ImageKeys(**keys.model_dump(include=set(ImageKeys.model_fields))))
    masks = document.labels(keys.domain, picture), document.excluded(keys, picture)
    domain, exclude = (None if mask is None else np.any(mask, axis=0) for mask in masks)
    rows = Image(
        picture.values,
        [picture.grid.spacing[-1]],
        offset=picture.offset,
        saturation=picture.saturation,
        interval=keys.interval,
    )
    return InvasionData(
        rows,
        time=keys.times,
        symmetry=symmetry,
        domain=domain,
        exclude=exclude,
        background=keys.background,
        missing=keys.missing,  # type: ignore[arg-type]
        name=keys.label,
    )
