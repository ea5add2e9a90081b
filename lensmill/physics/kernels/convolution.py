"""Convolving a real image with a complex kernel by FFT, eight rows or columns at a time.

A convolution needs no sorted spectrum and no transform of padding, and eight lines fit the fastest cache.
That makes this several times quicker than SciPy's general transforms.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lensmill.arrays import Image, compiled, inlined, read_only
from lensmill.physics.kernels.lines import aligned, get, minus, plus, put, times, twiddle
from lensmill.physics.kernels.simd import LANES, load, spread, store, transpose


class Kernel(NamedTuple):
    """A kernel's spectrum, in the order that `_forward` gives, and the transform's twiddle factors."""

    spectrum: Image
    twiddles: Image


def transform_size(pixels: int) -> int:
    """The side to which an image is padded so that nothing wraps around."""
    return max(1 << (2 * pixels - 1).bit_length(), 2 * LANES)


def prepare(kernel: NDArray[np.complex128]) -> Kernel:
    """Takes a kernel of the side `transform_size` whose centre is at [0, 0]."""
    size = len(kernel)
    order = [int(f"{n:0{size.bit_length() - 1}b}"[::-1], 2) for n in range(size)]
    spectrum = (np.fft.fft2(kernel)[np.ix_(order, order)] / size**2).reshape(-1, LANES, size).swapaxes(1, 2)
    angles = -2 * np.pi * np.arange(size) / size
    return Kernel(
        np.stack([spectrum.real, spectrum.imag], axis=2).astype(np.float32, order="C"),
        np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32),
    )


def convolve(image: Image, kernel: Kernel, scale: float) -> Image:
    """The real and imaginary planes of a square image's convolution, times `scale`, as [2, n, n]."""
    pixels = len(image)
    if image.shape != (pixels, pixels) or transform_size(pixels) != len(kernel.twiddles):
        raise ValueError(f"the kernel does not fit an image of the shape {image.shape}")
    whole = np.pad(image, (0, -pixels % LANES)) if pixels % LANES else image
    planes = np.empty((2, *whole.shape), dtype=np.float32)
    _convolve(read_only(whole.view()), *kernel, scale, planes)
    return np.ascontiguousarray(planes[:, :pixels, :pixels])


@compiled
def _convolve(image: Image, spectrum: Image, twiddles: Image, scale: float, planes: Image) -> None:
    side, size = len(image), len(twiddles)
    columns, rows = side // LANES, size // LANES
    line = aligned(2 * size * LANES)
    halfway = aligned(2 * size * side)  # Transformed along y: a stretch of `side` samples for each row.
    zero, factor = spread(0.0), spread(scale)
    for column in range(columns):
        for y in range(size // 2):
            store(line, 2 * y, load(image, y * columns + column) if y < side else zero)
            store(line, 2 * y + 1, zero)
        _forward(line, twiddles)
        for row in range(rows):
            for part in range(2):
                transpose(line, 2 * LANES * row + part, halfway, 2 * (row * side + LANES * column) + part)
    for row in range(rows):
        for entry in range(size):
            store(line, entry, load(halfway, 2 * row * side + entry) if entry < 2 * side else zero)
        _forward(line, twiddles)
        for x in range(size):
            put(line, x, times(get(line, x), get(spectrum, row * size + x)))
        _inverse(line, twiddles)
        for entry in range(2 * side):
            store(halfway, 2 * row * side + entry, load(line, entry))
    for column in range(columns):
        for row in range(rows):
            for part in range(2):
                transpose(halfway, 2 * (row * side + LANES * column) + part, line, 2 * LANES * row + part)
        _inverse(line, twiddles)
        for y in range(side):
            for part in range(2):
                store(planes, (part * side + y) * columns + column, load(line, 2 * y + part) * factor)


@inlined
def _forward(line: Image, twiddles: Image) -> None:
    """The transform of the line's first half, padded with zeros, in bit-reversed order."""
    size = len(twiddles)
    half = size // 2
    for i in range(half):
        put(line, half + i, times(get(line, i), twiddle(twiddles, i, 1)))
    span = half
    while span >= 4:
        quarter, step = span // 4, size // span
        for j in range(quarter):
            w1, w2, w3 = (
                twiddle(twiddles, j * step, 1),
                twiddle(twiddles, 2 * j * step, 1),
                twiddle(twiddles, 3 * j * step, 1),
            )
            for i in range(j, size, span):
                a, b, c, d = (
                    get(line, i),
                    get(line, i + quarter),
                    get(line, i + 2 * quarter),
                    get(line, i + 3 * quarter),
                )
                y0, y1, y2, y3 = _four_point(a, b, c, d)
                put(line, i, y0)
                put(line, i + quarter, times(y2, w2))
                put(line, i + 2 * quarter, times(y1, w1))
                put(line, i + 3 * quarter, times(y3, w3))
        span = quarter
    if span == 2:
        _pairs(line, size)


@inlined
def _inverse(line: Image, twiddles: Image) -> None:
    """Undoes `_forward`, but for a factor of the size. Only the first half of the result is made."""
    size = span = len(twiddles)
    half = size // 2
    while span > 4:
        span //= 4
    if span == 4:
        _pairs(line, size)
    span *= 2
    while span <= half:
        quarter, step = span // 4, size // span
        for j in range(quarter):
            w1, w2, w3 = (
                twiddle(twiddles, j * step, -1),
                twiddle(twiddles, 2 * j * step, -1),
                twiddle(twiddles, 3 * j * step, -1),
            )
            for i in range(j, size, span):
                y2 = times(get(line, i + quarter), w2)
                y1 = times(get(line, i + 2 * quarter), w1)
                y3 = times(get(line, i + 3 * quarter), w3)
                a, d, c, b = _four_point(get(line, i), y1, y2, y3)
                put(line, i, a)
                put(line, i + quarter, b)
                put(line, i + 2 * quarter, c)
                put(line, i + 3 * quarter, d)
        span *= 4
    for i in range(half):
        put(line, i, plus(get(line, i), times(get(line, half + i), twiddle(twiddles, i, -1))))


@inlined
def _pairs(line: Image, size: int) -> None:
    for i in range(0, size, 2):
        a, b = get(line, i), get(line, i + 1)
        put(line, i, plus(a, b))
        put(line, i + 1, minus(a, b))


@inlined
def _four_point(a: Any, b: Any, c: Any, d: Any) -> Any:
    even, odd, u, v = plus(a, c), plus(b, d), minus(a, c), minus(b, d)
    return plus(even, odd), (u[0] + v[1], u[1] - v[0]), minus(even, odd), (u[0] - v[1], u[1] + v[0])
