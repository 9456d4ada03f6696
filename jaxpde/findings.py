"""What a reader of a result must know. Readers, models and analyses emit findings, and the verdict follows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from jaxpde.errors import InputError


@dataclass(frozen=True)
class Finding:
    """One sentence on a fit.

    - `code`: its kind, such as `"at_bound"`, for programs to go by.
    - `severity`: a `"note"` informs. A `"doubt"` says that the answer may be wrong, and the fit is not trusted.
    - `text`: what was found, and what to do about it.
    """

    code: str
    severity: Literal["note", "doubt"]
    text: str

    def __post_init__(self) -> None:
        if self.severity not in ("note", "doubt"):
            raise InputError(f"a finding's severity is 'note' or 'doubt'; got {self.severity!r}.")

    def about(self, subject: str) -> "Finding":
        """The same finding, with the name of an experiment or a file in front."""
        return replace(self, text=f"{subject}: {self.text}")


def note(code: str, text: str) -> Finding:
    return Finding(code, "note", text)


def doubt(code: str, text: str) -> Finding:
    return Finding(code, "doubt", text)


def is_trusted(findings: Iterable[Finding]) -> bool:
    return all(finding.severity == "note" for finding in findings)
