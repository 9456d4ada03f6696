"""The gradient model as the rest of the package knows it."""

from typing import TYPE_CHECKING, ClassVar

from jaxpde.models.registry import BuiltIn, Template
from jaxpde.models.template_keys import CAMERA

if TYPE_CHECKING:
    from jaxpde.models.document import Document
    from jaxpde.problem.problem import Problem

_BODY = """
[[experiment]]  # for points, give the keys table, position and value in place of the image
image = "image.tif"
# source = "left"  # a side, or a mask; by default the brightest side
# domain = "domain.tif"  # a mask of the tissue
"""


class _Gradient(BuiltIn):
    templates: ClassVar = {"gradient": Template("mixture", _BODY + CAMERA, "decay_length")}

    def read(self, name: str, document: "Document") -> "Problem":
        from jaxpde.models.gradient.problem_file import read

        return read(document)


MODEL = _Gradient()
