"""One real galaxy, convolved with its own PSF, as `galsim.RealGalaxy` would give it.

GalSim deconvolves the stamp by its PSF, and convolving with that PSF again leaves only a cut in k. Here
that cut is applied directly, and what all galaxies of a catalogue share is computed once.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import galsim
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.float64]

_MASKED_POWER = 10


class Noise:
    """A catalogue's noise at unit variance: correlated as `correlation` shows, or white. Not for threads."""

    def __init__(self, correlation: Pixels | None, scale: float) -> None:
        self._deviate = galsim.BaseDeviate(1)
        if correlation is None:
            self.noise = galsim.UncorrelatedNoise(1, rng=self._deviate, scale=scale)
        else:
            image = galsim.Image(correlation, scale=scale)
            exact = {"calculate_stepk": False, "calculate_maxk": False, "x_interpolant": "linear"}
            profile = galsim.InterpolatedImage(image, normalization="sb", **exact)
            self.noise = galsim.BaseCorrelatedNoise(self._deviate, profile, image.wcs).withVariance(1)
        self.profile = self.noise._profile
        self._scale = scale
        self.fourier_image: Callable[[int, float], Any] = cache(self._fourier_image)

    def draw(self, side: int, variance: float, seed: int) -> Any:
        """An image of this noise."""
        self._deviate.seed(seed)
        image = galsim.ImageD(side, side, scale=self._scale)
        image.addNoise(self.noise)
        return image * math.sqrt(variance)

    def _fourier_image(self, rows: int, step: float) -> Any:
        return _half_plane(self.profile, rows, step)


class RealGalaxy:
    """A stamp on a grid of `pixels` and `scale`, padded with its noise to that grid's size."""

    def __init__(
        self, image: Any, psf: Any, noise: Noise, variance: float, seed: int, grid: tuple[int, float]
    ) -> None:
        self._pixels, self._scale = grid
        self._noise, self._variance = noise, variance
        self._psf = galsim.InterpolatedImage(psf, flux=1.0)
        side = galsim.Image.good_fft_size(math.ceil(self._pixels * self._scale / image.scale))
        self._galaxy = galsim.InterpolatedImage(
            image,
            pad_image=noise.draw(side, variance, seed),
            calculate_stepk=self._psf.stepk,
            calculate_maxk=self._psf.maxk,
        )

    @cached_property
    def _seen(self) -> Any:
        return galsim.Convolve(self._galaxy, galsim.Deconvolve(self._psf), self._psf)

    def stamp(self) -> Pixels:
        """The image, without the pixels' own response."""

        def spectrum(rows: int, step: float) -> Any:
            galaxy, psf = (_half_plane(each, rows, step) for each in (self._galaxy, self._psf))
            # Where the PSF is fainter than GalSim's accuracy, its deconvolution divides by that accuracy.
            accuracy = self._psf.gsparams.kvalue_accuracy
            return np.where(np.abs(psf) > accuracy, galaxy, galaxy * psf / accuracy)

        return self._draw(self._seen, spectrum)

    def noise_level(self) -> float:
        """The root of the noise's power spectrum at zero frequency."""
        # Smoothing twice by the PSF and its inverse changes nothing but the size of GalSim's transform.
        correlation = self._draw(
            galsim.Convolve(self._noise.profile, *[self._psf] * 4), self._noise.fourier_image
        )
        return math.sqrt(abs(correlation.sum()) * self._variance) / self._scale

    def noise_root_power(self) -> Pixels:
        """The root of the noise's power spectrum on the stamp, as GalSim uses it to draw that noise."""
        noise = (self._noise.noise * self._variance).convolvedWith(galsim.Deconvolve(self._psf))
        correlation = noise.convolvedWith(self._psf).drawImage(
            galsim.ImageD(*[self._pixels] * 2, scale=self._scale)
        )
        return np.sqrt(np.abs(np.fft.rfft2(correlation.array)))

    def psf_modulus(self) -> Pixels:
        """The record's `psf`."""
        return np.abs(self._in_fft_order(self._psf, 2 * self._pixels))

    def log_power(self) -> Pixels:
        """The record's `ps`."""
        power = self.noise_root_power() ** 2
        real_entries = [0, self._pixels // 2] if self._pixels % 2 == 0 else [0]
        power[np.ix_(real_entries, real_entries)] *= 2
        is_empty = self._in_fft_order(self._seen, self._pixels) == 0
        return np.where(is_empty, _MASKED_POWER, np.log(np.maximum(power, np.finfo(float).tiny)))

    def _in_fft_order(self, profile: Any, rows: int) -> Any:
        step = 2 * math.pi / (self._pixels * self._scale)
        return np.fft.ifftshift(_half_plane(profile, rows, step)[:rows], axes=0)

    def _draw(self, profile: Any, spectrum: Callable[[int, float], Any]) -> Pixels:
        """Draws a spectrum, cut at the PSF's largest k, on the Fourier grid that `profile` would have."""
        # GalSim sizes the grid in units of pixels. Doing the same rounds the same way.
        in_pixels = galsim.PixelScale(self._scale).profileToImage(profile)
        image = galsim.ImageD(self._pixels, self._pixels, scale=1.0)
        image.setCenter(0, 0)
        fourier, wrap_size = in_pixels.drawFFT_makeKImage(image)
        half, step = fourier.bounds.xmax, fourier.scale / self._scale
        squared = np.arange(-half, half + 1)[:, None] ** 2 + np.arange(half + 1) ** 2
        np.multiply(spectrum(2 * half, step), squared <= (self._psf.maxk / step) ** 2, out=fourier.array)
        in_pixels.drawFFT_finish(image, fourier, wrap_size, add_to_image=False)
        return image.array


def _half_plane(profile: Any, rows: int, step: float) -> Any:
    """A profile's Fourier image for kx from 0 to `rows` // 2 steps, and ky as far either way."""
    half = rows // 2
    image = galsim.ImageCD(galsim.BoundsI(0, half, -half, half), scale=step)
    return profile.drawKImage(image, recenter=False).array
