"""Convolving subpixels with a PSF and summing them into pixels, in one step, by FFT.

A pixel is a sum, over each place of a subpixel within a pixel, of a convolution on the grid of pixels. Two
planes are transformed as one, as its real and imaginary parts: Re[(p + iq) * (k - il)] = p * k + q * l.
Eight rows or columns are transformed at once, as a line.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lensmill.arrays import Image, compiled, inlined
from lensmill.physics.kernels.lines import aligned, get, minus, plus, put, times, twiddle
from lensmill.physics.kernels.simd import LANES, load, spread, store, transpose

_SIN_THIRD = 0.75**0.5
_COS_FIFTHS, _SIN_FIFTHS = (
    tuple(each(np.array([0.4, 0.8]) * np.pi).astype("f4")) for each in (np.cos, np.sin)
)


def spectra_of(response: NDArray[Any], step: int) -> Image:
    """Prepares what a subpixel at [0, 0] gives to a pixel whose first subpixel is at each place of a grid."""
    from scipy import fft

    size = len(response) // step
    shifts = (divmod(place, step) for place in range(step**2))
    phases = [np.roll(response, shift, (0, 1))[::step, ::step] for shift in shifts]
    phases += [np.zeros_like(phases[0])] * (len(phases) % 2)
    spectra = fft.fft2((np.array(phases[::2]) - 1j * np.array(phases[1::2])).astype(np.complex64)) / size**2
    spectra = np.pad(spectra, ((0, 0), (0, -size % LANES), (0, 0))).reshape(len(spectra), -1, LANES, size)
    return np.stack([spectra.real, spectra.imag], axis=2).transpose(0, 1, 4, 2, 3).copy()


def binned(
    subpixels: Image, spectra: list[Image], factors: list[float], step: int, first: int, pixels: int
) -> Image:
    """The `pixels` from `first` along each axis: of one plane through each PSF, or of a plane for each."""
    size = subpixels.shape[-1] // step
    twiddles, planes = (
        _twiddles(size),
        np.ascontiguousarray(subpixels, np.float32).reshape(-1, size * step, size * step),
    )
    if len(planes) not in (1, len(spectra)) or any(
        each.shape[::2][:2] != ((step**2 + 1) // 2, size) for each in spectra
    ):
        raise ValueError(f"the PSFs do not fit subpixels of the shape {subpixels.shape}")
    image = np.empty((len(spectra), pixels, pixels), np.float32)
    for band, (own, factor) in enumerate(zip(spectra, factors, strict=True)):
        if band < len(planes):
            transformed = _transformed(planes[band], step, twiddles)
        _restore(transformed, own, factor, twiddles, first, image[band])
    return image


@cache
def _twiddles(size: int) -> Image:
    if 30**20 % size:
        raise ValueError(f"{size} has a prime factor above 5")
    angles = -2 * np.pi * np.arange(size) / size
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


@compiled
def _transformed(subpixels: Image, step: int, twiddles: Image) -> Image:
    """For each pair of places and each eight frequencies along y, a line of the frequencies along x."""
    size = len(twiddles)
    blocks, pairs = -(-size // LANES), (step * step + 1) // 2
    width = blocks * LANES
    parts, spectra = aligned(2 * size * width), aligned(2 * pairs * width * width)
    line, spare = aligned(2 * width * LANES), aligned(2 * width * LANES)
    line[:], spare[:] = 0, 0
    for pair in range(pairs):
        _pick(subpixels, step, 2 * pair, parts[: size * width])
        _pick(subpixels, step, 2 * pair + 1, parts[size * width :])
        own = spectra[2 * pair * width * width :]
        for column in range(blocks):
            for y in range(size):
                put(line, y, (load(parts, y * blocks + column), load(parts, (size + y) * blocks + column)))
            done = _fft(line, spare, twiddles)
            for row in range(blocks):
                for part in range(2):
                    transpose(done, 2 * LANES * row + part, own, 2 * (row * width + LANES * column) + part)
        for row in range(blocks):
            stretch = own[2 * row * width * LANES :]
            done = _fft(stretch, spare, twiddles)
            for entry in range(2 * size):
                store(stretch, entry, load(done, entry))
    return spectra


@compiled
def _pick(subpixels: Image, step: int, place: int, plane: Image) -> None:
    """The subpixels at one place in their pixels, in rows of whole lanes. Beyond the last place, zeros."""
    size = len(subpixels) // step
    width = -(-size // LANES) * LANES
    for y in range(size):
        target = plane[y * width : (y + 1) * width]
        if place == step * step:
            target[:] = 0
            continue
        source = subpixels[step * y + place // step, place % step :]
        if step == 2:  # A stride that the compiler knows is one that it can vectorise.
            for x in range(size):
                target[x] = source[2 * x]
        elif step == 1:
            for x in range(size):
                target[x] = source[x]
        else:
            for x in range(size):
                target[x] = source[step * x]
        for x in range(size, width):
            target[x] = 0


@compiled
def _restore(
    transformed: Image, spectra: Image, factor: float, twiddles: Image, first: int, image: Image
) -> None:
    """Multiplies and transforms back. A transform with its two parts swapped is the inverse one."""
    size, pixels = len(twiddles), len(image)
    blocks = -(-size // LANES)
    width, columns = blocks * LANES, -(-pixels // LANES)
    line, spare = aligned(2 * (width + LANES) * LANES), aligned(2 * (width + LANES) * LANES)
    line[:], spare[:] = 0, 0
    halfway, rows = aligned(2 * columns * width * LANES), aligned(pixels * columns * LANES)
    for row in range(blocks):
        for x in range(size):
            total = spread(0.0), spread(0.0)
            for block in range(row, len(spectra) * blocks, blocks):
                total = plus(
                    total, times(get(transformed, block * width + x), get(spectra, block * size + x))
                )
            put(line, x, (total[1], total[0]))
        done = _fft(line, spare, twiddles)
        for column in range(columns):
            for part in range(2):
                transpose(
                    done,
                    2 * (first + LANES * column) + part,
                    halfway,
                    2 * (column * width + LANES * row) + part,
                )
    for column in range(columns):
        done = _fft(halfway[2 * column * width * LANES :], spare, twiddles)
        for y in range(pixels):
            store(rows, y * columns + column, spread(factor) * load(done, 2 * (first + y) + 1))
    for y in range(pixels):
        source, target = rows[y * columns * LANES :], image[y]
        for x in range(pixels):
            target[x] = source[x]


@compiled
def _fft(source: Image, target: Image, twiddles: Image) -> Image:
    """Stockham's transform, back and forth between two lines. Gives the one that holds the result."""
    size = left = len(twiddles)
    while left > 1:
        radix = 4 if left % 4 == 0 else 5 if left % 5 == 0 else 3 if left % 3 == 0 else 2
        _butterflies(source, target, twiddles, radix, size // left)
        source, target, left = target, source, left // radix
    return source


@inlined
def _butterflies(source: Image, target: Image, twiddles: Image, radix: int, stride: int) -> None:
    gap = len(twiddles) // radix
    for start in range(0, gap, stride):
        shift, w1 = (radix - 1) * start, twiddle(twiddles, start, 1)
        if radix == 2:
            for i in range(start, start + stride):
                a, b = get(source, i), get(source, i + gap)
                put(target, i + shift, plus(a, b))
                put(target, i + shift + stride, times(minus(a, b), w1))
            continue
        w2 = twiddle(twiddles, 2 * start, 1)
        if radix == 3:
            for i in range(start, start + stride):
                a, b, c = get(source, i), get(source, i + gap), get(source, i + 2 * gap)
                even, odd = plus(a, _scaled(plus(b, c), -0.5)), _scaled(_by_minus_i(minus(b, c)), _SIN_THIRD)
                put(target, i + shift, plus(a, plus(b, c)))
                put(target, i + shift + stride, times(plus(even, odd), w1))
                put(target, i + shift + 2 * stride, times(minus(even, odd), w2))
            continue
        w3 = twiddle(twiddles, 3 * start, 1)
        if radix == 4:
            for i in range(start, start + stride):
                a, b, c, d = (
                    get(source, i),
                    get(source, i + gap),
                    get(source, i + 2 * gap),
                    get(source, i + 3 * gap),
                )
                even, odd, u, v = plus(a, c), plus(b, d), minus(a, c), _by_minus_i(minus(b, d))
                put(target, i + shift, plus(even, odd))
                put(target, i + shift + stride, times(plus(u, v), w1))
                put(target, i + shift + 2 * stride, times(minus(even, odd), w2))
                put(target, i + shift + 3 * stride, times(minus(u, v), w3))
            continue
        w4, (cos1, cos2), (sin1, sin2) = twiddle(twiddles, 4 * start, 1), _COS_FIFTHS, _SIN_FIFTHS
        for i in range(start, start + stride):
            a, b, c = get(source, i), get(source, i + gap), get(source, i + 2 * gap)
            d, e = get(source, i + 3 * gap), get(source, i + 4 * gap)
            outer, inner, far, near = (
                plus(b, e),
                plus(c, d),
                _by_minus_i(minus(b, e)),
                _by_minus_i(minus(c, d)),
            )
            put(target, i + shift, plus(a, plus(outer, inner)))
            even, odd = plus(a, _mixed(outer, cos1, inner, cos2)), _mixed(far, sin1, near, sin2)
            put(target, i + shift + stride, times(plus(even, odd), w1))
            put(target, i + shift + 4 * stride, times(minus(even, odd), w4))
            even, odd = plus(a, _mixed(outer, cos2, inner, cos1)), _mixed(far, sin2, near, -sin1)
            put(target, i + shift + 2 * stride, times(plus(even, odd), w2))
            put(target, i + shift + 3 * stride, times(minus(even, odd), w3))


@inlined
def _scaled(a: Any, factor: float) -> Any:
    return a[0] * spread(factor), a[1] * spread(factor)


@inlined
def _mixed(a: Any, of_a: float, b: Any, of_b: float) -> Any:
    return plus(_scaled(a, of_a), _scaled(b, of_b))


@inlined
def _by_minus_i(a: Any) -> Any:
    return a[1], spread(0.0) - a[0]
