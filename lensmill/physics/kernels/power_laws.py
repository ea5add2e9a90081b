"""The deflection of elliptical power laws, by Tessore and Metcalf's (2015) series.

α = R^-t z Σ aₙ (z/R)^2n, for z = qx + iy along the axes, R = |z| and t = slope − 1.
"""

import cmath
import math
from typing import Any

import numpy as np

from lensmill.arrays import Image, Positions, compiled, inlined
from lensmill.physics.kernels import smooth
from lensmill.physics.kernels.lines import times
from lensmill.physics.kernels.powers import exp2, log2
from lensmill.physics.kernels.simd import LANES, load, spread, store
from lensmill.physics.nfw import Floats

_NEAREST = np.float32(2.0**-16)
"""In subpixels²: nearer the centre, the deflection falls to 0."""
_SINGLE, _DOUBLE = 2e-6, 1e-11
"""The smallest term of the series that counts, on the grid and at a point."""
_TOLERANCE = 2e-4
"""In subpixels: of an interpolated deflection."""
_STRETCH = 512


@compiled
def _series(theta_e: float, slope: float, ratio: float, smallest: float) -> Floats:
    """The coefficients aₙ, the last first."""
    power = slope - 1
    terms = [2 * (theta_e * ratio**0.5) ** power / (1 + ratio)]
    while abs(terms[-1]) > smallest * terms[0]:
        twice = 2 * len(terms)
        terms.append(-terms[-1] * (1 - ratio) / (1 + ratio) * (twice - 2 + power) / (twice + 2 - power))
    return np.array(terms[:-1] if len(terms) > 1 else terms)[::-1].copy()


@compiled
def deflection(laws: Floats, shear: complex, offset: complex, positions: Positions) -> Positions:
    """In double precision: that of some `laws`, plus `shear` × θ̄ + `offset`.

    Each row of `laws` has x, y, the angle in degrees, the axis ratio, the Einstein radius and the slope.
    """
    found = shear * np.conj(positions) + offset
    for law in laws:
        centre, direction = complex(law[0], law[1]), cmath.rect(1.0, math.radians(law[2]))
        terms = _series(law[4], law[5], law[3], _DOUBLE)
        for start in range(0, len(positions), _STRETCH):
            part = slice(start, start + _STRETCH)
            _add_at_points(found[part], positions[part], centre, direction, law[3], terms, 1 - law[5])
    return found


@compiled
def _add_at_points(
    found: Positions,
    positions: Positions,
    centre: complex,
    direction: complex,
    ratio: float,
    terms: Floats,
    power: float,
) -> None:
    rows = np.zeros((6, len(positions)))
    u, v, turn_x, turn_y, x, y = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    for n in range(len(u)):
        axes = (positions[n] - centre) * direction.conjugate()
        u[n], v[n] = ratio * axes.real, axes.imag
        inverse = 1 / (u[n] * u[n] + v[n] * v[n] + 1e-30)
        turn_x[n], turn_y[n] = (u[n] * u[n] - v[n] * v[n]) * inverse, 2 * u[n] * v[n] * inverse
    for term in terms:
        for n in range(len(u)):
            x[n], y[n] = x[n] * turn_x[n] - y[n] * turn_y[n] + term, x[n] * turn_y[n] + y[n] * turn_x[n]
    for n in range(len(u)):
        squared = u[n] * u[n] + v[n] * v[n] + 1e-30
        radial = 1 / math.sqrt(squared) if power == -1 else math.exp(power / 2 * math.log(squared))
        found[n] += complex(radial * u[n], radial * v[n]) * complex(x[n], y[n]) * direction


