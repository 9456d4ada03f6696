"""A gene circuit and its data, apart from any file format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np

from jaxpde.errors import InputError, unknown

Regulation = Literal["sqrt", "tanh", "step"]

LAST_CYCLE = 14
MAX_GENES = 64
_MOST_DIVISIONS = 10

_FLY_NAMES = {
    "B": "bcd", "V": "bcd", "C": "cad", "E": "eve", "F": "ftz", "G": "gt", "H": "hb", "I": "hairy",
    "K": "Kr", "N": "kni", "O": "odd", "P": "prd", "Q": "hkb", "R": "run", "S": "slp", "T": "tll",
}  # fmt: skip


class Schedule(NamedTuple):
    """The times of the divisions, the length of the mitosis before each, and gastrulation, in minutes."""

    divisions: tuple[float, ...]
    mitoses: tuple[float, ...]
    gastrulation: float

    def checked(self) -> "Schedule":
        divisions, mitoses = (np.asarray(times, float).ravel() for times in self[:2])
        if len(divisions) != len(mitoses) or len(divisions) > _MOST_DIVISIONS:
            raise InputError(f"give the length of a mitosis for each division, of at most {_MOST_DIVISIONS}.")
        if not np.all(
            np.isfinite(divisions) & (mitoses >= 0) & (np.diff(divisions, prepend=-np.inf) > mitoses)
        ):
            raise InputError("divisions must be in order, each later than the last by more than its mitosis.")
        return Schedule(tuple(divisions.tolist()), tuple(mitoses.tolist()), float(self.gastrulation))


FLY_SCHEDULES = (
    Schedule((), (), 50.0),
    Schedule((21.1,), (5.1,), 71.1),
    Schedule((12.4, 33.5), (3.3, 5.1), 83.5),
    Schedule((9.5, 21.9, 43.0), (3.0, 3.3, 5.1), 93.0),
    Schedule((7.8, 17.3, 29.7, 50.8), (3.3, 3.0, 3.3, 5.1), 100.8),
)


class Table(NamedTuple):
    """Rows of a nucleus, a time in minutes, and a value for each gene. NaN means missing.

    Nucleus i of cycle c has the lineage number 2^(c−1) + i, so the daughters of n are 2n and 2n + 1.
    """

    lineage: np.ndarray
    time: np.ndarray
    values: np.ndarray

    def rows(self, chosen: np.ndarray) -> "Table":
        return Table(*(column[chosen] for column in self))

    def keys(self) -> list[tuple[int, float]]:
        """Each row's nucleus and time."""
        return list(zip(self.lineage.tolist(), self.time.round(6).tolist(), strict=True))

    def matching(self, other: "Table") -> np.ndarray:
        """This table's values in the rows of `other`, and NaN where it has no such row."""
        place = {key: row for row, key in enumerate(self.keys())}
        with_blank = np.vstack([self.values, np.full(self.values.shape[1], np.nan)])
        return with_blank[[place.get(key, -1) for key in other.keys()]]  # noqa: SIM118


