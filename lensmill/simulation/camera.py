"""The camera: from light on the grid to electrons in pixels, through the PSF, the sky and the noise."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lensmill import seeds
from lensmill.arrays import Image, Orientation
from lensmill.datasets.splits import apportion
from lensmill.errors import InputError, SettingsError
from lensmill.inputs.cutouts import Cutouts
from lensmill.physics.artefacts import MASKED_VARIANCE, Artefact
from lensmill.physics.bands import Band, ImagePsf, OpticalPsf
from lensmill.physics.grid import Grid
from lensmill.physics.noise import add_noise, shot_noise
from lensmill.physics.photometry import PerBand
from lensmill.physics.psf import BandPsf, PsfKernel, observed, rounded_fwhm
from lensmill.physics.resampling import filtered, noise_taps, variance_share
from lensmill.recipe.survey import Survey
from lensmill.simulation.scene import Cutout, SurveyConditions

_SIGMAS_PER_DEVIATION = 1.4826
"""For a normal distribution's median absolute deviation."""
_UNSEEN_EDGE = 0.1
"""In standard deviations of a pixel."""
_FULLEST_SKY = 0.8
"""The share of a well that the sky may fill."""
_DEEPEST = 100
"""Standard deviations below the sky. A pixel deeper than this holds a mark, such as -99, and no light."""


class Exposure(NamedTuple):
    """One scene's conditions as pixels. Arrays have bands first; light is in electrons a second."""

    psfs: Sequence[PsfKernel]
    seconds: Image
    variance: Image
    """Of an empty pixel, before any resampling."""
    sky: Image
    """The sky and dark current, whose mean is subtracted."""
    cutout: Image | None
    conditions: SurveyConditions


