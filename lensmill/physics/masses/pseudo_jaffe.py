"""The pseudo-Jaffe profile: a cored isothermal ellipsoid, less one with a larger core (Keeton 2001)."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from lensmill.arrays import Image
from lensmill.distributions import Drawn, DrawnSize
from lensmill.physics.checks import ANY, AXIS_RATIO, POSITIVE, require_within
from lensmill.physics.cosmology import Planes
from lensmill.physics.grid import Ellipse, Grid
from lensmill.physics.masses import AxisRatio, LenstronomyModels, MassSettings
from lensmill.records.slots import Truth
from lensmill.settings import as_written

_ROUNDEST = 0.999_999
"""The closed form divides by √(1 − q²)."""


@dataclass(frozen=True, kw_only=True)
class PseudoJaffe:
    """A galaxy whose density falls as r⁻² between its core and its cut, and as r⁻⁴ beyond.

    The radii are in arcseconds, each that of the circle of equal area. `theta_e` is the Einstein radius: the
    mean convergence within it would be 1 if the mass were round. `angle` is in degrees from x towards y.
    """

    theta_e: float
    core_radius: float
    cut_radius: float
    axis_ratio: float = 1.0
    angle: float = 0.0
    x: float = 0.0
    y: float = 0.0

    def __post_init__(self) -> None:
        require_within(
            self, theta_e=POSITIVE, core_radius=POSITIVE, axis_ratio=AXIS_RATIO, angle=ANY, x=ANY, y=ANY
        )
        require_within(self, cut_radius=(self.core_radius * (1 + 1e-9), math.inf))

    def add_deflection(self, alpha: Image, grid: Grid, planes: Planes) -> None:
        shape, q = self.shape(planes), min(self.axis_ratio, _ROUNDEST)
        axes = (grid.positions() - shape.centre) * shape.direction.conjugate()
        flattening, deflection = math.sqrt(1 - q**2), np.zeros_like(axes)
        for radius, sign in ((self.core_radius, 1), (self.cut_radius, -1)):
            core = radius / math.sqrt(q)
            psi = np.sqrt(q**2 * (core**2 + axes.real**2) + axes.imag**2)
            along = np.arctan(flattening * axes.real / (psi + core))
            deflection += sign * (along + 1j * np.arctanh(flattening * axes.imag / (psi + q**2 * core)))
        deflection *= shape.direction * self._strength * math.sqrt(q) / flattening / grid.subpixel
        alpha[0] += deflection.real
        alpha[1] += deflection.imag

    def shape(self, planes: Planes) -> Ellipse:
        return Ellipse(complex(self.x, self.y), self.axis_ratio, self.angle)

    def truth(self, planes: Planes) -> Truth:
        radii = {"theta_e": self.theta_e, "core_radius": self.core_radius, "cut_radius": self.cut_radius}
        return radii | self.shape(planes).columns("mass")

    def lenstronomy(self, planes: Planes) -> LenstronomyModels:
        common = self.shape(planes).lenstronomy()
        return [
            ("NIE", {"theta_E": sign * self._strength, "s_scale": radius, **common})
            for radius, sign in ((self.core_radius, 1), (self.cut_radius, -1))
        ]

    @property
    def _strength(self) -> float:
        """The Einstein radius of the isothermal sphere that has the same density between core and cut."""
        inner, outer = (math.hypot(r, self.theta_e) - r for r in (self.core_radius, self.cut_radius))
        return self.theta_e**2 / (inner - outer)


class PseudoJaffeSet(MassSettings):
    """With `survey` only: a pseudo-Jaffe ellipsoid, which is isothermal between its core and its cut."""

    kind: Literal["pseudo_jaffe"]
    theta_e: DrawnSize = as_written({"uniform": (0.8, 1.8)}, "The Einstein radius, in arcseconds.")
    core_radius: DrawnSize = as_written(0.01, "The radius in arcseconds within which the density is flat.")
    cut_radius: DrawnSize = as_written(8, "The radius in arcseconds beyond which the density falls as r⁻⁴.")
    axis_ratio: AxisRatio = as_written(
        {"normal": (0.8, 0.15), "min": 0.4, "max": 1}, "The mass's minor axis over its major axis."
    )
    angle: Drawn = as_written({"uniform": (0, 180)}, "The major axis's angle, in degrees from x towards y.")

    def draw(self, centre: complex, planes: Planes, rng: np.random.Generator, notes: Truth) -> PseudoJaffe:
        names = ("theta_e", "core_radius", "cut_radius", "axis_ratio", "angle")
        return PseudoJaffe(
            x=centre.real, y=centre.imag, **{name: getattr(self, name).draw(rng) for name in names}
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.core_radius.bounds[1] >= self.cut_radius.bounds[0]:
            raise ValueError("core_radius must always be below cut_radius")
        return self
