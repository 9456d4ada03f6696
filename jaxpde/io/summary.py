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
    n_values: PositiveInt
    n_estimated: int
    deviance: float
    data_sha256: str


class _Dependence(BaseModel):
    inflation: PositiveFloat


class _Inputs(BaseModel):
    folder: str
    depth: int
    sha256: dict[str, str]
    original: str


class _Run(BaseModel):
    """The keys that later commands rely on."""

    objective: float
    bic: float
    n_parameters: int
    n_estimated: int
    starts: list[_Start]
    experiments: list[_Experiment]
    dependence: _Dependence | None
    inputs: _Inputs | None
    grids: list[list[int] | None]
    notes: list[str]
    mixture_fell_back: bool
    seed: int
    evaluations: int
    seconds: dict[str, float]
    problem_sha256: str


def to_json(content: Any) -> str:
    """Strict JSON at full precision, with null for any number that is not finite."""
    return json.dumps(_plain(content), indent=2, allow_nan=False)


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
        if summary.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"the result has the format version {summary.get('format_version')!r}, and this jaxpde reads "
                f"version {FORMAT_VERSION}. Update jaxpde."
            )
        try:
            _Run.model_validate(summary, strict=True)
        except ValidationError as errors:
            fault = errors.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise InputError(
                f"the summary's {key} is wrong ({fault['msg'].lower()}). Run the fit again."
            ) from None
    return summary


def _plain(content: Any) -> Any:
    if isinstance(content, Mapping):
        return {key: _plain(value) for key, value in content.items()}
    if hasattr(content, "tolist"):
        content = content.tolist()
    if isinstance(content, list | tuple):
        return [_plain(item) for item in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content
