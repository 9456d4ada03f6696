"""Ranking fits of the same data by their information criteria, from their records alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxpde.errors import InputError
from jaxpde.problem.criteria import aic, bic, noise_inflation
from jaxpde.results.record import ExperimentRecord, Record

Rows = list[dict[str, Any]]


class _Totals(NamedTuple):
    deviance: float
    n_values: int
    n_estimated: int


def rank(records: Mapping[str, Record], adjust: bool) -> tuple[Rows, dict[str, Rows], float]:
    """The ranking on all the data, that on each experiment, and how many values count as one."""
    _refuse_different_data(records)
    totals = {run: _totals(record) for run, record in records.items()}
    # One inflation must serve all fits. That of the closest is least swollen by what its model misses.
    measured = [(totals[run], each.dependence.inflation) for run, each in records.items() if each.dependence]
    inflation = 1.0
    if measured:
        closest, inflation = min(measured)
        inflation = noise_inflation(inflation, closest.n_values)
    by_data = {run: sorted(each.experiments, key=lambda own: own.data_sha256) for run, each in records.items()}
    first, per_experiment = next(iter(records)), dict[str, Rows]()
    for own in records[first].experiments:
        place = next(index for index, each in enumerate(by_data[first]) if each is own)
        name = f"{own.name} ({len(per_experiment) + 1})" if own.name in per_experiment else own.name
        per_experiment[name] = _ranked({run: each[place] for run, each in by_data.items()}, inflation, adjust)
    return _ranked(totals, inflation, adjust), per_experiment, inflation


def _totals(record: Record) -> _Totals:
    experiments = record.experiments
    return _Totals(
        sum(each.deviance for each in experiments),
        sum(each.n_values for each in experiments),
        record.n_estimated,
    )


def _ranked(fits: Mapping[str, _Totals | ExperimentRecord], inflation: float, adjust: bool) -> Rows:
    rows: Rows = []
    for run, fit in fits.items():
        rows.append(row := {"run": run, "n_parameters": fit.n_estimated})
        for prefix, factor in (("", 1.0), ("adjusted_", inflation)):
            row[f"{prefix}bic"] = bic(fit.deviance, fit.n_estimated, fit.n_values, factor)
            row[f"{prefix}aic"] = aic(fit.deviance, fit.n_estimated, fit.n_values, factor)
    rows.sort(key=lambda row: row["adjusted_bic" if adjust else "bic"])
    criteria = "bic", "aic", "adjusted_bic", "adjusted_aic"
    return [row | {f"delta_{key}": row[key] - rows[0][key] for key in criteria} for row in rows]


def _refuse_different_data(records: Mapping[str, Record]) -> None:
    def hashes(record: Record) -> list[str]:
        return sorted(each.data_sha256 for each in record.experiments)

    (first, reference), *others = records.items()
    for run, record in others:
        if hashes(record) != hashes(reference):
            wanted, count = _totals(reference).n_values, _totals(record).n_values
            cause = f"{wanted:,} and {count:,} values" if count != wanted else "as many values, but others"
            raise InputError(
                f"{first} and {run} were fitted to different data ({cause}), so their likelihoods cannot be "
                "compared. Fit every model to the same images, with the same border, masks and filter."
            )
