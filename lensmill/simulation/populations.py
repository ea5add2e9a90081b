"""Populations: drawing scenes from a recipe's distributions and parents. Nothing here makes an image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, cast

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lensmill import seeds
from lensmill.arrays import as_float32
from lensmill.inputs.galaxies import augment as galaxies
from lensmill.inputs.kappa import augment as maps
from lensmill.physics.cosmology import Planes
from lensmill.physics.framing import draw_shift
from lensmill.physics.lights import FramedStamp, Stamp
from lensmill.physics.masses import Mass, MassSettings
from lensmill.physics.masses.convergence_map import ConvergenceMap
from lensmill.physics.masses.shear import Shear
from lensmill.physics.masses.subhalo import SUBHALO_COLUMNS, draw_subhalos
from lensmill.physics.photometry import Photometry
from lensmill.recipe.schema import GalaxySet, KappaSet, LensRecipe, Recipe, SurveyRecipe
from lensmill.recipe.survey import LABEL_BLOCK
from lensmill.records.kinds import Galaxy, KappaMap
from lensmill.records.slots import Truth
from lensmill.seeds import choose, draw_direction
from lensmill.simulation.foreground import Foreground, draw_light
from lensmill.simulation.pools import ParentSampler
from lensmill.simulation.scene import IdealisedConditions, Scene, SurveyConditions
from lensmill.simulation.streams import Streams


class Population:
    """What both populations share: choosing a set by its weight, and then a parent of it."""

    def __init__(self, recipe: Recipe, samplers: Mapping[str, ParentSampler]) -> None:
        self._samplers = samplers
        self._sets: dict[str, Sequence[Any]] = {"galaxies": recipe.galaxies, "kappa": recipe.kappa}
        self._weights = {
            role: list(accumulate(each.weight for each in own)) for role, own in self._sets.items()
        }

    def _choose(self, role: str, rng: Generator) -> tuple[int, Any]:
        """A position in the recipe's `galaxies` or `kappa`, and the settings there."""
        position = choose(self._weights[role], rng)
        return position, self._sets[role][position]

    def _galaxy(self, index: int, attempt: int, rng: Generator) -> tuple[int, GalaxySet, Galaxy]:
        position, settings = self._choose("galaxies", rng)
        return (
            position,
            settings,
            cast(Galaxy, self._samplers[f"galaxies[{position}]"].draw(index, attempt, rng)),
        )

    def _map(
        self, position: int, settings: KappaSet, streams: Streams, rng: Generator, meaning: str
    ) -> ConvergenceMap:
        """`meaning` is the Einstein radius that the set's `theta_e` stands for in this renderer."""
        parent = cast(
            KappaMap, self._samplers[f"kappa[{position}]"].draw(streams.index, streams.attempt, rng)
        )
        if not getattr(settings, "augment", True):
            return ConvergenceMap(map=parent)
        framing = maps.draw_framing(parent, settings, rng)
        radii: dict[str, Any] = {
            name: each.draw(rng) for name, each in settings.einstein_radii(meaning).items()
        }
        return ConvergenceMap(map=parent, framing=framing, **radii)


class IdealisedPopulation(Population):
    """Scenes of one stamp behind one convergence map."""

    def __init__(self, recipe: LensRecipe, samplers: Mapping[str, ParentSampler]) -> None:
        super().__init__(recipe, samplers)
        self._observation = recipe.observation
        self._cosmology = recipe.cosmology

    def draw(self, streams: Streams) -> Scene:
        """A whole scene."""
        observation, rng = self._observation, streams["source"]
        galaxy_set, settings, galaxy = self._galaxy(streams.index, streams.attempt, rng)
        framing = galaxies.draw_framing(settings, rng) if getattr(settings, "augment", True) else None
        kappa_set, kappa_settings = self._choose("kappa", rng := streams["mass"])
        mass = self._map(kappa_set, kappa_settings, streams, rng, "censai_einstein_radius")
        rng = streams["conditions"]
        psf_fwhm, noise_rms = (
            as_float32(each.draw(rng)) for each in (observation.psf_fwhm, observation.noise_rms)
        )
        return Scene(
            z_lens=observation.z_lens,
            z_source=observation.z_source,
            masses=(mass if mass.framing else replace(mass, as_stored=True),),
            sources=(FramedStamp(galaxy=galaxy, framing=framing),),
            conditions=IdealisedConditions(psf_fwhm=psf_fwhm, noise_rms=noise_rms),
            cosmology=self._cosmology,
            index=streams.index,
            attempt=streams.attempt,
            notes={"galaxy_set": galaxy_set, "kappa_set": kappa_set},
        )


