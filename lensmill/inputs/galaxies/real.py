"""One real galaxy, convolved with its own PSF, as `galsim.RealGalaxy` would give it.

GalSim deconvolves the stamp by its PSF, and convolving with that PSF again leaves only a cut in k. Here
that cut is applied directly, and what all galaxies of a catalogue share is computed once.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import galsim
import numpy as np
from numpy.typing import NDArray

from lensmill.inputs.galaxies.interpolated import Interpolated, Spectrum

Pixels = NDArray[np.float64]
HalfPlane = Callable[[int, float], Any]
"""Gives values for kx from 0 to `rows` // 2 steps, and ky as far either way, from `rows` and the step."""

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
        self.fourier_image: HalfPlane = cache(self._fourier_image)

    def draw(self, side: int, variance: float, seed: int) -> Any:
        """An image of this noise."""
        self._deviate.seed(seed)
        image = galsim.ImageD(side, side, scale=self._scale)
        image.addNoise(self.noise)
        return image * math.sqrt(variance)

    def _fourier_image(self, rows: int, step: float) -> Any:
        image = galsim.ImageCD(galsim.BoundsI(0, rows // 2, -(rows // 2), rows // 2), scale=step)
        return self.profile.drawKImage(image, recenter=False).array


class RealGalaxy:
    """A stamp on a grid of `pixels` and `scale`, padded with its noise to that grid's size."""

    def __init__(
        self, image: Any, psf: Any, noise: Noise, variance: float, seed: int, grid: tuple[int, float]
    ) -> None:
        self._pixels, self._scale = grid
        self._noise, self._variance = noise, variance
        self._psf = Interpolated(psf, flux=1.0)
        side = galsim.Image.good_fft_size(math.ceil(self._pixels * self._scale / image.scale))
        self._galaxy = Interpolated(image, padding=noise.draw(side, variance, seed), psf=self._psf)

    def stamp(self) -> Pixels:
        """The image, without the pixels' own response."""
        psf = self._psf.profile
        return self._draw(galsim.Convolve(self._galaxy.profile, galsim.Deconvolve(psf), psf), self._seen)

    def noise_level(self) -> float:
        """The root of the noise's power spectrum at zero frequency."""
        # Smoothing twice by the PSF and its inverse changes nothing but the size of GalSim's transform.
        correlation = self._draw(
            galsim.Convolve(self._noise.profile, *[self._psf.profile] * 4), self._noise.fourier_image
        )
        return math.sqrt(abs(correlation.sum()) * self._variance) / self._scale

    def noise_root_power(self) -> Pixels:
        """The root of the noise's power spectrum on the stamp, as GalSim uses it to draw that noise."""
        psf = self._psf.profile
        noise = (self._noise.noise * self._variance).convolvedWith(galsim.Deconvolve(psf))
        correlation = noise.convolvedWith(psf).drawImage(
            galsim.ImageD(*[self._pixels] * 2, scale=self._scale)
        )
        return np.sqrt(np.abs(np.fft.rfft2(correlation.array)))

    def psf_modulus(self) -> Pixels:
        """The record's `psf`."""
        return np.abs(self._in_fft_order(self._psf.half_plane, 2 * self._pixels))

    def log_power(self) -> Pixels:
        """The record's `ps`."""
        power = self.noise_root_power() ** 2
        real_entries = [0, self._pixels // 2] if self._pixels % 2 == 0 else [0]
        power[np.ix_(real_entries, real_entries)] *= 2
        seen, is_within = (self._in_fft_order(each, self._pixels) for each in (self._seen, self._within_psf))
        return np.where(
            is_within & (seen != 0), np.log(np.maximum(power, np.finfo(float).tiny)), _MASKED_POWER
        )

    def _seen(self, rows: int, step: float) -> Spectrum:
        """The galaxy's spectrum, deconvolved and convolved again."""
        galaxy, psf = (each.half_plane(rows, step) for each in (self._galaxy, self._psf))
        # Where the PSF is fainter than GalSim's accuracy, its deconvolution divides by that accuracy.
        accuracy = self._psf.profile.gsparams.kvalue_accuracy
        is_faint = np.abs(psf) <= accuracy
        galaxy[is_faint] *= psf[is_faint] / accuracy
        return galaxy

    def _within_psf(self, rows: int, step: float) -> NDArray[np.bool_]:
        """Where a half plane is within the PSF's largest k."""
        squares = np.arange(-(rows // 2), rows // 2 + 1) ** 2
        return squares[:, None] + squares[rows // 2 :] <= (self._psf.profile.maxk / step) ** 2

    def _in_fft_order(self, half_plane: HalfPlane, rows: int) -> Any:
        step = 2 * math.pi / (self._pixels * self._scale)
        return np.fft.ifftshift(half_plane(rows, step)[:rows], axes=0)

    def _draw(self, profile: Any, spectrum: HalfPlane) -> Pixels:
        """Draws a spectrum, cut at the PSF's largest k, on the Fourier grid that `profile` would have."""
        # GalSim sizes the grid in units of pixels. Doing the same rounds the same way.
        in_pixels = galsim.PixelScale(self._scale).profileToImage(profile)
        image = galsim.ImageD(self._pixels, self._pixels, scale=1.0)
        image.setCenter(0, 0)
        fourier, wrap_size = in_pixels.drawFFT_makeKImage(image)
        rows, step = 2 * fourier.bounds.xmax, fourier.scale / self._scale
        np.multiply(spectrum(rows, step), self._within_psf(rows, step), out=fourier.array)
        in_pixels.drawFFT_finish(image, fourier, wrap_size, add_to_image=False)
        return image.array
