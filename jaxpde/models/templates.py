"""Commented problem files to start from. Each line that begins with `#` and has an `=` can be switched on."""

from pathlib import Path

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.atomic import write_text
from jaxpde.models.registry import by_template
from jaxpde.problem.noise_names import NOISES

_HEAD = """\
# Paths are relative to this file. Lengths are in µm, and times in seconds.
model = "{model}"
# noise = "{noise}"  # or: {others}
"""
_PARAMETERS = """
[parameters]  # by default the ranges follow the data
# {name} = {{ lower = 1, upper = 1000 }}  # or fix it, as {{ value = 20 }}
"""


def write_template(model: str, path: Path) -> Path:
    """Write a model's problem file, or `problem.toml` if the path is a folder. It replaces nothing."""
    if (name := model.strip().lower()) not in by_template():
        raise unknown("model", model, by_template())
    file = path / "problem.toml" if path.is_dir() or not path.suffix else path
    with located(file):
        if file.suffix.lower() != ".toml":
            raise InputError("a problem file's name must end in .toml.")
        if file.exists():
            raise InputError("the file exists. Choose another name with --out.")
    noise, body, parameter = by_template()[name].templates[name]
    head = _HEAD.format(model=name, noise=noise, others=", ".join(each for each in NOISES if each != noise))
    write_text(file, head + body + _PARAMETERS.format(name=parameter))
    return file
