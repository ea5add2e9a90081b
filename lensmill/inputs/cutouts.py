"""A user's small images, in many files or stacked in one, read one at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lensmill import storage
from lensmill.array_files.stacks import STACK_FILE, Concatenation, choose, open_arrays
from lensmill.arrays import MASK_LEVEL, Image
from lensmill.caching import MEBIBYTE, BoundedCache
from lensmill.errors import InputError

_BLOCK_BYTES = MEBIBYTE // 4
_SMALL_FILE_BYTES = 32 * MEBIBYTE


class _File(NamedTuple):
    entry: storage.Entry
    length: int
    shape: tuple[int, ...]
    """Of one image, as it is stored."""
    is_stack: bool


_INDEXES: BoundedCache[list[_File]] = BoundedCache(64, lambda files: 1)
_BLOCKS: BoundedCache[Image] = BoundedCache(128 * MEBIBYTE, lambda block: block.nbytes)


def cutout_files(path: str) -> list[storage.Entry]:
    """The files that a path names."""
    if entries := storage.find(path, STACK_FILE):
        return entries
    raise InputError(f"{path}: no such file, or no FITS, .npy, .npz or HDF5 files there")


class Cutouts:
    """Images with the same number of bands."""

    def __init__(self, path: str, key: str | None, bands: int, least_side: int = 1) -> None:
        entries = tuple(cutout_files(path))
        self._key = key
        self._bands = bands
        self._files = _INDEXES.get(
            (entries, key, bands, least_side), lambda: [self._describe(each, least_side) for each in entries]
        )
        self._numbers = Concatenation(file.length for file in self._files)

    def __len__(self) -> int:
        return len(self._numbers)

    def image(self, number: int) -> tuple[Image, str]:
        """An image as [bands, height, width], which must not be changed, and where it is from.

        A pixel that is marked as missing is NaN.
        """
        ((which, (row,)),) = self._numbers.stretches([number])
        file = self._files[which]
        size = 4 * math.prod(file.shape)
        step = file.length if size * file.length <= _SMALL_FILE_BYTES else _BLOCK_BYTES // size + 1
        rows = slice(row - row % step, min(row - row % step + step, file.length))
        block = _BLOCKS.get((file, self._key, rows.start), lambda: self._read(file, rows))
        return self._bands_first(block[row % step]), f"{file.entry.path}: image {row}"

    def _describe(self, entry: storage.Entry, least_side: int) -> _File:
        with open_arrays(entry.path) as stacks:
            stack = choose(stacks, self._key)
            is_stack = len(stack.sides) > (2 if self._bands == 1 else 3)
            shape = stack.shape[is_stack:]
            if stack.dtype.kind not in "fiu" or not all(stack.shape) or not self._fits(shape, least_side):
                wanted = (
                    f"{self._bands} band{'s' * (self._bands > 1)} and at least {least_side} pixels a side"
                )
                raise InputError(f"holds {stack.dtype} {list(stack.shape)}, not real images of {wanted}")
        return _File(entry, stack.shape[0] if is_stack else 1, shape, is_stack)

    def _fits(self, shape: Sequence[int], least_side: int) -> bool:
        bands, *sides = self._bands_first(np.broadcast_to(np.float32(0), shape)).shape
        return bands == self._bands and len(sides) == 2 and min(sides) >= least_side

    def _bands_first(self, image: Image) -> Image:
        if image.ndim < 3:
            return image[None]
        return image if len(image) == self._bands else np.moveaxis(image, -1, 0)

    def _read(self, file: _File, rows: slice) -> Image:
        with open_arrays(file.entry.path) as stacks:
            values = choose(stacks, self._key).rows(rows if file.is_stack else slice(0, file.shape[0]))
            with np.errstate(over="ignore"):
                images = np.array(values, np.float32).reshape(-1, *file.shape)
        images[np.abs(images) >= MASK_LEVEL] = np.nan
        return images
