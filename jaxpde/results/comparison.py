"""Ranking fits of the same data by their information criteria, from their summaries alone."""

from collections.abc import Mapping
from typing import Any

from jaxpde.errors import InputError
from jaxpde.problem.criteria import aic, bic, noise_inflation

Summary = Mapping[str, Any]
Rows = list[dict[str, Any]]


def rank(summaries: Mapping[str, Summary], adjust: bool) -> tuple[Rows, dict[str, Rows], float]:
    """The ranking on all the data, that on each experiment, and how many values count as one."""
    _refuse_different_data(summaries)
    # One inflation must serve all fits. That of the closest is least swollen by what its model misses.
    measured = [each for each in summaries.values() if each["dependence"]]
    closest = min(measured, key=lambda each: _overall(each)["deviance"], default=None)
    inflation = (
        noise_inflation(closest["dependence"]["inflation"], _overall(closest)["n_values"]) if closest else 1.0
    )
    overall = _ranked({run: _overall(summary) for run, summary in summaries.items()}, inflation, adjust)
    by_data = {
        run: sorted(each["experiments"], key=lambda own: own["data_sha256"]) for run, each in summaries.items()
    }
    first, per_experiment = next(iter(summaries)), dict[str, Rows]()
    for own in summaries[first]["experiments"]:
        place = next(index for index, each in enumerate(by_data[first]) if each is own)
        name = own["name"] + f" ({len(per_experiment) + 1})" * (own["name"] in per_experiment)
        per_experiment[name] = _ranked({run: each[place] for run, each in by_data.items()}, inflation, adjust)
    return overall, per_experiment, inflation


def _overall(summary: Summary) -> dict[str, Any]:
    totals = {key: sum(each[key] for each in summary["experiments"]) for key in ("deviance", "n_values")}
    return totals | {"n_estimated": summary["n_estimated"]}


def _ranked(fits: Mapping[str, Mapping[str, Any]], inflation: float, adjust: bool) -> Rows:
    rows = []
    for run, fit in fits.items():
        row = {"run": run, "n_parameters": fit["n_estimated"]}
        for prefix, factor in (("", 1.0), ("adjusted_", inflation)):
            row[f"{prefix}bic"] = bic(fit["deviance"], fit["n_estimated"], fit["n_values"], factor)
            row[f"{prefix}aic"] = aic(fit["deviance"], fit["n_estimated"], fit["n_values"], factor)
        rows.append(row)
    rows.sort(key=lambda row: row["adjusted_bic" if adjust else "bic"])
    criteria = "bic", "aic", "adjusted_bic", "adjusted_aic"
    return [row | {f"delta_{key}": row[key] - rows[0][key] for key in criteria} for row in rows]


def _refuse_different_data(summaries: Mapping[str, Summary]) -> None:
    (first, reference), *others = summaries.items()

    def data_of(summary: Summary) -> tuple[list[str], int]:
        experiments = summary["experiments"]
        return sorted(each["data_sha256"] for each in experiments), sum(
            each["n_values"] for each in experiments
        )

    for run, summary in others:
        (hashes, count), (wanted, wanted_count) = data_of(summary), data_of(reference)
        if hashes != wanted:
            cause = (
                f"{wanted_count:,} and {count:,} values"
                if count != wanted_count
                else "as many values, but others"
            )
            raise InputError(
                f"{first} and {run} were fitted to different data ({cause}), so their likelihoods cannot be "
                "compared. Fit every model to the same images, with the same border, masks and filter."
            )