class SurveyPopulation(Population):
    """A survey's scenes. They are drawn in steps, since the source is placed by the lens's caustics."""

    def __init__(
        self, recipe: SurveyRecipe, split: str, samplers: Mapping[str, ParentSampler], maps_as_stored: bool
    ) -> None:
        super().__init__(recipe, samplers)
        self._recipe = recipe
        self._survey = survey = recipe.survey
        self._split = split
        self._maps_as_stored = maps_as_stored
        self._count = recipe.counts.get(split, recipe.count)
        self._photometry = Photometry(survey.bands, survey.reference_band)
        self._foreground = Foreground(survey, self._photometry)

    def is_negative(self, index: int) -> bool:
        """The share of negatives is exact in each block of examples, and the order within one is random."""
        if not self._survey.negatives:
            return False
        block, position = divmod(index, LABEL_BLOCK)
        start, share = block * LABEL_BLOCK, self._survey.negatives.share
        size = max(min(self._count - start, LABEL_BLOCK), position + 1)
        rank = _label_order(self._recipe.seed, self._split, block, size)[position]
        return bool(rank < round((start + size) * share) - round(start * share))

    def draw_lens(self, streams: Streams) -> Scene | None:
        """The redshifts, the main mass and the shear; None if the source would lie in front of the lens."""
        survey, rng = self._survey, streams["redshifts"]
        z_lens, z_source = survey.z_lens.draw(rng), survey.z_source.draw(rng)
        if z_source <= z_lens:
            return None
        planes, rng = Planes.at(z_lens, z_source, self._recipe.cosmology), streams["mass"]
        centre = survey.lens_offset.draw(rng) * draw_direction(rng)
        shear = survey.shear.draw(rng) * draw_direction(rng)
        position, settings = self._choose("kappa", rng)
        notes: Truth = {"kappa_set": position}
        if isinstance(settings, MassSettings):
            mass: Mass = settings.draw(centre, planes, rng, notes)
        else:
            drawn = self._map(position, settings, streams, rng, "effective_einstein_radius")
            mass = replace(drawn, x=centre.real, y=centre.imag, as_stored=self._maps_as_stored)
        peak = mass.shape(planes).centre
        return Scene(
            z_lens=z_lens,
            z_source=z_source,
            masses=(mass, Shear(gamma_1=shear.real, gamma_2=shear.imag, x=peak.real, y=peak.imag)),
            cosmology=self._recipe.cosmology,
            reference_band=self._photometry.reference_band,
            index=streams.index,
            attempt=streams.attempt,
            notes=notes,
        )

    def add_source(self, scene: Scene, caustics: complex, einstein_radius: float, streams: Streams) -> Scene:
        """Puts a galaxy behind the lens, at a drawn offset from the centre of its `caustics`."""
        light, rng = self._survey.source, streams["source"]
        offset = light.offset.draw(rng)
        position, notes = caustics + offset * einstein_radius * draw_direction(rng), {"source_offset": offset}
        magnitudes, radius = draw_light("source", light, scene.planes.source, self._photometry, rng, notes)
        notes["galaxy_set"], settings, stamp = self._stamp(streams.index, streams.attempt, rng)
        if most := min(settings.crop, settings.max_shift):
            notes["galaxy_shift_x"], notes["galaxy_shift_y"] = shift = draw_shift(most, rng)
            position -= complex(*shift) * radius / (stamp.cleaned.half_light_radius or 1)
        source = replace(stamp, x=position.real, y=position.imag, radius=radius, magnitudes=magnitudes)
        return replace(scene, sources=(source,), notes={**scene.notes, **notes})

    def add_subhalos(self, scene: Scene, streams: Streams) -> Scene:
        """Scatters subhalos around the main mass, if the recipe has them."""
        if not (settings := self._survey.subhalos):
            return scene
        rng, centre = streams["subhalos"], scene.masses[0].shape(scene.planes).centre
        density = settings.density.draw(rng)
        subhalos = draw_subhalos(settings, density, centre, scene.planes.lens, rng)
        notes: Truth = {"subhalo_density": density} | {name: [] for name in SUBHALO_COLUMNS}
        return replace(scene, masses=(*scene.masses, *subhalos), notes={**scene.notes, **notes})

    def add_foreground(
        self,
        scene: Scene,
        conditions: SurveyConditions,
        einstein_radius: float,
        magnification: float,
        streams: Streams,
    ) -> Scene:
        """Adds the conditions, the lens galaxy, contaminants that could pass for arcs, and field galaxies."""

        def neighbour(rng: Generator) -> tuple[int, Stamp]:
            position, _, stamp = self._stamp(streams.index, 1, rng)
            return position, stamp

        is_negative, notes = self.is_negative(streams.index), dict(scene.notes)
        lights = self._foreground.draw(
            scene, einstein_radius, magnification, is_negative, neighbour, streams, notes
        )
        return replace(scene, lights=tuple(lights), conditions=conditions, notes=notes)

    def _stamp(self, index: int, attempt: int, rng: Generator) -> tuple[int, GalaxySet, Stamp]:
        """A galaxy in a random pose, which has no place, size or brightness yet."""
        position, settings, galaxy = self._galaxy(index, attempt, rng)
        angle, mirrored = (
            (360 * rng.random(), rng.random() < 0.5) if getattr(settings, "augment", True) else (0.0, False)
        )
        stamp = Stamp(
            galaxy=galaxy, crop=settings.crop, angle=angle, mirrored=mirrored, radius=1, magnitudes={}
        )
        return position, settings, stamp


@lru_cache(maxsize=8)
def _label_order(seed: int, split: str, block: int, size: int) -> NDArray[np.int64]:
    return seeds.generator(seed, "labels", split, block).permutation(size)
