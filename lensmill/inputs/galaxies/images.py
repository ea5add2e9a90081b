"""Single images from FITS files of a thousand extensions.

Astropy spends milliseconds on each header that it passes, which is as long as drawing a galaxy takes.
So plain float extensions, which is what GalSim's catalogues have, are found by their sizes alone.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lensmill import storage
from lensmill.array_files.fits_hdus import Hdu, open_hdus, units_of
from lensmill.array_files.stacks import require_fits
from lensmill.damage import as_damage
from lensmill.errors import InputError, LensmillError
from lensmill.limits import MAX_PIXELS
from lensmill.storage.streams import inflated

_OPEN_FILES = 4


class _FitsFile:
    def __init__(self, path: str) -> None:
        self.file = storage.open_file(path)
        require_fits(self.file)
        self._content = inflated(self.file)
        self._units: list[Hdu] = []
        self._unseen = units_of(self._content)

    def read(self, number: int) -> NDArray[np.float64]:
        while len(self._units) <= number and (found := next(self._unseen, None)):
            self._units.append(found)
        if not 0 <= number < len(self._units):
            raise EOFError(f"it has no extension {number}")
        unit = self._units[number]
        if len(unit.shape) != 2 or max(unit.shape) > MAX_PIXELS:
            raise InputError(f"extension {number} is no image of at most {MAX_PIXELS} pixels a side")
        if unit.dtype:
            self._content.seek(unit.start)
            data = self._content.read(math.prod(unit.shape) * np.dtype(unit.dtype).itemsize)
            return np.frombuffer(data, unit.dtype).reshape(unit.shape).astype(np.float64)
        return np.array(open_hdus(self._content, number + 1)[number].data, dtype=np.float64)


class ImageFiles:
    """Reads images from the few files last used. No image is kept, so memory does not grow."""

    def __init__(self) -> None:
        self._open: dict[str, _FitsFile] = {}

    def read(self, path: str, unit: int) -> NDArray[np.float64]:
        """The image in one extension."""
        with blaming(path):
            self._open[path] = self._open.pop(path) if path in self._open else _FitsFile(path)
            if len(self._open) > _OPEN_FILES:
                self._open.pop(next(iter(self._open))).file.close()
            image = self._open[path].read(unit)
            if image.ndim != 2 or not np.isfinite(image).all():
                raise InputError(f"extension {unit} is no image, or holds NaN or infinity")
            return image

    def close(self) -> None:
        """Closes the files."""
        while self._open:
            self._open.popitem()[1].file.close()


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Puts the file's name on whatever Astropy or GalSim raises about it."""
    try:
        with warnings.catch_warnings(action="ignore"), as_damage():
            yield
    except LensmillError as error:
        raise type(error)(str(error) if path in str(error) else f"{path}: {error}") from None
