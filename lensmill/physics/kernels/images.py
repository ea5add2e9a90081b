"""Single images: reading one between its pixels, copying a rotated view of one, and what the cuts measure."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np
from numba import types

from lensmill.arrays import Image, compiled, inlined
from lensmill.physics.kernels.simd import LANES, along, load, spread, store, transpose


@inlined
def bilinear(image: Image, x: float, y: float) -> float:
    """The value at column x and row y, which must lie within the outer pixels' centres, or else 0."""
    value = 0.0
    if (x >= 0) & (x < image.shape[1] - 1) & (y >= 0) & (y < image.shape[0] - 1):
        left, top = np.uint32(x), np.uint32(y)
        right, bottom = np.uint32(left + 1), np.uint32(top + 1)
        across, down = x - left, y - top
        upper = image[top, left] * (1 - across) + image[top, right] * across
        lower = image[bottom, left] * (1 - across) + image[bottom, right] * across
        value = upper + (lower - upper) * down
    return value


@inlined
def add_line(planes: Image, line: Image, row: int, left: int, rates: np.ndarray) -> None:
    """Adds a line, times each plane's rate, to a row from the column `left`. It must fit."""
    for band in range(len(planes)):
        rate, target = np.float32(rates[band]), planes[band, row, left:]
        for column in range(len(line)):
            target[column] += rate * line[column]


def scaled(image: Image, factor: float) -> Image:
    """Any view of an image, times `factor`, as a new contiguous one."""
    result = np.empty(image.shape, dtype=np.float32)
    scale_into(result, image, factor)
    return result


def scale_into(target: Image, image: Image, factor: float) -> None:
    """Writes any view of an image, times `factor`, into a contiguous one."""
    is_plane = image.ndim == 2 and image.shape == target.shape and target.flags.c_contiguous
    if is_plane and image.dtype == target.dtype == np.float32:
        _for_any_view()(target, image, factor)
    else:
        np.multiply(image, np.float32(factor), out=target)


@cache
def _for_any_view() -> Callable[[Image, Image, float], None]:
    """Numba would compile the kernel again for each of six kinds of view. This checks no type."""
    view = types.Array(types.float32, 2, "A", readonly=True, aligned=False)
    return cast(Any, _scale_into).compile((types.float32[:, ::1], view, types.float32))


@compiled
def _scale_into(target: Image, image: Image, factor: np.float32) -> None:
    """A view that is only turned, mirrored or cut has one axis whose pixels are neighbours in memory."""
    (rows, columns), (down, across) = image.shape, image.strides
    rows_done, columns_done, scale = rows // LANES * LANES, columns // LANES * LANES, spread(factor)
    if abs(across) == image.itemsize:
        for row in range(rows_done):
            for left in range(0, columns_done, LANES):
                store(target[row], left // LANES, scale * along(image[row], left))
    elif abs(down) == image.itemsize:
        block, turned = np.empty(2 * LANES**2, np.float32), np.empty(2 * LANES**2, np.float32)
        for top in range(0, rows_done, LANES):
            for left in range(0, columns_done, LANES):
                for n in range(LANES):
                    store(block, 2 * n, scale * along(image[:, left + n], top))
                transpose(block, 0, turned, 0)
                for n in range(LANES):
                    store(target[top + n], left // LANES, load(turned, 2 * n))
    else:
        rows_done = 0
    for row in range(rows):
        for column in range(columns_done if row < rows_done else 0, columns):
            target[row, column] = image[row, column] * factor


@compiled
def to_unit_range(values: Image) -> None:
    """In place: clips at 0, or else subtracts the least value, and divides by the greatest."""
    least, greatest = extremes(values)
    floor = max(least, np.float32(0))
    peak = greatest - floor if greatest > floor else np.float32(1)
    for n in range(len(values)):
        values[n] = max(values[n] - floor, np.float32(0)) / peak


@compiled
def extremes(values: Image) -> tuple[np.float32, np.float32]:
    """The least and the greatest, found as whole numbers in the same order, since that vectorises.

    A NaN is one or the other.
    """
    bits, least, greatest = values.view(np.int32), np.int32(2**31 - 1), np.int32(-(2**31))
    for n in range(len(bits)):
        rank = _in_order(bits[n])
        least, greatest = min(least, rank), max(greatest, rank)
    return np.int32(_in_order(least)).view(np.float32), np.int32(_in_order(greatest)).view(np.float32)


@inlined
def _in_order(bits: np.int32) -> np.int32:
    """A negative float's other bits count downwards."""
    return np.int32(bits ^ np.int32(np.int32(bits >> 31) & np.int32(2**31 - 1)))


@compiled
def count_above(values: Image, level: float) -> int:
    count, least = np.int32(0), np.float32(level)
    for n in range(len(values)):
        count = np.int32(count + (values[n] > least))
    return int(count)


@compiled
def rim_exceeds(image: Image, width: int, level: float) -> bool:
    """Whether a pixel within `width` of a contiguous image's edge is above a level."""
    rows, columns = image.shape
    for row in range(rows):
        ends = columns if min(row, rows - 1 - row) < width else min(width, columns)
        for n in range(ends):
            if max(image[row, n], image[row, columns - 1 - n]) > np.float32(level):
                return True
    return False
