"""A problem file as a model's reader sees it: checked keys, and the files that they name."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.frames import frame_files, read_frames
from jaxpde.io.images import read_image
from jaxpde.io.masks import read_labels
from jaxpde.io.parts import split_part
from jaxpde.io.pixels import linked_files
from jaxpde.io.schema import AnyKeys, FileKeys, FilteredImageKeys, FrameKeys, ImageKeys, Keys, MserKeys, checked
from jaxpde.io.tables import read_table
from jaxpde.models.mser import find_spots
from jaxpde.models.regions import matching, region
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_names import NOISES
from jaxpde.results.kept_inputs import Relocation

_CAMERA = {"pixel_size", "channel", "select", "offset", "saturation"}


def _defaults_of(function: Callable[..., object]) -> dict[str, Any]:
    """Those of its arguments' defaults that are a word or a number, as a problem file could give them."""
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if type(each.default) in (str, bool, int, float)}


class Document(NamedTuple):
    keys: FileKeys
    files: list[Path]  # the problem file, then each that it names
    notes: list[str]  # on what was left out of those files
    resolved: dict[str, Any]  # the options, with their defaults
    relocation: Relocation | None = None

    @property
    def noise(self) -> Noise | None:
        if self.keys.noise is not None and self.keys.noise not in NOISES:
            raise unknown("noise", self.keys.noise, NOISES)
        return NOISES.get(self.keys.noise or "")

    @property
    def tables(self) -> list[dict[str, Any]]:
        return self.keys.experiment if isinstance(self.keys.experiment, list) else [self.keys.experiment]

    def options(self, keys: type[Keys], build: Callable[..., object]) -> dict[str, Any]:
        """The arguments for a model's function `build`: its options, and the noise."""
        with located("[options]"):
            options = checked(keys, self.keys.options).model_dump(exclude_none=True)
        defaults = {name: value for name, value in _defaults_of(build).items() if name in keys.model_fields}
        self.resolved.update(defaults | options)
        return options | {"noise": self.noise}

    def experiments(self, keys: type[AnyKeys], *, with_table: type[AnyKeys] | None = None) -> list[AnyKeys]:
        """Each experiment's keys, which are `with_table` for one that names a table."""
        if not self.tables:
            raise InputError("there is no [[experiment]]. Add one for each data set.")
        experiments = []
        for number, table in enumerate(self.tables, start=1):
            with located(f"[[experiment]] {number}"):
                experiments.append(
                    checked(with_table if with_table and "table" in map(str.lower, table) else keys, table)
                )
        return experiments

    def path(self, name: str) -> Path:
        if "\0" in name:
            raise InputError(f"{name!r} is not a file name.")
        named = Path(name.replace("\\", "/")).expanduser()
        path = self.files[0].parent / named
        if self.relocation and named.is_absolute():
            path = self.relocation.root.joinpath(*Path(os.path.normpath(named)).parts[self.relocation.depth :])
        self.files.append(split_part(path)[0])
        return path

    def image(self, keys: ImageKeys) -> Image:
        path = self.path(keys.image)
        image = read_image(path, **keys.model_dump(include=_CAMERA))
        self.files.extend(linked_files([path], keys.select))
        return image

    def frames(self, keys: FrameKeys, *masks: str | None) -> Image:
        """`masks` may lie in the frames' folder."""
        if keys.times is not None and keys.interval is not None:
            raise InputError("give either times or interval.")
        if isinstance(keys.image, list):
            files = [self.path(name) for name in keys.image]
        else:
            ignored = [self.path(name) for name in (keys.exclude, *masks) if name]
            files = frame_files(self.path(keys.image), evenly=keys.times is None, ignored=ignored)
        frames = read_frames(
            files, own_times=keys.times is None, **keys.model_dump(include=_CAMERA | {"interval"})
        )
        self.files.extend([*files, *linked_files(files, keys.select)])
        is_timed = keys.times is not None and len(keys.times) == frames.shape[0]
        return frames.at_times(np.array(keys.times)) if is_timed else frames

    def read_labels(self, name: str, shape: tuple[int, ...] | None) -> np.ndarray:
        path = self.path(name)
        labels = read_labels(path, shape)
        self.files.extend(linked_files([split_part(path)[0]]))
        return labels

    def labels(self, name: str | None, image: Image, *, may_be_full: bool = True) -> Any:
        """A mask that must hold something."""
        if name is None:
            return None
        labels = self.read_labels(name, image.grid.shape)
        with located(name):
            if region(image, "mask", labels).all() and not may_be_full:
                raise InputError("the mask covers the whole image. It must be 0 outside what it marks.")
        return labels

    def excluded(self, keys: FilteredImageKeys | FrameKeys, image: Image) -> Any:
        """The pixels that `exclude` marks, and any spots that `mser` asks to be filtered out."""
        marked = None if keys.exclude is None else self.read_labels(keys.exclude, image.grid.shape)
        with located(keys.exclude):
            if marked is not None and matching(image, "mask", marked).all():
                raise InputError("the mask excludes the whole image. It must be 0 where pixels are kept.")
        if not isinstance(keys, FilteredImageKeys) or keys.mser is False:
            return marked
        with located(keys.image):
            with located("mser"):
                settings = checked(MserKeys, {} if keys.mser is True else keys.mser).model_dump(
                    exclude_none=True
                )
            spots = find_spots(image, **settings).mask
            return spots if marked is None else spots | (marked > 0)

    def columns(self, table: str, *names: str) -> list[np.ndarray]:
        columns = read_table(self.path(table), *names)
        self.notes.extend(columns.notes)
        return list(columns.values.values())
