"""FRAP as the rest of the package knows it."""

from typing import TYPE_CHECKING, ClassVar

from jaxpde.models.registry import BuiltIn, Template
from jaxpde.models.template_keys import CAMERA, TIMES

if TYPE_CHECKING:
    from jaxpde.models.document import Document
    from jaxpde.problem.problem import Problem

_BODY = """
[options]
# kinetics = "immobile"  # fits a mobile fraction; "binding" fits a residence time, and "diffusion" neither

[[experiment]]  # repeat this table for each bleach
image = "frames.tif"  # a stack, or a folder of numbered frames
# pre_bleach = 1  # the frames before the bleach; by default it is found
# domain = "domain.tif"  # the closed compartment, as a mask or as "rois.zip:NAME"
"""


class _Frap(BuiltIn):
    templates: ClassVar = {"frap": Template("mixture", _BODY + TIMES + CAMERA, "D")}

    def read(self, name: str, document: "Document") -> "Problem":
        from jaxpde.models.frap.problem_file import read

        return read(document)


MODEL = _Frap()
