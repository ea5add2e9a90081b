"""The elliptical power law (Tessore and Metcalf 2015)."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from lensmill.arrays import Image, compiled
from lensmill.distributions import Drawn, DrawnSize, within
from lensmill.physics.checks import ANY, AXIS_RATIO, POSITIVE, require_within
from lensmill.physics.cosmology import Planes
from lensmill.physics.grid import SQUARED_RADII, Ellipse, Grid, look_up
from lensmill.physics.masses import AxisRatio, LenstronomyModels, MassSettings
from lensmill.records.slots import Truth
from lensmill.settings import as_written

_LOG_RADII = np.log(SQUARED_RADII) / 2
_SMALLEST_TERM = 2e-6


@dataclass(frozen=True, kw_only=True)
class PowerLaw:
    """A mass whose density falls as the radius to the power −`slope`. A slope of 2 is isothermal.

    `theta_e`, in arcseconds, is the Einstein radius of the circle of equal area. `angle` is the major axis's,
    in degrees from x towards y. A `role` other than the main one puts it in lists of the truth.
    """

    theta_e: float
    slope: float = 2.0
    axis_ratio: float = 1.0
    angle: float = 0.0
    x: float = 0.0
    y: float = 0.0
    role: Literal["main", "companion", "halo"] = "main"

    def __post_init__(self) -> None:
        require_within(
            self, theta_e=POSITIVE, slope=(1.01, 2.99), axis_ratio=AXIS_RATIO, angle=ANY, x=ANY, y=ANY
        )

    def add_deflection(self, alpha: Image, grid: Grid, planes: Planes) -> None:
        shape, ratio, power = self.shape(planes), self.axis_ratio, self.slope - 1
        terms = [2 * (self.theta_e / grid.subpixel * ratio**0.5) ** power / (1 + ratio)]
        while abs(terms[-1]) > _SMALLEST_TERM * terms[0]:
            twice = 2 * len(terms)
            terms.append(-terms[-1] * (1 - ratio) / (1 + ratio) * (twice - 2 + power) / (twice + 2 - power))
        series, radial = np.array(terms[-2::-1], np.float32), np.exp(np.float32(-power) * _LOG_RADII)
        _deflect(alpha, grid.place(shape.centre), shape.direction, float(ratio), series, radial)

    def shape(self, planes: Planes) -> Ellipse:
        return Ellipse(complex(self.x, self.y), self.axis_ratio, self.angle)

    def truth(self, planes: Planes) -> Truth:
        own = {"theta_e": self.theta_e, "slope": self.slope} | self.shape(planes).columns("mass")
        return own if self.role == "main" else {f"{self.role}_{name}": [value] for name, value in own.items()}

    def lenstronomy(self, planes: Planes) -> LenstronomyModels:
        return [("EPL", {"theta_E": self.theta_e, "gamma": self.slope, **self.shape(planes).lenstronomy()})]


class PowerLawSet(MassSettings):
    """With `survey` only: an elliptical power law, drawn afresh for each lens. Its deflection is exact."""

    kind: Literal["power_law"]
    theta_e: DrawnSize | None = Field(
        None, description="Einstein radius in arcseconds, whatever the redshifts, in place of the dispersion."
    )
    velocity_dispersion: DrawnSize = as_written(
        {"normal": (260, 35), "min": 170, "max": 380},
        "Velocity dispersion in km/s. With the redshifts it gives an isothermal sphere's Einstein radius.",
    )
    slope: Annotated[Drawn, AfterValidator(within(1.1, 2.9))] = as_written(
        {"normal": (2, 0.15), "min": 1.5, "max": 2.5},
        "The density's slope in three dimensions; 2 is isothermal.",
    )
    axis_ratio: AxisRatio = as_written(
        {"normal": (0.8, 0.15), "min": 0.4, "max": 1}, "The mass's minor axis over its major axis."
    )
    angle: Drawn = as_written({"uniform": (0, 180)}, "The major axis's angle, in degrees from x towards y.")

    def draw(self, centre: complex, planes: Planes, rng: np.random.Generator, notes: Truth) -> PowerLaw:
        if self.theta_e:
            theta_e = self.theta_e.draw(rng)
        else:
            notes["velocity_dispersion"] = dispersion = self.velocity_dispersion.draw(rng)
            theta_e = planes.isothermal_radius(dispersion)
        slope, axis_ratio, angle = (each.draw(rng) for each in (self.slope, self.axis_ratio, self.angle))
        return PowerLaw(
            theta_e=theta_e, slope=slope, axis_ratio=axis_ratio, angle=angle, x=centre.real, y=centre.imag
        )


@compiled
def _deflect(
    alpha: Image, centre: complex, direction: complex, ratio: float, terms: Image, radial: Image
) -> None:
    """α = R^-t z Σ aₙ (z/R)^2n for z = qx + iy along the axes, row by row so that the loops vectorise."""
    side, q = alpha.shape[1], np.float32(ratio)
    cos, sin, left = np.float32(direction.real), np.float32(direction.imag), np.float32(centre.real)
    u, v, squared = np.empty(side, np.float32), np.empty(side, np.float32), np.empty(side, np.float32)
    turn_x, turn_y = np.empty(side, np.float32), np.empty(side, np.float32)
    sum_x, sum_y = np.empty(side, np.float32), np.empty(side, np.float32)
    for row in range(side):
        y = np.float32(row - centre.imag)
        for n in range(side):
            x = np.float32(np.int32(n)) - left
            u[n], v[n] = q * (x * cos + y * sin), y * cos - x * sin
        for n in range(side):
            squared[n] = u[n] * u[n] + v[n] * v[n] + np.float32(1e-20)
            turn_x[n] = (u[n] * u[n] - v[n] * v[n]) / squared[n]
            turn_y[n] = np.float32(2) * u[n] * v[n] / squared[n]
        sum_x[:], sum_y[:] = terms[0], 0
        for term in terms[1:]:
            for n in range(side):
                a, b = sum_x[n], sum_y[n]
                sum_x[n], sum_y[n] = a * turn_x[n] - b * turn_y[n] + term, a * turn_y[n] + b * turn_x[n]
        for n in range(side):
            squared[n] = look_up(radial, squared[n])
        alpha_x, alpha_y = alpha[0, row], alpha[1, row]
        for n in range(side):
            along, across = u[n] * sum_x[n] - v[n] * sum_y[n], u[n] * sum_y[n] + v[n] * sum_x[n]
            alpha_x[n] += squared[n] * (along * cos - across * sin)
            alpha_y[n] += squared[n] * (along * sin + across * cos)
