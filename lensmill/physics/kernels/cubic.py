"""Reading a deflection between its samples, by Keys's cubic. Its slope is continuous, as an image's needs.

A table has the planes x and y. Beyond its edge it keeps the values there.
"""

import numpy as np

from lensmill.arrays import Image, Positions, compiled, inlined


@inlined
def _taps(place: float, side: int) -> tuple[int, tuple[float, float, float, float]]:
    """The first of four samples, and their weights."""
    place = min(place, side - 2.000001) if place > 1 else 1.0
    t = place - int(place)
    s = 1 - t
    weights = -t * s * s / 2, s + t * s * (1 - 1.5 * t), t + t * s * (1 - 1.5 * s), -t * t * s / 2
    return int(place) - 1, weights


@compiled
def add_resampled(alpha: Image, side: int, table: Image, corner: complex, step: float, factor: float) -> None:
    """Adds the table to `side` rows and columns of `alpha`, of which the first lies at `corner` in it."""
    firsts, across = np.empty(side, np.uint32), np.empty((4, side), np.float32)
    for column in range(side):
        firsts[column], weights = _taps(corner.real + column * step, table.shape[2])
        for tap in range(4):
            across[tap, column] = weights[tap] * factor
    top, bottom = _taps(corner.imag, table.shape[1])[0], _taps(corner.imag + side * step, table.shape[1])[0]
    rows = np.empty((bottom + 4 - top, side), np.float32)
    for plane in range(2):
        for row in range(len(rows)):
            source, target = table[plane, top + row], rows[row]
            for n in range(side):
                first = firsts[n]
                nearer = across[0, n] * source[first] + across[1, n] * source[first + np.uint32(1)]
                far = (
                    across[2, n] * source[first + np.uint32(2)] + across[3, n] * source[first + np.uint32(3)]
                )
                target[n] = nearer + far
        for row in range(side):
            first_row, down = _taps(corner.imag + row * step, table.shape[1])
            target, near = alpha[plane, row], rows[first_row - top :]
            a, b, c, d = np.float32(down[0]), np.float32(down[1]), np.float32(down[2]), np.float32(down[3])
            for n in range(side):
                target[n] += a * near[0, n] + b * near[1, n] + c * near[2, n] + d * near[3, n]


@compiled
def sampled(table: Image, origin: complex, scale: float, factor: float, positions: Positions) -> Positions:
    """The table times `factor`, as x + iy. A position lies at `origin` + `scale` × itself in the table."""
    found = np.empty(len(positions), np.complex128)
    for n in range(len(positions)):
        left, across = _taps(origin.real + scale * positions[n].real, table.shape[2])
        top, down = _taps(origin.imag + scale * positions[n].imag, table.shape[1])
        x = y = 0.0
        for j in range(4):
            row, in_x, in_y = np.uint32(top + j), 0.0, 0.0
            for i in range(4):
                in_x += across[i] * table[0, row, np.uint32(left + i)]
                in_y += across[i] * table[1, row, np.uint32(left + i)]
            x, y = x + down[j] * in_x, y + down[j] * in_y
        found[n] = complex(factor * x, factor * y)
    return found


@inlined
def _bilinear(
    table: Image, plane: int, top: np.uint32, left: np.uint32, down: np.float32, across: np.float32
) -> np.float32:
    bottom, right = top + np.uint32(1), left + np.uint32(1)
    a, b = table[plane, top, left], table[plane, top, right]
    c, d = table[plane, bottom, left], table[plane, bottom, right]
    return np.float32(a + across * (b - a) + down * (c - a + across * (d - c - b + a)))


@compiled
def sampled_roughly(
    table: Image, origin: complex, scale: float, factor: float, positions: Positions
) -> Positions:
    """`sampled`, but bilinearly: four times as quick, and enough for a picture."""
    found, last = np.empty(len(positions), np.complex128), table.shape[1] - 1.001
    for n in range(len(positions)):
        x, y = origin.real + scale * positions[n].real, origin.imag + scale * positions[n].imag
        x, y = min(x, last) if x > 0 else 0.0, min(y, last) if y > 0 else 0.0
        left, top = np.uint32(x), np.uint32(y)
        across, down = np.float32(x - left), np.float32(y - top)
        in_x, in_y = (
            _bilinear(table, 0, top, left, down, across),
            _bilinear(table, 1, top, left, down, across),
        )
        found[n] = complex(factor * in_x, factor * in_y)
    return found
