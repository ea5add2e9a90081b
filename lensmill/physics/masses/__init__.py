"""Masses: whatever deflects light. Each is one class in one file of this package.

A mass that a recipe may name as a `kind` of `kappa` also has a subclass of `MassSettings` in its file.
Nothing else needs to change: `analytic_kinds` finds it.
"""

import pkgutil
from abc import abstractmethod
from importlib import import_module
from typing import Annotated, Any, Protocol

import numpy as np
from pydantic import AfterValidator

from lensmill.arrays import Image
from lensmill.distributions import Drawn, within
from lensmill.physics.cosmology import Planes
from lensmill.physics.grid import Ellipse, Grid
from lensmill.records.slots import Truth
from lensmill.settings import WeightedSet

LenstronomyModels = list[tuple[str, dict[str, Any]]]
"""Names of lenstronomy's models, each with its keyword arguments."""
AxisRatio = Annotated[Drawn, AfterValidator(within(0.1, 1))]


class Mass(Protocol):
    """A mass in the lens plane, as plain data. Positions are in arcseconds from the image's centre."""

    def add_deflection(self, alpha: Image, grid: Grid, planes: Planes) -> Truth | None:
        """Adds its deflection, in subpixels, to `alpha`'s planes x and y. It may return measurements."""

    def shape(self, planes: Planes) -> Ellipse:
        """Its centre, axis ratio and position angle, which the lens galaxy's light follows."""

    def truth(self, planes: Planes) -> Truth:
        """Its columns of the truth. A list is joined to those that other masses give for the same column."""

    def lenstronomy(self, planes: Planes) -> LenstronomyModels:
        """The models whose sum it is."""


class MassSettings(WeightedSet):
    """An entry of a recipe's `kappa` whose masses are drawn afresh for each lens. It needs a `survey`."""

    @abstractmethod
    def draw(self, centre: complex, planes: Planes, rng: np.random.Generator, notes: Truth) -> Mass:
        """One mass at x + iy. `notes` takes what was drawn only on the way to its parameters."""


def analytic_kinds() -> list[type[MassSettings]]:
    """The settings of each kind of mass in this package."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return sorted(MassSettings.__subclasses__(), key=lambda kind: kind.__name__)
