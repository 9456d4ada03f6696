"""The keys of a gradient's problem file, and the problem that they describe."""

from typing import Any

from jaxpde.io.schema import FilteredImageKeys, Keys, TableKeys
from jaxpde.models.document import Document
from jaxpde.models.gradient.fitting import GradientData, gradient_problem
from jaxpde.numerics.boundary import SIDES
from jaxpde.problem.problem import Problem


class _GradientImage(FilteredImageKeys):
    source: str | None = None
    domain: str | None = None


class _GradientTable(TableKeys):
    source: str | tuple[float, float] | None = None
    domain: tuple[float, float] | None = None


def read(document: Document) -> Problem:
    def data(keys: Any) -> GradientData:
        if isinstance(keys, _GradientTable):
            position, values = document.columns(keys.table, keys.position, keys.value)
            return GradientData(values, position, source=keys.source, domain=keys.domain, name=keys.table)
        image = document.image(keys)
        is_side = keys.source is not None and (keys.source.strip().lower() in SIDES or "." not in keys.source)
        domain, exclude = document.labels(keys.domain, image), document.excluded(keys, image)
        source = keys.source if is_side else document.labels(keys.source, image)
        return GradientData(image, source=source, domain=domain, exclude=exclude, name=keys.label)

    options = document.options(Keys, gradient_problem)
    experiments: list[Keys] = document.experiments(_GradientImage, with_table=_GradientTable)
    return gradient_problem([data(keys) for keys in experiments], **options)
