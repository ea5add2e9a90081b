"""The camera: from light on the grid to electrons in pixels, through the PSF, the sky and the noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lensmill import seeds
from lensmill.arrays import Image
from lensmill.datasets.splits import apportion
from lensmill.errors import InputError, SettingsError
from lensmill.inputs.images.hosts import image_of
from lensmill.inputs.images.libraries import Backgrounds
from lensmill.physics.artefacts import MASKED_VARIANCE, Artefact
from lensmill.physics.noise import add_noise, electrons, shot_noise
from lensmill.physics.photometry import PerBand
from lensmill.physics.psf import PsfKernel, observed
from lensmill.physics.psf_images import SampledPsf, response_side
from lensmill.physics.real_image import RealImage, turned
from lensmill.physics.resampling import filtered, noise_taps, variance_share
from lensmill.recipe.survey import Survey
from lensmill.simulation.optics import Optics, view_of
from lensmill.simulation.scene import Cutout, PosedHost, SurveyConditions

_UNSEEN_EDGE = 0.1
"""In standard deviations of a pixel."""
_FULLEST_SKY = 0.8
"""The share of a well that the sky may fill."""


class Exposure(NamedTuple):
    """One scene's conditions as pixels. Arrays have bands first; light is in electrons a second."""

    psfs: Sequence[PsfKernel]
    seconds: Image
    variance: Image
    """Of an empty pixel, before any resampling."""
    sky: Image
    """The sky and dark current, whose mean is subtracted."""
    cutout: RealImage | None
    conditions: SurveyConditions


