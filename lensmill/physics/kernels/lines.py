"""Lines, on which the Fourier transforms work.

A line holds eight complex signals: entry 2i is the real lanes of sample i, and 2i + 1 the imaginary.
"""

from typing import Any

import numpy as np

from lensmill.arrays import Image, compiled, inlined
from lensmill.physics.kernels.simd import load, spread, store


@compiled
def aligned(count: int) -> Image:
    """Lanes that straddle two cache lines load at half the speed."""
    memory = np.empty(count + 16, dtype=np.float32)
    return memory[(64 - np.intp(memory.ctypes.data) % 64) // 4 :]


@inlined
def get(line: Image, sample: int) -> Any:
    return load(line, 2 * sample), load(line, 2 * sample + 1)


@inlined
def put(line: Image, sample: int, value: Any) -> None:
    store(line, 2 * sample, value[0])
    store(line, 2 * sample + 1, value[1])


@inlined
def twiddle(twiddles: Image, number: int, sign: int) -> Any:
    return spread(twiddles[number, 0]), spread(twiddles[number, 1] * np.float32(sign))


@inlined
def plus(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


@inlined
def minus(a: Any, b: Any) -> Any:
    return a[0] - b[0], a[1] - b[1]


@inlined
def times(a: Any, b: Any) -> Any:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
