"""The Fourier image of a `galsim.InterpolatedImage`, without the transform of its padded pixels.

GalSim pads an image with zeros to four times its side, transforms it, and interpolates that table. Each step
is linear and takes one axis at a time, so a matrix for each axis does them all, and most galaxies share it.
"""

import math
from functools import lru_cache
from typing import Any

import galsim
import numpy as np
from numpy.typing import NDArray

from lensmill.arrays import product

Spectrum = NDArray[np.complex128]

_PAD_FACTOR = 4
_QUINTIC = galsim.Quintic()
_PROBED_COLUMNS = 12


class Interpolated:
    """An image with GalSim's default interpolation, set in the middle of `padding` if that is given."""

    def __init__(
        self, image: Any, padding: Any = None, flux: float | None = None, psf: "Interpolated | None" = None
    ) -> None:
        """As in `galsim.RealGalaxy`, the `psf` bounds the search for the profile's extent in k."""
        self._scale, self._shape = image.scale, image.array.shape
        self._pixels = image.array if padding is None else _set_in(image.array, padding.array)
        self._side = galsim.Image.good_fft_size(max(_PAD_FACTOR * max(self._shape), *self._pixels.shape))
        is_searched_whole = psf is None or psf.profile.maxk >= math.pi  # GalSim takes it for 1/pixels.
        past_nyquist = (self._side // 2 + 1) * (2 * math.pi / self._side) / self._scale
        self.profile: Any = galsim.InterpolatedImage(
            image,
            flux=flux,
            pad_image=padding,
            calculate_stepk=psf.profile.stepk if psf else True,
            calculate_maxk=psf.profile.maxk if psf else True,
            _force_maxk=past_nyquist if is_searched_whole and self._is_bright_to_nyquist(image) else 0,
        )
        self._gain = 1 if flux is None else flux / image.array.sum()

    def half_plane(self, rows: int, step: float) -> Spectrum:
        """The Fourier image for kx from 0 to `rows` // 2 steps, and ky as far either way."""
        along_y, along_x = (self._matrix(axis, rows // 2, step * self._scale) for axis in (0, 1))
        columns = _product(self._pixels, self._gain * along_x.T)
        even, odd = _product(along_y.real, columns), _product(along_y.imag, 1j * columns)
        return np.concatenate([(even - odd)[:0:-1], even + odd])

    def _matrix(self, axis: int, steps: int, step: float) -> Spectrum:
        """Takes a line of pixels to its spectrum about the image's true centre."""
        length, shift = self._pixels.shape[axis], 0 if self._shape[axis] % 2 else 0.5
        start = self._side // 2 - length // 2
        phases = np.exp(-1j * shift * step * np.arange(steps + 1))
        return phases[:, None] * _padded_matrix(self._side, steps, step)[:, start : start + length]

    def _is_bright_to_nyquist(self, image: Any) -> bool:
        """Whether a few columns of the transform pass GalSim's threshold on every square around k = 0.

        Noise mostly sees to that, and then GalSim's search for `maxk` has a known end.
        """
        squares, waves = _probes(self._side)
        columns = np.fft.fft(_product(self._pixels, waves[: self._pixels.shape[1]]), self._side, axis=0)
        flux = max(abs(image.array.sum()), abs(self._pixels.sum()))
        is_bright = np.abs(columns) > galsim.GSParams.default.maxk_threshold * flux
        return bool(np.bincount(squares[is_bright], minlength=self._side // 2 + 1).all())


@lru_cache(maxsize=32)
def _probes(side: int) -> tuple[NDArray[np.int64], Spectrum]:
    """For some columns of a transform: the square that each entry lies on, and the waves that pick them."""
    x = np.arange(side)
    kx = x[: side // 2 : _PAD_FACTOR][:_PROBED_COLUMNS]  # Nearer columns would not be independent.
    return np.maximum(np.minimum(x, side - x)[:, None], kx), np.exp(-2j * np.pi / side * np.outer(x, kx))


def _product(real: NDArray[np.float64], other: Spectrum) -> Spectrum:
    """`real @ other`. Taken as pairs of floats, the complex numbers need half the work."""
    return product(np.ascontiguousarray(real), np.ascontiguousarray(other).view(float)).view(complex)


def _set_in(image: NDArray[Any], padding: NDArray[Any]) -> NDArray[np.float64]:
    """The image on top of the padding, with their middle pixels together."""
    both = np.zeros(np.maximum(image.shape, padding.shape))
    for layer in (padding, image):
        top, left = np.array(both.shape) // 2 - np.array(layer.shape) // 2
        both[top : top + layer.shape[0], left : left + layer.shape[1]] = layer
    return both


@lru_cache(maxsize=32)
def _padded_matrix(side: int, steps: int, step: float) -> Spectrum:
    """Takes `side` pixels around 0 to their interpolated spectrum. `step` is in radians a pixel."""
    k = step * np.arange(steps + 1)
    place = k[:, None] * side / (2 * np.pi)
    nodes = np.floor(place).astype(int) + np.arange(-2, 4)
    weights = np.zeros((len(k), side))
    values = _QUINTIC.xval((place - nodes).ravel()).reshape(nodes.shape)
    np.add.at(weights, (np.arange(len(k))[:, None], nodes % side), values)
    response = _QUINTIC.kval(k) * (k <= _QUINTIC.krange)
    return response[:, None] * np.fft.fftshift(np.fft.fft(weights), axes=1)
