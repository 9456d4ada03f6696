"""The sheets of an Excel or OpenDocument workbook, as lines for the reader of text tables."""

import zipfile
from pathlib import Path
from typing import Any

from jaxpde.errors import InputError, unknown

_MAX_UNPACKED = 500_000_000


def read_sheets(path: Path, name: str | None) -> dict[str, list[str]]:
    """The visible sheets, or the one named, with a line for each row. Formulas give their stored values."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED:
                    raise InputError(f"a workbook may unpack to at most {_MAX_UNPACKED // 10**6} MB.")
        with CalamineWorkbook.from_path(path) as book:
            titles = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            if name is not None:
                titles = [title for title in book.sheet_names if title.casefold() == name.strip().casefold()]
                if not titles:
                    raise unknown("sheet", name, book.sheet_names)
            return {
                title: [
                    "\t".join(map(_as_text, row))
                    for row in book.get_sheet_by_name(title, load_merged_cells=False).to_python(
                        skip_empty_area=False
                    )
                ]
                for title in titles
            }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"the file is not a readable workbook ({error}). Save it again, or as CSV.") from None


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")  # a whole number says nothing of the decimal mark in text cells
    return " ".join(str(cell).replace('"', "'").split())
