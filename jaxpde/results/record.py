"""The record of a fit: all that follows a fit reads it, and summary.json stores it. It needs no JAX.

Arrays are nested lists, and a number that is not finite is `None`, as in JSON.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue, PositiveFloat, PositiveInt, model_validator

from jaxpde.findings import Finding, is_trusted

FORMAT_VERSION = 2

# Name to number or nested list. A parameter that each experiment has for itself has a list over those.
# A tree has a table of its arrays by path.
Named = Mapping[str, Any]
Side = Literal["lower", "upper"]


def plain(content: Any) -> Any:
    """As JSON would give it back."""
    if isinstance(content, Mapping):
        return {key: plain(value) for key, value in content.items()}
    if hasattr(content, "tolist"):
        content = content.tolist()
    if isinstance(content, list | tuple):
        return [plain(item) for item in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


class Part(BaseModel):
    """A part of the record. It takes arrays, and a key that was never given is never written."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _as_json(cls, content: Any) -> Any:
        return plain(content)

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class StartRecord(Part):
    """A failed start has no `objective`. A strategy's run has `generations`, and its objective `unpolished`."""

    objective: float | None
    status: str
    parameters: Named
    iterations: int
    penalty: float | None
    rms: float | None = None
    generations: int | None = None
    unpolished: float | None = None


class ExperimentRecord(Part):
    """`noise` is its noise model's class. That `has_shape` unless it rests on the variance alone."""

    name: str
    noise: str
    noise_description: str
    noise_has_outliers: bool
    noise_has_shape: bool
    log_residuals: bool
    n_values: PositiveInt
    n_outliers: int
    pattern_share: float
    noise_mismatch: float
    n_estimated: int
    deviance: float
    data_sha256: str
    symmetry: str | None = None
    has_noisy_inputs: bool = False


class BlockRecord(Part):
    """A parameter. One that an experiment has for itself has an `index`. `free` is for all entries, or each."""

    name: str
    index: int | None
    free: bool | list[Any]


class Dependence(Part):
    inflation: PositiveFloat
    blocks: Sequence[Sequence[int] | None]
    scatter: dict[str, PositiveFloat] = {}


class Combinations(Part):
    determined: list[str]
    undetermined: list[str]
    weak: list[str]


class CensoredCounts(Part):
    below: int
    above: int


class Seconds(Part):
    """The time of a fit, and the part of it spent tracing and compiling."""

    total: float
    compile: float


class Settings(Part):
    """The options of `fit`. `strategy` and `local` have those of the methods, with the `name` of the second."""

    method: str
    starts: int
    seed: int
    tolerance: float | None
    refine: bool
    strategy: dict[str, Any] | None
    local: dict[str, Any] | None
    initial: Named | None
    width: int


class FileOptions(Part):
    """A problem file's `noise` and `[options]`, with the defaults of the day filled in."""

    noise: str | None
    options: dict[str, JsonValue]


class Inputs(Part):
    """The copy of the problem's files, in which the first `depth` parts of their paths are left out."""

    folder: str
    depth: int
    sha256: dict[str, str]
    original: str


class Identity(Part):
    """What a run folder knows its problem by. Code cannot be hashed, so `probes` sample the objective."""

    problem_sha256: str | None = None
    data_and_ranges_sha256: str | None = None
    ranges_sha256: str | None = None
    probes: list[float | None] = []


class IntervalRecord(Part):
    """An open end is `None`. The ends of an array have its shape."""

    lower: Any
    upper: Any
    level: float


class DerivedRecord(Part):
    """A quantity that the model derives, with its 95% interval by the delta method. `None` is unbounded."""

    value: float
    standard_error: float | None
    lower: float | None
    upper: float | None


class ProfileRecord(Part):
    estimate: float
    values: list[float | None]
    rise: list[float | None]
    threshold: float | None
    is_log: bool
    lower: float | None
    upper: float | None
    level: float
    adjusted: bool
    textbook: IntervalRecord
    open: dict[str, str]


class MarginalRecord(Part):
    mean: float | None
    sd: float | None
    median: float | None
    lower: float | None
    upper: float | None
    ess: float | None
    r_hat: float | None


class PosteriorRecord(Part):
    chains: int
    draws: int
    seed: int
    sampler: str = "nuts"
    divergences: int
    adjusted: bool
    level: float
    parameters: dict[str, MarginalRecord]


class Analyses(Part):
    """What `profile` and `sample` add to a fit."""

    intervals: dict[str, IntervalRecord] = {}
    profiles: dict[str, ProfileRecord] = {}
    posterior: PosteriorRecord | None = None


class Record(Analyses, Identity):
    """A fit. `findings` has all that bears on the verdict, and `notes` the texts of those on its set-up."""

    format_version: int
    objective: float
    n_data: int
    sse: float | None = None
    weighted_sse: float | None = None
    penalty: float | None = None
    rms: float | None = None
    n_parameters: int
    n_estimated: int
    bic: float
    aic: float
    nat: PositiveFloat
    parameters: Named
    standard_errors: Named | None
    textbook_errors: Named | None
    derived: dict[str, DerivedRecord] = {}
    dependence: Dependence | None
    identifiability: Combinations | None
    findings: list[Finding]
    notes: list[str]
    experiments: list[ExperimentRecord]
    at_bound: dict[str, Side]
    censored: CensoredCounts
    mixture_fell_back: bool
    grids: Sequence[Sequence[int] | None]
    starts_at_best: int
    starts: list[StartRecord]
    evaluations: int
    seconds: Seconds
    settings: Settings
    resolved: FileOptions | None
    versions: dict[str, str]
    description: str
    units: dict[str, str]
    nuisance: list[str] = []
    layout: list[BlockRecord]
    model: str
    details: dict[str, Any]
    inputs: Inputs | None = None
    result_sha256: str | None = None

    @property
    def trusted(self) -> bool:
        return is_trusted(self.findings)

    @property
    def identity(self) -> Identity:
        return Identity(**{key: getattr(self, key) for key in Identity.model_fields})

    @property
    def fitted_trees(self) -> list[str]:
        """The names of the parameters that are trees with free weights."""
        names = []
        for block in self.layout:
            value = self.parameters[block.name]
            if block.free and isinstance(value if block.index is None else value[block.index], Mapping):
                names.append(block.name)
        return list(dict.fromkeys(names))

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def arrays(self, named: Named, missing: float = math.nan) -> dict[str, Any]:
        """Named values of this record as NumPy's, with `missing` in place of `None`."""

        def array(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {path: array(leaf) for path, leaf in value.items()}
            numbers = np.array(value, float)
            return np.where(np.isnan(numbers), missing, numbers)[()]

        local = {block.name for block in self.layout if block.index is not None}
        return {
            name: list(map(array, value)) if name in local else array(value) for name, value in named.items()
        }

    def as_dict(self) -> dict[str, Any]:
        """The contents of summary.json: the answer first, and a model's `details` under its name."""
        content = super().as_dict()
        details = content.pop("details")
        content |= {self.model: details} if details else {}
        last = [*Identity.model_fields, *Analyses.model_fields]
        first = {key: content[key] for key in ("format_version", "objective", "parameters", "standard_errors")}
        rest = sorted(content.items(), key=lambda item: item[0] in last)
        return first | {"trusted": self.trusted} | dict(rest)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        return cls.model_validate({**content, "details": content.get(str(content.get("model"))) or {}})
