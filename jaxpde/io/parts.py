"""Names of a part of a file, such as `rois.zip:nucleus` or `book.xlsx:Sheet2`."""

import re
from os import PathLike, fspath
from pathlib import Path

OUTLINES = (".zip", ".roi")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_WITH_PART = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, OUTLINES + WORKBOOKS))})):(.*)", re.IGNORECASE)


def split_part(name: str | PathLike[str]) -> tuple[Path, str | None]:
    match = _WITH_PART.fullmatch(fspath(name))
    return (Path(match[1]), match[2]) if match else (Path(name), None)
