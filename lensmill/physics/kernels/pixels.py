"""Sums and measures over an image's pixels. Images have bands first; other arrays have a number for each."""

import math

import numpy as np

from lensmill.arrays import Image, compiled, inlined, summing
from lensmill.physics.kernels.separable import correlate

_TINY = np.finfo(np.float32).tiny
_MOST_ELECTRONS = 1e18


@compiled
def with_photons(light: Image, empty: Image, seconds: Image, shares: Image) -> Image:
    """The variance of pixels that have `light`, given that of an `empty` one, times `shares`."""
    variance = np.empty(light.shape, np.float32)
    for band in range(len(light)):
        source, target = light[band].reshape(-1), variance[band].reshape(-1)
        least, time, share = empty.flat[band], seconds.flat[band], shares.flat[band]
        for n in range(len(source)):
            target[n] = (least + max(source[n], np.float32(0)) / time) * share
    return variance


@compiled
def matched_filter(arcs: Image, variance: Image, seconds: Image, taps: Image, correlation: Image) -> float:
    """The signal to noise of a filter that weights each pixel by arcs / variance.

    Each band's noise went through its row of `taps`, and its sums vary `correlation` times as much besides.
    """
    side, border, total = arcs.shape[1], taps.shape[1] - 1, 0.0
    scaled, spread = np.empty((side, side), np.float32), np.empty((side + border, side + border), np.float32)
    for band in range(len(arcs)):
        signal, noise = arcs[band].reshape(-1), variance[band].reshape(-1)
        squared = _significance(signal, noise, float(seconds.flat[band])) / float(correlation.flat[band])
        if border:
            flat = scaled.reshape(-1)
            for n in range(len(flat)):
                flat[n] = signal[n] / np.sqrt(max(noise[n], _TINY))
            correlate(scaled, taps[band], border, spread)
            power = sum_of_squares(spread.reshape(-1))
            squared *= squared / power if power > 0 else 1
        total += squared
    return math.sqrt(total)


@summing
def _significance(arcs: Image, variance: Image, seconds: float) -> float:
    """Σ arcs² / variance. Even under a noiseless sky, the arcs have their own noise."""
    total, per_electron = 0.0, np.float32(1 / seconds)
    for n in range(len(arcs)):
        total += arcs[n] * (arcs[n] / max(variance[n], abs(arcs[n]) * per_electron, _TINY))
    return total


@summing
def sum_of_squares(values: Image) -> float:
    total = 0.0
    for n in range(len(values)):
        total += np.float64(values[n]) * np.float64(values[n])
    return total


@summing
def sum_within(image: Image, start: int, stop: int) -> float:
    """Of the same rows and columns of one plane."""
    total = 0.0
    for row in range(start, stop):
        line = image[row, start:stop]
        for n in range(len(line)):
            total += line[n]
    return total


@summing
def share_of_light(arcs: Image, light: Image) -> float:
    """The arcs' share of all light, averaged over the arcs' own, in the band where it is greatest."""
    greatest = 0.0
    for band in range(len(arcs)):
        own, other, weighted, total = arcs[band].reshape(-1), light[band].reshape(-1), 0.0, 0.0
        for n in range(len(own)):
            weight = _positive(own[n]) + np.float32(1e-30)
            weighted += np.float64(weight * (weight / (weight + _positive(other[n]))))
            total += np.float64(weight)
        greatest = max(greatest, weighted / total)
    return greatest


@inlined
def _positive(value: np.float32) -> np.float32:
    return max(value, np.float32(0))


@compiled
def is_countable(light: Image, sky: Image, seconds: Image) -> bool:
    """Whether every pixel's electrons are finite, and few enough to draw."""
    countable = 0
    for band in range(len(light)):
        values, most = (
            light[band].reshape(-1),
            np.float32(_MOST_ELECTRONS / seconds.flat[band] - sky.flat[band]),
        )
        for n in range(len(values)):
            countable += abs(values[n]) < most
    return countable == light.size


@compiled
def bands_last(planes: Image) -> Image:
    """A copy with the bands along its last axis."""
    bands = len(planes)
    result = np.empty((planes.shape[1], planes.shape[2], bands), np.float32)
    source, target = planes.reshape(bands, -1), result.reshape(-1)
    if bands == 1:  # A stride that the compiler knows is one that it can vectorise.
        for n in range(len(target)):
            target[n] = source[0, n]
    elif bands == 3:
        for n in range(source.shape[1]):
            target[3 * n], target[3 * n + 1], target[3 * n + 2] = source[0, n], source[1, n], source[2, n]
    else:
        for n in range(source.shape[1]):
            for band in range(bands):
                target[np.uint64(bands * n + band)] = source[band, n]
    return result
