"""The same search on two cores and on one."""

import jaxpde as jp
from benchmarks.common import in_new_process, six_genes, timed
from benchmarks.speed.row import Row

_SEARCHES = {
    "multistart": {"starts": 12, "iterations": 30},
    "strategy": {"method": "es", "starts": 4, "generations": 30, "polish": False},
}


def two_against_one(seed: int) -> list[Row]:
    two, one = (in_new_process(_search, seed, cores=cores) for cores in (2, 1))
    return [
        Row(
            f"A six-gene {name} on two cores; on one",
            two[name][1],
            one[name][1],
            1.7,
            "the same result" if two[name][0] == one[name][0] else "another result",
        )
        for name in _SEARCHES
    ]


def _search(seed: int) -> dict[str, tuple[float, float]]:
    problem = six_genes()
    return {
        name: timed(
            lambda options=options: jp.fit(problem, seed=seed, progress=False, **options).objective, repeats=3
        )
        for name, options in _SEARCHES.items()
    }
