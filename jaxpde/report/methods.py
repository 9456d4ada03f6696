"""The paragraph on methods, for a paper."""

from jaxpde.results.checks import Summary
from jaxpde.text import rounded

_HROSS = "Hross et al. 2018"
_FOMEKONG = "Fomekong-Nanfack et al. 2007"
_REFERENCES = {
    _HROSS: "Hross S, Theis FJ, Sixt M, Hasenauer J (2018). Mechanistic description of spatial processes using "
    "integrative modelling of noise-corrupted imaging data. J. R. Soc. Interface 15, 20180600.",
    _FOMEKONG: "Fomekong-Nanfack Y, Kaandorp JA, Blom J (2007). Efficient parameter estimation for "
    "spatio-temporal models of pattern formation: case study of Drosophila melanogaster. Bioinformatics 23, "
    "3356–3363.",
}
_NOISES = {
    "Normal": "normal noise",
    "LogNormal": "log-normal noise",
    "StudentT": "noise that follows Student's t",
    "LogStudentT": "noise whose logarithm follows Student's t",
    "Poisson": "Poisson noise of a fitted gain",
    "OutlierMixture": f"a mixture of log-normal noise and outliers ({_HROSS})",
    "SpotMixture": f"a mixture of log-normal noise and outliers ({_HROSS}), extended to additive spots",
}
_LOCAL = {"BoundedNewton": "a bounded Levenberg–Marquardt method", "Simplex": "the downhill simplex"}
_STRATEGIES = {"es": "a (μ, λ) evolution strategy"} | dict.fromkeys(
    ("islands", "hybrid"), "an island evolution strategy"
)


def methods_of(summary: Summary) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    sentences = [summary["description"], _estimator(summary), _search(summary), *_uncertainty(summary)]
    text = " ".join(filter(None, sentences))
    return text, [reference for key, reference in _REFERENCES.items() if key in text]


def _estimator(summary: Summary) -> str:
    experiments, versions, censored = (
        summary["experiments"],
        summary["versions"],
        sum(summary["censored"].values()),
    )
    noises = list(dict.fromkeys(each["noise"] for each in experiments))
    way = "maximum likelihood, assuming " + " or ".join(
        _NOISES.get(name, f"the noise model {name}") for name in noises
    )
    way = "least squares" if noises == ["LeastSquares"] else way
    return (
        f"We estimated {summary['n_parameters']} parameter{'s' * (summary['n_parameters'] != 1)} from "
        f"{sum(each['n_values'] for each in experiments):,} values"
        + f" in {len(experiments)} experiments" * (len(experiments) > 1)
        + f" with jaxpde {versions['jaxpde']} (JAX {versions['jax']}), by {way}."
        + " The objective included priors or penalties." * any(each["penalty"] for each in summary["starts"])
        + " A mixture with outliers was rejected by BIC." * summary["mixture_fell_back"]
        + f" Dark or saturated values ({censored:,}) were treated as censored." * bool(censored)
    )


def _search(summary: Summary) -> str:
    settings = summary["settings"]
    method, count, local = settings["method"], settings["starts"], settings["local"]
    refiner = local and _LOCAL.get(local["name"], f"an optimiser of {local['name'].lower()}")
    if method == "multistart":
        search = f"{refiner} from {count} Latin hypercube start{'s' * (count > 1)}"
    else:
        name = f"{_STRATEGIES[method]} ({_FOMEKONG})" if method in _STRATEGIES else f"evosax's {method}"
        search = f"{count} run{'s' * (count > 1)} of {name}" + f", followed by {refiner}" * bool(local)
    return (
        f"The search used {search} (seed {settings['seed']}), and {summary['starts_at_best']} came within half "
        "a unit of log-likelihood of the best. The reported objective was recomputed on all the data at a "
        "solver tolerance of 10⁻¹⁰."
    )


def _uncertainty(summary: Summary) -> list[str]:
    sentences, dependence = [], summary["dependence"]
    if dependence:
        sentences.append(
            "Standard errors are from a block sandwich estimator, which allows for correlation between "
            f"neighbouring values (variance inflation {rounded(dependence['inflation'], 2)})."
            if any(dependence["blocks"])
            else "Standard errors are from the curvature at the optimum; the residuals showed no correlation."
        )
        if dependence.get("scatter"):
            sentences.append(
                "The experiments differed by more than their noise, so all uncertainties include the variance "
                "between them, estimated by the jackknife."
            )
    if profiles := list(summary.get("profiles", {}).values()):
        is_adjusted = dependence and any(dependence["blocks"]) and all(each["adjusted"] for each in profiles)
        levels = " or ".join(sorted({f"{100 * each['level']:g}%" for each in profiles}))
        sentences.append(
            f"The {levels} confidence intervals are from profile likelihoods"
            + (", with thresholds adjusted for that correlation." if is_adjusted else ".")
        )
    if posterior := summary.get("posterior"):
        sentences.append(
            f"The posterior was sampled with the No-U-Turn sampler ({posterior['chains']} chains of "
            f"{posterior['draws']:,} draws, {posterior['divergences']} divergences)."
        )
    return sentences
