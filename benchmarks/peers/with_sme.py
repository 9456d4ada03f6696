"""A protein that shuttles between the cytoplasm and the nucleus, solved by Spatial Model Editor."""

import re
import string
import tempfile
from pathlib import Path

import numpy as np
import sme

TEMPLATE = Path(__file__).with_name("shuttle.xml")


def opened(
    labels: np.ndarray, pixel: float, first: np.ndarray, rates: dict[str, float], mesh: tuple[int, int] | None
) -> sme.Model:
    """`labels` are 1 in the cytoplasm and 2 in the nucleus. `first` is the cytoplasm's initial state.

    `mesh` has the most points on each outline, and the largest triangle in pixels. Python cannot set them.
    """
    rows, columns = labels.shape
    text = string.Template(TEMPLATE.read_text()).substitute(
        rates,
        width=columns * pixel,
        height=rows * pixel,
        columns=columns,
        rows=rows,
        pixels=labels.size,
        labels=" ".join(map(str, labels[::-1].ravel())),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.xml"
        path.write_text(text)
        model = sme.open_sbml_file(str(path))
        if mesh is not None:
            model.export_sbml_file(str(path))
            path.write_text(_with_mesh(path.read_text(), *mesh))
            model = sme.open_sbml_file(str(path))
    cytoplasmic, nuclear = (compartment.species[0] for compartment in model.compartments)
    cytoplasmic.concentration_image = first[None]
    cytoplasmic.uniform_diffusion, nuclear.uniform_diffusion = rates["D_cytoplasm"], rates["D_nucleus"]
    return model


def _with_mesh(text: str, points: int, area: int) -> str:
    for tag, value in (("maxPoints", points), ("maxAreas", area)):
        listing = f'<{tag} size="dynamic"><value0>{value}</value0><value1>{value}</value1></{tag}>'
        text = re.sub(f"<{tag}.*?</{tag}>", listing, text, flags=re.DOTALL)
    return text


def by_pixels(integrator: str, tolerance: float) -> sme.SimulationSettings:
    """RK101 is Euler's method at its limit of stability, and ignores the `tolerance`."""
    settings = sme.SimulationSettings()
    settings.simulator_type = sme.SimulatorType.Pixel
    settings.options.pixel.integrator = getattr(sme.PixelIntegratorType, integrator)
    settings.options.pixel.max_err.rel = tolerance
    return settings


def by_elements(longest_step: float) -> sme.SimulationSettings:
    settings = sme.SimulationSettings()
    settings.simulator_type = sme.SimulatorType.DUNE
    settings.options.dune.max_dt, settings.options.dune.max_threads = longest_step, 1
    return settings


def solved(model: sme.Model, settings: sme.SimulationSettings, times: np.ndarray) -> dict[str, np.ndarray]:
    """The states at evenly spaced `times`, on one thread."""
    frames = model.simulate(times[-1], times[0], settings=settings, n_threads=1)
    return {
        name: np.stack([frames[index + 1].species_concentration[name][0] for index in range(len(times))])
        for name in ("cytoplasmic", "nuclear")
    }