class Camera:
    """Observes the scenes of one split. The background's cut-outs are assigned to the splits `shares`."""

    def __init__(self, survey: Survey, seed: int, shares: Mapping[str, float], split: str) -> None:
        self._survey, view = survey, view_of(survey)
        self.grid = view.grid
        self._optics = Optics(view)
        bands, scale = survey.bands, survey.pixel_scale
        detector_pixels = _column([(scale / (band.detector_pixel_scale or scale)) ** 2 for band in bands])
        self._seconds = _column([band.exposure * band.exposures for band in bands])
        self._dark = _column([band.dark_current for band in bands]) * detector_pixels
        self._read_variance = (
            _column([band.exposures * band.read_noise**2 for band in bands]) * detector_pixels
        )
        self._full_rates = detector_pixels * _column([(b.full_well or math.inf) / b.exposure for b in bands])
        is_correlated = (
            survey.detector and survey.detector.correlated_noise and not (survey.background or survey.hosts)
        )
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
            self._cutouts = Backgrounds(background, view)
            if len(self._cutouts) < len(shares):
                raise InputError(f"{background.path}: fewer cut-outs than splits; set `split_by: example`")
            self._own_cutouts = _cutouts_of(len(self._cutouts), seed, tuple(shares.items()), split)

    def draw_conditions(self, rng: np.random.Generator, host: PosedHost | None = None) -> SurveyConditions:
        """Each band's PSF, unless the host has one; and the host, one of the split's cut-outs, or a sky."""
        if host and host.host.star is not None:
            return SurveyConditions(host=host)
        conditions = self._optics.draw(rng)
        if host:
            return replace(conditions, host=host)
        if not self._survey.background:
            return replace(conditions, sky={band.name: band.sky.draw(rng) for band in self._survey.bands})
        number = int(self._own_cutouts[seeds.below(len(self._own_cutouts), rng)])
        mirrored, quarter_turns = divmod(seeds.below(8, rng), 4)
        return replace(conditions, background=Cutout(number, quarter_turns, bool(mirrored)))

    def exposure(self, conditions: SurveyConditions) -> Exposure | None:
        """None if most of a cut-out's pixels are missing."""
        survey, factors = self._survey, self._by_band(conditions.exposure_factor, 1)
        if not (factors > 0).all():
            raise SettingsError("exposure_factor must be above 0")
        seconds, cutout = self._seconds * factors, self._cutout(conditions)
        try:
            psfs = self._psfs(conditions)
            if not cutout:
                glow = [10 ** (0.4 * (band.zero_point - conditions.sky[band.name])) for band in survey.bands]
                sky: Any = _column(glow) * survey.pixel_scale**2 + self._dark
                self._refuse_saturating(sky)
                empty: Any = sky / seconds + self._read_variance * factors / seconds**2
                return Exposure(psfs, seconds, empty, sky, None, conditions)
        except KeyError as band:
            raise SettingsError(
                f"the scene's conditions lack the PSF or the sky of the band {band}"
            ) from None
        if not cutout.is_usable:
            return None
        return Exposure(psfs, seconds, cutout.typical_variance, np.zeros_like(seconds), cutout, conditions)

    def significance(self, arcs: Image, variance: Image, exposure: Exposure) -> Image:
        """arcs² / variance in each pixel. Even under a noiseless sky, the arcs have their own noise."""
        least = np.maximum(np.abs(arcs) / exposure.seconds, np.finfo(np.float32).tiny)
        return np.asarray(arcs**2 / np.maximum(variance, least))

    def signal_to_noise(self, arcs: Image, variance: Image, exposure: Exposure) -> float:
        """That of a filter that weights each pixel by arcs / variance, with the noise's correlation."""
        for mask in (each for each in exposure.conditions.artefacts if each.kind == "mask"):
            arcs = arcs.copy()
            arcs[self._planes_of(mask)] *= 1 - mask.footprint(self.grid)
        squared = self.significance(arcs, variance, exposure).sum(axis=(1, 2))
        if exposure.cutout:
            squared = squared / exposure.cutout.correlation
        if self._border:
            scaled = np.asarray(arcs / np.sqrt(np.maximum(variance, np.finfo(np.float32).tiny)), np.float32)
            spread = (filtered(scaled, self._taps, self._border) ** 2).sum(axis=(1, 2))
            squared = squared * np.divide(squared, spread, out=np.ones_like(squared), where=spread > 0)
        return math.sqrt(squared.sum())

    def blurred(self, subpixels: Image, exposure: Exposure, rates: PerBand | None = None) -> Image:
        """The pixels of a plane for each band; or, with `rates`, of one plane times each band's rate."""
        image = observed(subpixels, exposure.psfs, self.grid)
        if calibration := exposure.conditions.calibration:
            image *= 10 ** (-0.4 * self._by_band(calibration, 0))
        return image if rates is None else image * _column(rates.tolist())

    def add_wings(self, image: Image, star: complex, rates: PerBand, exposure: Exposure) -> None:
        """Continues the PSF of a star at x + iy beyond its image, where the edge would show."""
        pixels = self.grid.pixels
        place = star / self._survey.pixel_scale + (pixels - 1) / 2 * (1 + 1j)
        for plane, psf, rate, variance in zip(
            image, exposure.psfs, rates, exposure.variance.flat, strict=True
        ):
            if rate * psf.edge[0] > _UNSEEN_EDGE * math.sqrt(variance):
                plane += rate * psf.wings(place, pixels)

    def variance(self, light: Image | None, exposure: Exposure) -> Image:
        """Of each pixel, before any resampling, with the photons of `light` and of a cut-out's objects."""
        if exposure.cutout:
            return exposure.cutout.expected_variance(0 if light is None else light, exposure.seconds)
        if light is None:
            return exposure.variance
        return np.asarray(exposure.variance + np.maximum(light, 0) / exposure.seconds, np.float32)

    def pixel_variance(self, light: Image, exposure: Exposure, is_observed: bool = False) -> Image:
        """Of each pixel of the finished image, from the noiseless light or from the observed image."""
        if exposure.cutout and is_observed:
            variance = exposure.cutout.observed_variance(light, exposure.seconds)
        else:
            variance = self.variance(light, exposure)
        if self._border:
            variance *= self._variance_shares
        for mask in (each for each in exposure.conditions.artefacts if each.kind == "mask"):
            variance[self._planes_of(mask)] *= 1 + MASKED_VARIANCE * mask.footprint(self.grid)
        return variance

    def exposed(self, light: Image, exposure: Exposure, rng: np.random.Generator) -> Image:
        """The sky-subtracted image. A cut-out brings the sky's and the detector's noise with it."""
        border, sky, seconds = self._border, exposure.sky.ravel(), exposure.seconds.ravel()
        noise = shot_noise(electrons(np.ascontiguousarray(light), sky, seconds, border), rng)
        if cutout := exposure.cutout:
            painted = cutout.image + (light + noise / exposure.seconds) * (cutout.variance > 0)
            return self._marred(painted, exposure)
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
                planes, footprint = self._planes_of(artefact), artefact.footprint(self.grid)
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

    def _psfs(self, conditions: SurveyConditions) -> list[PsfKernel]:
        posed = conditions.host
        if not posed or posed.host.response is None or posed.host.star is None:
            return [self._optics.kernel(band, conditions) for band in self._survey.bands]
        if conditions.psf_fwhm or posed.host.response.shape[1] != response_side(self.grid):
            raise SettingsError(
                "the host has its own PSF, so psf_fwhm, psf_pixels and supersampling cannot change"
            )
        images = (turned(each, *posed[1:]) for each in (posed.host.response, posed.host.star))
        return [PsfKernel.of(SampledPsf(*each), self.grid) for each in zip(*images, strict=True)]

    def _cutout(self, conditions: SurveyConditions) -> RealImage | None:
        if posed := conditions.host:
            if posed.host.image.shape != (len(self._survey.bands), self.grid.pixels, self.grid.pixels):
                raise SettingsError(
                    "the scene's host was prepared for other bands or pixels than the recipe's"
                )
            return image_of(posed.host).turned(*posed[1:])
        if not (cutout := conditions.background):
            return None
        if not (self._survey.background and 0 <= cutout.number < len(self._cutouts)):
            raise SettingsError(f"the recipe has no background cut-out number {cutout.number}")
        return self._cutouts[cutout.number].turned(*cutout[1:])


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
