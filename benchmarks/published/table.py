"""Markdown tables whose rows are printed as they come."""

import time
from collections.abc import Callable
from typing import Any

import jaxpde as jp


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def with_cpu_seconds(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    began = time.process_time()
    return job(*arguments, **options), time.process_time() - began


def checked_grid(result: "jp.FitResult") -> str:
    """The grid that the fit ended on, and whatever its check has to say."""
    shapes = dict.fromkeys(" × ".join(map(str, shape)) for shape in result.problem.grids)
    remarks = [finding.text for finding in result.problem.findings if finding.code == "grid"]
    return f"{', '.join(shapes)}: {' '.join(remarks) or 'passed'}"
