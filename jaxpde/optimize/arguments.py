"""The types of what `fit` takes as `method` and `local`. Protocols spare it from importing each library."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from jaxpde.optimize.evolution.strategy import Algorithm, Strategy
from jaxpde.optimize.local import Method


class OptaxOptimiser(Protocol):
    """An `optax.GradientTransformation`."""

    @property
    def init(self) -> Callable[..., object]: ...

    @property
    def update(self) -> Callable[..., object]: ...


class OptimistixMinimiser(Protocol):
    """An `optimistix.AbstractMinimiser`."""

    @property
    def step(self) -> Callable[..., object]: ...

    @property
    def terminate(self) -> Callable[..., object]: ...


MethodLike: TypeAlias = Strategy | Algorithm
LocalLike: TypeAlias = str | Method | OptaxOptimiser | OptimistixMinimiser
