"""The checks that need only a fit's record. Each gives a finding, whether it passes or not."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from jaxpde.findings import Finding, doubt, note
from jaxpde.results.record import Analyses, PosteriorRecord, ProfileRecord, Record
from jaxpde.text import listed, rounded

_LONGEST_FORMULAS = 120  # characters
_MISPLACED, _BY_CHANCE = 0.06, 1.6  # Kolmogorov's distance: a plain mismatch, and chance's times √n
_FEW_CENSORED, _MANY_OUTLIERS, _MOST_CENSORED = 0.02, 0.25, 0.75  # of the values
_SHARED = 1.05  # values that count as one
_HIGHEST_R_HAT, _WANTED_ESS, _LEAST_ESS = 1.01, 400, 100  # Vehtari et al. 2021
_MANY_DIVERGENCES = 0.01  # of the draws
_OF_ANALYSES = ("profiles", "sampler", "divergences")


def fit_findings(record: Record, natural_bounds: Collection[tuple[str, str]] = ()) -> list[Finding]:
    """`natural_bounds` are the model's: answers in themselves."""
    return [
        _starts(record),
        _bounds(record, natural_bounds),
        *_identifiability(record),
        *_dependence(record),
        _noise_model(record),
        _outliers(record),
        _censoring(record),
    ]


def analysis_findings(analyses: Analyses) -> list[Finding]:
    findings = profile_findings(analyses.profiles)
    return findings + (sampler_findings(analyses.posterior) if analyses.posterior else [])


def with_analyses(record: Record, added: Analyses) -> Record:
    """The record with further profiles or new draws, and with their findings in place of the former ones."""
    if added.profiles:
        record = record.replace(
            intervals=record.intervals | added.intervals, profiles=record.profiles | added.profiles
        )
    if added.posterior:
        record = record.replace(posterior=added.posterior)
    kept = [finding for finding in record.findings if finding.code not in _OF_ANALYSES]
    return record.replace(findings=kept + analysis_findings(record))


def profile_findings(profiles: Mapping[str, ProfileRecord]) -> list[Finding]:
    if not profiles:
        return []
    if open_ended := [label for label, own in profiles.items() if own.open and not _shapes_tails(label)]:
        text = f"The interval is open for {listed(open_ended)}, so the data give at most a limit. Quote that."
        return [doubt("profiles", text)]
    return [note("profiles", "The profiles of the model's parameters close on both sides.")]


def sampler_findings(posterior: PosteriorRecord) -> list[Finding]:
    marginals = posterior.parameters
    unmixed = [
        label
        for label, own in marginals.items()
        if own.r_hat is None or own.r_hat > _HIGHEST_R_HAT or (own.ess or 0) < _LEAST_ESS
    ]
    if unmixed:
        text = (
            f"The chains mixed poorly for {listed(unmixed)}: an R-hat is above {_HIGHEST_R_HAT}, or an "
            f"ESS below {_LEAST_ESS}. Take more draws, or use profiles."
        )
        findings = [doubt("sampler", text)]
    elif any((own.ess or 0) < _WANTED_ESS for own in marginals.values()):
        text = (
            f"The chains agree, but an ESS is below {_WANTED_ESS}. More draws would steady the intervals' ends."
        )
        findings = [note("sampler", text)]
    else:
        findings = [note("sampler", "The chains mixed well.")]
    if posterior.divergences:
        are_many = posterior.divergences > _MANY_DIVERGENCES * posterior.chains * posterior.draws
        text = "Divergences mean that part of the posterior may be missed. Check it with profiles."
        findings.append((doubt if are_many else note)("divergences", text))
    return findings


def _starts(record: Record) -> Finding:
    statuses = Counter(start.status for start in record.starts)
    text = (
        f"{record.starts_at_best} of {statuses.total()} starts reached the best value "
        f"({', '.join(f'{count} {status}' for status, count in statuses.most_common())})."
    )
    _, best_status = min(
        (start.objective, start.status) for start in record.starts if start.objective is not None
    )
    if best_status in ("iteration limit", "unpolished"):
        return doubt("starts", f"{text} The best had not converged, so the fit can still improve.")
    if record.starts_at_best < 2:
        return doubt("starts", f"{text} A better optimum may exist: try more starts.")
    return note("starts", text)


def _bounds(record: Record, natural_bounds: Collection[tuple[str, str]]) -> Finding:
    at_bound = {
        label: side for label, side in record.at_bound.items() if label.split("[")[0] not in record.nuisance
    }
    if not at_bound:
        return note("bounds", f"No parameter {'that is an answer ' if record.at_bound else ''}is at a bound.")
    harmless = {("outlier_weight", "lower"), *natural_bounds}
    text = f"At a bound: {listed(f'{label} ({side})' for label, side in at_bound.items())}."
    if all(_shapes_tails(label) or (label, side) in harmless for label, side in at_bound.items()):
        return note("bounds", text)
    return doubt(
        "bounds", f"{text} A bound decides such a value, and the data do not. Widen its range, or fix it."
    )


