"""CCL21 as the rest of the package knows it."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from jaxpde.models.registry import BuiltIn, Template
from jaxpde.models.template_keys import CAMERA, TABLE, TIMES

if TYPE_CHECKING:
    from jaxpde.models.document import Document
    from jaxpde.problem.problem import Problem

_HEPARAN = """
[options]
heparan = "uniform"  # or "vessel-tissue", or "per-vessel"
border = 40  # pixels this near the edge are left out
"""
_VESSELS = """
[[experiment]]  # repeat this table for each image
image = "image.tif"
vessels = "vessels.tif"  # 0 outside the vessels; or ImageJ outlines, as "rois.zip"
"""
_DISTANCE = _HEPARAN + "# dimensions = 2  # 1 for the model of a single straight vessel\n"


class _Ccl21(BuiltIn):
    templates: ClassVar = {
        "ccl21": Template("spots", _HEPARAN + _VESSELS + CAMERA, "D_over_gamma"),
        "ccl21-distance": Template("lognormal", _DISTANCE + _VESSELS + CAMERA, "D_over_gamma"),
        "ccl21-time": Template("spots", _HEPARAN + _VESSELS.replace("image.", "frames.") + TIMES + CAMERA, "D"),
        "ccl21-1d": Template("lognormal", TABLE, "D_over_gamma"),
    }
    demos: ClassVar = {"ccl21": "an artificial image"}
    is_default = True

    def read(self, name: str, document: "Document") -> "Problem":
        from jaxpde.models.ccl21.problem_file import READERS

        return READERS[name](document)

    def write_demo(self, name: str, folder: Path) -> Path:
        from jaxpde.models.ccl21.demo import write_demo

        return write_demo(folder)


MODEL = _Ccl21()
