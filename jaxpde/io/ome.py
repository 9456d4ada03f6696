"""OME-XML: the images of a data set, the files that hold their planes, and their sizes and time stamps."""

import copy
import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxpde.errors import InputError
from jaxpde.io.calibration import Calibration
from jaxpde.io.formats import picture_format
from jaxpde.io.units import MICROMETRES, SECONDS, size_of


class OmeImage(NamedTuple):
    """One series of a data set, such as one position of the stage."""

    element: Element
    pixels: Element
    links: dict[Path, str | None]  # the files that hold its planes, with their UUIDs

    def size(self, axis: str) -> int:
        return int(self.pixels.get(f"Size{axis}", 1))

    @property
    def calibration(self) -> Calibration:
        depth, height, width = (
            _stated(self.pixels, f"PhysicalSize{axis}", MICROMETRES, "µm") for axis in "ZYX"
        )
        interval = _stated(self.pixels, "TimeIncrement", SECONDS, "s")
        remark = "its OME metadata lack PhysicalSizeX or PhysicalSizeY in a unit of length"
        return Calibration.of(depth, height, width, interval, start=self._start(), remark=remark)

    def stamps(self, pages: int) -> np.ndarray | None:
        """The time of each page, or NaN. A channel or plane without any stamp takes those of its frames."""
        planes = self.pixels.findall("{*}Plane[@DeltaT]")
        if not planes:
            return None
        stamps = np.full(pages, np.nan).reshape(self.size("T"), self.size("Z"), -1)
        for plane in planes:
            place = tuple(int(plane.get(f"The{axis}", 0)) for axis in "TZC")
            if np.less(place, stamps.shape).all():
                stamps[place] = _stated(plane, "DeltaT", SECONDS, "s")
        earliest = np.fmin.reduce(stamps, axis=(1, 2), keepdims=True)
        stamps = np.where(np.isnan(stamps).all(axis=0), earliest, stamps)
        slowest_first = self.pixels.attrib["DimensionOrder"][:1:-1]
        return stamps.transpose(["TZC".index(axis) for axis in slowest_first]).ravel()

    def _start(self) -> datetime | None:
        try:
            return datetime.fromisoformat(self.element.findtext("{*}AcquisitionDate", "").strip()).astimezone()
        except (ValueError, OverflowError, OSError):
            return None


class DataSet:
    """What a TIFF file's OME-XML says of that file and of those linked with it.

    `metadata_file` is the other file that holds the XML, if any. If that is lost, there are no `images`.
    """

    def __init__(self, path: Path, xml: str):
        self.path, self._root = full_path(path), ElementTree.fromstring(xml)
        self._uuid, self.metadata_file = self._root.get("UUID"), None
        if (pointer := self._root.find("{*}BinaryOnly")) is not None:
            self.metadata_file = _beside(self.path, pointer.attrib["MetadataFile"])
            if self.metadata_file.is_file():
                self._root = _metadata_in(self.metadata_file)
        self._own_names = self._names_of_this_file()
        self.images = [
            OmeImage(image, pixels, dict(map(self._link, pixels.iterfind("{*}TiffData"))))
            for image in self._root.iterfind("{*}Image")
            for pixels in image.iterfind("{*}Pixels")
        ]

    @property
    def files(self) -> set[Path]:
        linked = {file for image in self.images for file in image.links}
        return linked | {self.path, self.metadata_file or self.path}

    def alone(self, image: OmeImage) -> tuple[Path, str]:
        """A file with planes of the image, and XML with which tifffile reads from it that image only."""
        self._check_links(image)
        # From a file that holds none of the planes, tifffile would read that file's own.
        first = self.path if self.path in image.links else next(iter(image.links), self.path)
        element = copy.deepcopy(image.element)
        for data in element.findall("{*}Pixels/{*}TiffData"):
            file, _ = self._link(data)
            del data[:]
            if file != first:
                ElementTree.SubElement(data, "UUID", FileName=str(file)).text = str(file)
        if not image.links:
            ElementTree.SubElement(element.findall("{*}Pixels")[0], "TiffData")
        root = Element("OME")
        root.extend([*self._root.findall("{*}StructuredAnnotations"), element])
        return first, ElementTree.tostring(root, encoding="unicode")

    def _check_links(self, image: OmeImage) -> None:
        if lost := [file.name for file in image.links if not file.is_file()]:
            more = f" and {len(lost) - 3} more" if len(lost) > 3 else ""
            raise lost_file(", ".join(lost[:3]) + more)
        last_pages: dict[Path, int] = {}
        for data in image.pixels.iterfind("{*}TiffData"):
            file, last = self._link(data)[0], int(data.get("IFD", 0)) + int(data.get("PlaneCount", 1)) - 1
            last_pages[file] = max(last, last_pages.get(file, 0))
        for file, expected in image.links.items():
            found = _uuid_of_whole(file, last_pages[file]) if file != self.path else None
            if found and expected and found not in (expected, self._uuid):
                raise InputError(
                    f"the linked file {file.name} belongs to another data set, as its UUID shows. "
                    "Put the original in its place."
                )

    def _names_of_this_file(self) -> set[str]:
        """A renamed file is known by its UUID, or by being the only one of its data set."""
        links = self._root.findall(".//{*}TiffData/{*}UUID")
        if self._uuid:
            links = [link for link in links if (link.text or "").strip() == self._uuid]
        names = {_name_in(link) for link in links}
        return names if len(names) == 1 else set()

    def _link(self, data: Element) -> tuple[Path, str | None]:
        link = data.find("{*}UUID")
        if link is None or _name_in(link) in self._own_names:
            return self.path, self._uuid
        return _beside(self.metadata_file or self.path, _name_in(link)), (link.text or "").strip()


def lost_file(name: str) -> InputError:
    return InputError(f"the OME data set is linked to {name}, which is missing. Put it back, under that name.")


def full_path(path: Path) -> Path:
    """Not `resolve`: the neighbours of a symbolic link lie beside the link."""
    return Path(os.path.normpath(path.absolute()))


def _beside(path: Path, name: str) -> Path:
    return full_path(path.parent / name.replace("\\", "/"))


def _name_in(link: Element) -> str:
    return link.get("FileName") or (link.text or "").strip()


def _uuid_of_whole(path: Path, last_page: int) -> str | None:
    """The UUID of a linked file, which must be whole up to that page."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            page, description = tiff.pages[last_page], tiff.pages.first.description
            end = page.dataoffsets[-1] + page.databytecounts[-1]
    except Exception as error:  # damaged files raise errors of every type
        raise InputError(f"the linked file {path.name} is not a readable TIFF ({error}).") from error
    if end > path.stat().st_size:
        raise InputError(f"the linked file {path.name} is cut short. Copy it again.")
    # Not parsed, as each of thousands of files may repeat the XML of all.
    found = re.search(r"""<(?:\w+:)?OME\s[^>]*?\bUUID=["']([^"']+)""", description)
    return found[1] if found else None


def _metadata_in(path: Path) -> Element:
    """The XML of a companion file, or of the TIFF that holds it for all."""
    import tifffile

    try:
        if picture_format(path) != "TIFF":
            return ElementTree.parse(path).getroot()
        with tifffile.TiffFile(path) as tiff:
            return ElementTree.fromstring(tiff.ome_metadata or "")
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"the linked file {path.name} holds no readable OME metadata ({error}).") from error


def _stated(element: Element, key: str, sizes: Mapping[str, float], default: str) -> float:
    return float(element.get(key, "nan")) * size_of(element.get(f"{key}Unit", default), sizes)