def _shapes_tails(label: str) -> bool:
    """At a bound, such a parameter only gives the noise a simpler form."""
    return label == "degrees_of_freedom" or (label.startswith("outlier_") and label != "outlier_weight")


def _identifiability(record: Record) -> Iterator[Finding]:
    found = record.identifiability
    if found is None:
        yield doubt("parameters", "It is not known whether the data determine every parameter.")
        return
    if found.undetermined:
        names = _parameters_in(record, found.undetermined)
        text = (
            f"The data cannot determine {listed(names)}. Fix what is known from elsewhere, or add other data."
        )
        determined = ", ".join(found.determined)
        if 0 < len(determined) <= _LONGEST_FORMULAS:
            text += f" The data determine only {determined}."
        yield doubt("parameters", text)
    if found.weak:
        names = _parameters_in(record, found.weak)
        yield doubt(
            "parameters",
            f"Only loosely determined: {listed(names)}. Take the intervals from profile, and add data or fix "
            "what is known from elsewhere.",
        )
    if not found.undetermined and not found.weak:
        others = f" other than {listed(record.fitted_trees)}" if record.fitted_trees else ""
        yield note("parameters", f"The data determine every parameter{others}.")
    if record.fitted_trees:
        yield note(
            "trees",
            f"The single weights of {listed(record.fitted_trees)} are not judged, but the other standard "
            "errors allow for them. The result's predict() gives what they compute, with a band.",
        )


def _parameters_in(record: Record, formulas: Iterable[str]) -> list[str]:
    text = " ".join(formulas)
    return [name for name in record.parameters if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]


def _dependence(record: Record) -> Iterator[Finding]:
    if record.dependence is None:
        return
    if any(record.dependence.blocks) and record.dependence.inflation > _SHARED:
        yield note(
            "shared_noise",
            f"Neighbouring values share noise: about {rounded(record.dependence.inflation, 3)} count as one. "
            "The standard errors allow for that.",
        )
    if widening := record.dependence.scatter:
        most = max(widening, key=widening.__getitem__)
        yield note(
            "scatter",
            f"The {len(record.experiments)} experiments disagree by more than their noise. The errors "
            f"allow for that, which makes that of {most} {rounded(widening[most], 2)} times as large. With few "
            "experiments a 95% interval is wider than two standard errors: profile gives it.",
        )


def _noise_model(record: Record) -> Finding:
    judged = [each for each in record.experiments if each.noise_has_shape]
    if not judged:
        return note(
            "noise_model", "The shape of the noise is not checked, as the fit rests on its variance alone."
        )
    if record.censored.below + record.censored.above > _FEW_CENSORED * record.n_data:
        return note(
            "noise_model", "The shape of the noise is not checked, as censored values have no residual."
        )
    inflation = record.dependence.inflation if record.dependence else 1.0
    if any(
        own.noise_mismatch > max(_MISPLACED, _BY_CHANCE * (inflation / own.n_values) ** 0.5) for own in judged
    ):
        # Whether that moves an answer is judged with the misfit.
        return note(
            "noise_model", "The residuals do not follow the noise model. See their histogram, and try another."
        )
    return note("noise_model", "The residuals follow the noise model.")


def _outliers(record: Record) -> Finding:
    if record.mixture_fell_back:
        return note(
            "outliers",
            "The outlier mixture does not beat plain log-normal noise by BIC, so this is the plain fit.",
        )
    if not any(each.noise_has_outliers for each in record.experiments):
        return note("outliers", "The noise model takes no value for an outlier.")
    outliers = sum(each.n_outliers for each in record.experiments)
    share = outliers / sum(each.n_values for each in record.experiments)
    text = f"{outliers:,} values ({share:.1%}) are more likely outliers than not."
    if share < _MANY_OUTLIERS:
        return note("outliers", text)
    return doubt("outliers", f"{text} So many may hide a misfit: look at their map.")


def _censoring(record: Record) -> Finding:
    below, above = record.censored.below, record.censored.above
    if not below + above:
        return note("censoring", "No value is too dark or saturated.")
    text = f"Censored: {below:,} values too dark to measure and {above:,} saturated."
    if below + above < _MOST_CENSORED * sum(each.n_values for each in record.experiments):
        return note("censoring", text)
    return doubt("censoring", f"{text} With so many, the answer leans on the noise model. Check the exposure.")
