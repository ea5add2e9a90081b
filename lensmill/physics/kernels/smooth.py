"""Computing a field only at the nodes of a coarse grid, wherever it is smooth enough to interpolate.

Nodes lie `SPACING` subpixels apart, from `BORDER` nodes before a box. Between them the field is Lagrange's
polynomial through six, whose error follows from the nodes' sixth difference.
"""

import numpy as np

from lensmill.arrays import Image, compiled, inlined
from lensmill.physics.kernels.images import add_line
from lensmill.physics.kernels.simd import LANES, load, load_from, store

Box = tuple[int, int, int, int]
"""Of subpixels: its first row, the end of its rows, its first column, and the end of its columns."""

SPACING, BORDER = 4, 3
LEAST_AREA = 100**2
"""In subpixels. A smaller box is quicker to compute whole."""
_ERROR = 2 * 5 / 1024
"""Twice the polynomial's greatest error, over the sixth difference."""
_AROUND_CENTRE = 8
_DIFFERENCE = np.array([1, -6, 15, -20, 15, -6, 1], np.float32)
_WEIGHTS = np.linalg.solve(np.vander(np.arange(-2, 4)).T, np.vander(np.arange(SPACING) / SPACING, 6).T)
"""A row for each of the six nodes, and a column for each subpixel from one node to the next."""
_ACROSS = np.tile(_WEIGHTS, LANES // SPACING).astype(np.float32, "C")
_DOWN = np.repeat(_WEIGHTS.T[..., None], LANES, axis=2).astype(np.float32, "C")


@inlined
def whole(side: int) -> Box:
    """All of a grid. For a literal 0, Numba would compile each kernel that takes the box once more."""
    return int(np.intp(0)), side, int(np.intp(0)), side


@inlined
def area(box: Box) -> int:
    return max(box[1] - box[0], 0) * max(box[3] - box[2], 0)


@inlined
def nodes_of(box: Box) -> tuple[complex, int, int]:
    """The first node's column + i row, and how many rows and columns of nodes there are."""
    top, bottom, left, right = box
    first = complex(left - SPACING * BORDER, top - SPACING * BORDER)
    return first, (bottom - top) // SPACING + 2 * BORDER + 2, (right - left) // SPACING + 2 * BORDER + 2


@compiled
def rough_part(planes: Image, box: Box, centre: complex, tolerance: float) -> Box:
    """The part of a box around a `centre`, and wherever planes of nodes would err by `tolerance`."""
    top, bottom, left, right = box
    x, y = min(max(centre.real, left - 99), right + 99), min(max(centre.imag, top - 99), bottom + 99)
    rough = int(y) - _AROUND_CENTRE, int(y) + _AROUND_CENTRE, int(x) - _AROUND_CENTRE, int(x) + _AROUND_CENTRE
    _, rows, columns = planes.shape
    are_rough, most = np.zeros((rows - 2 * BORDER, columns), np.bool_), np.float32(tolerance / _ERROR)
    for plane in range(len(planes)):
        nodes = planes[plane].reshape(-1)
        across, down = nodes[BORDER * columns :], nodes[BORDER:]
        marks = are_rough.reshape(-1)
        for n in range(len(marks) - 2 * BORDER):
            marks[n] |= not abs(_sixth(across, n, 1)) + abs(_sixth(down, n, columns)) <= most
    for row in range(len(are_rough)):
        first, last = columns, 0
        for n in range(columns - 2 * BORDER):
            first, last = (
                min(first, n if are_rough[row, n] else columns),
                max(last, n + 1 if are_rough[row, n] else 0),
            )
        if last:
            rough = (
                min(rough[0], top + SPACING * (row - 1)),
                max(rough[1], top + SPACING * (row + 1)),
                min(rough[2], left + SPACING * (first - 1)),
                max(rough[3], left + SPACING * last),
            )
    rough = max(rough[0], top), min(rough[1], bottom), max(rough[2], left), min(rough[3], right)
    return rough if area(rough) else (top, top, left, left)


@inlined
def _sixth(values: Image, start: int, stride: int) -> np.float32:
    """The sixth difference of seven values."""
    total = np.float32(0)
    for n in range(len(_DIFFERENCE)):
        total += _DIFFERENCE[n] * values[np.uint64(start + n * stride)]
    return total


@compiled
def add_smooth_part(planes: Image, rates: np.ndarray, nodes: Image, box: Box, rough: Box) -> None:
    """Adds the interpolated field, times each plane's rate, to all of a box but its `rough` part."""
    top, bottom, left, right = box
    width = -((left - right) // LANES) * LANES
    wide, line = np.empty((len(nodes), width), np.float32), np.empty(width, np.float32)
    repeated = np.empty(SPACING * nodes.shape[1], np.float32)
    for row in range(len(nodes)):
        for n in range(nodes.shape[1] - BORDER + 2):
            for place in range(SPACING):
                repeated[SPACING * n + place] = nodes[row, n + BORDER - 2]
        _weigh(wide[row], repeated, SPACING, _ACROSS)
    for row in range(top, bottom):
        cell, place = divmod(row - top, SPACING)
        _weigh(line, wide[cell + BORDER - 2 :], width, _DOWN[place])
        if rough[0] <= row < rough[1]:
            add_line(planes, line[: rough[2] - left], row, left, rates)
            add_line(planes, line[rough[3] - left : right - left], row, rough[3], rates)
        else:
            add_line(planes, line[: right - left], row, left, rates)


@inlined
def _weigh(target: Image, values: Image, stride: int, weights: Image) -> None:
    """Each number of the target becomes a sum of six values, from its own place on, with lanes of weights."""
    a, b, c = load(weights, 0), load(weights, 1), load(weights, 2)
    d, e, f = load(weights, 3), load(weights, 4), load(weights, 5)
    for n in range(0, len(target), LANES):
        near = (
            a * load_from(values, n)
            + b * load_from(values, n + stride)
            + c * load_from(values, n + 2 * stride)
        )
        far = d * load_from(values, n + 3 * stride) + e * load_from(values, n + 4 * stride)
        store(target, n // LANES, near + (far + f * load_from(values, n + 5 * stride)))
