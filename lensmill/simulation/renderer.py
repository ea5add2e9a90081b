"""What every kind of rendering shares: choosing parents, and drawing candidates until one passes."""

import contextlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from lensmill import seeds
from lensmill.arrays import Image
from lensmill.caching import MEBIBYTE, BoundedCache
from lensmill.errors import InputError, SelectionError, SettingsError
from lensmill.records.record import Record
from lensmill.records.slots import Truth
from lensmill.simulation.draws import Draws
from lensmill.simulation.parents import parent_id
from lensmill.simulation.pools import Drawn
from lensmill.simulation.recipe import Recipe

R = TypeVar("R", bound=Recipe)
DERIVED: BoundedCache[Image] = BoundedCache(96 * MEBIBYTE, lambda array: array.nbytes)
"""Work on whole maps. A miss computes the very same array, so no record depends on what is cached."""
_NOUNS = {"galaxies": "galaxy", "kappa": "kappa"}


class Supply(Protocol):
    """The parents of one set."""

    def draw(self, number: int, attempt: int, rng: np.random.Generator) -> Drawn:
        """A parent for an attempt at lens `number`."""


class Rendered(NamedTuple):
    """An example, all that was drawn for it, and the candidates rejected before it, by reason."""

    record: Record
    truth: Truth
    rejected: Counter[str]
    deflection: Image | None


class Renderer(ABC, Generic[R]):
    """Makes the examples of one split, given a supply under the name of each set that has parents."""

    reasons: ClassVar[tuple[str, ...]]
    """For rejection, in the order that they are tested."""

    def __init__(self, recipe: R, split: str, supplies: Mapping[str, Supply]) -> None:
        self._recipe = recipe
        self._split = split
        self._supplies = supplies
        self._weights = {
            role: list(accumulate(each.weight for each in getattr(recipe, role))) for role in _NOUNS
        }

    def example(self, number: int, max_attempts: int) -> Rendered:
        """The first candidate for example `number` that passes the cuts."""
        rng = seeds.generator(self._recipe.seed, "lens", self._split, number)
        rejected: Counter[str] = Counter()
        for attempt in range(max_attempts):
            draws = Draws(rng)
            draws.truth.update(example_id=number, attempts=attempt + 1)
            if isinstance(outcome := self._candidate(number, attempt, draws), Record):
                return Rendered(outcome, draws.truth, rejected, draws.deflection)
            rejected[outcome] += 1
        tally = ", ".join(f"{count} failed {reason}" for reason, count in rejected.most_common())
        # Whatever reached the last of these cuts failed it, so relaxing only an earlier one may not help.
        blocking = max(rejected, key=self.reasons.index)
        remedy = (
            f"Relax {blocking}" if blocking.startswith(("min_", "max_", "edge_")) else f"Look into {blocking}"
        )
        where = f" for lens {number} of {self._split}" if self._split else ""
        raise SelectionError(
            f"selection: none of {max_attempts} candidates{where} passed the cuts: {tally}. "
            f"{remedy}, or raise max_attempts if passing is merely rare"
        )

    @abstractmethod
    def _candidate(self, number: int, attempt: int, draws: Draws) -> Record | str:
        """An example, or the reason why this candidate is rejected."""

    def _choose(self, role: str, draws: Draws) -> int:
        """A position in the recipe's `galaxies` or `kappa`."""
        ends = self._weights[role]
        draws.truth[f"{_NOUNS[role]}_set"] = position = bisect_right(ends, draws.rng.random() * ends[-1])
        return position

    def _draw(self, role: str, position: int, number: int, attempt: int, draws: Draws) -> Drawn:
        drawn = self._supplies[f"{role}[{position}]"].draw(number, attempt, draws.rng)
        draws.truth[f"{_NOUNS[role]}_id"] = parent_id(drawn.parent)
        if (ident := getattr(drawn.parent, "ident", None)) is not None:
            draws.truth["galaxy_ident"] = ident
        return drawn

    def _parent(self, role: str, number: int, attempt: int, draws: Draws) -> tuple[int, Drawn]:
        position = self._choose(role, draws)
        return position, self._draw(role, position, number, attempt, draws)

    @contextlib.contextmanager
    def _blamed(self, role: str, draws: Draws) -> Iterator[None]:
        """Adds the set and the parent to any complaint."""
        try:
            yield
        except (InputError, SettingsError) as error:
            position, parent = (draws.truth[f"{_NOUNS[role]}_{name}"] for name in ("set", "id"))
            raise type(error)(f"{role}[{position}], parent {parent}: {error}") from None


def augments(settings: object) -> bool:
    """Whether each use of a set's parent is turned and cut afresh."""
    return getattr(settings, "augment", True)
