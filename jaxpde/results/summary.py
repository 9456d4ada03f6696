"""Reading and writing summary.json. It needs no JAX, so commands that only read results are quick."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jaxpde.errors import InputError, located
from jaxpde.results.migration import from_format_1
from jaxpde.results.record import FORMAT_VERSION, Record, plain

SUMMARY = "summary.json"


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


def read_record(path: str | PathLike[str]) -> Record:
    """A summary.json that is whole, of any format version."""
    summary = read_summary(path)
    with located(path):
        check_version(version := summary.get("format_version"))
        try:
            return from_format_1(summary) if version == 1 else Record.from_dict(summary)
        except ValidationError as errors:
            fault = errors.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise InputError(
                f"the summary's {key} is wrong ({fault['msg'].lower()}). Fit again, in a new folder."
            ) from None


def check_version(version: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"the result has the format version {version!r}, and this jaxpde reads those up to "
            f"{FORMAT_VERSION}. Update jaxpde."
        )
