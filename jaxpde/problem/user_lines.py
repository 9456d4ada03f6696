"""Lines of a user's own code, for messages that point at them."""

import linecache
from pathlib import Path
from typing import NamedTuple

from jaxpde.problem.modules import is_installed

_PACKAGE = Path(__file__).parents[1]
_LONGEST_QUOTE = 160  # characters


class Line(NamedTuple):
    """It prints as its place, and its text if Python still has that."""

    file: str
    number: int

    @property
    def text(self) -> str:
        linecache.checkcache(self.file)  # the file may have been edited since it was last quoted
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        # A notebook gives each cell a file whose name would mean nothing to its author.
        is_cell = self.file.startswith("<ipython-input") or Path(self.file).parent.name.startswith("ipykernel_")
        place = f"{'a cell of the notebook' if is_cell else Path(self.file).name}, line {self.number}"
        text = self.text if len(self.text) <= _LONGEST_QUOTE else f"{self.text[:_LONGEST_QUOTE]}…"
        return f"{place}: `{text}`" if text else place


def is_users_file(file: str) -> bool:
    """Whether it is neither jaxpde's, nor a library's, nor Python's own."""
    return not (is_installed(file) or file.startswith("<frozen") or Path(file).is_relative_to(_PACKAGE))
