"""The idealised renderer: one stamp through one map, a Gaussian PSF and white noise, as in Censai."""

import math
from typing import NamedTuple

from numpy.random import Generator

from lensmill.arrays import Image, read_only
from lensmill.errors import SettingsError
from lensmill.inputs.galaxies.augment import unit_range
from lensmill.physics.convention import pixel_spacing
from lensmill.physics.cosmology import redshift_factor
from lensmill.physics.deflection import deflect, reoriented, resampled
from lensmill.physics.einstein_radius import (
    effective_radius,
    einstein_radius,
    factor_for_effective,
    main_peak,
)
from lensmill.physics.kernels.images import scaled
from lensmill.physics.kernels.pixels import sum_of_squares, sum_within
from lensmill.physics.lights import FramedStamp
from lensmill.physics.masses.convergence_map import MAP_CACHE, ConvergenceMap
from lensmill.physics.noise import add_noise
from lensmill.physics.psf import blur, gaussian_taps
from lensmill.physics.ray_tracing import warp
from lensmill.recipe.idealised import Selection
from lensmill.recipe.schema import LensRecipe
from lensmill.records.kinds import Lens
from lensmill.records.slots import Truth
from lensmill.simulation.scene import IdealisedConditions, Scene
from lensmill.simulation.selection import area_magnification


class LensPlanes(NamedTuple):
    """A scene's source and convergence as pixels. `factor` is what the map was multiplied by."""

    source: Image
    kappa: Image
    fov: float
    factor: float
    mass: ConvergenceMap
    conditions: IdealisedConditions


class LensImage(NamedTuple):
    """The lensed source through the PSF, with the noise that the cuts see; and its measurements."""

    image: Image
    alpha: Image
    taps: Image
    flux: float
    signal_to_noise: float | None
    area_magnification: float


