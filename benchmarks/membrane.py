"""Species on a membrane: two closed forms on a disc at several resolutions, and a fit of FRAP.

    python -m benchmarks.membrane [--fit]

A mask of fractions has the part of each pixel that the disc covers. The errors of a mask of 0 and 1 depend on
how the disc falls on the pixels, so theirs is the root mean square over eight pixel sizes.
"""

import argparse

import numpy as np

import jaxpde as jp
from tests.support import membrane_frap, membranes
from tests.support.shapes import disc


def errors_of_whole_pixels(cells: int) -> np.ndarray:
    """Moving the disc would move the closed forms, so the box changes its size by up to a pixel."""
    errors = []
    for stretch in 1 + np.arange(8) / (4 * cells):
        grid = jp.Grid((cells, cells), stretch * membranes.WIDTH / cells)
        mask = np.asarray(disc(1, *membranes.CENTRE)(*grid.centres()))
        setting = jp.Setting(grid, {"cell": mask}, tolerance=1e-7, light=True)
        errors.append([membranes.diffusion_error(setting), membranes.binding_error(setting)[0]])
    return np.sqrt(np.mean(np.square(errors), axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true")
    if parser.parse_args().fit:
        print("The truth is", membrane_frap.TRUTH)
        for name, samples in (("fractions", 8), ("0 and 1", 1)):
            print(f"\nWith a mask of {name}:")
            print(jp.fit(membrane_frap.problem(samples), starts=3, progress=False))
        return
    print("| Radius in pixels | D, fractions | D, 0 and 1 | Binding, fractions | Binding, 0 and 1 |")
    print("|---|---|---|---|---|")
    for cells in (20, 40, 80, 160):
        setting = membranes.unit_disc(cells, 32)
        along, binding = errors_of_whole_pixels(cells)
        errors = membranes.diffusion_error(setting), along, membranes.binding_error(setting)[0], binding
        print(f"| {cells / membranes.WIDTH:.0f} |", *(f"{abs(error):.3%} |" for error in errors))


if __name__ == "__main__":
    main()
