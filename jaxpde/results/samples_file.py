"""Draws as a NetCDF file in ArviZ's layout."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxpde.io.atomic import write_bytes


def write_samples(path: Path, groups: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Each array's first two axes are the chain and the draw."""
    import h5netcdf

    # In memory first, as HDF5 does not recover from a full disk.
    with h5netcdf.File(content := io.BytesIO(), "w") as file:
        for title, variables in groups.items():
            group = file.create_group(title)
            for given, values in variables.items():
                name = given.replace("/", "∕")  # a slash would open a group
                axes = ("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2)))
                for axis, size in zip(axes, values.shape, strict=True):
                    if axis not in group.dimensions:
                        group.dimensions[axis] = size
                        group.create_variable(axis, (axis,), data=np.arange(size))
                # NetCDF has no booleans, and xarray restores them by this attribute.
                is_bool = values.dtype == bool
                variable = group.create_variable(name, axes, data=values.astype(np.int8) if is_bool else values)
                variable.attrs.update({"dtype": "bool"} if is_bool else {})
    write_bytes(path, content.getbuffer())
