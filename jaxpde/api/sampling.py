"""The verb `sample`, and its result."""

import dataclasses
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxpde.api.analysing import Fit, analysing
from jaxpde.api.derived import derived_draws
from jaxpde.api.fit_result import FitResult
from jaxpde.api.fitting import check_options
from jaxpde.api.saving import save
from jaxpde.errors import InputError, check_level, optional
from jaxpde.findings import Finding
from jaxpde.inference.bands import Band, band_of
from jaxpde.inference.chains import Sampler, run_chains
from jaxpde.inference.draws import Draws, Plan
from jaxpde.inference.mixing import diagnostics_of
from jaxpde.inference.posterior import posterior_of
from jaxpde.problem.layout import Values
from jaxpde.report.analyses import format_samples
from jaxpde.report.analysis_plots import plot_draws
from jaxpde.report.progress import progress_bar
from jaxpde.report.tabular import Tabular
from jaxpde.results.checks import sampler_findings
from jaxpde.results.field_files import band_paths, write_fields
from jaxpde.results.record import Analyses, MarginalRecord, PosteriorRecord
from jaxpde.results.run_folder import SAMPLES
from jaxpde.results.samples_file import write_samples
from jaxpde.runtime.remote import ExecutorLike

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_MOST_NUMBERS = 10**8
_BAND_DRAWS = 400


@dataclasses.dataclass(frozen=True, repr=False)
class Samples(Tabular):
    """Draws from the posterior around `fit`, after the warm-up. It prints as a table.

    `sampler` says what made them: "metropolis" or "nuts".
    """

    fit: FitResult
    adjust: bool
    seed: int
    sampler: Sampler
    _draws: Draws

    @property
    def draws(self) -> Values:
        """The values by name, in natural units, each with the chain and the draw as its first two axes."""
        layout = self.fit.problem.layout
        return {
            name: jax.tree.map(lambda slots: self._natural[..., slots], layout.coordinates.slots[name])
            for name in layout.names
        }

    @property
    def divergences(self) -> int:
        """How many transitions met a failed solve, or a curvature that the step of NUTS could not follow."""
        return int(self._draws.diverging.sum())

    def statistics(self, level: float = 0.95) -> dict[str, dict[str, float]]:
        """For each free entry: `mean`, `sd`, `median`, the central interval, `r_hat` and `ess`.

        The weights of a tree are left out. The quantities that the model derives come last.
        """
        check_level(level)
        layout = self.fit.problem.layout
        is_weight = [*layout.is_weight, *(False for _ in self._derived)]
        free = np.dstack([self._natural[..., layout.is_free], *self._derived.values()])
        lower, median, upper = np.quantile(free, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=(0, 1))
        columns = {"mean": free.mean(axis=(0, 1)), "sd": free.std(axis=(0, 1), ddof=1), "median": median}
        columns |= {"lower": lower, "upper": upper, **self._diagnostics}
        return {
            label: {key: float(column[index]) for key, column in columns.items()}
            for index, label in enumerate([*layout.free_labels(), *self._derived])
            if not is_weight[index]
        }

    def bands(self, level: float = 0.95, *, noise: bool = False) -> list[Band]:
        """For each experiment, where its prediction lies, or with `noise` where a new measurement would."""
        check_level(level)
        problem, points = self.fit.problem, self._draws.x.reshape(-1, self.fit.problem.n_parameters)
        points = points[np.linspace(0, len(points) - 1, min(len(points), _BAND_DRAWS)).astype(int)]
        loss = self.fit.best.loss if noise else None
        return [band_of(problem, index, points, level, loss) for index in range(len(problem.terms))]

    def to_pandas(self) -> "pandas.DataFrame":
        """The `statistics`."""
        import pandas

        return pandas.DataFrame.from_dict(self.statistics(), orient="index").rename_axis("parameter")

    def plot(self) -> "Figure":
        """A histogram of each chain, for each of the first twelve free entries."""
        problem = self.fit.problem
        free = np.moveaxis(self._natural[..., problem.layout.is_free], -1, 0)
        return plot_draws(dict(zip(problem.layout.free_labels(), free, strict=True)), problem.units)

    def to_arviz(self) -> Any:
        """The draws as ArviZ's data. It needs the extra `arviz`."""
        arviz, groups = optional("arviz", extra="arviz"), self._groups()
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def summary(self) -> dict[str, Any]:
        """The table `posterior` of summary.json."""
        return self._record.as_dict()

    @property
    def findings(self) -> list[Finding]:
        """What the chains add to the fit's findings."""
        return sampler_findings(self._record)

    def save(self, folder: str | PathLike[str]) -> None:
        """Add samples.nc and each experiment's band to the fit's folder, and `posterior` to its summary."""

        def write(stage: Path) -> None:
            write_samples(stage / SAMPLES, self._groups())
            for index, pair in enumerate(zip(self.fit.problem.experiments, self.bands(), strict=True)):
                write_fields(band_paths(stage, pair[0], index), self.fit.problem, index, pair[1]._asdict())

        save(self.fit, Path(folder), Analyses(posterior=self._record), write)

    def __repr__(self) -> str:
        return format_samples(self._record)

    @cached_property
    def _record(self) -> PosteriorRecord:
        chains, draws = self._draws.diverging.shape
        return PosteriorRecord(
            chains=chains,
            draws=draws,
            seed=self.seed,
            sampler=self.sampler,
            divergences=self.divergences,
            adjusted=self.adjust,
            level=0.95,
            parameters={label: MarginalRecord(**own) for label, own in self.statistics().items()},
        )

    @cached_property
    def _natural(self) -> np.ndarray:
        return self.fit.problem.layout.natural(self._draws.x)

    @cached_property
    def _derived(self) -> dict[str, np.ndarray]:
        return derived_draws(self.fit.problem, self.fit.x, self._natural)

    @cached_property
    def _diagnostics(self) -> dict[str, np.ndarray]:
        return diagnostics_of(np.dstack([self._draws.x, *self._derived.values()]))

    def _groups(self) -> dict[str, dict[str, np.ndarray]]:
        """A parameter that each experiment has for itself gets a variable for each."""
        layout, draws = self.fit.problem.layout, self._draws
        posterior = {
            layout.label_of(block): self._natural[..., block.slots]
            for block in layout.blocks
            if block.parameter.free.any()
        }
        statistics = {"lp": draws.log_density, "diverging": draws.diverging, "n_steps": draws.steps}
        return {"posterior": posterior | self._derived, "sample_stats": statistics}


