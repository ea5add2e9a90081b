"""The elliptical power law (Tessore and Metcalf 2015)."""

import cmath
import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from lensmill.arrays import Image, Positions, compiled, inlined
from lensmill.distributions import Drawn, DrawnSize, within
from lensmill.physics.checks import ANY, AXIS_RATIO, POSITIVE, require_within
from lensmill.physics.cosmology import Planes
from lensmill.physics.ellipticity import Elliptical
from lensmill.physics.grid import Ellipse, Grid
from lensmill.physics.kernels.lines import times
from lensmill.physics.kernels.powers import exp2, log2
from lensmill.physics.kernels.simd import LANES, load, spread, store
from lensmill.physics.masses import Deflector, LenstronomyModels, Mass, MassSettings
from lensmill.physics.nfw import Floats
from lensmill.records.slots import Truth
from lensmill.settings import Settings, as_written

_NEAREST = np.float32(2.0**-16)
"""In subpixels²: nearer the centre, the deflection falls to 0."""
_SINGLE, _DOUBLE = 2e-6, 1e-11
"""The smallest term of the series that counts, on the grid and at a point."""


@dataclass(frozen=True, kw_only=True)
class PowerLaw(Mass):
    """A mass whose density falls as the radius to the power −`slope`. A slope of 2 is isothermal.

    `theta_e`, in arcseconds, is the Einstein radius of the circle of equal area. `angle` is the major axis's,
    in degrees from x towards y. A `role` other than the main one puts it in lists of the truth.

    `m3` and `m4` are the amplitudes a_m / a of round, isothermal multipoles. Their angles are in degrees from
    the major axis, so a positive `m4` at 0 is disky, and a negative one boxy. As in lenstronomy, they count
    from the end of that axis which lies within 90° of x.
    """

    theta_e: float
    slope: float = 2.0
    axis_ratio: float = 1.0
    angle: float = 0.0
    x: float = 0.0
    y: float = 0.0
    m3: float = 0.0
    m3_angle: float = 0.0
    m4: float = 0.0
    m4_angle: float = 0.0
    role: Literal["main", "companion", "halo"] = "main"

    def __post_init__(self) -> None:
        require_within(
            self, theta_e=POSITIVE, slope=(1.01, 2.99), axis_ratio=AXIS_RATIO, angle=ANY, x=ANY, y=ANY
        )
        require_within(self, m3=ANY, m3_angle=ANY, m4=ANY, m4_angle=ANY)

    def deflector(self, grid: Grid, planes: Planes) -> Deflector:
        shape, terms = self.shape(planes), np.array(self._series(self.theta_e, _DOUBLE))
        ellipse = partial(
            _deflection, shape.centre, shape.direction, float(self.axis_ratio), terms, self.slope - 1.0
        )
        if not (self.m3 or self.m4):
            return ellipse
        return lambda positions: ellipse(positions) + self._of_multipoles(positions)

    def add_deflection(self, alpha: Image, grid: Grid, planes: Planes) -> None:
        shape, power = self.shape(planes), (1 - self.slope) / 2
        series = np.array(self._series(self.theta_e / grid.subpixel, _SINGLE), np.float32)
        _deflect(alpha, grid.place(shape.centre), shape.direction, float(self.axis_ratio), series, power)
        if self.m3 or self.m4:
            grid.add_to(alpha, self._of_multipoles(grid.positions().ravel()))

    def shape(self, planes: Planes) -> Ellipse:
        return Ellipse(complex(self.x, self.y), self.axis_ratio, self.angle)

    def truth(self, planes: Planes) -> Truth:
        own = {"theta_e": self.theta_e, "slope": self.slope} | self.shape(planes).columns("mass")
        if self.m3 or self.m4:
            own |= {name: getattr(self, name) for name in Multipoles.model_fields}
        return own if self.role == "main" else {f"{self.role}_{name}": [value] for name, value in own.items()}

    def lenstronomy(self, planes: Planes) -> LenstronomyModels:
        centre = {"center_x": self.x, "center_y": self.y}
        return [
            ("EPL", {"theta_E": self.theta_e, "gamma": self.slope, **self.shape(planes).lenstronomy()}),
            *(
                ("MULTIPOLE", {"m": m, "a_m": a, "phi_m": phi, **centre})
                for m, a, phi in self._multipoles
                if a
            ),
        ]

    def _series(self, theta_e: float, smallest: float) -> list[float]:
        """The coefficients of `_deflect`, the last first."""
        ratio, power = self.axis_ratio, self.slope - 1
        terms = [2 * (theta_e * ratio**0.5) ** power / (1 + ratio)]
        while abs(terms[-1]) > smallest * terms[0]:
            twice = 2 * len(terms)
            terms.append(-terms[-1] * (1 - ratio) / (1 + ratio) * (twice - 2 + power) / (twice + 2 - power))
        return terms[-2::-1]

    @property
    def _multipoles(self) -> list[tuple[int, float, float]]:
        """Each one's order, its amplitude in arcseconds, and its angle from x in radians."""
        major, axis = self.theta_e / math.sqrt(self.axis_ratio), 90 - (90 - self.angle) % 180
        own = ((3, self.m3, self.m3_angle), (4, self.m4, self.m4_angle))
        return [(m, share * major, math.radians(axis + angle)) for m, share, angle in own]

    def _of_multipoles(self, positions: Positions) -> Positions:
        third, fourth = (cmath.rect(a / (1 - m * m), -m * phi) for m, a, phi in self._multipoles)
        return _multipole_deflection(complex(self.x, self.y), third, fourth, positions)


