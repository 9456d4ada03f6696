"""What every local method shares: one kind of state, and a way to begin it."""

import abc
import enum
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective


class Status(enum.IntEnum):
    """Why a start stopped."""

    RUNNING = 0
    CONVERGED = 1
    STALLED = 2
    ITERATION_LIMIT = 3
    FAILED = 4
    OUTRUN = 5
    UNPOLISHED = 6

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class State(NamedTuple):
    """One start, at its best point. `earlier` is its value at the last check for progress.

    `curvature` is `None` for methods that have none, and `memory` is whatever else a method keeps.
    """

    x: AnyArray
    value: AnyArray
    curvature: AnyArray
    memory: PyTree
    earlier: AnyArray
    iterations: AnyArray
    evaluations: AnyArray
    status: AnyArray

    @staticmethod
    def at(x: AnyArray, curvature: AnyArray, memory: PyTree) -> "State":
        unknown, zero = np.asarray(np.inf), np.asarray(0)
        return State(x, unknown, curvature, memory, unknown, zero, zero, np.asarray(Status.RUNNING, int))

    def is_running(self, limit: AnyArray) -> AnyArray:
        """Whether it has neither stopped nor made `limit` iterations."""
        return (self.status == Status.RUNNING) & (self.iterations < limit)


class Method(eqx.Module):
    """A local optimiser: `BoundedNewton`, or a `LocalMethod`."""

    max_iterations: eqx.AbstractVar[np.ndarray]

    def __check_init__(self) -> None:
        if self.max_iterations < 1:
            raise InputError(f"the number of iterations must be at least 1; got {self.max_iterations}.")

    @abc.abstractmethod
    def init(self, x: Float[ArrayLike, " n"], *, near_optimum: bool = False) -> State:
        """The state at `x`, which must lie within the bounds. Nothing is evaluated yet.

        `near_optimum` says that `x` is the end of an earlier search, so that the first step may be bold.
        """

    def settings(self) -> dict[str, object]:
        """What the record of a fit says of it, as plain values."""
        return {"name": type(self).__name__, "iterations": int(self.max_iterations)}


class LocalMethod(Method):
    """The base of local optimisers that are written in JAX, which `fit` takes as `local`.

    A subclass has the field `max_iterations`, and defines `init` and `step`. The step is a pure JAX function,
    and sets the state's `status` when it stops. An optax or optimistix optimiser needs no subclass.
    """

    @abc.abstractmethod
    def step(self, objective: Objective, box: Box, state: State, tolerance: Array) -> State:
        """One iteration from `state` on `objective(x, tolerance)` within `box`. A stopped state stays put.

        `tolerance` is the model's solver's.
        """
