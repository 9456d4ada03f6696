"""Commented problem files to start from. Each line that begins with `#` and has an `=` can be switched on."""

from pathlib import Path

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.atomic import write_text

_HEAD = """\
# Paths are relative to this file. Lengths are in µm, and times in seconds.
model = "{model}"
# noise = "{noise}"  # or: {others}
"""
_NOISES = ("spots", "mixture", "lognormal", "normal", "poisson", "student", "log-student", "least-squares")
_CAMERA = """\
# pixel_size = 1.0  # needed if the file is not calibrated
# channel = 0  # needed if the file has several: from 0, or "red", "green" or "blue"
# select = { z = 0 }  # one place along further axes: t, z, series or page
# offset = 0  # the camera's dark level
# exclude = "exclude.tif"  # a mask of pixels to leave out
"""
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
_TIMES = """\
# interval = 1.0  # needed if the file does not state it; or list the seconds, as times = [0, 35, 90]
"""
_TABLE = """
[[experiment]]
table = "table.csv"  # CSV, TSV or Excel
position = "position"  # the names of two columns
value = "intensity"
"""
_FRAP = """
[options]
# kinetics = "immobile"  # fits a mobile fraction; "binding" fits a residence time, and "diffusion" neither

[[experiment]]  # repeat this table for each bleach
image = "frames.tif"  # a stack, or a folder of numbered frames
# pre_bleach = 1  # the frames before the bleach; by default it is found
# domain = "domain.tif"  # the closed compartment, as a mask or as "rois.zip:NAME"
"""
_GRADIENT = """
[[experiment]]  # for points, give the keys table, position and value in place of the image
image = "image.tif"
# source = "left"  # a side, or a mask; by default the brightest side
# domain = "domain.tif"  # a mask of the tissue
"""
_CIRCUIT = """
[options]
# regulation = "sqrt"  # or "tanh", or "step"; by default "sqrt", or what a circuit file states
# time = "time"  # the names of the table's columns
# position = "position"
# genes = ["a", "b"]  # by default the other columns of numbers, except indices and IDs
# inputs = []  # regulators that are measured, and not fitted

[[experiment]]  # repeat this table for each genotype, or give one circuit file as circuit = "FILE"
table = "expression.csv"  # a row for each time and position, and a column for each gene
# knock_out = []  # the genes that this genotype lacks
"""
_DISTANCE = _HEPARAN + "# dimensions = 2  # 1 for the model of a single straight vessel\n"

# Each model's default noise, the body of its file, and a parameter.
_TEMPLATES = {
    "ccl21": ("spots", _HEPARAN + _VESSELS + _CAMERA, "D_over_gamma"),
    "ccl21-distance": ("lognormal", _DISTANCE + _VESSELS + _CAMERA, "D_over_gamma"),
    "ccl21-time": ("spots", _HEPARAN + _VESSELS.replace("image.", "frames.") + _TIMES + _CAMERA, "D"),
    "ccl21-1d": ("lognormal", _TABLE, "D_over_gamma"),
    "frap": ("mixture", _FRAP + _TIMES + _CAMERA, "D"),
    "gradient": ("mixture", _GRADIENT + _CAMERA, "decay_length"),
    "circuit": ("least-squares", _CIRCUIT, "half_life"),
}
_PARAMETERS = """
[parameters]  # by default the ranges follow the data
# {name} = {{ lower = 1, upper = 1000 }}  # or fix it, as {{ value = 20 }}
"""


def write_template(model: str, path: Path) -> Path:
    """Write a model's problem file, or `problem.toml` if the path is a folder. It replaces nothing."""
    if (name := model.strip().lower()) not in _TEMPLATES:
        raise unknown("model", model, _TEMPLATES)
    file = path / "problem.toml" if path.is_dir() or not path.suffix else path
    with located(file):
        if file.suffix.lower() != ".toml":
            raise InputError("a problem file's name must end in .toml.")
        if file.exists():
            raise InputError("the file exists. Choose another name with --out.")
    noise, body, parameter = _TEMPLATES[name]
    head = _HEAD.format(model=name, noise=noise, others=", ".join(each for each in _NOISES if each != noise))
    write_text(file, head + body + _PARAMETERS.format(name=parameter))
    return file
