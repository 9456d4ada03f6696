"""What kind of domain each species has, and the place at which each exchange therefore acts."""

from collections.abc import Mapping
from typing import Any

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.boundary import EDGE, Boundary, Flux, NoFlux, Open, Robin
from jaxpde.numerics.equation import ReactionDiffusion
from jaxpde.numerics.exchange import Link, links_of
from jaxpde.numerics.membrane import Membrane
from jaxpde.numerics.pools import Pool

# Where an exchange acts, if not at a side or the edge.
CONTACT, MEMBRANE = "contact", "membrane"


class Compartments:
    """All that is known of them before anything runs.

    - `domains`: for each species a mask, a `Pool`, a `Membrane`, or `None` if it fills the grid.
    - `masks`: the mask of each of those, or `None`.
    - `links`: the exchanges, each with the place that it is `at`.
    - `conditions`: each species's boundary conditions, but for those that have become links.
    """

    def __init__(self, pde: ReactionDiffusion, ndim: int):
        self._pde, self._names = pde, [repr(name) for name in pde.species or ()] or ["the species"]
        self.domains = pde.each("the domain", pde.domain, None)
        self.pools = tuple(isinstance(domain, Pool) for domain in self.domains)
        self.membranes = tuple(isinstance(domain, Membrane) for domain in self.domains)
        self.masks = [own.mask if isinstance(own, Pool | Membrane) else own for own in self.domains]
        self.conditions = [self._conditions(species, own) for species, own in enumerate(pde.conditions(ndim))]
        self.links = [link._replace(at=self._place(link)) for link in links_of(pde.exchange, pde.species)]
        for link in tuple(self.links):
            for species in filter(self.is_bulk, link.ends):
                self._check_mobile(species)
                if link.at in self.conditions[species]:
                    self._adopt_condition(species, link.at)

    @property
    def are_plain(self) -> bool:
        """Whether there is no exchange, no pool and no membrane."""
        return not (self.links or any(self.pools) or any(self.membranes))

    def is_bulk(self, species: int) -> bool:
        return not (self.pools[species] or self.membranes[species])

    def is_bath(self, species: int) -> bool:
        """Whether it is a pool without a mask of its own."""
        return self.pools[species] and self.masks[species] is None

    def bounded(self, link: Link) -> list[int]:
        """The species of a link at whose boundary it acts. A pool counts only if there is no other."""
        located = [species for species in link.ends if not self.is_bath(species)]
        return [species for species in located if not self.pools[species]] or located or list(link.ends)

    def _conditions(self, species: int, conditions: dict[str, Boundary]) -> dict[str, Boundary]:
        """Pools and membranes have no boundary, and are passed over by conditions for all species."""
        if self.is_bulk(species):
            return conditions
        opened = [side for side, condition in conditions.items() if isinstance(condition, Open)]
        pde = self._pde
        is_named = pde.species is None or (
            isinstance(pde.boundary, Mapping) and pde.species[species] in pde.boundary
        )
        if opened and is_named:
            raise InputError(
                f"{self._names[species]} is a {type(self.domains[species]).__name__}, which takes no boundary "
                "condition. Give it a source, a decay or an Exchange."
            )
        return conditions | dict.fromkeys(opened, NoFlux())

    def _place(self, link: Link) -> str:
        names = " and ".join(self._names[species] for species in link.ends)
        if any(self.membranes[species] for species in link.ends):
            if link.at not in (None, EDGE):
                raise InputError(f"the exchange of {names} acts all along the membrane. Leave `at` out.")
            return MEMBRANE
        masks = [self.masks[species] for species in link.ends if not self.is_bath(species)]
        has_an_edge = any(self.masks[species] is not None for species in self.bounded(link))
        if link.at is None and len(masks) == 2 and masks[0] is not masks[1]:
            return CONTACT
        if link.at is None and len(link.ends) == 2 and len(masks) == 1 and has_an_edge:
            return EDGE
        if link.at is None:
            raise InputError(
                f'say where the exchange of {names} acts, as by at="edge" or at="left", or give two species '
                "different domains. What happens throughout a domain belongs in the reaction."
            )
        sides = [side for side in self.conditions[0] if side != EDGE or has_an_edge]
        if link.at == EDGE and not has_an_edge:
            raise InputError(f"the exchange of {names} has no edge to act at. Give a domain, or name a side.")
        if link.at not in sides:
            raise unknown("side", link.at, sides)
        return link.at

    def _check_mobile(self, species: int) -> None:
        if self._pde.immobile()[species]:
            raise InputError(
                f"{self._names[species]} cannot move, so an exchange would pile it up in one layer of cells. "
                "Give it a diffusion, or make its domain a Pool or a Membrane."
            )

    def _adopt_condition(self, species: int, side: Any) -> None:
        """A condition at the same boundary as an exchange becomes one too, so that both see one state there."""
        condition = self.conditions[species][side]
        if isinstance(condition, NoFlux):
            return
        if not isinstance(condition, Flux | Robin):
            raise InputError(
                f"{self._names[species]} has both an exchange and {type(condition).__name__} at {side!r}. "
                "Only NoFlux, Flux and Robin can share a boundary with an exchange."
            )
        name = None if self._pde.species is None else self._pde.species[species]

        def influx(u: Any, x: Any, t: Any) -> Any:
            value = condition.value(x, t) if callable(condition.value) else condition.value
            if isinstance(condition, Flux):
                return value
            return condition.rate * (value - (u if name is None else u[name]))

        self.conditions[species][side] = NoFlux()
        self.links.append(Link(None, species, influx, side))
