"""All the light that is not lensed: the lens galaxy, its look-alikes, and field galaxies."""

import math
from collections.abc import Callable

import numpy as np

from lensmill.arrays import Image
from lensmill.seeds import below
from lensmill.simulation.draws import Draws
from lensmill.survey import profiles
from lensmill.survey.distances import Plane
from lensmill.survey.grid import Ellipse, Grid
from lensmill.survey.photometry import PerBand, Photometry, draw_radius
from lensmill.survey.settings import FieldGalaxies, LensLight, Template
from lensmill.survey.stamps import Isolated, draw_pose, drawn_on_cells

_FIELD_TEMPLATES: tuple[Template, ...] = (
    "elliptical",
    "spiral",
    "late_spiral",
    "late_spiral",
    "irregular",
    "irregular",
)
_FIELD_COLUMNS = ("x", "y", "magnitude", "z", "radius", "sersic_index", "axis_ratio", "angle", "sed")


class Foreground:
    """Adds galaxies to `planes`, which holds electrons a second in each band and cell."""

    def __init__(self, grid: Grid, photometry: Photometry, lens: Plane, draws: Draws) -> None:
        self.planes: Image = np.zeros((len(photometry.zero_points), grid.side, grid.side), np.float32)
        self._grid = grid
        self._photometry = photometry
        self._lens = lens
        self._draws = draws

    def add_lens_galaxy(self, light: LensLight, mass: Ellipse, einstein_radius: float, kind: str) -> None:
        """A disk or ring takes a share of the reference band's flux, so the drawn magnitude holds."""
        draws, rng = self._draws, self._draws.rng
        magnitudes = self._photometry.draw("lens", light, self._lens, draws)
        radius = draw_radius("lens", light, self._lens, draws)
        shape = Ellipse(
            mass.centre + light.centre_offset.draw(rng) * draws.direction(),
            min(max(mass.axis_ratio + light.axis_ratio_offset.draw(rng), 0.2), 1),
            (mass.angle + light.angle_offset.draw(rng)) % 180,
        )
        draws.shape("light", shape)
        index, rates = draws.of("sersic_index", light.sersic_index), self._photometry.rates(magnitudes)
        if kind in ("spiral", "ring"):
            share, patch = (
                self._spiral(shape, radius) if kind == "spiral" else self._ring(shape, einstein_radius)
            )
            young = self._photometry.colours("late_spiral" if kind == "spiral" else "irregular", self._lens.z)
            blue = rates * 10 ** (
                0.4 * (self._photometry.colours(draws.truth["lens_sed"], self._lens.z) - young)
            )
            patch.add_to(self.planes, share * blue)
            rates, radius = (1 - share) * rates, radius * (0.35 if kind == "spiral" else 0.7)
            total = self._photometry.zero_points - 2.5 * np.log10(rates + share * blue)
            draws.truth.update(zip(self._photometry.columns("lens_magnitude"), total.tolist(), strict=True))
            draws.truth.update(disk_share=share, bulge_radius=radius)
        profiles.sersic(self._grid, shape, radius, index).add_to(self.planes, rates)

    def add_neighbours(
        self, galaxy: Callable[[], Isolated], centre: complex, einstein_radius: float, like: PerBand
    ) -> None:
        """One to three stamps where images would be, about as bright together as the magnitudes `like`."""
        draws, rng, rows = self._draws, self._draws.rng, []
        count = 1 + below(3, rng)
        for _ in range(count):
            position = centre + einstein_radius * rng.uniform(0.7, 1.6) * draws.direction()
            fainter, radius = 2.5 * math.log10(count) + rng.uniform(-0.3, 1.2), 0.15 * 2.5 ** rng.random()
            stamp, cells, place = galaxy(), radius / self._grid.cell, self._grid.place(position)
            own = Draws(rng)
            pose = draw_pose("own", stamp, own)
            if stamp.reach:
                half = min(math.ceil(stamp.reach * cells / stamp.half_light_radius) + 1, self._grid.side)
                top, left = round(place.imag) - half, round(place.real) - half
                image = drawn_on_cells(stamp, 2 * half + 1, place - complex(left, top), cells, *pose)
                profiles.Patch(image, top, left).add_to(self.planes, self._photometry.rates(like + fainter))
            magnitude = self._photometry.reference(like) + fainter
            rows.append((position.real, position.imag, magnitude, radius, *own.truth.values()))
        draws.table("neighbour", ("x", "y", "magnitude", "radius", "angle", "mirrored"), rows)

    def add_field_galaxies(self, field: FieldGalaxies) -> None:
        """Fainter ones are smaller and farther away."""
        grid, rng, rows = self._grid, self._draws.rng, []
        width, spread = (
            (grid.pixels + 2 * grid.margin) * grid.step * grid.cell,
            10 ** (field.slope * (field.brightest - field.faintest)),
        )
        for _ in range(rng.poisson(field.density * (width / 60) ** 2)):
            x, y, share, ratio, turn = rng.random(5).tolist()
            size, depth = rng.standard_normal(2).tolist()
            magnitude = field.faintest + math.log10(spread + share * (1 - spread)) / field.slope
            radius = 0.28 * 10 ** (0.18 * size - 0.11 * (magnitude - 24))
            z = min(0.8 * 10 ** (0.18 * depth + 0.08 * (magnitude - 24)), 3.5)
            template = _FIELD_TEMPLATES[below(len(_FIELD_TEMPLATES), rng)]
            index = 3.0 if template == "elliptical" else 1.0
            shape = Ellipse(complex(x - 0.5, y - 0.5) * width, 0.3 + 0.7 * ratio, 180 * turn)
            rates = self._photometry.rates(magnitude + self._photometry.colours(template, z))
            profiles.sersic(grid, shape, radius, index, reach=7 * index).add_to(self.planes, rates)
            rows.append(
                (shape.centre.real, shape.centre.imag, magnitude, z, radius, index, *shape[1:], template)
            )
        self._draws.table("field", _FIELD_COLUMNS, rows)

    def _spiral(self, shape: Ellipse, radius: float) -> tuple[float, profiles.Patch]:
        rng = self._draws.rng
        arms, pitch = (2, 2, 2, 3, 4)[below(5, rng)], rng.uniform(14, 32) * (1 - 2 * below(2, rng))
        self._draws.truth.update(spiral_arms=arms, spiral_pitch=pitch)
        return rng.uniform(0.55, 0.85), profiles.spiral(self._grid, shape, radius, arms, pitch, rng)

    def _ring(self, shape: Ellipse, einstein_radius: float) -> tuple[float, profiles.Patch]:
        rng = self._draws.rng
        radius, width = einstein_radius * rng.uniform(0.9, 1.7), rng.uniform(0.08, 0.18)
        self._draws.truth.update(ring_radius=radius, ring_width=width * radius)
        return rng.uniform(0.15, 0.45), profiles.ring(self._grid, shape, radius, width, rng)