class IdealisedRenderer:
    """Renders scenes in three steps, between which a candidate may be cut."""

    def __init__(self, recipe: LensRecipe) -> None:
        self._optics = recipe.observation
        self._measure = recipe.selection or Selection.parse({})

    def render(self, scene: Scene, noise: Generator) -> tuple[Lens, Truth]:
        """All the steps: a scene's record, and its whole truth."""
        planes = self.planes(scene)
        return self.record(scene, planes, self.image(planes, noise), noise)

    def planes(self, scene: Scene) -> LensPlanes:
        """The source and the map, each framed and scaled."""
        stamp, mass, conditions = _parts(scene)
        image = stamp.framing.apply(stamp.galaxy.image) if stamp.framing else stamp.galaxy.image
        factor = self._factor(scene, mass)
        kappa = (
            mass.view if mass.view is mass.map.kappa and factor == 1 else read_only(scaled(mass.view, factor))
        )
        return LensPlanes(
            unit_range(image, self._optics.tukey_alpha), kappa, mass.fov, factor, mass, conditions
        )

    def image(self, planes: LensPlanes, noise: Generator) -> LensImage:
        """Deflects, traces and blurs. The noise is added now if the cuts are to see it."""
        mass, conditions = planes.mass, planes.conditions
        optics, fov = self._optics, planes.fov
        taps = gaussian_taps(
            conditions.psf_fwhm, optics.psf_cutout_size, optics.lens_pixels, fov, optics.convention
        )
        alpha = self._deflection(mass, planes.kappa, planes.factor)
        image = blur(arcs := warp(planes.source, optics.source_fov, alpha, fov, optics.convention), taps)
        signal_to_noise = (
            math.sqrt(sum_of_squares(image.ravel())) / conditions.noise_rms if conditions.noise_rms else None
        )
        if self._measure.image == "observed":
            add_noise(image, conditions.noise_rms, noise)
        areas = area_magnification(
            image, fov, planes.source, optics.source_fov, self._measure.signal_threshold
        )
        return LensImage(image, alpha, taps, sum_within(arcs, 0, len(arcs)), signal_to_noise, areas)

    def record(
        self, scene: Scene, planes: LensPlanes, seen: LensImage, noise: Generator
    ) -> tuple[Lens, Truth]:
        """The finished example."""
        optics, conditions, fov = self._optics, planes.conditions, planes.fov
        if self._measure.image != "observed":
            add_noise(seen.image, conditions.noise_rms, noise)
        pixel = pixel_spacing(optics.convention, fov, optics.lens_pixels)
        source_pixel = pixel_spacing(optics.convention, optics.source_fov, len(planes.source))
        source_flux = sum_within(planes.source, 0, len(planes.source)) * (source_pixel / pixel) ** 2
        radius, _ = effective_radius(seen.alpha, self._peak(planes.kappa), pixel)
        truth = scene.truth()
        truth.update(
            kappa_factor=float(planes.factor),
            kappa_fov=fov,
            einstein_radius=einstein_radius(planes.kappa, fov),
            effective_einstein_radius=None if math.isnan(radius) else radius * pixel,
            magnification=seen.flux / source_flux if source_flux else None,
            area_magnification=seen.area_magnification,
            signal_to_noise=seen.signal_to_noise,
        )
        truth["flux_magnification"] = truth["magnification"]
        return Lens(
            lens=read_only(seen.image),
            kappa=planes.kappa,
            source=planes.source,
            psf=read_only(seen.taps[:, None] * seen.taps),
            image_fov=fov,
            kappa_fov=fov,
            source_fov=optics.source_fov,
            fwhm=conditions.psf_fwhm,
            magnification=seen.area_magnification,
            **{name: truth.get(name) for name in _FROM_THE_TRUTH},  # type: ignore[arg-type]
        ), truth

    def _factor(self, scene: Scene, mass: ConvergenceMap) -> float:
        if mass.effective_einstein_radius:
            pixel = pixel_spacing(self._optics.convention, mass.fov, self._optics.lens_pixels)
            kappa = read_only(scaled(mass.view, 1))
            alpha, radius = self._deflection(mass, kappa, 1), mass.effective_einstein_radius / pixel
            return factor_for_effective(alpha, self._peak(kappa), radius, pixel)
        if mass.censai_einstein_radius:
            return mass.censai_factor(mass.fov)
        return (
            1.0
            if mass.as_stored
            else redshift_factor(mass.map, scene.z_lens, scene.z_source, scene.cosmology)
        )

    def _deflection(self, mass: ConvergenceMap, kappa: Image, factor: float) -> Image:
        """Deflection is linear in kappa and follows its rotations, so a whole map is transformed once."""
        pixels, convention = self._optics.lens_pixels, self._optics.convention

        def of(values: Image) -> Image:
            return deflect(resampled(values, pixels, convention), mass.fov, convention)

        if mass.orientation is None:
            return of(kappa)
        alpha = MAP_CACHE.get((mass.map.token, pixels, convention), lambda: of(mass.map.kappa))
        return reoriented(alpha, mass.orientation, factor)

    def _peak(self, kappa: Image) -> complex:
        """Where the main halo is on the image's grid: column + i row."""
        row, column = main_peak(kappa)
        return complex(column + 0.5, row + 0.5) * self._optics.lens_pixels / len(kappa) - (0.5 + 0.5j)


_FROM_THE_TRUTH = (
    *("z_lens", "z_source", "noise_rms", "einstein_radius"),
    *("example_id", "galaxy_set", "galaxy_id", "kappa_set", "kappa_id"),
)


def _parts(scene: Scene) -> tuple[FramedStamp, ConvergenceMap, IdealisedConditions]:
    match scene.sources, scene.masses, scene.lights, scene.conditions:
        case [FramedStamp() as stamp], [
            ConvergenceMap(x=0, y=0) as mass
        ], [], IdealisedConditions() as conditions:
            return stamp, mass, conditions
    raise SettingsError(
        "a recipe with `observation` renders one framed stamp behind one centred map, and nothing else; "
        "any other scene needs a recipe with `survey`"
    )