class Multipoles(Settings):
    """Departures from the ellipse."""

    m3: Annotated[Drawn, AfterValidator(within(-1, 1))] = as_written(0, "a₃ / a, which makes it lopsided.")
    m3_angle: Drawn = as_written({"uniform": (-30, 30)}, "Its angle from the major axis, in degrees.")
    m4: Annotated[Drawn, AfterValidator(within(-1, 1))] = as_written(
        0, "a₄ / a, which makes it disky or, if negative, boxy."
    )
    m4_angle: Drawn = as_written({"uniform": (-22.5, 22.5)}, "Its angle from the major axis, in degrees.")


class PowerLawSet(Elliptical, MassSettings):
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
    multipoles: Multipoles | None = Field(None, description="Third and fourth order: {m3: A, m4: B}.")

    def draw(self, centre: complex, planes: Planes, rng: np.random.Generator, notes: Truth) -> PowerLaw:
        if self.theta_e:
            theta_e = self.theta_e.draw(rng)
        else:
            notes["velocity_dispersion"] = dispersion = self.velocity_dispersion.draw(rng)
            theta_e = planes.isothermal_radius(dispersion)
        values: dict[str, Any] = {"slope": self.slope.draw(rng), **self.ellipse(rng)}
        if self.multipoles:
            values |= {name: each.draw(rng) for name, each in self.multipoles.fields().items()}
            notes.update({name: values[name] for name in Multipoles.model_fields})
        return PowerLaw(theta_e=theta_e, x=centre.real, y=centre.imag, **values)


@compiled
def _deflection(
    centre: complex, direction: complex, ratio: float, terms: Floats, power: float, positions: Positions
) -> Positions:
    """`_deflect` at any positions, in double precision."""
    axes = (positions - centre) * direction.conjugate()
    u, v = ratio * axes.real, axes.imag.copy()
    squared = u * u + v * v + 1e-30
    turn_x, turn_y = (u * u - v * v) / squared, 2 * u * v / squared
    sum_x, sum_y = np.zeros(len(u)), np.zeros(len(u))
    for start in range(0, len(u), 512):
        a, b, c, d = sum_x[start:][:512], sum_y[start:][:512], turn_x[start:], turn_y[start:]
        for term in terms:
            for n in range(len(a)):
                a[n], b[n] = a[n] * c[n] - b[n] * d[n] + term, a[n] * d[n] + b[n] * c[n]
    for n in range(len(u)):
        radial = math.exp(-power / 2 * math.log(squared[n]))
        axes[n] = radial * complex(u[n], v[n]) * complex(sum_x[n], sum_y[n]) * direction
    return axes


@compiled
def _multipole_deflection(
    centre: complex, third: complex, fourth: complex, positions: Positions
) -> Positions:
    """The gradient of the potential r Re(third e^3iφ + fourth e^4iφ)."""
    found = np.empty(len(positions), np.complex128)
    for n in range(len(positions)):
        offset = positions[n] - centre
        unit = offset * (1 / math.sqrt(offset.real**2 + offset.imag**2 + 1e-30))
        three, four = third * unit * unit * unit, fourth * unit * unit * unit * unit
        found[n] = unit * complex(three.real + four.real, -3 * three.imag - 4 * four.imag)
    return found


@compiled
def _deflect(
    alpha: Image, centre: complex, direction: complex, ratio: float, terms: Image, power: float
) -> None:
    """α = R^-t z Σ aₙ (z/R)^2n for z = qx + iy along the axes, row by row so that the loops vectorise."""
    side, q, half_t = alpha.shape[1], np.float32(ratio), np.float32(power)
    cos, sin, left = np.float32(direction.real), np.float32(direction.imag), np.float32(centre.real)
    width = -(-side // (2 * LANES)) * 2 * LANES
    u, v, radial = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    real, imaginary = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(side):
        y = np.float32(row - centre.imag)
        for n in range(width):
            x = np.float32(np.int32(n)) - left
            u[n], v[n] = q * (x * cos + y * sin), y * cos - x * sin
        for n in range(width):
            radial[n] = squared = u[n] * u[n] + v[n] * v[n] + np.float32(1e-20)
            inverse = np.float32(1) / squared
            real[n], imaginary[n] = (u[n] * u[n] - v[n] * v[n]) * inverse, (u[n] + u[n]) * v[n] * inverse
        for n in range(width):
            radial[n] = half_t * log2(max(radial[n], _NEAREST))
        for n in range(width):
            radial[n] = exp2(radial[n])
        for block in range(0, width // LANES, 2):  # Two at a time, since each step waits for the one before.
            turn, other_turn = _at(real, imaginary, block), _at(real, imaginary, block + 1)
            total = other = spread(terms[0]), spread(0.0)
            for number in range(1, len(terms)):
                total, other = _step(total, turn, terms[number]), _step(other, other_turn, terms[number])
            for place, series in ((block, total), (block + 1, other)):
                along, across = times(series, _at(u, v, place))
                store(real, place, load(radial, place) * (along * spread(cos) - across * spread(sin)))
                store(imaginary, place, load(radial, place) * (along * spread(sin) + across * spread(cos)))
        for plane, component in ((alpha[0, row], real), (alpha[1, row], imaginary)):
            for n in range(side):
                plane[n] += component[n]


@inlined
def _at(real: Image, imaginary: Image, block: int) -> Any:
    return load(real, block), load(imaginary, block)


@inlined
def _step(total: Any, turn: Any, term: np.float32) -> Any:
    """One of Horner's."""
    real, imaginary = times(total, turn)
    return real + spread(term), imaginary
