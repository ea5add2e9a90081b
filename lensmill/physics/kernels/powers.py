"""Logarithms, powers and angles in single precision, as polynomials, so that loops vectorise."""

import math

import numpy as np

from lensmill.arrays import inlined

_FRACTION_BITS = np.int32(23)
_ONE, _ROOT_HALF = (np.float32(each).view(np.int32) for each in (1, 0.5**0.5))
ROUNDER = np.float32(1.5 * 2**23)
"""Adding it leaves the nearest whole number in a float's lowest bits."""


def _fitted(function: np.ufunc, origin: float, low: float, high: float, terms: int) -> tuple[np.float32, ...]:
    """The coefficients, highest first, of (function(origin + x) - function(origin)) / x."""
    x = (high + low) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    slopes = (function(origin + x) - function(origin)) / x
    return tuple(np.polyfit(x, slopes, terms - 1).astype(np.float32))


_LOG = _fitted(np.log2, 1, 0.5**0.5 - 1, 2**0.5 - 1, 8)
_EXP = _fitted(np.exp2, 0, -0.5, 0.5, 6)
_COSINE, _SINE = (
    tuple(np.float32((-1) ** n / math.factorial(2 * n + odd)) for n in range(6, -1, -1)) for odd in (0, 1)
)
_SLOPES = (1 + np.cos(np.pi * (np.arange(7) + 0.5) / 7)) ** 0.5 / 2**0.5
_ARCTANGENT = tuple(np.polyfit(_SLOPES**2, np.arctan(_SLOPES) / _SLOPES / (2 * np.pi), 6).astype(np.float32))


@inlined
def log2(value: np.float32) -> np.float32:
    """Of a normal number above 0, within 3e-7 and a rounding."""
    bits = np.int32(np.float32(value).view(np.int32))
    exponent = np.int32(np.int32(bits - _ROOT_HALF) >> _FRACTION_BITS)
    x = np.int32(bits - np.int32(exponent << _FRACTION_BITS)).view(np.float32) - np.float32(1)
    a, b, c, d, e, f, g, h = _LOG
    return np.float32(exponent) + x * (h + x * (g + x * (f + x * (e + x * (d + x * (c + x * (b + x * a)))))))


@inlined
def exp2(value: np.float32) -> np.float32:
    """Of a number from -126 to 127, within 2e-7 of the result."""
    shifted = np.float32(value + ROUNDER)
    x = value - (shifted - ROUNDER)
    whole = np.int32(np.int32(np.int32(shifted.view(np.int32)) << _FRACTION_BITS) + _ONE).view(np.float32)
    a, b, c, d, e, f = _EXP
    return whole * (np.float32(1) + x * (f + x * (e + x * (d + x * (c + x * (b + x * a))))))


@inlined
def exp(value: np.float32) -> np.float32:
    """Of a number from -87 to 88."""
    return exp2(value * np.float32(1 / math.log(2)))


@inlined
def cosine(turns: np.float32) -> np.float32:
    """Of an angle in turns, within 1e-6."""
    x = (turns - (turns + ROUNDER - ROUNDER)) * np.float32(np.pi)
    return np.float32(2) * _series(_COSINE, x * x) ** 2 - np.float32(1)


@inlined
def azimuth(x: np.float32, y: np.float32) -> np.float32:
    """That of x + iy in turns, from -0.5 to 0.5, within 2e-7."""
    slope = min(abs(x), abs(y)) / max(abs(x), abs(y), np.float32(1e-30))
    turns = slope * _series(_ARCTANGENT, slope * slope)
    turns = np.float32(0.25) - turns if abs(y) > abs(x) else turns
    turns = np.float32(0.5) - turns if x < 0 else turns
    return -turns if y < 0 else turns


@inlined
def direction(turn: np.uint32) -> tuple[np.float32, np.float32]:
    """The cosine and sine of so many 2³²nds of a turn, within 4e-7. They follow from half the angle's."""
    x = np.float32(np.int32(turn)) * np.float32(np.pi * 2.0**-32)
    squared = x * x
    sine, cosine = x * _series(_SINE, squared), _series(_COSINE, squared)
    return (cosine - sine) * (cosine + sine), (sine + sine) * cosine


@inlined
def _series(terms: tuple[np.float32, ...], x: np.float32) -> np.float32:
    a, b, c, d, e, f, g = terms
    return g + x * (f + x * (e + x * (d + x * (c + x * (b + x * a)))))
