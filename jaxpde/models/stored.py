"""The model of a stored fit, as far as its plots need it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from jaxpde.models.registry import built_ins
from jaxpde.problem.fields import Fields
from jaxpde.problem.model import Model, Plot
from jaxpde.report.figures import from_png
from jaxpde.results.record import Record
from jaxpde.results.result_file import Picture


class _Pictured(Model):
    """A user's model, whose plots were drawn when the fit was saved."""

    def __init__(self, pictures: Sequence[Picture]):
        self._pictures = pictures

    def plots(self, p: Mapping[str, Any], fields: Sequence[Fields]) -> dict[str, Plot]:
        return {
            each.name: Plot(each.title, partial(from_png, each.png), each.caption) for each in self._pictures
        }


def stored_model(record: Record, pictures: Sequence[Picture]) -> Model:
    if record.model in built_ins():
        return built_ins()[record.model].restore(record.details)
    return _Pictured(pictures)
