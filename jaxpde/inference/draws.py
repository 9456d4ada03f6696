"""What every sampler gives, and the loop that lengthens its chains and saves them as they go."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.descent import Report
from jaxpde.runtime.lanes import Lanes

DRAWS_PER_CALL = 10


class Draws(NamedTuple):
    """Search vectors, with each transition's log-density, divergence and number of gradients or proposals."""

    x: AnyArray
    log_density: AnyArray
    diverging: AnyArray
    steps: AnyArray


class Plan(NamedTuple):
    """The arguments of `sample` that say how much to draw."""

    chains: int
    draws: int
    warmup: int
    seed: int


def draw_chains(
    lanes: Lanes,
    report: Report,
    plan: Plan,
    task: PyTree,
    states: list[PyTree],
    advance: Callable[[list[PyTree]], list[tuple[PyTree, Draws]]],
    size: int,
) -> Draws:
    """The draws after the warm-up, as chains × draws, of search vectors that have `size` entries.

    `advance` takes some chains' `states` on by `DRAWS_PER_CALL` draws. `task` is as in `run_checkpointed`.
    """
    total, done = plan.warmup + plan.draws, np.zeros(plan.chains, int)
    none = Draws(np.zeros((0, size)), np.zeros(0), np.zeros(0, bool), np.zeros(0, int))

    def lengthened(traces: list[tuple[PyTree, Draws]]) -> list[tuple[PyTree, Draws]]:
        return [
            (state, Draws(*map(np.concatenate, zip(earlier, added, strict=True))))
            for (_, earlier), (state, added) in zip(traces, advance([own for own, _ in traces]), strict=True)
        ]

    def work(indices: Sequence[int]) -> list[Draws]:
        def goes_on(traces: list[tuple[PyTree, Draws]]) -> bool:
            length = len(traces[0][1].x)
            done[indices] = min(length, total)
            report(int(done.sum()), plan.chains * total, np.nan)
            return length < total

        ended = lanes.run_checkpointed(task, [(states[index], none) for index in indices], lengthened, goes_on)
        return [Draws(*(column[plan.warmup : total] for column in draws)) for _, draws in ended]

    return Draws(*map(np.stack, zip(*lanes.map(work, list(range(plan.chains))), strict=True)))
