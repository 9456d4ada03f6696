"""Problem files: TOML that names a model, its data, and any changes to its parameters."""

import re
import tomllib
from pathlib import Path
from typing import Any

from jaxpde.errors import InputError, located, unknown
from jaxpde.findings import note
from jaxpde.io.schema import FileKeys, ParameterKeys, checked
from jaxpde.models.document import Document
from jaxpde.models.registry import by_template, reader_of_other_files
from jaxpde.models.user_model import from_user_model
from jaxpde.problem.noise_names import NOISES
from jaxpde.problem.problem import Problem
from jaxpde.results.kept_inputs import Relocation
from jaxpde.results.record import FileOptions

_MAX_BYTES = 10_000_000


def read_problem(path: str | Path) -> Problem:
    """The problem in the file at `path`: a problem file, whose name ends in .toml, or a model's own file.

    A problem file whose model is a Python file runs that file.
    """
    return read_again(Path(path), None, None)


def read_again(path: Path, relocation: Relocation | None, resolved: FileOptions | None) -> Problem:
    """That of a run. Where the file is silent, what the run `resolved` goes before today's defaults."""
    files = [path]
    with located(path):
        if is_problem_file(path):
            problem = _from_problem_file(files, relocation, resolved)
        else:
            problem = reader_of_other_files().read_own_file(path)
    problem.files = (*files, *problem.files)
    return problem


def is_problem_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".toml"


def _from_problem_file(
    files: list[Path], relocation: Relocation | None, resolved: FileOptions | None
) -> Problem:
    if files[0].stat().st_size > _MAX_BYTES:
        raise InputError(f"a problem file may have at most {_MAX_BYTES // 10**6} MB.")
    try:
        keys = checked(FileKeys, tomllib.loads(files[0].read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the file is not TOML in UTF-8: {error}.") from None
    if resolved:
        given = {name.lower() for name in keys.options}
        options = {name: value for name, value in resolved.options.items() if name not in given} | keys.options
        keys = keys.model_copy(update={"noise": keys.noise or resolved.noise, "options": options})
    model, document = keys.model.strip().lower(), Document(keys, files, [], {}, relocation)
    if re.search(r"\.py(:\w+)?$", keys.model.strip()):
        problem = from_user_model(document)  # whose defaults are in the file that the run keeps
    elif model in by_template():
        problem = by_template()[model].read(model, document)
        noise = next((name for name, each in NOISES.items() if each == problem.experiments[0].noise), None)
        problem.resolved = {"noise": noise, "options": document.resolved}
    else:
        raise unknown("model", keys.model, [*by_template(), "FILE.py:FUNCTION"])
    if document.notes:
        left_out = [note("left_out", text) for text in document.notes]
        problem = problem.replace(notes=[*left_out, *problem.findings])
    with located("[parameters]"):
        changes = {name: _changes(name, given) for name, given in keys.parameters.items()}
        return problem.with_parameters(**changes) if changes else problem


def _changes(name: str, given: Any) -> dict[str, Any]:
    with located(name):
        return checked(ParameterKeys, given).model_dump(exclude_none=True)
