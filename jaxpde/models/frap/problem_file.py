"""The keys of FRAP's problem file, and the problem that they describe."""

from pydantic import NonNegativeInt

from jaxpde.io.schema import FrameKeys, Keys, Word
from jaxpde.models.document import Document
from jaxpde.models.frap.fitting import frap_problem
from jaxpde.models.frap.series import FrapSeries
from jaxpde.problem.problem import Problem


class _FrapOptions(Keys):
    kinetics: Word | None = None


class _FrapFrames(FrameKeys):
    pre_bleach: NonNegativeInt | None = None
    domain: str | None = None


def read(document: Document) -> Problem:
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

    options = document.options(_FrapOptions, frap_problem)
    return frap_problem([series(keys) for keys in document.experiments(_FrapFrames)], **options)
