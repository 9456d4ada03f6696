"""The good fits of a gene circuit, and what they agree on."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas

from jaxpde.errors import InputError
from jaxpde.inference.fragility import fragility
from jaxpde.models.circuit.description import Circuit
from jaxpde.models.circuit.files.file import read_circuit
from jaxpde.models.circuit.fitting import circuit_problem, simulate_circuit
from jaxpde.models.circuit.model import BEST_CIRCUIT, CircuitModel
from jaxpde.models.circuit.mutants import mutant, positions_of
from jaxpde.models.circuit.plots import Levels, plot_levels, plot_weights, weights_of
from jaxpde.report.result import Result
from jaxpde.report.tabular import Tabular
from jaxpde.results.record import Record
from jaxpde.results.run_folder import folder_of
from jaxpde.results.summary import read_record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NEAR_BEST = 1.1  # of its RMS


class Ensemble(Tabular):
    """The good circuits of a `fit`, or of its folder, from the best down.

    Good means an RMS of at most `max_rms`, or by default within 10% of the best. `fits` holds their
    parameters, and tables name each by its place there, in the column `circuit`.
    """

    def __init__(self, fit: Result | str | PathLike[str], *, max_rms: float | None = None):
        record, self.circuit = _record_and_circuit(fit)
        starts = [each for each in record.starts if each.objective is not None]
        starts.sort(key=lambda each: each.objective or 0.0)
        rms = np.array([each.rms for each in starts], float)
        is_good = rms <= (_NEAR_BEST * rms[0] if max_rms is None else max_rms)
        if not is_good.any():
            raise InputError(f"no circuit has an RMS of at most {max_rms}. The best has {rms[0]:.4g}.")
        self.rms = rms[is_good]
        self.fits = [
            {name: np.array(starts[place].parameters[name], float) for name in self.circuit.shapes}
            for place in np.flatnonzero(is_good)
        ]

    def __len__(self) -> int:
        return len(self.fits)

    def __repr__(self) -> str:
        return f"Ensemble({len(self)} circuits, RMS {self.rms.min():.4g} to {self.rms.max():.4g})"

    def to_pandas(self) -> pandas.DataFrame:
        """Its `network`."""
        return self.network()

    def plot(self, **options: Any) -> "Figure":
        """The scatter of each weight, coloured by the consensus of `network`, which has the options."""
        return plot_weights(self.weights().merge(self.network(**options)), self.circuit.regulator_names)

    def plot_patterns(self, *knock_out: str, circuit: int = 0, genotype: int = 0, **options: Any) -> "Figure":
        """One circuit's levels beside the data of the genotype. The arguments of `predict` make a mutant."""
        table = self.predict(knock_out, genotype=genotype, fits=[self.fits[circuit]], **options)
        facts, genes = self.circuit.genotypes[genotype].facts, self.circuit.gene_names
        times, positions, levels = (
            table[key].to_numpy().reshape(-1, len(genes)) for key in ("time", "position", "level")
        )
        data = Levels(facts.time, positions_of(self.circuit, facts.lineage), facts.values)
        return plot_levels(Levels(times[:, 0], positions[:, 0], levels), data, genes, self.circuit.axis is None)

    def weights(self) -> pandas.DataFrame:
        """A row for each weight of each circuit. Its `effect` is the weight times the regulator's peak."""
        circuit, weights = self.circuit, np.array([weights_of(p) for p in self.fits])
        index = pandas.MultiIndex.from_product(
            [range(len(self)), circuit.gene_names, circuit.regulator_names],
            names=["circuit", "target", "regulator"],
        )
        effects = weights * np.concatenate(list(circuit.maxima().values()))
        return pandas.DataFrame({"weight": weights.ravel(), "effect": effects.ravel()}, index).reset_index()

    def network(self, *, threshold: float = 1.0, agreement: float = 0.8) -> pandas.DataFrame:
        """The consensus on each interaction, with the share of the circuits that show each kind.

        An effect within `threshold` of zero is `none`. A kind is the `consensus` if at least the share
        `agreement` of the circuits show it, and otherwise the interaction is `undetermined`.
        """
        if not (threshold >= 0 and 0.5 < agreement <= 1):
            raise InputError(
                "the threshold must not be negative, and the agreement must be above ½ and at most 1."
            )
        table = self.weights()
        kinds = {
            "activation": table.effect > threshold,
            "repression": table.effect < -threshold,
            "none": table.effect.abs() <= threshold,
        }
        groups = table.assign(**kinds).groupby(["target", "regulator"], sort=False)
        shares = groups[list(kinds)].mean()
        consensus = shares.idxmax(axis=1).where(shares.max(axis=1) >= agreement, "undetermined")
        return shares.assign(median_effect=groups.effect.median(), consensus=consensus).reset_index()

    def fragility(self, **options: Any) -> pandas.DataFrame:
        """Each circuit's RMS, beside the columns of `jaxpde.fragility`, which has the options."""
        table = fragility(circuit_problem(self.circuit), self.fits, **options)
        return table.assign(rms=self.rms)[["rms", *table.columns]].rename_axis("circuit")

    def most_robust(self, count: int = 1, **options: Any) -> list[dict[str, np.ndarray]]:
        """The parameters of the circuits whose cost rises least under small changes."""
        return [self.fits[place] for place in self.fragility(**options).median_rise.nsmallest(count).index]

    def predict(
        self,
        knock_out: str | Sequence[str] = (),
        *,
        maternal_dose: float = 1.0,
        genotype: int = 0,
        times: Sequence[float] | None = None,
        fits: Sequence[Mapping[str, Any]] | None = None,
    ) -> pandas.DataFrame:
        """Each circuit's levels in a mutant of a fitted genotype, by time, position and gene.

        `knock_out` names genes or inputs. `maternal_dose` multiplies Bicoid. `times` are by default those of
        the data, and `fits` all of the ensemble.
        """
        names = [knock_out] if isinstance(knock_out, str) else knock_out
        circuit, tables = mutant(self.circuit, genotype, names, maternal_dose, times), []
        for place, p in enumerate(self.fits if fits is None else fits):
            (table,) = simulate_circuit(circuit, p)
            table = table.rows(np.isin(table.time, table.time if times is None else times))
            genes = len(circuit.genes)
            columns = {"time": table.time, "position": positions_of(circuit, table.lineage)}
            rows = {name: column.repeat(genes) for name, column in columns.items()}
            rows |= {"gene": np.tile(circuit.gene_names, len(table.time)), "level": table.values.ravel()}
            tables.append(pandas.DataFrame({"circuit": place} | rows))
        return pandas.concat(tables, ignore_index=True)


def _record_and_circuit(fit: Result | str | PathLike[str]) -> tuple[Record, Circuit]:
    record = fit.record if isinstance(fit, Result) else read_record(fit)
    if record.model != CircuitModel.name:
        raise InputError("an ensemble is made from the fit of a gene circuit.")
    if isinstance(fit, Result) and isinstance(fit.model, CircuitModel):
        return record, fit.model.circuit
    folder = fit.folder if isinstance(fit, Result) else folder_of(fit)
    assert folder is not None
    return record, read_circuit(folder / BEST_CIRCUIT).circuit
