"""The files of the demonstration: the standard image, and a problem file for it."""

from pathlib import Path

import numpy as np

from jaxpde.io.atomic import write_text
from jaxpde.io.images import write_image
from jaxpde.models.ccl21.artificial import artificial_image
from jaxpde.results.summary import to_json

_PROBLEM = """\
# An artificial image with 320 bright spots. truth.json has the parameters that made it.
model = "ccl21"
noise = "mixture"

[options]
heparan = "uniform"
border = 40

[[experiment]]
image = "image.tif"
vessels = "vessels.tif"
"""


def write_demo(folder: Path) -> Path:
    artificial = artificial_image(dtype=np.uint16)
    write_image(folder / "image.tif", artificial.image, artificial.image.grid.spacing)
    write_image(folder / "vessels.tif", artificial.vessels.astype(np.uint8), artificial.image.grid.spacing)
    write_text(folder / "truth.json", to_json(artificial.parameters) + "\n")
    write_text(folder / "problem.toml", _PROBLEM)
    return folder / "problem.toml"
