"""The paragraph on methods, for a paper."""

from jaxpde.results.record import Record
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
_LOCAL = {"BoundedNewton": "a bounded Levenberg–Marquardt method", "Simplex": "the downhill simplex"}
_STRATEGIES = {"es": "a (μ, λ) evolution strategy"} | dict.fromkeys(
    ("islands", "hybrid"), "an island evolution strategy"
)


def methods_of(record: Record) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    sentences = [
        record.description,
        _symmetry(record),
        *_estimator(record),
        _search(record),
        *_uncertainty(record),
    ]
    text = " ".join(filter(None, sentences))
    return text, [reference for key, reference in _REFERENCES.items() if key in text]


def _symmetry(record: Record) -> str:
    symmetries = dict.fromkeys(each.symmetry for each in record.experiments if each.symmetry)
    return f"We assumed {' or '.join(symmetries)} symmetry." if symmetries else ""


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _estimator(record: Record) -> list[str]:
    experiments, versions = record.experiments, record.versions
    data = _counted(sum(each.n_values for each in experiments), "value")
    if len(experiments) > 1:
        data += f" in {len(experiments)} experiments"
    noises = " or ".join(dict.fromkeys(each.noise_description for each in experiments))
    # A sum of squares has a σ that is estimated, though it is no parameter.
    way = (
        "least squares"
        if record.n_estimated > record.n_parameters
        else f"maximum likelihood, assuming {noises}"
    )
    sentences = [
        f"We estimated {_counted(record.n_parameters, 'parameter')} from {data} with jaxpde "
        f"{versions['jaxpde']} (JAX {versions['jax']}), by {way}."
    ]
    if any(start.penalty for start in record.starts):
        sentences.append("The objective included priors or penalties.")
    if record.mixture_fell_back:
        sentences.append("A mixture with outliers was rejected by BIC.")
    if censored := record.censored.below + record.censored.above:
        sentences.append(f"Dark or saturated values ({censored:,}) were treated as censored.")
    return sentences


def _search(record: Record) -> str:
    method, count, local = record.settings.method, record.settings.starts, record.settings.local
    refiner = local and _LOCAL.get(local["name"], f"an optimiser of {local['name'].lower()}")
    if method == "multistart":
        search = f"{refiner} from {_counted(count, 'Latin hypercube start')}"
    else:
        name = f"{_STRATEGIES[method]} ({_FOMEKONG})" if method in _STRATEGIES else f"evosax's {method}"
        search = f"{_counted(count, 'run')} of {name}" + (f", followed by {refiner}" if local else "")
    return (
        f"The search used {search} (seed {record.settings.seed}), and {record.starts_at_best} came within half "
        "a unit of log-likelihood of the best. The reported objective was recomputed on all the data at a "
        "solver tolerance of 10⁻¹⁰."
    )


def _uncertainty(record: Record) -> list[str]:
    sentences, dependence = [], record.dependence
    if dependence:
        sentences.append(
            "Standard errors are from a block sandwich estimator, which allows for correlation between "
            f"neighbouring values (variance inflation {rounded(dependence.inflation, 2)})."
            if any(dependence.blocks)
            else "Standard errors are from the curvature at the optimum; the residuals showed no correlation."
        )
        if any(each.has_noisy_inputs for each in record.experiments):
            sentences.append("Noise in the model's inputs was included by a parametric bootstrap.")
        if dependence.scatter:
            sentences.append(
                "The experiments differed by more than their noise, so all uncertainties include the variance "
                "between them, estimated by the jackknife."
            )
    if profiles := list(record.profiles.values()):
        is_adjusted = dependence and any(dependence.blocks) and all(each.adjusted for each in profiles)
        levels = " or ".join(sorted({f"{100 * each.level:g}%" for each in profiles}))
        sentences.append(
            f"The {levels} confidence intervals are from profile likelihoods"
            + (", with thresholds adjusted for that correlation." if is_adjusted else ".")
        )
    if posterior := record.posterior:
        sampler = "the No-U-Turn" if posterior.sampler == "nuts" else "an independence Metropolis–Hastings"
        sentences.append(
            f"The posterior was sampled with {sampler} sampler ({posterior.chains} chains of "
            f"{posterior.draws:,} draws, {posterior.divergences} divergences)."
        )
    return sentences
