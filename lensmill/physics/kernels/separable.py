"""Filtering images along both axes with the same taps."""

import numpy as np

from lensmill.arrays import Image, compiled, inlined
from lensmill.physics.kernels.simd import LANES, load_from, spread, store

_NEGLIGIBLE = 1e-9
"""Taps below this change no float32 sum, and their denormal products are slow."""
_STRETCH = 4 * LANES
"""So many sums are under way at once, since each addition waits for the one before."""


@compiled
def correlate(image: Image, taps: Image, before: int, result: Image) -> None:
    """Pixel n of the result has the first tap on pixel n − `before` of the image, which lies on zeros."""
    first, last = 0, len(taps)
    while last - first > 1 and abs(taps[first]) <= _NEGLIGIBLE:
        first += 1
    while last - first > 1 and abs(taps[last - 1]) <= _NEGLIGIBLE:
        last -= 1
    side, size, before, taps = len(image), len(result), before - first, taps[first:last]
    # With zeros between the rows, each pass is one long run of sums.
    margin = max(before, 0)
    width = margin + max(side, size + len(taps) - 1 - before)
    padded = np.zeros((size + len(taps) - 1) * width + 2 * _STRETCH + width, np.float32)
    for row in range(max(-before, 0), min(side, size + len(taps) - 1 - before)):
        _copy(padded[(row + before) * width + margin :], image[row])
    _sum_in_place(padded, taps, width, size * width)
    _sum_in_place(padded[margin - before :], taps, 1, size * width)
    for row in range(size):
        _copy(result[row], padded[row * width + margin - before :][:size])


@inlined
def _copy(target: Image, source: Image) -> None:
    for n in range(len(source)):
        target[n] = source[n]


@inlined
def _sum_in_place(values: Image, taps: Image, stride: int, count: int) -> None:
    """Each of the first `count` values becomes the weighted sum of itself and of those that follow it."""
    for start in range(0, count, _STRETCH):
        a = b = c = d = spread(0.0)
        for tap in range(len(taps)):
            weight, place = spread(taps[tap]), start + tap * stride
            a, b = a + weight * load_from(values, place), b + weight * load_from(values, place + LANES)
            c = c + weight * load_from(values, place + 2 * LANES)
            d = d + weight * load_from(values, place + 3 * LANES)
        for number, lanes in enumerate((a, b, c, d)):
            store(values, start // LANES + number, lanes)
