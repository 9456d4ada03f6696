"""The verb `sweep`."""

import dataclasses
import itertools
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpde.api.fitting import as_strategy, check_options, with_free_parameters
from jaxpde.api.scoring import Source, scores
from jaxpde.errors import InputError
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.evolution.runs import begin, evolve
from jaxpde.optimize.evolution.strategy import Strategy
from jaxpde.optimize.local import Status
from jaxpde.optimize.search import GLOBAL_TOLERANCE, unpolished
from jaxpde.report.progress import progress_bar
from jaxpde.runtime.lanes import Lanes

if TYPE_CHECKING:
    import pandas


def sweep(
    source: Source,
    method: Any = "es",
    *,
    seeds: Iterable[int] = range(4),
    tolerance: float = GLOBAL_TOLERANCE,
    width: int | None = None,
    progress: bool = True,
    **choices: Any,
) -> "pandas.DataFrame":
    """Run a strategy, with no local search, for every seed and every combination of the choices.

    Each choice is a value or a list of values, for an argument of `Strategy` or one of its `settings`. All
    runs of one algorithm, population and number of islands are vmapped in one call, or `width` at a time.
    The table has a row for each run: its choices, seed, exact scores, generations and evaluations. A
    run that failed, as when its population turned NaN, has NaN for its scores.
    """
    import pandas

    strategy, seeds = as_strategy(method, None), list(seeds)
    if strategy is None:
        raise InputError("a sweep needs an evolution strategy, such as es.")
    lists = {
        name: list(given) if isinstance(given, range) or np.ndim(given) else [given]
        for name, given in choices.items()
    }
    rows = [dict(zip([*lists, "seed"], row, strict=True)) for row in itertools.product(*lists.values(), seeds)]
    check_options(len(rows), min(seeds, default=0), tolerance, width)
    problem = with_free_parameters(source)
    runs = [begin(problem, _varied(strategy, row), row["seed"], 0, tolerance) for row in rows]
    groups: dict[Any, list[int]] = {}
    for place, (own, _, _) in enumerate(runs):
        groups.setdefault((own.built(problem.n_parameters), own.n_islands, own.float32), []).append(place)
    with progress_bar(progress) as show:
        for number, places in enumerate(groups.values(), start=1):
            report = partial(show, f"evolving, {number} of {len(groups)}")
            ended = evolve(problem, [runs[place] for place in places], Lanes(width or len(places)), report)
            for place, strategy_run in zip(places, ended, strict=True):
                runs[place] = strategy_run
    layout = problem.layout
    for row, strategy_run, (run, curve, _) in zip(
        rows, runs, unpolished(Descent(problem, None, Lanes()), runs), strict=True
    ):
        own_scores = scores(problem, layout.named(layout.natural(run.x)), run.loss, run.penalty)
        row |= dict.fromkeys(own_scores, np.nan) if run.status == Status.FAILED else own_scores
        row |= {"generations": len(curve), "evaluations": strategy_run.state.evaluations}
    return pandas.DataFrame(rows).drop(columns="n_data")


def _varied(strategy: Strategy, row: dict[str, Any]) -> Strategy:
    own = {field.name for field in dataclasses.fields(Strategy)}
    settings = {name: value for name, value in row.items() if name not in own | {"seed"}}
    changes: Any = {name: value for name, value in row.items() if name in own}
    return dataclasses.replace(strategy, **changes | {"settings": {**strategy.settings, **settings}})
