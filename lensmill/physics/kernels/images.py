"""Reading an image between its pixels, and copying a rotated view of one."""

import numpy as np

from lensmill.arrays import Image, compiled, inlined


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


def scaled(image: Image, factor: float) -> Image:
    """Any view of an image, times `factor`, as a new contiguous one."""
    result = np.empty(image.shape, dtype=np.float32)
    scale_into(result, image, factor)
    return result


def scale_into(target: Image, image: Image, factor: float) -> None:
    """Writes any view of an image, times `factor`, into a contiguous one."""
    if abs(image.strides[0]) >= abs(image.strides[1]):
        np.multiply(image, np.float32(factor), out=target)
    else:
        _scale_in_strips(target, image, np.float32(factor))


@compiled
def _scale_in_strips(target: Image, image: Image, factor: np.float32) -> None:
    """A transposed image's columns all fall in a few sets of the cache, so only eight are read at a time."""
    rows, columns = image.shape
    for start in range(0, columns, 8):
        for row in range(rows):
            for column in range(start, min(start + 8, columns)):
                target[np.uint64(row), np.uint64(column)] = image[np.uint64(row), np.uint64(column)] * factor
