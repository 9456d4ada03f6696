"""result.h5: the arrays of a fit, from which all its pictures are drawn."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import write_bytes
from jaxpde.results.summary import FORMAT_VERSION, check_version


class Fields(NamedTuple):
    """One experiment. The first four are shaped like its data, which lie above the dark level.

    `data` is NaN where it is not used. `residuals` are on the noise's scale, times any weights. `histogram`
    has a row for each bin of those: its centre, then the density of ordinary values and of outliers as seen,
    and then as the noise model expects them. `spacing` is an image's pixel size in µm. `times` are those of
    its frames or a circuit's rows, and `positions` has a row for each point.
    """

    data: np.ndarray
    prediction: np.ndarray
    residuals: np.ndarray
    outlier_probability: np.ndarray
    histogram: np.ndarray
    spacing: np.ndarray | None = None
    times: np.ndarray | None = None
    positions: np.ndarray | None = None


class Convergence(NamedTuple):
    """A strategy's run: the evaluations spent by each generation, and its best value as the search saw it."""

    evaluations: np.ndarray
    values: np.ndarray


def noise_mismatch(histogram: np.ndarray) -> float:
    """Kolmogorov's distance between the residuals and the noise model: the largest share that is misplaced."""
    seen, expected = (histogram[:, columns].sum(axis=1).cumsum() for columns in ([1, 2], [3, 4]))
    return float(np.abs(seen / seen[-1] - expected / expected[-1]).max()) if np.any(expected) else 0.0


def write_arrays(path: Path, fields: Sequence[Fields], runs: Sequence[Convergence]) -> None:
    import h5py

    # In memory first, as HDF5 does not recover from a full disk.
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        groups: dict[str, Sequence[Any]] = {"experiments": fields, "runs": runs}
        for title, records in groups.items():
            group = file.create_group(title)
            for number, record in enumerate(records, start=1):
                for name, array in record._asdict().items():
                    if array is not None:
                        group[f"{number}/{name}"] = array
    write_bytes(path, content.getbuffer())


def read_arrays(path: Path) -> tuple[list[Fields], list[Convergence]]:
    import h5py

    def records(group: Any, kind: Any) -> list[Any]:
        members = (group[str(number + 1)] for number in range(len(group)))
        return [kind(**{name: each[name][()] for name in kind._fields if name in each}) for each in members]

    with located(path), path.open("rb") as content:
        try:
            with h5py.File(content) as file:
                check_version(int(file.attrs["format_version"]))
                return records(file["experiments"], Fields), records(file["runs"], Convergence)
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, OverflowError) as error:
            raise not_the_runs(str(error)) from None


def not_the_runs(cause: str) -> InputError:
    return InputError(
        f"the file is damaged, or belongs to another fit ({cause}). Run the same fit again, which restores it."
    )
