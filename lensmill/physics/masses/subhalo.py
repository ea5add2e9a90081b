"""Truncated NFW subhalos (Baltz, Marshall and Oguri 2009), drawn from a mass function."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, model_validator

from lensmill.arrays import Image, compiled
from lensmill.distributions import Drawn, DrawnNonNegative, within
from lensmill.errors import SettingsError
from lensmill.physics.checks import ANY, POSITIVE, require_within
from lensmill.physics.cosmology import Plane, Planes
from lensmill.physics.grid import Ellipse, Grid, look_up, radii_within
from lensmill.physics.masses import LenstronomyModels
from lensmill.records.slots import Truth
from lensmill.seeds import draw_direction
from lensmill.settings import Positive, Settings, as_written

SUBHALO_COLUMNS = tuple(f"subhalo_{name}" for name in ("x", "y", "mass", "concentration", "truncation"))
_PIVOT_MASS = 1e8
_MOST_SUBHALOS = 20_000


@dataclass(frozen=True, kw_only=True)
class Subhalo:
    """A round dark halo. `mass` is M200 in solar masses, and `truncation` is in scale radii."""

    x: float
    y: float
    mass: float
    concentration: float
    truncation: float

    def __post_init__(self) -> None:
        require_within(self, mass=POSITIVE, concentration=POSITIVE, truncation=POSITIVE, x=ANY, y=ANY)

    def add_deflection(self, alpha: Image, grid: Grid, planes: Planes) -> None:
        (scale_radius, strength), place = self._scales(planes), grid.place(complex(self.x, self.y))
        squared = radii_within((abs(place) + 1.5 * grid.side) ** 2) / np.float64(
            (scale_radius / grid.subpixel) ** 2
        )
        squared = np.maximum(squared, 1e-7)
        _add_radial(
            alpha, place, (strength * _projected_mass(squared, self.truncation) / squared).astype(np.float32)
        )

    def shape(self, planes: Planes) -> Ellipse:
        return Ellipse(complex(self.x, self.y), 1, 0)

    def truth(self, planes: Planes) -> Truth:
        values = (self.x, self.y, self.mass, self.concentration, self.truncation)
        return {name: [value] for name, value in zip(SUBHALO_COLUMNS, values, strict=True)}

    def lenstronomy(self, planes: Planes) -> LenstronomyModels:
        radius, strength = self._scales(planes)
        scales = {
            "Rs": radius,
            "alpha_Rs": strength * radius * (1 - math.log(2)),
            "r_trunc": self.truncation * radius,
        }
        return [("TNFW", {**scales, "center_x": self.x, "center_y": self.y})]

    def _scales(self, planes: Planes) -> tuple[float, float]:
        """The scale radius in arcseconds, and 4 ρₛ rₛ over the critical surface density."""
        concentration = self.concentration
        kpc = (self.mass / (800 / 3 * math.pi * planes.lens.density)) ** (1 / 3) / concentration
        unit_mass = self.mass / (math.log1p(concentration) - concentration / (1 + concentration))
        return kpc / planes.lens.kpc_per_arcsec, unit_mass / (math.pi * planes.critical_density * kpc**2)


class Subhalos(Settings):
    """Truncated NFW halos, scattered evenly around the lens."""

    density: DrawnNonNegative = as_written(
        0.004, "Subhalos per square kiloparsec and e-fold of mass, at 1e8 solar masses."
    )
    slope: float = Field(1.9, gt=1, le=4, description="dN/dm falls as this power of the mass.")
    min_mass: float = Field(1e8, ge=1e4, description="The least M200, in solar masses.")
    max_mass: float = Field(1e10, le=1e14, description="The largest M200, in solar masses.")
    radius: Positive = Field(3, description="Radius of the circle that subhalos fill, in arcseconds.")
    concentration: Annotated[Drawn, AfterValidator(within(1, 200))] = as_written(
        {"log_uniform": (10, 25)}, "r200 over the scale radius."
    )
    truncation: Annotated[Drawn, AfterValidator(within(0.1, 1000))] = as_written(
        {"log_uniform": (2, 10)}, "A subhalo's truncation radius over its scale radius."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_mass >= self.max_mass:
            raise ValueError("min_mass must be below max_mass")
        return self


def draw_subhalos(
    settings: Subhalos, density: float, centre: complex, lens: Plane, rng: np.random.Generator
) -> list[Subhalo]:
    """A Poisson number of them around `centre`, for a `density` that was drawn from the settings."""
    power = 1 - settings.slope
    light, heavy = ((mass / _PIVOT_MASS) ** power for mass in (settings.min_mass, settings.max_mass))
    expected = density * math.pi * (settings.radius * lens.kpc_per_arcsec) ** 2 * (heavy - light) / power
    if expected > _MOST_SUBHALOS:
        raise SettingsError(f"survey.subhalos: {expected:,.0f} in one lens are too many; raise min_mass")
    places = [
        centre + settings.radius * rng.random() ** 0.5 * draw_direction(rng)
        for _ in range(rng.poisson(expected))
    ]
    return [
        Subhalo(
            x=place.real,
            y=place.imag,
            mass=_PIVOT_MASS * (light + rng.random() * (heavy - light)) ** (1 / power),
            concentration=settings.concentration.draw(rng),
            truncation=settings.truncation.draw(rng),
        )
        for place in places
    ]


def _projected_mass(squared: NDArray[np.float64], tau: float) -> NDArray[np.float64]:
    """Within each squared radius, which ascend, in scale radii and units of 4π ρₛ rₛ³."""
    x, tau2 = np.sqrt(squared), tau**2
    inside, gap = int(x.searchsorted(1)), np.maximum(np.sqrt(np.abs(squared - 1)), 1e-9)
    f = np.append(np.arcsinh(gap[:inside] / x[:inside]), np.arctan(gap[inside:])) / gap
    reach = np.sqrt(tau2 + squared)
    outer = reach * ((tau2 - 1) / tau * np.log(x / (reach + tau)) - math.pi)
    constant = math.pi * tau + (tau2 - 1) * math.log(tau)
    return tau2 / (tau2 + 1) ** 2 * ((tau2 - 1 + 2 * squared) * f + constant + outer)


@compiled
def _add_radial(alpha: Image, centre: complex, mean_kappa: Image) -> None:
    """A round lens deflects by its mean convergence within a radius, times that radius."""
    left = np.float32(centre.real)
    for row in range(alpha.shape[1]):
        y, alpha_x, alpha_y = np.float32(row - centre.imag), alpha[0, row], alpha[1, row]
        for column in range(len(alpha_x)):
            x = np.float32(np.int32(column)) - left
            kappa = look_up(mean_kappa, x * x + y * y)
            alpha_x[column] += kappa * x
            alpha_y[column] += kappa * y
