"""The input files of the two demonstrations."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxpde import datasets
from jaxpde.errors import InputError, located, unknown
from jaxpde.io.atomic import write_bytes, write_text
from jaxpde.io.images import write_image
from jaxpde.models.ccl21.artificial import artificial_image
from jaxpde.models.circuit.files.file import CircuitFile, read_circuit
from jaxpde.models.circuit.gap_genes import six_gene_circuit
from jaxpde.results.summary import SUMMARY, to_json

_CCL21_PROBLEM = """\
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


def write_demo(name: str, folder: Path) -> Path:
    """Write a demonstration's input files, and return the one to fit. Other files of those names are kept."""
    if name not in _DEMOS:
        raise unknown("demo", name, _DEMOS)
    with tempfile.TemporaryDirectory() as scratch:
        main = _DEMOS[name](Path(scratch))
        contents = {folder / path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}
    with located(folder):
        if (folder / SUMMARY).exists() and not (folder / main).exists():
            raise InputError("the folder holds the run of another problem. Choose a new folder.")
        if taken := [
            path.name for path, content in contents.items() if path.exists() and path.read_bytes() != content
        ]:
            raise InputError(f"the demo would replace {', '.join(taken)}. Choose a new folder.")
    for path, content in contents.items():
        write_bytes(path, content)
    return folder / main


def _ccl21(folder: Path) -> str:
    artificial = artificial_image(dtype=np.uint16)
    write_image(folder / "image.tif", artificial.image, artificial.image.grid.spacing)
    write_image(folder / "vessels.tif", artificial.vessels.astype(np.uint8), artificial.image.grid.spacing)
    write_text(folder / "truth.json", to_json(artificial.parameters) + "\n")
    write_text(folder / "problem.toml", _CCL21_PROBLEM)
    return "problem.toml"


def _gap_genes(folder: Path) -> str:
    circuit = six_gene_circuit(read_circuit(datasets.fetch("hkgn58c13k1_oldformat")).circuit)
    CircuitFile.from_circuit(circuit).write(folder / "gap_genes.circuit")
    return "gap_genes.circuit"


_DEMOS: dict[str, Callable[[Path], str]] = {"ccl21": _ccl21, "gap-genes": _gap_genes}
