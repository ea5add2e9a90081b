"""From light on the grid to electrons in pixels: the PSF, the sky and the noise."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lensmill import seeds
from lensmill.arrays import Image, Orientation
from lensmill.datasets.splits import apportion
from lensmill.errors import InputError
from lensmill.optics.noise import add_noise
from lensmill.simulation.draws import Draws
from lensmill.survey.cutouts import Cutouts
from lensmill.survey.grid import Grid
from lensmill.survey.photometry import PerBand
from lensmill.survey.psfs import BandPsf, Response
from lensmill.survey.settings import Survey

_SIGMAS_PER_DEVIATION = 1.4826
"""For a normal law's median absolute deviation."""
_DEEPEST = 100
"""Standard deviations below the sky. A pixel deeper than this holds a mark, such as -99, and no light."""


class Conditions(NamedTuple):
    """One example's PSFs and empty sky. Arrays have bands first; light is in electrons a second."""

    responses: Sequence[Response]
    variance: Image
    """Of an empty pixel."""
    sky: Image
    """The sky and dark current, whose mean is subtracted."""
    cutout: Image | None


class Camera:
    """Observes the scenes of one split. The background's cut-outs are dealt to the splits `shares`."""

    def __init__(
        self, survey: Survey, grid: Grid, seed: int, shares: Mapping[str, float], split: str
    ) -> None:
        self._survey = survey
        self._grid = grid
        self._psfs = [BandPsf(band, grid) for band in survey.bands]
        bands, scale = survey.bands, survey.pixel_scale
        detector_pixels = _column([(scale / (band.detector_pixel_scale or scale)) ** 2 for band in bands])
        self._seconds = _column([band.exposure * band.exposures for band in bands])
        self._dark = _column([band.dark_current for band in bands]) * detector_pixels
        self._read_variance = (
            _column([band.exposures * band.read_noise**2 for band in bands]) * detector_pixels
        )
        if background := survey.background:
            self._cutouts = Cutouts(background.path, background.key, len(bands), survey.pixels)
            if len(self._cutouts) < len(shares):
                raise InputError(f"{background.path}: fewer cut-outs than splits; set `split_by: example`")
            self._own_cutouts = _dealt(len(self._cutouts), seed, tuple(shares.items()), split)
            own = background.zero_point
            self._gains = _column(
                [1 if own is None else 10 ** (0.4 * (band.zero_point - own)) for band in bands]
            )

    def draw_conditions(self, draws: Draws) -> Conditions | None:
        """None if the cut-out that was drawn has a missing pixel: one not finite, or far below the sky."""
        responses, survey = [psf.draw(draws) for psf in self._psfs], self._survey
        if not survey.background:
            glow = [10 ** (0.4 * (b.zero_point - draws.of(f"sky_{b.name}", b.sky))) for b in survey.bands]
            sky: Any = _column(glow) * survey.pixel_scale**2 + self._dark
            return Conditions(
                responses, sky / self._seconds + self._read_variance / self._seconds**2, sky, None
            )
        cutout = self._draw_cutout(draws)
        if not np.isfinite(cutout).all():
            return None
        spread = _column([_noise_of(plane) for plane in cutout])
        variance = np.maximum(spread**2, 1 / self._seconds**2)
        if (cutout < np.median(cutout, axis=(1, 2), keepdims=True) - _DEEPEST * np.sqrt(variance)).any():
            return None
        return Conditions(responses, variance, np.zeros_like(spread), cutout)

    def significance(self, arcs: Image, variance: Image) -> Image:
        """arcs² / variance in each pixel. Even under a noiseless sky, the arcs have their own noise."""
        least = np.maximum(np.abs(arcs) / self._seconds, np.finfo(np.float32).tiny)
        return np.asarray(arcs**2 / np.maximum(variance, least))

    def blurred(self, cells: Image, conditions: Conditions, rates: PerBand | None = None) -> Image:
        """The pixels of a plane for each band; or, with `rates`, of one plane times each band's rate."""
        spectra = fft.rfft2(cells)
        image = np.array(
            [
                each.observe(spectra[n] if rates is None else spectra, self._grid)
                for n, each in enumerate(conditions.responses)
            ]
        )
        return image if rates is None else image * _column(rates.tolist())

    def variance(self, light: Image, conditions: Conditions) -> Image:
        """Of each pixel that holds some light. A cut-out's own objects count too, where they stand out."""
        if conditions.cutout is not None:
            light = light + np.where(conditions.cutout**2 > 9 * conditions.variance, conditions.cutout, 0)
        return np.asarray(conditions.variance + np.maximum(light, 0) / self._seconds, np.float32)

    def exposed(self, light: Image, conditions: Conditions, rng: np.random.Generator) -> Image:
        """The sky-subtracted image. A cut-out brings the sky's and the detector's noise with it."""
        expected = (np.maximum(light, 0) + conditions.sky.astype(float)) * self._seconds
        image = (rng.poisson(expected) - expected).astype(np.float32)
        if conditions.cutout is not None:
            return light + image / self._seconds + conditions.cutout
        for plane, variance in zip(image, self._read_variance.ravel().tolist(), strict=True):
            add_noise(plane, variance**0.5, rng)
        return light + image / self._seconds

    def is_countable(self, light: Image, conditions: Conditions) -> bool:
        """Whether every pixel's electrons are finite, and few enough to draw."""
        return bool(
            ((np.abs(light).max(axis=(1, 2), keepdims=True) + conditions.sky) < 1e18 / self._seconds).all()
        )

    def _draw_cutout(self, draws: Draws) -> Image:
        number = int(self._own_cutouts[seeds.below(len(self._own_cutouts), draws.rng)])
        mirrored, turns = divmod(seeds.below(8, draws.rng), 4)
        draws.truth.update(background=number, background_turns=turns, background_mirrored=bool(mirrored))
        planes, pixels = self._cutouts.image(number)[0], self._grid.pixels
        top, left = ((side - pixels) // 2 for side in planes.shape[1:])
        turn = Orientation.of(turns, bool(mirrored)).apply
        return (
            np.array([turn(plane[top : top + pixels, left : left + pixels]) for plane in planes])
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
def _dealt(count: int, seed: int, shares: tuple[tuple[str, float], ...], split: str) -> NDArray[np.int64]:
    """A split's own cut-outs; all of them for one that is not among the shares."""
    sizes = apportion(count, dict(shares), at_least_one=True)
    order = seeds.generator(seed, "background").permutation(count)
    return dict(zip(sizes, np.split(order, np.cumsum(list(sizes.values()))), strict=False)).get(split, order)