@compiled
def add_on_grid(
    alpha: Image, centre: complex, angle: float, ratio: float, theta_e: float, slope: float
) -> None:
    """In single precision and in subpixels. Far from the centre it is interpolated."""
    terms, side = _series(theta_e, slope, ratio, _SINGLE).astype(np.float32), alpha.shape[1]
    box = smooth.whole(side)
    if smooth.area(box) >= smooth.LEAST_AREA:
        first, count, _ = smooth.nodes_of(box)
        nodes = np.zeros((2, count, count), np.float32)
        _add_in_box(
            nodes, first - centre, float(smooth.SPACING), angle, ratio, slope, terms, smooth.whole(count)
        )
        rough = smooth.rough_part(nodes, box, centre, _TOLERANCE)
        if 3 * smooth.area(rough) < 2 * smooth.area(box):
            for plane in range(2):
                smooth.add_smooth_part(
                    alpha[plane].reshape(1, side, side), np.ones(1), nodes[plane], box, rough
                )
            box = rough
    _add_in_box(alpha, -centre, 1.0, angle, ratio, slope, terms, box)


@compiled
def _add_in_box(
    alpha: Image,
    first: complex,
    step: float,
    angle: float,
    ratio: float,
    slope: float,
    terms: Image,
    box: smooth.Box,
) -> None:
    """`alpha` starts at `first` from the centre, and goes by `step`. Each loop over a row vectorises."""
    top, bottom, left, right = box
    cos, sin = np.float32(math.cos(math.radians(angle))), np.float32(math.sin(math.radians(angle)))
    width, q, half_t = (
        -((left - right) // (3 * LANES)) * 3 * LANES,
        np.float32(ratio),
        np.float32((1 - slope) / 2),
    )
    x, rows = (
        (first.real + step * (left + np.arange(width))).astype(np.float32),
        np.empty((5, width), np.float32),
    )
    u, v, radial, real, imaginary = rows[0], rows[1], rows[2], rows[3], rows[4]
    for row in range(top, bottom):
        y = np.float32(first.imag + step * row)
        for n in range(width):
            u[n], v[n] = q * (x[n] * cos + y * sin), y * cos - x[n] * sin
        for n in range(width):
            radial[n] = squared = u[n] * u[n] + v[n] * v[n] + np.float32(1e-20)
            inverse = np.float32(1) / squared
            real[n], imaginary[n] = (u[n] * u[n] - v[n] * v[n]) * inverse, (u[n] + u[n]) * v[n] * inverse
        _raise(radial, half_t)
        for block in range(
            0, width // LANES, 3
        ):  # Three at a time, since each step waits for the one before.
            turns = (
                _at(real, imaginary, block),
                _at(real, imaginary, block + 1),
                _at(real, imaginary, block + 2),
            )
            a = b = c = spread(terms[0]), spread(0.0)
            for number in range(1, len(terms)):
                term = spread(terms[number])
                a, b, c = _step(a, turns[0], term), _step(b, turns[1], term), _step(c, turns[2], term)
            for place, series in ((block, a), (block + 1, b), (block + 2, c)):
                along, across = times(series, _at(u, v, place))
                store(real, place, load(radial, place) * (along * spread(cos) - across * spread(sin)))
                store(imaginary, place, load(radial, place) * (along * spread(sin) + across * spread(cos)))
        for plane, component in ((alpha[0, row, left:], real), (alpha[1, row, left:], imaginary)):
            for n in range(right - left):
                plane[n] += component[n]


@inlined
def _raise(squared: Image, power: np.float32) -> None:
    """In place. An isothermal mass needs only a root."""
    if power == -0.5:
        for n in range(len(squared)):
            squared[n] = np.float32(1) / np.sqrt(max(squared[n], _NEAREST))
        return
    for n in range(len(squared)):
        squared[n] = power * log2(max(squared[n], _NEAREST))
    for n in range(len(squared)):
        squared[n] = exp2(squared[n])


@inlined
def _at(real: Image, imaginary: Image, block: int) -> Any:
    return load(real, block), load(imaginary, block)


@inlined
def _step(total: Any, turn: Any, term: Any) -> Any:
    """One of Horner's."""
    return total[0] * turn[0] + (term - total[1] * turn[1]), total[0] * turn[1] + total[1] * turn[0]
