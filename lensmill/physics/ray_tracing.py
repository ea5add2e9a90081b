"""Ray tracing: the source's brightness at θ − α(θ)."""

import math

import numpy as np
from numpy.typing import NDArray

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
        line, target = source[row], padded[row + 1, 1:]
        for column in range(side):
            target[column] = line[column]
    origin, flat, width = (side + 1) / 2 - step * (pixels - 1) / 2, padded.reshape(-1), np.uint64(side + 2)
    across, down = np.empty(pixels, np.float32), np.empty(pixels, np.float32)
    corners = np.empty(pixels, np.uint32)
    for row in range(pixels):
        alpha_x, alpha_y, target = alpha[0, row], alpha[1, row], image[row]
        for n in range(pixels):  # Apart from the reading below, this vectorises. A miss reads the corner's 0.
            x = origin + step * np.int32(n) - per_arcsec * alpha_x[n]
            y = origin + step * row - per_arcsec * alpha_y[n]
            is_hit = (x >= 0) & (x < side + 1) & (y >= 0) & (y < side + 1)
            x, y = x if is_hit else 0.0, y if is_hit else 0.0
            left, top = np.floor(x), np.floor(y)
            across[n], down[n], corners[n] = x - left, y - top, np.int32(top * (side + 2) + left)
        for n in range(pixels):
            corner, one, value = np.uint64(corners[n]), np.uint64(1), np.float32(0)
            if corner or across[n]:
                upper = flat[corner] + (flat[corner + one] - flat[corner]) * across[n]
                lower = flat[corner + width] + (flat[corner + width + one] - flat[corner + width]) * across[n]
                value = upper + (lower - upper) * down[n]
            target[n] = value


@compiled
def trace(source: Image, centre: complex, alpha: Image) -> Image:
    """The source's value at θ − α. Its subpixels are the grid's, and its middle lies at `centre`."""
    side = alpha.shape[1]
    left, top = centre.real - (len(source) - 1) / 2, centre.imag - (len(source) - 1) / 2
    image, hits = np.zeros((side, side), np.float32), np.zeros(-(-side // 8) * 8, np.uint8)
    eights = hits.view(np.uint64)
    for row in range(side):
        alpha_x, alpha_y, target = alpha[0, row], alpha[1, row], image[row]
        _mark_hits(alpha_x, alpha_y, row, centre, (len(source) + 1) / 2, hits)
        for eight in range(len(eights)):
            for column in range(8 * eight, min(8 * eight + 8, side) if eights[eight] else 0):
                target[column] = bilinear(
                    source, column - left - alpha_x[column], row - top - alpha_y[column]
                )
    return image


@inlined
def _mark_hits(
    alpha_x: Image, alpha_y: Image, row: int, centre: complex, reach: float, hits: NDArray[np.uint8]
) -> None:
    """Whether each ray of a row lands in a square around a place. Most miss a source, eight at a time."""
    left, y, most = np.float32(centre.real), np.float32(row - centre.imag), np.float32(reach)
    for n in range(len(alpha_x)):
        hits[n] = (abs(np.float32(np.int32(n)) - left - alpha_x[n]) < most) & (abs(y - alpha_y[n]) < most)


_GREATEST_STRETCH = 2.5
"""In subpixels: how far from its middle ray a subpixel is taken to reach. Beyond lie only faint images."""


@compiled
def trace_finely(source: Image, zoom: int, centre: complex, alpha: Image) -> Image:
    """`trace` for a source that has `zoom` pixels to a subpixel, and that single rays would miss.

    A subpixel is mapped to second order, and sampled as finely as the source's pixels need.
    """
    side, middle = alpha.shape[1], (len(source) - 1) / 2
    image, reach = np.zeros((side, side), np.float32), middle / zoom + _GREATEST_STRETCH
    hits = np.empty(side, np.uint8)
    for row in range(1, side - 1):
        _mark_hits(alpha[0, row], alpha[1, row], row, centre, reach, hits)
        for column in range(1, side - 1):
            if not hits[column]:
                continue
            own = _at(alpha, row, column)
            ray = complex(column, row) - own - centre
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
