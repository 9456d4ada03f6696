"""result.h5: the arrays of a fit, from which all its pictures are drawn.

A large image's maps are stored once, in the TIFFs beside the file, and its residuals are computed from them.
"""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import sha256_of, write_bytes
from jaxpde.problem.fields import Fields, State, residuals_of
from jaxpde.results.record import FORMAT_VERSION
from jaxpde.results.summary import check_version

MAPS = ("prediction", "outlier_probability")

_LARGE = 2**18  # values
_WORTH_COMPRESSING = 1000  # values


class Convergence(NamedTuple):
    """A strategy's run: the evaluations spent by each generation, and its best value as the search saw it."""

    evaluations: np.ndarray
    values: np.ndarray


class Picture(NamedTuple):
    """A plot of a user's own model, as a PNG, since no code of theirs runs when a result is read."""

    name: str
    title: str
    caption: str
    png: bytes


class Arrays(NamedTuple):
    fields: Sequence[Fields]
    convergence: Sequence[Convergence]
    pictures: Sequence[Picture] = ()
    states: Mapping[int, Sequence[State]] = {}  # by the index of each experiment that has some


class MapFiles(NamedTuple):
    """An experiment's TIFFs, in the order of `MAPS`, and how its residuals follow if they have no weights."""

    paths: Sequence[Path]
    log_residuals: bool
    is_weighted: bool


def is_large_image(fields: Fields) -> bool:
    """One whose TIFF has its axes in the array's order, as all have but volumes with channels."""
    if fields.spacing is None or fields.data.size <= _LARGE:
        return False
    return len(fields.spacing) < 3 or fields.data.ndim <= 4


def noise_mismatch(histogram: np.ndarray) -> float:
    """Kolmogorov's distance between the residuals and the noise model: the largest share that is misplaced."""
    seen, expected = (histogram[:, columns].sum(axis=1).cumsum() for columns in ([1, 2], [3, 4]))
    return float(np.abs(seen / seen[-1] - expected / expected[-1]).max()) if np.any(expected) else 0.0


def write_arrays(path: Path, arrays: Arrays, maps: Mapping[int, MapFiles]) -> None:
    """`maps` has, by index, the experiments whose TIFFs lie beside `path`."""
    import h5py

    # In memory first, as HDF5 does not recover from a full disk.
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        experiments, runs = file.create_group("experiments"), file.create_group("runs")
        for index, fields in enumerate(arrays.fields):
            group, members = experiments.create_group(str(index + 1)), fields._asdict()
            if index in maps and is_large_image(fields):
                for name, tiff in zip(MAPS, maps[index].paths, strict=True):
                    group.attrs.update({f"{name}_file": tiff.name, f"{name}_sha256": sha256_of(tiff)})
                    del members[name]
                if not maps[index].is_weighted:
                    group.attrs["log_residuals"] = maps[index].log_residuals
                    del members["residuals"]
            _write_members(group, members)
            for number, state in enumerate(arrays.states.get(index, ()), start=1):
                own, members = group.create_group(f"states/{number}"), state._asdict()
                own.attrs.update(name=members.pop("name"), is_input=members.pop("is_input"))
                _write_members(own, members)
        for number, run in enumerate(arrays.convergence, start=1):
            _write_members(runs.create_group(str(number)), run._asdict())
        for number, (name, title, caption, png) in enumerate(arrays.pictures, start=1):
            picture = file.create_dataset(f"pictures/{number}", data=np.frombuffer(png, np.uint8))
            picture.attrs.update(name=name, title=title, caption=caption)
    write_bytes(path, content.getbuffer())


def _write_members(group: Any, members: Mapping[str, np.ndarray | None]) -> None:
    for name, array in members.items():
        if array is not None:
            packing = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
            group.create_dataset(name, data=array, **(packing if np.size(array) >= _WORTH_COMPRESSING else {}))


def read_arrays(path: Path) -> Arrays:
    import h5py

    def members(group: Any) -> list[Any]:
        return [group[str(number + 1)] for number in range(len(group))]

    with located(path), path.open("rb") as content:
        try:
            with h5py.File(content) as file:
                check_version(int(file.attrs["format_version"]))
                return Arrays(
                    [_read_fields(group, path.parent) for group in members(file["experiments"])],
                    [Convergence(run["evaluations"][()], run["values"][()]) for run in members(file["runs"])],
                    [
                        Picture(**each.attrs, png=each[()].tobytes())
                        for each in members(file.get("pictures", ()))
                    ],
                    {
                        index: list(map(_read_state, members(group["states"])))
                        for index, group in enumerate(members(file["experiments"]))
                        if "states" in group
                    },
                )
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, OverflowError) as error:
            raise not_the_runs(str(error)) from None


def _read_fields(group: Any, folder: Path) -> Fields:
    members = {name: group[name][()] for name in Fields._fields if name in group}
    for name in MAPS:
        if name not in members:
            tiff = folder / Path(group.attrs[f"{name}_file"]).name
            members[name] = _read_map(tiff, group.attrs[f"{name}_sha256"]).reshape(members["data"].shape)
    if "residuals" not in members:
        members["residuals"] = residuals_of(
            members["data"], members["prediction"], group.attrs["log_residuals"]
        )
    return Fields(**members)


def _read_state(group: Any) -> State:
    arrays = {name: np.asarray(group[name][()]) for name in State._fields if name in group}
    return State(str(group.attrs["name"]), bool(group.attrs["is_input"]), **arrays)


def _read_map(path: Path, sha256: str) -> np.ndarray:
    import tifffile

    if not path.is_file() or sha256_of(path) != sha256:
        raise InputError(
            f"a part of the result is in {path.name}, which is missing or changed. Put that file back, or run "
            "the same fit again, which restores it."
        )
    return tifffile.imread(path)


def not_the_runs(cause: str) -> InputError:
    return InputError(
        f"the file is damaged, or belongs to another fit ({cause}). Run the same fit again, which restores it."
    )
