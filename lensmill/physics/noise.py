"""White Gaussian noise, and shot noise."""

import math

import numpy as np
from numpy.typing import NDArray

from lensmill.arrays import Image, compiled

_MANY_ELECTRONS = 32


def add_noise(image: Image, rms: float, rng: np.random.Generator) -> None:
    """Adds noise to a contiguous image, in place.

    This is the Box-Muller transform on whole arrays, which is twice as quick as NumPy's own normal
    numbers. Its 32-bit radii reach 6.7 standard deviations.
    """
    pixels = image.reshape(-1)
    pairs = (len(pixels) + 1) // 2
    radius, angle = rng.bit_generator.random_raw(pairs).view("<u4").astype(np.float32).reshape(2, pairs)
    radius += 0.5
    radius *= 2**-32
    radius = np.sqrt(-2 * np.log(radius)) * np.float32(rms)
    angle *= 2 * math.pi * 2**-32
    pixels[:pairs] += radius * np.cos(angle)
    pixels[pairs:] += (radius * np.sin(angle))[: len(pixels) - pairs]


def shot_noise(expected: NDArray[np.float64], rng: np.random.Generator) -> Image:
    """Poisson counts less their `expected` values.

    Each pixel takes the same random number whatever it expects, so more light in one leaves the noise of the
    others as it was. NumPy's sampler takes a varying number of them.
    """
    add_noise(noise := np.zeros(expected.shape, np.float32), 1, rng)
    to_poisson(noise.reshape(-1), expected.reshape(-1))
    return noise


@compiled
def to_poisson(deviates: Image, expected: NDArray[np.float64]) -> None:
    """Replaces normal deviates with the same quantiles of Poisson distributions, less their means.

    Few electrons are counted term by term. For many, the quantile is an asymptotic series (Giles 2016).
    """
    for n in range(len(deviates)):
        w, mean = np.float64(deviates[n]), expected[n]
        if mean < _MANY_ELECTRONS:
            count, term = 0.0, math.exp(-mean)
            left = 0.5 * math.erfc(-w / math.sqrt(2)) - term
            while left > 0 and term > 0:
                count += 1
                term *= mean / count
                left -= term
        else:
            root, squared = math.sqrt(mean), w * w
            tail = (squared * (7 / 810 + squared / 270) - 8 / 405) / mean - w * (2 + squared) / (72 * root)
            count = max(np.floor(mean + root * w + (2 + squared) / 6 + tail), 0.0)
        deviates[n] = count - mean
