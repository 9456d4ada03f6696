"""The invasion model as the rest of the package knows it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from jaxpde.models.registry import BuiltIn, Template

if TYPE_CHECKING:
    from jaxpde.models.document import Document
    from jaxpde.problem.model import Model
    from jaxpde.problem.problem import Problem

_BODY = """
[options]
# equation = "fisher"  # or "porous", or "richards"
# time_unit = "h"  # of the results; by default that in the name of the table's column

[[experiment]]  # repeat this table for each file
table = "profiles.csv"  # CSV, TSV or Excel, in any units
position = "position"  # the names of its columns
time = "time"  # leave out time and value if each time has a column of its own, such as "12 h"
value = "density"
# symmetry = "none"  # or "circular", or "spherical", if positions are distances from a colony's centre
# series = ["replicate"]  # the columns that tell wells apart; by default they are found
# where = { treatment = "control" }  # only these rows
# background = 0  # the value without cells; by default it is fitted

# For a movie, give these keys in place of the table's:
#   image = "frames.tif"  # a stack, or a folder of numbered frames
#   pixel_size = 1.0  # needed if the file is not calibrated
#   interval = 600  # needed if the file does not state it
#   domain = "domain.tif"  # a mask of where cells can go
#   kymograph = true  # if it is one image with a row for each time
"""


class _Invasion(BuiltIn):
    templates: ClassVar = {"invasion": Template("normal", _BODY, "D")}

    def read(self, name: str, document: "Document") -> "Problem":
        from jaxpde.models.invasion.problem_file import read

        return read(document)

    def restore(self, details: Mapping[str, Any]) -> "Model":
        from jaxpde.models.invasion.plots import InvasionPlots

        return InvasionPlots(details["names"], details["length_unit"], details["time_unit"])


MODEL = _Invasion()
