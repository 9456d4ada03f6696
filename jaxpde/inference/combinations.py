"""The combinations of parameters that the data determine, in words. It needs no JAX."""

from typing import NamedTuple


class Identifiability(NamedTuple):
    """What the data can tell about the model's parameters, near one point. It prints in words.

    - `determined`: single parameters and combinations that the data fix, as expressions that `profile` takes.
    - `undetermined`: for each way to change parameters that leaves the fit the same, how each one changes.
    - `weak`: combinations that are fixed only loosely, the loosest first.
    """

    determined: list[str]
    undetermined: list[str]
    weak: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.sentences()) or "The data determine every parameter."

    def sentences(self) -> list[str]:
        lines = []
        if self.undetermined:
            lines.append(f"The data determine only {', '.join(self.determined) or 'the noise'}.")
            lines += [f"  Nothing changes with {change}." for change in self.undetermined]
        if self.weak:
            lines.append(f"Only loosely determined: {'; '.join(self.weak)}.")
        return lines
