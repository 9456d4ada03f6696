"""Problem files: TOML that names a model, its data, and any changes to its parameters."""

import re
import tomllib
from pathlib import Path
from typing import Any

from jaxpde.errors import InputError, located, unknown
from jaxpde.io.schema import FileKeys, ParameterKeys, checked
from jaxpde.models.built_in import MODELS, from_circuit_file
from jaxpde.models.document import Document, Relocation
from jaxpde.models.user_model import from_user_model
from jaxpde.problem.problem import Problem

_MAX_BYTES = 10_000_000


def read_problem(path: str | Path) -> Problem:
    """The problem in a problem file, whose name ends in .toml, or in a circuit file.

    A problem file whose model is a Python file runs that file.
    """
    return read_relocated(Path(path), None)


def read_relocated(path: Path, relocation: Relocation | None) -> Problem:
    files = [path]
    with located(path):
        problem = _from_problem_file(files, relocation) if is_problem_file(path) else from_circuit_file(path)
    problem.files = (*files, *problem.files)
    return problem


def is_problem_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".toml"


def _from_problem_file(files: list[Path], relocation: Relocation | None) -> Problem:
    if files[0].stat().st_size > _MAX_BYTES:
        raise InputError(f"a problem file may have at most {_MAX_BYTES // 10**6} MB.")
    try:
        keys = checked(FileKeys, tomllib.loads(files[0].read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the file is not TOML in UTF-8: {error}.") from None
    model = keys.model.strip()
    build = from_user_model if re.search(r"\.py(:\w+)?$", model) else MODELS.get(model.lower())
    if build is None:
        raise unknown("model", keys.model, [*MODELS, "FILE.py:FUNCTION"])
    document = Document(keys, files, [], relocation)
    problem = build(document)
    if document.notes:
        problem = problem.replace(notes=[*document.notes, *problem.notes])
    with located("[parameters]"):
        changes = {name: _changes(name, given) for name, given in keys.parameters.items()}
        return problem.with_parameters(**changes) if changes else problem


def _changes(name: str, given: Any) -> dict[str, Any]:
    with located(name):
        return checked(ParameterKeys, given).model_dump(exclude_none=True)
