"""Reading and writing summary.json. It needs no JAX, so commands that only read results are quick."""

import json
import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from jaxpde.errors import InputError, located

SUMMARY = "summary.json"
FORMAT_VERSION = 1


class _Start(BaseModel):
    objective: float | None
    penalty: float | None
    status: str
    parameters: dict[str, Any]
    iterations: int


class _Experiment(BaseModel):
    name: str
    noise: str
    log_residuals: bool
    n_values: PositiveInt
    n_outliers: int
    pattern_share: float
    noise_mismatch: float
    n_estimated: int
    deviance: float
    data_sha256: str


class _Block(BaseModel):
    name: str
    index: int | None
    free: Any


class _Dependence(BaseModel):
    inflation: PositiveFloat
    blocks: list[list[int] | None]
    scatter: dict[str, PositiveFloat] = {}


class _Inputs(BaseModel):
    folder: str
    depth: int
    sha256: dict[str, str]
    original: str


class _Run(BaseModel):
    """The keys that later commands rely on."""

    objective: float
    bic: float
    aic: float
    nat: PositiveFloat
    n_data: int
    standard_errors: dict[str, Any] | None
    identifiability: dict[str, list[str]] | None
    at_bound: dict[str, str]
    censored: dict[str, int]
    starts_at_best: int
    n_parameters: int
    n_estimated: int
    starts: list[_Start]
    experiments: list[_Experiment]
    dependence: _Dependence | None
    inputs: _Inputs | None
    grids: list[list[int] | None]
    notes: list[str]
    mixture_fell_back: bool
    evaluations: int
    seconds: dict[str, float]
    problem_sha256: str
    probes: list[float | None]
    ranges_sha256: str | None = None
    result_sha256: str | None = None
    settings: dict[str, Any]
    versions: dict[str, str]
    layout: list[_Block]
    units: dict[str, str]
    description: str
    circuit: dict[str, Any] | None


def to_json(content: Any) -> str:
    """Strict JSON at full precision, with null for any number that is not finite."""
    return json.dumps(plain(content), indent=2, allow_nan=False)


def read_summary(path: str | PathLike[str]) -> dict[str, Any]:
    """A summary.json, given its path or its folder's. Only its parameters need be there."""
    file = Path(path) / SUMMARY if Path(path).is_dir() else Path(path)
    with located(file):
        try:
            summary = json.loads(file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"the file is not JSON: {error}.") from None
        if not isinstance(summary, dict) or not isinstance(summary.get("parameters"), dict):
            raise InputError('the file has no table of "parameters", as the summary of a fit has.')
    return summary


def read_run(path: str | PathLike[str]) -> dict[str, Any]:
    """A summary.json that is whole."""
    summary = read_summary(path)
    with located(path):
        check_version(summary.get("format_version"))
        try:
            _Run.model_validate(summary, strict=True)
        except ValidationError as errors:
            fault = errors.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise InputError(
                f"the summary's {key} is wrong ({fault['msg'].lower()}). Fit again, in a new folder."
            ) from None
    return summary


def check_version(version: object) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"the result has the format version {version!r}, and this jaxpde reads version {FORMAT_VERSION}. "
            "Update jaxpde."
        )


def plain(content: Any) -> Any:
    """As JSON would give it back."""
    if isinstance(content, Mapping):
        return {key: plain(value) for key, value in content.items()}
    if hasattr(content, "tolist"):
        content = content.tolist()
    if isinstance(content, list | tuple):
        return [plain(item) for item in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content
