"""A circuit as a problem: its parameters, their starts and units, and the labs' penalty."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array

from jaxpde.errors import InputError, SolveError, located
from jaxpde.models.circuit.description import Circuit, Table, cycle_of
from jaxpde.models.circuit.dynamics import GeneCircuit
from jaxpde.models.circuit.embryo import lay_out
from jaxpde.models.circuit.files.file import CircuitFile
from jaxpde.models.circuit.model import CircuitModel
from jaxpde.models.circuit.penalty import RegulatoryPenalty
from jaxpde.numerics.setting import Setting
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_models import LeastSquares
from jaxpde.problem.parameter import Gaussian, Parameter
from jaxpde.problem.problem import Problem


def circuit_problem(circuit: Circuit | CircuitFile, *, noise: Noise | None = None) -> Problem:
    """The problem of fitting all of a circuit's genotypes.

    - `circuit`: from `circuit_from_table` or `read_circuit`. A file's own text is kept in the result's.
    - `noise`: by default weighted least squares.
    """
    source, circuit = circuit, circuit.circuit if isinstance(circuit, CircuitFile) else circuit
    if not circuit.ranges:
        raise InputError("the parameters have no ranges. Add a $limits section.")
    model = GeneCircuit(circuit.regulation, circuit.has_lab_units)
    experiments = []
    for genotype in circuit.genotypes:
        with located(genotype.name):
            experiments.append(
                Experiment(
                    model,
                    genotype.facts.values,
                    inputs=lay_out(circuit, genotype),
                    noise=noise or LeastSquares(),
                    weights=genotype.weights,
                    positions=_times_and_places(genotype.facts),
                    name=genotype.name,
                )
            )
    maxima = circuit.maxima()
    levels = {"W": maxima["genes"], "E": maxima["inputs"], "m": maxima["bcd"], "h": np.ones(1)}
    parameters = {}
    for name in circuit.shapes:
        with located(name):
            parameters[name] = _parameter(circuit, name, levels.get(name))
    penalties, notes = _penalties(circuit, levels), list(circuit.notes)
    if penalties and len(set(circuit.penalty_strength)) > 1:
        notes.append("$limits has several values of Λ. Only the first is used, as in the labs' program.")
    return Problem(
        parameters,
        experiments,
        penalties=penalties,
        notes=notes,
        model=CircuitModel(source, penalties),
        units={"R": "1/min", "D": "1/min", "half_life": "min"} if circuit.has_lab_units else {},
        description=f"The model is a gene circuit of {', '.join(circuit.gene_names)} in a row of nuclei, with "
        "regulated production, decay and diffusion (as in Fomekong-Nanfack et al. 2007).",
    )


def simulate_circuit(circuit: Circuit, parameters: Mapping[str, Any]) -> list[Table]:
    """Each genotype's levels in the nuclei and at the times of its facts."""
    tables = []
    for genotype in circuit.genotypes:
        with located(genotype.name):
            p = {
                name: np.asarray(parameters[name], float).reshape(shape)
                for name, shape in circuit.shapes.items()
            }
            levels = np.asarray(
                _simulate(
                    GeneCircuit(circuit.regulation, circuit.has_lab_units),
                    p,
                    Setting(inputs=lay_out(circuit, genotype)),
                )
            )
            if not np.isfinite(levels).all():
                raise SolveError("the equations could not be solved. Look for a tiny half-life or a huge rate.")
        tables.append(genotype.facts._replace(values=levels))
    return tables


@eqx.filter_jit
def _simulate(model: GeneCircuit, p: Mapping[str, Any], setting: Setting) -> Array:
    return model(p, setting)


def _times_and_places(facts: Table) -> np.ndarray:
    """A nucleus has the same place as its first daughter."""
    return np.column_stack([facts.time, facts.lineage / 2.0 ** cycle_of(facts.lineage)])


def _parameter(circuit: Circuit, name: str, level: np.ndarray | None) -> Parameter:
    """A parameter whose unit moves the pattern as much as any other's. `level` is its regulator's peak."""
    lower, upper = circuit.ranges[name]
    # A range of no width fixes its entry.
    value = np.where(np.isnan(circuit.fixed[name]) & (lower == upper), lower, circuit.fixed[name])
    if level is None:
        return Parameter(lower, upper, value=value, scale="linear", unit=(upper - lower) / 10)
    per_peak = 1 / np.where(level > 0, level, 1)
    # Weak regulation and mild self-repression keep a start away from switches, whose landscape is rugged.
    centre = np.diag(-2 * per_peak) if name == "W" else 0.0
    # A threshold acts everywhere, and a regulator is on average at about a third of its peak.
    unit = 0.3 if name == "h" else per_peak
    # Beyond this, one entry alone would bring the penalty on.
    reach = per_peak / np.sqrt(circuit.penalty_strength[0] if circuit.penalty_strength else 0.001)
    start = Gaussian(centre, per_peak / 2)
    return Parameter(lower, upper, value=value, scale="linear", start=start, box=(-reach, reach), unit=unit)


def _penalties(circuit: Circuit, levels: Mapping[str, np.ndarray]) -> list[RegulatoryPenalty]:
    unbounded = {name: np.isinf(circuit.ranges[name][0]) for name in levels}
    if not any(entries.any() for entries in unbounded.values()):
        return []
    if not circuit.penalty_strength:
        raise InputError(
            "parameters without a range need a Λ for their penalty. Give one in $limits, or give every "
            "parameter a range."
        )
    reach = {name: entries * levels[name] for name, entries in unbounded.items()}
    return [RegulatoryPenalty(np.asarray(circuit.penalty_strength[0]), reach)]
