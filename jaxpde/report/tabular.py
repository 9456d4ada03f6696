"""What all results share: a table in a notebook."""

import abc
import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas


class Tabular(abc.ABC):
    @abc.abstractmethod
    def to_pandas(self) -> "pandas.DataFrame":
        """The table that it shows in a notebook."""

    def _remarks(self) -> list[str]:
        """What its printed form says below the table."""
        _, *below = repr(self).split("\n\n")
        return below[0].splitlines() if below else []

    def _repr_html_(self) -> str:
        table = self.to_pandas().to_html(max_rows=40, float_format="{:.5g}".format, na_rep="")
        remarks = "<br>".join(map(html.escape, self._remarks()))
        # The classes keep MathJax from typesetting names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}<p>{remarks}</p></div>'