class Camera:
    """Observes the scenes of one split. The background's cut-outs are assigned to the splits `shares`."""

    def __init__(
        self, survey: Survey, grid: Grid, seed: int, shares: Mapping[str, float], split: str
    ) -> None:
        self._survey = survey
        self._grid = grid
        self._psfs = {band.name: BandPsf(band, grid) for band in survey.bands}
        self._psf_images = {
            band.name: Cutouts(band.psf.path, band.psf.key, bands=1)
            for band in survey.bands
            if isinstance(band.psf, ImagePsf)
        }
        bands, scale = survey.bands, survey.pixel_scale
        detector_pixels = _column([(scale / (band.detector_pixel_scale or scale)) ** 2 for band in bands])
        self._seconds = _column([band.exposure * band.exposures for band in bands])
        self._dark = _column([band.dark_current for band in bands]) * detector_pixels
        self._read_variance = (
            _column([band.exposures * band.read_noise**2 for band in bands]) * detector_pixels
        )
        self._full_rates = detector_pixels * _column([(b.full_well or math.inf) / b.exposure for b in bands])
        is_correlated = survey.detector and survey.detector.correlated_noise and not survey.background
        taps = [
            noise_taps(
                band.resampling if is_correlated else "none", (band.detector_pixel_scale or scale) / scale
            )
            for band in bands
        ]
        self._border = max(map(len, taps)) // 2
        self._taps = np.array([np.pad(each, self._border - len(each) // 2) for each in taps])
        self._variance_shares = _column(list(map(variance_share, taps)))
        if background := survey.background:
            self._cutouts = Cutouts(background.path, background.key, len(bands), survey.pixels)
            if len(self._cutouts) < len(shares):
                raise InputError(f"{background.path}: fewer cut-outs than splits; set `split_by: example`")
            self._own_cutouts = _cutouts_of(len(self._cutouts), seed, tuple(shares.items()), split)
            own = background.zero_point
            self._gains = _column(
                [1 if own is None else 10 ** (0.4 * (band.zero_point - own)) for band in bands]
            )

    def draw_conditions(self, rng: np.random.Generator) -> SurveyConditions:
        """Each band's PSF, and either its sky or one of the split's own cut-outs."""
        survey, psf_fwhm, psf_image = self._survey, {}, {}
        for band in survey.bands:
            if isinstance(band.psf, ImagePsf):
                psf_image[band.name] = seeds.below(len(self._psf_images[band.name]), rng)
            elif not isinstance(band.psf, OpticalPsf):
                low, high = band.psf.fwhm.bounds
                psf_fwhm[band.name] = min(max(rounded_fwhm(band.psf.fwhm.draw(rng)), low), high)
        if not survey.background:
            sky = {band.name: band.sky.draw(rng) for band in survey.bands}
            return SurveyConditions(psf_fwhm=psf_fwhm, psf_image=psf_image, sky=sky)
        number = int(self._own_cutouts[seeds.below(len(self._own_cutouts), rng)])
        mirrored, quarter_turns = divmod(seeds.below(8, rng), 4)
        cutout = Cutout(number, quarter_turns, bool(mirrored))
        return SurveyConditions(psf_fwhm=psf_fwhm, psf_image=psf_image, background=cutout)

    def exposure(self, conditions: SurveyConditions) -> Exposure | None:
        """None if the cut-out has a missing pixel: one that is not finite, or far below the sky."""
        survey, factors = self._survey, self._by_band(conditions.exposure_factor, 1)
        if not (factors > 0).all():
            raise SettingsError("exposure_factor must be above 0")
        seconds = self._seconds * factors
        try:
            psfs = [self._psf(band, conditions) for band in survey.bands]
            if not conditions.background:
                glow = [10 ** (0.4 * (band.zero_point - conditions.sky[band.name])) for band in survey.bands]
                sky: Any = _column(glow) * survey.pixel_scale**2 + self._dark
                self._refuse_saturating(sky)
                empty: Any = sky / seconds + self._read_variance * factors / seconds**2
                return Exposure(psfs, seconds, empty, sky, None, conditions)
        except KeyError as band:
            raise SettingsError(
                f"the scene's conditions lack the PSF or the sky of the band {band}"
            ) from None
        cutout = self._cutout(conditions.background)
        if not np.isfinite(cutout).all():
            return None
        spread = _column([_noise_of(plane) for plane in cutout])
        variance = np.maximum(spread**2, 1 / seconds**2)
        if (cutout < np.median(cutout, axis=(1, 2), keepdims=True) - _DEEPEST * np.sqrt(variance)).any():
            return None
        return Exposure(psfs, seconds, variance, np.zeros_like(spread), cutout, conditions)

    def significance(self, arcs: Image, variance: Image, exposure: Exposure) -> Image:
        """arcs² / variance in each pixel. Even under a noiseless sky, the arcs have their own noise."""
        least = np.maximum(np.abs(arcs) / exposure.seconds, np.finfo(np.float32).tiny)
        return np.asarray(arcs**2 / np.maximum(variance, least))

    def signal_to_noise(self, arcs: Image, variance: Image, exposure: Exposure) -> float:
        """That of a filter that weights each pixel by arcs / variance, with the noise's correlation."""
        for mask in (each for each in exposure.conditions.artefacts if each.kind == "mask"):
            arcs = arcs.copy()
            arcs[self._planes_of(mask)] *= 1 - mask.footprint(self._grid)
        squared = self.significance(arcs, variance, exposure).sum(axis=(1, 2))
        if self._border:
            scaled = np.asarray(arcs / np.sqrt(np.maximum(variance, np.finfo(np.float32).tiny)), np.float32)
            spread = (filtered(scaled, self._taps, self._border) ** 2).sum(axis=(1, 2))
            squared = squared * np.divide(squared, spread, out=np.ones_like(squared), where=spread > 0)
        return math.sqrt(squared.sum())

    def blurred(self, subpixels: Image, exposure: Exposure, rates: PerBand | None = None) -> Image:
        """The pixels of a plane for each band; or, with `rates`, of one plane times each band's rate."""
        image = observed(subpixels, exposure.psfs, self._grid)
        if calibration := exposure.conditions.calibration:
            image *= 10 ** (-0.4 * self._by_band(calibration, 0))
        return image if rates is None else image * _column(rates.tolist())

    def add_wings(self, image: Image, star: complex, rates: PerBand, exposure: Exposure) -> None:
        """Continues the PSF of a star at x + iy beyond its image, where the edge would show."""
        pixels = self._grid.pixels
        place = star / self._survey.pixel_scale + (pixels - 1) / 2 * (1 + 1j)
        for plane, psf, rate, variance in zip(
            image, exposure.psfs, rates, exposure.variance.flat, strict=True
        ):
            if rate * psf.edge > _UNSEEN_EDGE * math.sqrt(variance):
                plane += rate * psf.wings(place, pixels)

    def variance(self, light: Image, exposure: Exposure) -> Image:
        """Of each pixel, before any resampling. A cut-out's own objects count too, where they stand out."""
        if exposure.cutout is not None:
            light = light + np.where(exposure.cutout**2 > 9 * exposure.variance, exposure.cutout, 0)
        return np.asarray(exposure.variance + np.maximum(light, 0) / exposure.seconds, np.float32)

    def pixel_variance(self, light: Image, exposure: Exposure) -> Image:
        """Of each pixel of the finished image."""
        variance = self.variance(light, exposure)
        if self._border:
            variance *= self._variance_shares
        for mask in (each for each in exposure.conditions.artefacts if each.kind == "mask"):
            variance[self._planes_of(mask)] *= 1 + MASKED_VARIANCE * mask.footprint(self._grid)
        return variance

    def exposed(self, light: Image, exposure: Exposure, rng: np.random.Generator) -> Image:
        """The sky-subtracted image. A cut-out brings the sky's and the detector's noise with it."""
        wide = np.maximum(light, 0)
        if border := self._border:
            edges = np.clip(np.arange(-border, self._grid.pixels + border), 0, self._grid.pixels - 1)
            wide = wide[:, edges][:, :, edges]
        noise = shot_noise(np.ascontiguousarray((wide + exposure.sky.astype(float)) * exposure.seconds), rng)
        if exposure.cutout is not None:
            return self._marred(light + noise / exposure.seconds + exposure.cutout, exposure)
        add_noise(read := np.zeros_like(noise), 1, rng)
        noise += read * np.sqrt(self._read_variance * exposure.seconds / self._seconds)
        if border:
            noise = filtered(noise, self._taps, -border)
        return self._marred(light + noise / exposure.seconds, exposure)

    def is_countable(self, light: Image, exposure: Exposure) -> bool:
        """Whether every pixel's electrons are finite, and few enough to draw."""
        brightest = np.abs(light).max(axis=(1, 2), keepdims=True) + exposure.sky
        return bool((brightest < 1e18 / exposure.seconds).all())

    def _refuse_saturating(self, sky: Image) -> None:
        detector, shares = self._survey.detector, (sky / self._full_rates).ravel()
        if detector and detector.saturation and shares.max() > _FULLEST_SKY:
            raise SettingsError(
                f"survey.bands: {self._survey.band_names[shares.argmax()]}: the sky alone fills "
                f"{shares.max():.0%} of full_well; take more exposures that are shorter, or set "
                "detector.saturation to false"
            )

    def _marred(self, image: Image, exposure: Exposure) -> Image:
        """Adds the sky's error and the artefacts, and saturates."""
        conditions, detector = exposure.conditions, self._survey.detector
        if conditions.sky_error or conditions.artefacts:
            sigma = np.sqrt(exposure.variance * self._variance_shares)
            image += sigma * self._by_band(conditions.sky_error, 0)
            for artefact in conditions.artefacts:
                planes, footprint = self._planes_of(artefact), artefact.footprint(self._grid)
                if artefact.kind == "mask":
                    image[planes] *= 1 - footprint
                else:
                    image[planes] += artefact.strength * sigma[planes] * footprint
        if detector and detector.saturation:
            np.minimum(image, np.maximum(self._full_rates - exposure.sky, 0), out=image)
        return image

    def _planes_of(self, artefact: Artefact) -> slice:
        names = self._survey.band_names
        if artefact.band and artefact.band not in names:
            raise SettingsError(f"an artefact's band: there is no {artefact.band!r}, only {', '.join(names)}")
        return slice(first := names.index(artefact.band), first + 1) if artefact.band else slice(None)

    def _by_band(self, values: Mapping[str, float], default: float) -> Image:
        return _column([values.get(band.name, default) for band in self._survey.bands])

    def _psf(self, band: Band, conditions: SurveyConditions) -> PsfKernel:
        kernels = self._psfs[band.name]
        if band.name in conditions.psf_fwhm and isinstance(band.psf, OpticalPsf | ImagePsf):
            raise SettingsError(
                f"psf_fwhm: the band {band.name} has a PSF of the kind {band.psf.kind}, with no FWHM"
            )
        if isinstance(band.psf, OpticalPsf):
            return kernels.optical(band.psf)
        if isinstance(band.psf, ImagePsf):
            (image,), where = self._psf_images[band.name].image(conditions.psf_image[band.name])
            return kernels.from_image(band.psf, image, where)
        return kernels.analytic(band.psf, conditions.psf_fwhm[band.name])

    def _cutout(self, cutout: Cutout) -> Image:
        if not (self._survey.background and 0 <= cutout.number < len(self._cutouts)):
            raise SettingsError(f"the recipe has no background cut-out number {cutout.number}")
        planes, pixels = self._cutouts.image(cutout.number)[0], self._grid.pixels
        top, left = ((side - pixels) // 2 for side in planes.shape[1:])
        rotation = Orientation.of(cutout.quarter_turns, cutout.mirrored).apply
        return (
            np.array([rotation(plane[top : top + pixels, left : left + pixels]) for plane in planes])
            * self._gains
        )


def _noise_of(plane: Image) -> float:
    """The standard deviation of a cut-out's sky. Runs of zeros are padding or masks, and do not count."""
    if (is_zero := plane == 0).any():
        from scipy import ndimage

        is_padding = ndimage.binary_opening(is_zero, np.ones((3, 3), bool))
        plane = plane if is_padding.all() else plane[~is_padding]
    return _SIGMAS_PER_DEVIATION * float(np.median(np.abs(plane - np.median(plane))))


def _column(values: Sequence[float]) -> Image:
    return np.array(values, np.float32)[:, None, None]


@lru_cache(maxsize=8)
def _cutouts_of(
    count: int, seed: int, shares: tuple[tuple[str, float], ...], split: str
) -> NDArray[np.int64]:
    """A split's own cut-outs; all of them for one that is not among the shares."""
    sizes = apportion(count, dict(shares), at_least_one=True)
    order = seeds.generator(seed, "background").permutation(count)
    return dict(zip(sizes, np.split(order, np.cumsum(list(sizes.values()))), strict=False)).get(split, order)
