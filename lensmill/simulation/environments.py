"""A lens's environment: companions, and a group's members and common halo."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from numpy.random import Generator

from lensmill.physics.abundances import Counted
from lensmill.physics.cosmology import Planes
from lensmill.physics.lights import Light, Sersic
from lensmill.physics.masses import Mass
from lensmill.physics.masses.power_law import PowerLaw
from lensmill.recipe.sky import Environment
from lensmill.seeds import draw_direction, normal, uniform
from lensmill.simulation.galaxy_types import Galaxies

_HALO_SLOPE = 1.4
"""About that of an NFW halo's density at a tenth of its scale radius, with the stars that it has stripped."""
_NEAREST = 4
"""In kpc. A companion any closer has merged."""
_LEAST_DISPERSION = 40


def draw_surroundings(
    settings: Environment, theta_e: float, slope: float, is_group: bool, planes: Planes, rng: Generator
) -> tuple[float, complex, list[PowerLaw]]:
    """For a lens at 0: its main galaxy's Einstein radius, the point to centre on, and the other masses."""
    masses, own = list[PowerLaw](), theta_e
    if is_group:
        share, centre = settings.halo_share.draw(rng), 0.3 * theta_e * rng.random() * draw_direction(rng)
        own, radius = theta_e * (1 - share) ** (1 / (slope - 1)), theta_e * share ** (1 / (_HALO_SLOPE - 1))
        masses.append(_ellipsoid(radius, centre, rng, slope=_HALO_SLOPE, role="halo"))
    nearest = _NEAREST / planes.lens.kpc_per_arcsec
    farthest = max(settings.radius / planes.lens.kpc_per_arcsec, 2 * theta_e, nearest)
    for _ in range(rng.poisson(settings.members if is_group else settings.companions)):
        place = uniform(nearest, farthest, rng) * draw_direction(rng)
        masses.append(_ellipsoid(own * 0.07 * 10 ** rng.random(), place, rng, role="companion"))
    is_off_centre = is_group and len(masses) > 1 and rng.random() < settings.off_centre
    return own, complex(masses[-1].x, masses[-1].y) if is_off_centre else 0j, masses


def _ellipsoid(theta_e: float, place: complex, rng: Generator, **more: object) -> PowerLaw:
    shape = {"axis_ratio": uniform(0.55, 1, rng), "angle": 180 * rng.random()}
    return PowerLaw(theta_e=theta_e, x=place.real, y=place.imag, **shape, **more)  # type: ignore[arg-type]


def companions_of(masses: Sequence[Mass]) -> list[PowerLaw]:
    """Those of a scene's masses that are galaxies beside the main one."""
    return [mass for mass in masses if isinstance(mass, PowerLaw) and mass.role == "companion"]


def caustics_of(masses: Sequence[Mass], theta_e: float, planes: Planes) -> complex:
    """Roughly their centre, which companions pull aside, for an Einstein circle that leaves the grid."""
    centre = masses[0].shape(planes).centre
    towards = ((complex(mass.x, mass.y) - centre, mass.theta_e) for mass in companions_of(masses))
    return centre + sum(radius * way / max(abs(way), theta_e) for way, radius in towards)


def companion_lights(
    masses: Sequence[Mass], planes: Planes, galaxies: Galaxies, rng: Generator
) -> Iterator[Light]:
    """Each companion's light follows its mass. One in five still forms stars."""
    for mass in companions_of(masses):
        dispersion = max(math.sqrt(mass.theta_e / planes.isothermal_radius(1)), _LEAST_DISPERSION)
        magnitude, stars, radius = galaxies.early_type(dispersion, planes.lens, rng)
        if rng.random() < 0.2:
            late = Counted("blue", planes.lens.z, magnitude)
            light = galaxies.plain(late, complex(mass.x, mass.y), "companion", rng)
            yield replace(light, angle=mass.angle)
            continue
        yield Sersic(
            role="companion",
            x=mass.x,
            y=mass.y,
            radius=radius,
            index=uniform(2, 5, rng),
            truncation=20,
            axis_ratio=min(mass.axis_ratio * math.exp(0.1 * normal(rng)), 1),
            angle=mass.angle,
            magnitudes=galaxies.magnitudes(magnitude, stars, planes.lens.z),
        )
