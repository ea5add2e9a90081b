"""Ray tracing: the source's brightness at θ − α(θ)."""

import math

import numpy as np

from lensmill.arrays import Image, compiled, inlined
from lensmill.physics.convention import Convention, pixel_spacing
from lensmill.physics.kernels.images import bilinear


def warp(source: Image, source_fov: float, alpha: Image, image_fov: float, convention: Convention) -> Image:
    """The lensed source on the grid of `alpha`, interpolated bilinearly, with zeros beyond its edge."""
    pixels = alpha.shape[1]
    per_arcsec = 1 / pixel_spacing(convention, source_fov, len(source))
    image = np.empty((pixels, pixels), dtype=np.float32)
    _trace(source, alpha, per_arcsec, pixel_spacing(convention, image_fov, pixels) * per_arcsec, image)
    return image


@compiled
def _trace(source: Image, alpha: Image, per_arcsec: float, step: float, image: Image) -> None:
    """Works in pixels of a copy of the source with a border of zeros; `step` is one image pixel."""
    side, pixels = source.shape[0], image.shape[0]
    padded = np.zeros((side + 2, side + 2), dtype=np.float32)
    for row in range(side):
        for column in range(side):
            padded[row + 1, column + 1] = source[row, column]
    origin = (side + 1) / 2 - step * (pixels - 1) / 2
    for row in range(pixels):
        for column in range(pixels):
            x = origin + step * column - per_arcsec * alpha[0, row, column]
            y = origin + step * row - per_arcsec * alpha[1, row, column]
            image[row, column] = bilinear(padded, x, y)


@compiled
def trace(source: Image, centre: complex, alpha: Image) -> Image:
    """The source's value at θ − α. Its subpixels are the grid's, and its middle lies at `centre`."""
    side = alpha.shape[1]
    left, top = centre.real - (len(source) - 1) / 2, centre.imag - (len(source) - 1) / 2
    image = np.empty((side, side), np.float32)
    for row in range(side):
        alpha_x, alpha_y, target = alpha[0, row], alpha[1, row], image[row]
        for column in range(side):
            target[column] = bilinear(source, column - left - alpha_x[column], row - top - alpha_y[column])
    return image


_GREATEST_STRETCH = 2.5
"""In subpixels: how far from its middle ray a subpixel is taken to reach. Beyond lie only faint images."""


@compiled
def trace_finely(source: Image, zoom: int, centre: complex, alpha: Image) -> Image:
    """`trace` for a source that has `zoom` pixels to a subpixel, and that single rays would miss.

    A subpixel is mapped to second order, and sampled as finely as the source's pixels need.
    """
    side, middle = alpha.shape[1], (len(source) - 1) / 2
    image, reach = np.zeros((side, side), np.float32), middle / zoom + _GREATEST_STRETCH
    for row in range(1, side - 1):
        for column in range(1, side - 1):
            own = _at(alpha, row, column)
            ray = complex(column, row) - own - centre
            if not (abs(ray.real) < reach and abs(ray.imag) < reach):
                continue
            left, right = _at(alpha, row, column - 1), _at(alpha, row, column + 1)
            above, below = _at(alpha, row - 1, column), _at(alpha, row + 1, column)
            ray, by_x, by_y = zoom * ray, zoom * (1 - (right - left) / 2), zoom * (1j - (below - above) / 2)
            by_xx, by_yy = zoom * (own - (left + right) / 2), zoom * (own - (above + below) / 2)
            rising = _at(alpha, row + 1, column + 1) + _at(alpha, row - 1, column - 1)
            by_xy = zoom * (_at(alpha, row + 1, column - 1) + _at(alpha, row - 1, column + 1) - rising) / 4
            width, height = _length(by_x), _length(by_y)
            slack = middle + (width + height) / 2
            if not (abs(ray.real) < slack and abs(ray.imag) < slack):
                continue
            across = min(max(math.ceil(width - 1e-3), 1), 3 * zoom)
            down, total = min(max(math.ceil(height - 1e-3), 1), 3 * zoom), 0.0
            for j in range(down):
                y = (j + 0.5) / down - 0.5
                start, step = ray + complex(middle, middle) + y * (by_y + y * by_yy), by_x + y * by_xy
                for i in range(across):
                    x = (i + 0.5) / across - 0.5
                    place = start + x * (step + x * by_xx)
                    total += bilinear(source, place.real, place.imag)
            image[row, column] = total * zoom**2 / (across * down)
    return image


@inlined
def _length(vector: complex) -> float:
    """`abs` guards against overflow, at several times the cost."""
    return math.sqrt(vector.real**2 + vector.imag**2)


@inlined
def _at(alpha: Image, row: int, column: int) -> complex:
    return complex(alpha[0, row, column], alpha[1, row, column])