def sample(
    fit: Fit,
    *,
    chains: int = 4,
    draws: int = 500,
    warmup: int = 100,
    seed: int = 0,
    adjust: bool = True,
    sampler: Literal["auto", "nuts"] = "auto",
    tolerance: float = 1e-7,
    width: int | None = None,
    executor: ExecutorLike | None = None,
    progress: bool = True,
    out: str | PathLike[str] | None = None,
) -> Samples:
    """Sample the posterior by Markov chain Monte Carlo.

        print(jp.sample(result, draws=1000).statistics())

    The prior is flat within the bounds, on each parameter's own scale, times any priors and penalties.

    - `fit`: a result, or a run folder, which then gets the draws.
    - `chains`: each starts at the fit and makes `draws`. Under NUTS it is first tuned for `warmup` transitions.
    - `sampler`: "auto" takes Metropolis–Hastings if a trial run shows that it mixes well, and else NUTS.
    - `adjust`: whether to allow for noise that neighbours share, and for scatter between experiments.
    - `seed`, `tolerance`, `width`, `executor`, `progress`, `out`: as in `fit`.
    """
    check_options(1, seed, tolerance, width)
    if chains < 1 or draws < 8 or warmup < 20:
        raise InputError("sampling needs at least 1 chain, 8 draws and a warm-up of 20.")
    if sampler not in ("auto", "nuts"):
        raise InputError(f'sampler must be "auto" or "nuts"; got {sampler!r}.')
    with analysing(fit, "sample", out, width, executor) as (result, folder, lanes):
        if chains * (draws + warmup) * result.problem.n_parameters > _MOST_NUMBERS:
            raise InputError(f"chains × transitions × parameters may be at most {_MOST_NUMBERS:,}.")
        with progress_bar(progress) as show:
            found, used = run_chains(
                result.problem,
                posterior_of(result.problem, result.best, result.uncertainty, adjust, tolerance),
                result.uncertainty,
                lanes,
                partial(show, "sampling"),
                Plan(chains, draws, warmup, seed),
                only_nuts=sampler == "nuts",
            )
        samples = Samples(result, adjust, seed, used, found)
        if folder is not None:
            samples.save(folder)
    return samples
