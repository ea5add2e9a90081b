"""Rendering: from parents to a lens that passes the cuts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lensmill.arrays import Image, Orientation, as_float32, sealed
from lensmill.galaxies import augment as galaxies
from lensmill.kappa import augment as maps
from lensmill.kappa.cosmology import redshift_factor
from lensmill.kappa.einstein import einstein_radius, factor_for, ranked
from lensmill.kappa.peak import main_peak
from lensmill.optics.circles import effective_radius
from lensmill.optics.convention import pixel_spacing
from lensmill.optics.deflection import deflect, reoriented
from lensmill.optics.noise import add_noise
from lensmill.optics.psf import blur, gaussian_taps
from lensmill.optics.resampling import resampled
from lensmill.optics.warp import warp
from lensmill.records.kinds import Galaxy, KappaMap, Lens
from lensmill.scaling import scaled
from lensmill.simulation.draws import Draws
from lensmill.simulation.pools import Drawn
from lensmill.simulation.recipe import GalaxySet, LensRecipe, MassSet, PowerLawSet
from lensmill.simulation.renderer import DERIVED, Renderer, Supply, augments
from lensmill.simulation.selection import NOT_FINITE, REASONS, fault_of_image, fault_of_parents, magnification
from lensmill.simulation.settings import Selection


class _Mass(NamedTuple):
    """An augmented map, and how it follows from its parent."""

    kappa: Image
    view: maps.View
    factor: float
    drawn: Drawn


class LensRenderer(Renderer[LensRecipe]):
    """Makes the lenses of one split."""

    reasons = REASONS

    def __init__(self, recipe: LensRecipe, split: str, supplies: Mapping[str, Supply]) -> None:
        super().__init__(recipe, split, supplies)
        self._measure = recipe.selection or Selection.parse({})

    def _candidate(self, number: int, attempt: int, draws: Draws) -> Lens | str:
        recipe, cuts, observation = self._recipe, self._recipe.selection, self._recipe.observation
        rng, truth = draws.rng, draws.truth
        galaxy_set, kappa_set = self._choose("galaxies", draws), self._choose("kappa", draws)
        galaxy = self._draw("galaxies", galaxy_set, number, attempt, draws).parent
        halo = self._draw("kappa", kappa_set, number, attempt, draws)
        assert isinstance(galaxy, Galaxy)
        with self._blamed("galaxies", draws):
            source = self._source(galaxy, recipe.galaxies[galaxy_set], draws)
        with self._blamed("kappa", draws):
            mass = self._mass(halo, recipe.kappa[kappa_set], draws)
        if cuts and (fault := fault_of_parents(source, mass.kappa, cuts)):
            return fault

        fov, convention = mass.view.fov, observation.convention
        fwhm, noise_rms = (as_float32(law.draw(rng)) for law in (observation.psf_fwhm, observation.noise_rms))
        taps = gaussian_taps(fwhm, observation.psf_cutout_size, observation.lens_pixels, fov, convention)
        alpha = self._deflection(mass)
        if not np.isfinite(alpha[:, 0, 0]).all():  # An overflow anywhere reaches every pixel of a transform.
            return NOT_FINITE
        image = blur(arcs := warp(source, observation.source_fov, alpha, fov, convention), taps)
        signal_to_noise = float(np.linalg.norm(image)) / noise_rms if noise_rms else None
        sees_noise = self._measure.image == "observed"
        if sees_noise:
            add_noise(image, noise_rms, rng)
        gain = magnification(image, fov, source, observation.source_fov, self._measure.signal_threshold)
        if cuts and (fault := fault_of_image(image, gain, cuts)):
            return fault
        if not sees_noise:
            add_noise(image, noise_rms, rng)

        pixel = pixel_spacing(convention, fov, len(image))
        source_flux = (
            float(source.sum())
            * (pixel_spacing(convention, observation.source_fov, len(source)) / pixel) ** 2
        )
        truth.update(
            psf_fwhm=fwhm,
            noise_rms=noise_rms,
            z_lens=observation.z_lens,
            z_source=observation.z_source,
            kappa_factor=float(mass.factor),
            kappa_fov=fov,
            einstein_radius=einstein_radius(mass.kappa, fov),
            effective_einstein_radius=_effective_radius(mass.kappa, alpha, pixel),
            magnification=float(arcs.sum()) / source_flux if source_flux else None,
            area_magnification=gain,
            signal_to_noise=signal_to_noise,
        )
        return Lens(
            lens=sealed(image),
            kappa=mass.kappa,
            source=source,
            psf=sealed(taps[:, None] * taps),
            z_lens=observation.z_lens,
            z_source=observation.z_source,
            image_fov=fov,
            kappa_fov=fov,
            source_fov=observation.source_fov,
            noise_rms=noise_rms,
            fwhm=fwhm,
            magnification=gain,
            einstein_radius=truth["einstein_radius"],
            example_id=number,
            galaxy_set=galaxy_set,
            galaxy_id=galaxy.galaxy_id,
            kappa_set=kappa_set,
            kappa_id=truth["kappa_id"],
        )

    def _source(self, galaxy: Galaxy, settings: GalaxySet, draws: Draws) -> Image:
        image = (
            galaxies.draw_view(galaxy.image, settings, draws.rng, draws.truth)
            if augments(settings)
            else galaxy.image
        )
        return galaxies.unit_range(image, self._recipe.observation.tukey_alpha)

    def _mass(self, drawn: Drawn, settings: MassSet, draws: Draws) -> _Mass:
        parent = drawn.parent
        assert isinstance(parent, KappaMap) and parent.kappa_fov and not isinstance(settings, PowerLawSet)
        if not augments(settings):
            return _Mass(parent.kappa, maps.View(parent.kappa, parent.kappa_fov, Orientation()), 1.0, drawn)
        view = maps.draw_view(parent, settings, draws.rng, truth=draws.truth)
        if settings.theta_e is None:
            factor = redshift_factor(parent, self._recipe.observation)
        elif view.orientation is None:
            factor = factor_for(ranked(view.kappa), view.fov, draws.of("theta_e", settings.theta_e))
        else:
            pixels = DERIVED.get((drawn.key, "ranked"), lambda: ranked(parent.kappa))
            factor = factor_for(pixels, view.fov, draws.of("theta_e", settings.theta_e))
        return _Mass(sealed(scaled(view.kappa, factor)), view, factor, drawn)

    def _deflection(self, mass: _Mass) -> Image:
        """Deflection is linear in kappa and follows its turns, so a whole map is transformed once."""
        pixels, convention = self._recipe.observation.lens_pixels, self._recipe.observation.convention

        def of(kappa: Image) -> Image:
            return deflect(resampled(kappa, pixels, convention), mass.view.fov, convention)

        if mass.view.orientation is None:
            return of(mass.kappa)
        parent = mass.drawn.parent
        assert isinstance(parent, KappaMap)
        alpha = DERIVED.get((mass.drawn.key, pixels, convention), lambda: of(parent.kappa))
        return reoriented(alpha, mass.view.orientation, mass.factor)


def _effective_radius(kappa: Image, alpha: Image, pixel: float) -> float | None:
    """In arcseconds, around the main halo."""
    row, column = main_peak(kappa)
    centre = complex(column + 0.5, row + 0.5) * alpha.shape[1] / len(kappa) - (0.5 + 0.5j)
    radius, _ = effective_radius(alpha, centre, pixel)
    return None if math.isnan(radius) else radius * pixel
