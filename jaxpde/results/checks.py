"""Whether to trust a fit, in plain words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jaxpde.inference.combinations import Identifiability
from jaxpde.text import rounded

Summary = Mapping[str, Any]

_MOST_NAMED = 12
_PATTERNED = 0.05  # of the residuals' variance
_MISPLACED, _BY_CHANCE = 0.06, 1.6  # Kolmogorov's distance: a plain mismatch, and chance's times √n
_MANY = 0.25  # of the values
# These bounds are answers in themselves: there are no outliers, and nothing is immobile.
_NATURAL_ENDS = {("outlier_weight", "lower"), ("mobile_fraction", "upper")}


class Check(NamedTuple):
    topic: str
    is_sound: bool
    text: str


def checks_of(summary: Summary) -> list[Check]:
    return [
        _starts(summary),
        *_parameters(summary),
        *_scatter(summary),
        _residuals(summary),
        *_noise(summary),
        *_values(summary),
    ]


def _starts(summary: Summary) -> Check:
    statuses, agreed = Counter(start["status"] for start in summary["starts"]), summary["starts_at_best"]
    text = (
        f"{agreed} of {statuses.total()} starts reached the best value "
        f"({', '.join(f'{count} {status}' for status, count in statuses.most_common())})."
    )
    best = min(
        (each for each in summary["starts"] if each["objective"] is not None),
        key=lambda each: each["objective"],
    )
    if best["status"] in ("iteration limit", "unpolished"):
        return Check("Starts", False, f"{text} The best had not converged, so the fit can still improve.")
    return Check("Starts", agreed > 1, text + " A better optimum may exist: try more starts." * (agreed < 2))


def _parameters(summary: Summary) -> Iterator[Check]:
    flagged = summary["at_bound"]
    is_sound = all(_is_incidental(label) or (label, side) in _NATURAL_ENDS for label, side in flagged.items())
    named = _listed(f"{label} ({side})" for label, side in flagged.items())
    advice = "" if is_sound else " A bound decides such a value, and the data do not."
    yield Check(
        "Bounds", is_sound, f"At a bound: {named}.{advice}" if flagged else "No parameter is at a bound."
    )
    if not summary["identifiability"]:
        yield Check("Parameters", False, "It is not known whether the data determine every parameter.")
        return
    found = Identifiability(**summary["identifiability"])
    open_ends = [
        label for label, own in summary.get("profiles", {}).items() if own["open"] and not _is_incidental(label)
    ]
    lines = [
        *map(str.strip, found.sentences()),
        *[f"The interval is open for {_listed(open_ends)}."] * bool(open_ends),
    ]
    yield Check("Parameters", not lines, " ".join(lines) or repr(found))


def _is_incidental(label: str) -> bool:
    """Whether it shapes the noise's tails. At a bound, such a parameter only gives the noise a simpler form."""
    return label == "degrees_of_freedom" or (label.startswith("outlier_") and label != "outlier_weight")


def _scatter(summary: Summary) -> Iterator[Check]:
    if widening := (summary["dependence"] or {}).get("scatter"):
        most = max(widening, key=widening.get)
        yield Check(
            "Experiments",
            True,
            f"The {len(summary['experiments'])} experiments disagree by more than their noise. The errors "
            f"allow for that, which makes that of {most} {rounded(widening[most], 2)} times as large. With few "
            "experiments a 95% interval is wider than two standard errors: profile gives it.",
        )


def _residuals(summary: Summary) -> Check:
    experiments, dependence = summary["experiments"], summary["dependence"]
    worst = max(experiments, key=lambda each: each["pattern_share"])
    is_sound, where = worst["pattern_share"] < _PATTERNED, f" of {worst['name']}" * (len(experiments) > 1)
    text = (
        "The residuals show no large pattern."
        if is_sound
        else f"The residuals{where} have structure: {worst['pattern_share']:.0%} of their variance lies in "
        "large patterns, which the model misses."
    )
    if dependence and any(dependence["blocks"]):
        text += (
            f" Neighbouring values share noise: about {rounded(dependence['inflation'], 3)} count as one. "
            "The standard errors allow for that."
        )
    return Check("Residuals", is_sound, text)


def _noise(summary: Summary) -> Iterator[Check]:
    """Censored values have no residual to judge, and two noise models rest on the variance alone."""
    experiments, inflation = summary["experiments"], (summary["dependence"] or {}).get("inflation", 1)
    if sum(summary["censored"].values()) > 0.02 * summary["n_data"] or experiments[0]["noise"] in (
        "LeastSquares",
        "Poisson",
    ):
        return
    if any(
        own["noise_mismatch"] > max(_MISPLACED, _BY_CHANCE * (inflation / own["n_values"]) ** 0.5)
        for own in experiments
    ):
        yield Check(
            "Noise", False, "The residuals do not follow the noise model. See their histogram, and try another."
        )
    else:
        yield Check("Noise", True, "The residuals follow the noise model.")


def _values(summary: Summary) -> Iterator[Check]:
    experiments, censored = summary["experiments"], summary["censored"]
    count, outliers = (sum(each[key] for each in experiments) for key in ("n_values", "n_outliers"))
    if summary["mixture_fell_back"]:
        text = "The outlier mixture does not beat plain log-normal noise by BIC, so this is the plain fit."
        yield Check("Outliers", True, text)
    elif any("Mixture" in each["noise"] for each in experiments):
        text = f"{outliers:,} values ({outliers / count:.1%}) are more likely outliers than not."
        is_few = outliers < _MANY * count
        yield Check("Outliers", is_few, text + " So many may hide a misfit: look at their map." * (not is_few))
    else:
        yield Check("Outliers", True, "The noise model takes no value for an outlier.")
    text = f"Censored: {censored['below']:,} values too dark to measure and {censored['above']:,} saturated."
    total = sum(censored.values())
    yield Check("Censoring", total < _MANY * count, text if total else "No value is too dark or saturated.")


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:_MOST_NAMED]) + f" and {len(every) - _MOST_NAMED} more" * (len(every) > _MOST_NAMED)
