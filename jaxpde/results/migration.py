"""Summaries of format version 1, which jaxpde 0.1.0 wrote, as today's record."""

from collections.abc import Mapping
from typing import Any

from jaxpde.findings import Finding, doubt, note
from jaxpde.results.checks import analysis_findings, fit_findings
from jaxpde.results.record import Record

_MIXTURE = "a mixture of log-normal noise and outliers (Hross et al. 2018)"
_NOISES = {
    "LeastSquares": "",
    "Normal": "normal noise",
    "LogNormal": "log-normal noise",
    "StudentT": "noise that follows Student's t",
    "LogStudentT": "noise whose logarithm follows Student's t",
    "Poisson": "Poisson noise of a fitted gain",
    "OutlierMixture": _MIXTURE,
    "SpotMixture": f"{_MIXTURE}, extended to additive spots",
}
# Its notes were plain text. These phrases tell their kinds, and the first that occurs counts.
_NOTES = {
    "the grid's error is about": ("grid", "doubt"),
    "the grid was too coarse": ("grid", "note"),
    "the grid is not checked": ("grid", "note"),
    "so the fit says nothing": ("no_signal", "doubt"),
}
_PATTERNED = 0.05  # of the residuals' variance


def from_format_1(summary: Mapping[str, Any]) -> Record:
    # A model's details stood under its name, which is the one key that the record does not know.
    model = next(
        (key for key, value in summary.items() if key not in Record.model_fields and isinstance(value, dict)),
        "",
    )
    experiments = summary.get("experiments")
    if isinstance(experiments, list):
        experiments = [_with_noise(each) if isinstance(each, dict) else each for each in experiments]
    record = Record.from_dict(
        {**summary, "experiments": experiments, "model": model, "findings": [], "resolved": None}
    )
    findings = [
        *fit_findings(record),
        _residuals(record),
        *map(_finding_of, record.notes),
        *analysis_findings(record),
    ]
    return record.replace(findings=findings)


def _with_noise(experiment: dict[str, Any]) -> dict[str, Any]:
    noise = str(experiment.get("noise"))
    return experiment | {
        "noise_description": _NOISES.get(noise, f"the noise model {noise}"),
        "noise_has_outliers": noise in ("OutlierMixture", "SpotMixture"),
        "noise_has_shape": noise not in ("LeastSquares", "Poisson"),
    }


def _finding_of(text: str) -> Finding:
    code, severity = next((kind for phrase, kind in _NOTES.items() if phrase in text), ("setup", "note"))
    return doubt(code, text) if severity == "doubt" else note(code, text)


def _residuals(record: Record) -> Finding:
    """The check of misfit needs the model, so the share of large patterns stands in for it."""
    worst = max(record.experiments, key=lambda each: each.pattern_share)
    unchecked = "Whether a misfit moves the answer was not checked in this older run: fit again to check it."
    if worst.pattern_share < _PATTERNED:
        return note("residuals", f"The residuals show no large pattern. {unchecked}")
    text = f"{worst.pattern_share:.0%} of the residuals' variance lies in large patterns. {unchecked}"
    return doubt("misfit", text).about(worst.name)
