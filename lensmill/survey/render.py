"""Rendering a survey's example. A negative is a lens that passed the cuts, without its arcs."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lensmill import seeds
from lensmill.arrays import Image, sealed
from lensmill.datasets.splits import apportion
from lensmill.limits import MAX_RAYS
from lensmill.optics.circles import effective_radius
from lensmill.records.survey import NO_PARENT, SurveyImage
from lensmill.simulation.draws import Draws
from lensmill.simulation.recipe import PowerLawSet, SurveyRecipe
from lensmill.simulation.renderer import Renderer, Supply, augments
from lensmill.simulation.selection import NOT_FINITE
from lensmill.survey.camera import Camera, Conditions
from lensmill.survey.distances import Plane, isothermal_radius
from lensmill.survey.foreground import Foreground
from lensmill.survey.grid import POINT_LIKE, Ellipse, Grid
from lensmill.survey.maps import map_deflection
from lensmill.survey.photometry import PerBand, Photometry, draw_radius
from lensmill.survey.power_law import add_shear, power_law_deflection
from lensmill.survey.rays import count_images, trace
from lensmill.survey.settings import FOREGROUNDS, LABEL_BLOCK, OF_THE_ARCS, SURVEY_REASONS, SurveyCuts
from lensmill.survey.stamps import Isolated, draw_pose, draw_shift, drawn_on_cells, isolated
from lensmill.survey.subhalos import add_subhalo, draw_subhalos

_LEAST_RADIUS = 0.5
"""In arcseconds: stands in for the Einstein radius of a mass that has none."""


class _Mass(NamedTuple):
    """`alpha` is in cells, and `caustics` is the place on the grid that they lie around."""

    alpha: Image
    shape: Ellipse
    radius: float
    caustics: complex


@dataclass
class _Arcs:
    """`source` is the stored part of a galaxy whose flux is 1; `cells` is all of it, through the lens."""

    source: Image
    cells: Image
    magnitudes: PerBand


class SurveyRenderer(Renderer[SurveyRecipe]):
    """Makes the examples of one split."""

    reasons = SURVEY_REASONS

    def __init__(self, recipe: SurveyRecipe, split: str, supplies: Mapping[str, Supply]) -> None:
        super().__init__(recipe, split, supplies)
        self._survey = survey = recipe.survey
        self._cuts = recipe.selection or SurveyCuts.parse({})
        self._grid = Grid.of(survey)
        self._photometry = Photometry(survey)
        self._camera = Camera(survey, self._grid, recipe.seed, recipe.parent_shares, split)
        self._count = apportion(recipe.count, recipe.shares, at_least_one=True).get(split, recipe.count)
        self._foregrounds = list(
            accumulate(getattr(survey.negatives, name, name == "alone") for name in FOREGROUNDS)
        )

    def _candidate(self, number: int, attempt: int, draws: Draws) -> SurveyImage | str:
        survey, cuts, camera, truth = self._survey, self._cuts, self._camera, draws.truth
        truth["is_lens"] = is_lens = not self._is_negative(number)
        lens, source = (Plane.at(draws.of(name, getattr(survey, name))) for name in ("z_lens", "z_source"))
        if source.z <= lens.z:
            return "z_source"
        galaxy = self._galaxy(number, attempt, draws)
        if not galaxy.reach:
            return "blank_stamp"
        mass = self._mass(number, attempt, lens, source, draws)
        if isinstance(arcs := self._arcs(galaxy, mass, source, draws), str):
            return arcs
        if not (conditions := camera.draw_conditions(draws)):
            return "background_not_finite"

        arc_light = camera.blurred(arcs.cells, conditions, self._photometry.rates(arcs.magnitudes))
        if (
            cuts.min_signal_to_noise
            and self._signal_to_noise(arc_light, conditions.variance) < cuts.min_signal_to_noise
        ):
            return "min_signal_to_noise"  # Other light can only add noise.
        light = camera.blurred(self._foreground(number, mass, arcs, lens, draws), conditions)
        if not camera.is_countable(light + max(survey.arc_flux, 1) * arc_light, conditions):
            return NOT_FINITE
        truth["signal_to_noise"] = self._signal_to_noise(
            arc_light, camera.variance(light + arc_light, conditions)
        )
        if fault := cuts.fault_of(truth):
            return fault

        gain = np.float32(survey.arc_flux * is_lens)
        arc_light, arcs.source = gain * arc_light, gain * arcs.source
        if not is_lens:
            truth.update({name: None for name in truth if name.startswith(OF_THE_ARCS)})
        return self._record(light + arc_light, arc_light, arcs, mass, conditions, draws)

    def _signal_to_noise(self, arcs: Image, variance: Image) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return math.sqrt(self._camera.significance(arcs, variance).sum())

    def _is_negative(self, number: int) -> bool:
        """The share is exact in each block of examples, and the order within one is random."""
        if not self._survey.negatives:
            return False
        block, position = divmod(number, LABEL_BLOCK)
        start, share = block * LABEL_BLOCK, self._survey.negatives.share
        size = max(min(self._count - start, LABEL_BLOCK), position + 1)
        rank = _label_order(self._recipe.seed, self._split, block, size)[position]
        return bool(rank < round((start + size) * share) - round(start * share))

    def _galaxy(self, number: int, attempt: int, draws: Draws) -> Isolated:
        position, drawn = self._parent("galaxies", number, attempt, draws)
        settings = self._recipe.galaxies[position]
        galaxy = isolated(drawn, settings.crop)._replace(is_turned=augments(settings))
        return galaxy._replace(max_shift=min(settings.crop, settings.max_shift))

    def _mass(self, number: int, attempt: int, lens: Plane, source: Plane, draws: Draws) -> _Mass:
        survey, grid = self._survey, self._grid
        centre = survey.lens_offset.draw(draws.rng) * draws.direction()
        settings = self._recipe.kappa[position := self._choose("kappa", draws)]
        if isinstance(settings, PowerLawSet):
            if settings.theta_e:
                theta_e = settings.theta_e.draw(draws.rng)
            else:
                theta_e = isothermal_radius(
                    draws.of("velocity_dispersion", settings.velocity_dispersion), lens, source
                )
            draws.truth["theta_e"] = theta_e
            shape = Ellipse(centre, settings.axis_ratio.draw(draws.rng), settings.angle.draw(draws.rng))
            alpha = power_law_deflection(grid, shape, theta_e, draws.of("slope", settings.slope))
        else:
            drawn = self._draw("kappa", position, number, attempt, draws)
            with self._blamed("kappa", draws):
                alpha, shape = map_deflection(grid, drawn, settings, centre, lens, source, draws)
        draws.shape("mass", shape)
        for subhalo in draw_subhalos(survey.subhalos, shape.centre, lens, draws) if survey.subhalos else ():
            add_subhalo(alpha, grid, subhalo, lens, source)
        place, shear = grid.place(shape.centre), survey.shear.draw(draws.rng) * draws.direction()
        add_shear(alpha, place, shear)
        draws.deflection = alpha[:, grid.inner, grid.inner]
        cells, drift = effective_radius(alpha, place, 1.0)
        radius = None if math.isnan(cells) else cells * grid.cell
        draws.truth.update(shear_1=shear.real, shear_2=shear.imag, effective_einstein_radius=radius)
        return _Mass(alpha, shape, radius or draws.truth.get("theta_e", _LEAST_RADIUS), place - drift)

    def _arcs(self, galaxy: Isolated, mass: _Mass, plane: Plane, draws: Draws) -> _Arcs | str:
        light, grid, cuts, truth = self._survey.source, self._grid, self._cuts, draws.truth
        place = (
            mass.caustics
            + draws.of("source_offset", light.offset) * mass.radius / grid.cell * draws.direction()
        )
        # A shift is in the stamp's pixels, so it needs the size. Else that is drawn only if the cuts allow.
        radius = draw_radius("source", light, plane, draws) / grid.cell if galaxy.max_shift else 0
        place -= draw_shift(galaxy, draws) * radius / galaxy.half_light_radius
        position = (place - grid.place(0)) * grid.cell
        images = count_images(place, mass.alpha, grid.inner.start, grid.inner.stop)
        truth.update(source_x=position.real, source_y=position.imag, images=images)
        if fault := cuts.fault_of(truth):
            return fault
        radius = radius or draw_radius("source", light, plane, draws) / grid.cell
        if 2 * radius * galaxy.extent > MAX_RAYS:
            return "source_too_large"
        # No larger than the galaxy, so that most rays miss it cheaply; the stored one has the same middle.
        side = light.pixels + 2 * math.ceil(max(radius, POINT_LIKE) * galaxy.extent + 3 - light.pixels / 2)
        source = drawn_on_cells(
            galaxy, side, (side - 1) / 2 * (1 + 1j), radius, *draw_pose("source", galaxy, draws)
        )
        cells = trace(source, place, mass.alpha)
        truth["magnification"] = float(cells[grid.inner, grid.inner].sum())
        if fault := cuts.fault_of(truth):
            return fault
        return _Arcs(source, cells, self._photometry.draw("source", light, plane, draws))

    def _foreground(self, number: int, mass: _Mass, arcs: _Arcs, lens: Plane, draws: Draws) -> Image:
        survey, truth = self._survey, draws.truth
        kind = FOREGROUNDS[bisect_right(self._foregrounds, draws.rng.random() * self._foregrounds[-1])]
        if truth["is_lens"] and not (survey.negatives and survey.negatives.also_in_lenses):
            kind = "alone"
        truth["foreground"] = kind
        foreground = Foreground(self._grid, self._photometry, lens, draws)
        if survey.lens_light:
            foreground.add_lens_galaxy(survey.lens_light, mass.shape, mass.radius, kind)
        if kind == "neighbours":
            like = arcs.magnitudes - 2.5 * math.log10(max(truth["magnification"], 1))
            foreground.add_neighbours(
                lambda: self._neighbour(number, draws), mass.shape.centre, mass.radius, like
            )
        if survey.field_galaxies:
            foreground.add_field_galaxies(survey.field_galaxies)
        return foreground.planes

    def _neighbour(self, number: int, draws: Draws) -> Isolated:
        galaxy = self._galaxy(number, 1, own := Draws(draws.rng))
        for name, value in own.truth.items():
            draws.truth.setdefault(f"neighbour_{name}", []).append(value)
        return galaxy

    def _record(
        self, light: Image, arc_light: Image, arcs: _Arcs, mass: _Mass, conditions: Conditions, draws: Draws
    ) -> SurveyImage:
        survey, camera, truth = self._survey, self._camera, draws.truth
        image = camera.exposed(light, conditions, draws.rng)
        seen = (
            light
            if survey.variance == "expected"
            else image - (0 if conditions.cutout is None else conditions.cutout)
        )
        variance = camera.variance(seen, conditions)
        on_request = {
            "kappa": lambda: (
                self._grid.binned(np.gradient(mass.alpha[0], axis=1) + np.gradient(mass.alpha[1], axis=0)) / 2
            ),
            "source": lambda: (
                _framed(arcs.source, survey.source.pixels)[..., None]
                * self._photometry.rates(arcs.magnitudes)
            ),
            "arcs": lambda: _bands_last(arc_light),
            "mask": lambda: (
                camera.significance(arc_light, camera.variance(light, conditions)).sum(axis=0) >= 1
            ),
        }
        stored: dict[str, Any] = {name: truth.get(name) or 0 for name in SurveyImage.truth_fields()}
        stored |= {
            name: NO_PARENT for name in ("galaxy_set", "galaxy_id", "kappa_id") if truth.get(name) is None
        }
        for name in ("lens_magnitude", "source_magnitude"):
            stored[name] = [truth.get(column) or 0 for column in self._photometry.columns(name)]
        stored.update({name: sealed(on_request[name]()) for name in survey.store})
        return SurveyImage(
            image=_bands_last(image),
            variance=_bands_last(variance),
            psf=_bands_last(np.array([response.image for response in conditions.responses])),
            bands=tuple(survey.band_names),
            zero_point=self._photometry.zero_points.astype(np.float32),
            pixel_scale=survey.pixel_scale,
            **stored,
        )


def _framed(image: Image, side: int) -> Image:
    """Padded or cut evenly."""
    border = (side - len(image)) // 2
    return np.pad(image, border) if border >= 0 else image[-border:border, -border:border]


def _bands_last(planes: Image) -> Image:
    return sealed(planes.transpose(1, 2, 0).copy())


@lru_cache(maxsize=8)
def _label_order(seed: int, split: str, block: int, size: int) -> NDArray[np.int64]:
    return seeds.generator(seed, "labels", split, block).permutation(size)
