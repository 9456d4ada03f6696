"""A run folder's report."""

from os import PathLike
from pathlib import Path

from jaxpde.io.atomic import write_text
from jaxpde.models.stored import stored_model
from jaxpde.report.page import render_report
from jaxpde.results.record import Record
from jaxpde.results.result_check import read_checked
from jaxpde.results.result_file import Arrays
from jaxpde.results.run_folder import REPORT, RESULT, folder_of
from jaxpde.results.summary import read_record
from jaxpde.results.written import mark_as_written


def write_report(folder: str | PathLike[str]) -> Path:
    """Write a run `folder`'s report.html again from its stored numbers, and return its path."""
    record, folder = read_record(folder), folder_of(folder)
    return write_report_of(record, read_checked(folder / RESULT, record), folder)


def write_report_of(record: Record, arrays: Arrays, folder: Path) -> Path:
    write_text(path := folder / REPORT, render_report(record, arrays, stored_model(record, arrays.pictures)))
    mark_as_written(folder, [path])
    return path