@dataclass(frozen=True)
class Genotype:
    """One strain's data.

    `bias` holds the initial values, `facts` the data to fit, `bcd` the maternal gradient in each cycle
    (its times are unused) and `external` the inputs. `weights` is shaped like the facts' values.
    `alleles` has a letter for each gene: W wild type, R no production, T no effect on others, S neither.
    """

    name: str
    alleles: str
    bias: Table
    facts: Table
    bcd: Table
    external: Table | None = None
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Circuit:
    """All that defines a fit of a gene circuit.

    - `genes`, `inputs`: a letter for each fitted gene, and for each external input.
    - `diffusion_schedule`: A to E, as in the labs' files.
    - `ranges`: each parameter's lower and upper bounds. Entries with infinite ones are under the penalty.
    - `fixed`: each parameter's fixed values, with NaN for entries that are fitted.
    - `penalty_strength`: Λ. Of one for each gene only the first counts, as in the labs' program.
    - `peaks`: further levels that the `"genes"`, the `"inputs"` and `"bcd"` reach outside these data.
    - `regulation`: Φ. `"sqrt"` is (u/√(1 + u²) + 1)/2, `"tanh"` is (tanh u + 1)/2, and `"step"` a step.
    - `names`: of the genes, the inputs and the maternal gradient, if not the fly's for their letters.
    - `axis`: the position of the last cycle's first nucleus, and the distance to the next, if known.
    - `notes`: what a reader of a result should know of how the data were read.
    """

    genes: str
    inputs: str
    schedule: Schedule
    diffusion_schedule: str
    genotypes: tuple[Genotype, ...]
    ranges: Mapping[str, tuple[np.ndarray, np.ndarray]]
    fixed: Mapping[str, np.ndarray]
    penalty_strength: tuple[float, ...] = ()
    peaks: Mapping[str, np.ndarray] = field(default_factory=dict)
    regulation: Regulation = "sqrt"
    names: tuple[str, ...] = ()
    axis: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.regulation not in get_args(Regulation):
            raise unknown("regulation", self.regulation, get_args(Regulation))
        if len(self.names) not in (0, len(self.genes) + len(self.inputs) + 1):
            raise InputError("give a name for each gene, for each input, and for the maternal gradient.")
        for genotype in self.genotypes:
            if len(genotype.alleles) != len(self.genes) or set(genotype.alleles) - set("WRTS"):
                raise InputError(
                    f"the alleles {genotype.alleles!r} must be one of the letters W, R, T or S for each of "
                    f"the {len(self.genes)} genes."
                )

    @property
    def has_lab_units(self) -> bool:
        """Whether times are in minutes and levels on the labs' scale. A table may be in any units."""
        return self.axis is None

    @property
    def gene_names(self) -> list[str]:
        return self.regulator_names[: len(self.genes)]

    @property
    def regulator_names(self) -> list[str]:
        """The genes, the inputs and the maternal gradient: the columns of W, E and m."""
        return list(self.names) or [*names_of(self.genes), *names_of(self.inputs), "bcd"]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return parameter_shapes(len(self.genes), len(self.inputs), self.diffusion_schedule)

    def maxima(self) -> dict[str, np.ndarray]:
        """The highest level of each gene, of each input and of bcd, over all genotypes."""
        tables = {
            "genes": [genotype.facts for genotype in self.genotypes],
            "inputs": [genotype.external for genotype in self.genotypes if genotype.external],
            "bcd": [genotype.bcd for genotype in self.genotypes],
        }
        widths = {"genes": len(self.genes), "inputs": len(self.inputs), "bcd": 1}
        return {
            kind: np.fmax.reduce(
                np.vstack([self.peaks.get(kind, np.zeros(width)), *(table.values for table in tables[kind])]),
                axis=0,
                initial=0.0,
            )
            for kind, width in widths.items()
        }


def parameter_shapes(genes: int, inputs: int, diffusion_schedule: str) -> dict[str, tuple[int, ...]]:
    """The shape of each parameter, in the order of the labs' files."""
    if diffusion_schedule not in tuple("ABCDE"):
        raise unknown("diffusion schedule", diffusion_schedule, "ABCDE")
    return {
        "R": (genes,),
        "W": (genes, genes),
        "E": (genes, inputs) if inputs else (0,),
        "m": (genes,),
        "h": (genes,),
        "D": (1,) if diffusion_schedule in "AC" else (genes,),
        "half_life": (genes,),
    }


def names_of(letters: str) -> list[str]:
    """The fly's gene names if the letters stand for distinct ones, or else the letters."""
    names = [_FLY_NAMES.get(letter.upper(), "") for letter in letters]
    return names if all(names) and len(set(names)) == len(names) else list(letters)


def cycle_of(lineage: np.ndarray) -> np.ndarray:
    return np.frexp(lineage)[1]
