"""Fluxes that depend on the states: between two compartments, onto a membrane, or through a boundary."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.boundary import EDGE, SIDES


class Exchange(eqx.Module):
    """`flux(u, x, t)` passes from the species `donor` to the `acceptor`, for each unit of area and time.

    It acts where their domains meet, and where the edge of one lies within the other. `u` has the states at
    that interface, and `x` its position. A negative flux passes the other way.

    - `donor`, `acceptor`: the names of species, or `None` for the outside. For one species without a name
      give `None` twice, and the flux is what enters.
    - `at`: a side of the grid, or `"edge"` for that of the domain, to act there instead.

    For example, shuttling through the nuclear envelope, and saturable uptake on the right:

        Exchange("cytoplasmic", "nuclear", lambda u, x, t: k_in * u["cytoplasmic"] - k_out * u["nuclear"])
        Exchange("drug", None, lambda u, x, t: v_max * u["drug"] / (half + u["drug"]), at="right")
    """

    donor: str | None = eqx.field(static=True)
    acceptor: str | None = eqx.field(static=True)
    flux: Callable[..., Any]
    at: str | None = eqx.field(default=None, static=True, kw_only=True)

    def __check_init__(self) -> None:
        has_names = all(isinstance(name, str | None) for name in (self.donor, self.acceptor))
        if not (has_names and callable(self.flux)):
            raise InputError(
                "an Exchange takes two names of species, or None for the outside, and then a function of "
                '(u, x, t), as in Exchange("a", "b", lambda u, x, t: k * u["a"]).'
            )
        if self.at is not None and self.at not in [*SIDES, EDGE]:
            raise unknown("side", self.at, [*SIDES, EDGE])


class Link(NamedTuple):
    """An `Exchange`, with the places of its species among all."""

    donor: int | None
    acceptor: int | None
    flux: Callable[..., Any]
    at: str | None

    @property
    def ends(self) -> dict[int, int]:
        """Its species, each with the sign of what the flux does to it."""
        pairs = ((self.donor, -1), (self.acceptor, 1))
        return {species: sign for species, sign in pairs if species is not None}


def links_of(given: Exchange | Sequence[Exchange] | None, species: tuple[str, ...] | None) -> list[Link]:
    if given is None:
        return []
    exchanges = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(exchange, Exchange) for exchange in exchanges):
        raise InputError('exchange must be a list, such as [Exchange("a", "b", lambda u, x, t: k * u["a"])].')
    return [_link(exchange, species) for exchange in exchanges]


def _link(exchange: Any, species: tuple[str, ...] | None) -> Link:
    names = exchange.donor, exchange.acceptor
    if species is None:
        if names != (None, None):
            raise InputError(
                "the exchange names a species, but the diffusion does not. Name them in both, or write "
                "Exchange(None, None, influx, at=...)."
            )
        return Link(None, 0, exchange.flux, exchange.at)
    for name in names:
        if name is not None and name not in species:
            raise unknown("species in an exchange:", name, species)
    if exchange.donor == exchange.acceptor:
        raise InputError(
            f"an exchange needs two different species, or one and None for the outside; got {names}."
        )
    donor, acceptor = (None if name is None else species.index(name) for name in names)
    return Link(donor, acceptor, exchange.flux, exchange.at)
