"""Where a FITS file's extensions lie, found from their sizes alone and in bounded memory."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, NamedTuple

from lensmill.errors import InputError
from lensmill.limits import MAX_HEADER_BYTES

_BLOCK, _CARD = 2880, 80
_MAX_AXES = 999
_NUMBER = re.compile(rb" *(BITPIX|Z?NAXIS\d*|[PG]COUNT|TFIELDS|BSCALE|BZERO) *=([^/]*)", re.IGNORECASE)


class Hdu(NamedTuple):
    """An extension's data."""

    start: int
    size: int
    shape: tuple[int, ...]
    """Of the image, where that is compressed in tiles."""
    dtype: str | None
    """None unless the data are unscaled floats."""


def open_hdus(file: IO[bytes], most: int | None = None) -> list[Any]:
    """Astropy's extensions, the first `most` of them, which read from `file` while that is open.

    Astropy's own list is neither run through nor closed: after a bad header, either can take for ever.
    """
    from astropy.io import fits

    count = 0
    for unit in islice(units_of(file), most):
        count += 1
        if unit.size:
            file.seek(unit.start + unit.size - 1)
            if not file.read(1):
                raise EOFError(f"a header promises {unit.size:,} bytes of data, and the file ends first")
    if not count:
        raise EOFError("its header has no end")
    file.seek(0)
    return list(islice(fits.open(file, memmap=False), count))


def units_of(file: IO[bytes]) -> Iterator[Hdu]:
    """Each extension in turn. Astropy would read a header without an end, however long, into memory."""
    position = 0
    while (header := _read_header(file, position)) is not None:
        position = file.tell()
        if not {"BITPIX", "NAXIS"} <= header.keys():
            raise ValueError("a header lacks BITPIX or NAXIS")
        shape = _shape(header, "NAXIS")
        width = abs(int(header["BITPIX"])) // 8
        is_plain = header["BITPIX"] < 0 and (header.get("BSCALE", 1), header.get("BZERO", 0)) == (1, 0)
        size = width * ((math.prod(shape) if shape else 0) + int(header.get("PCOUNT", 0)))
        if size < 0 or header.get("GCOUNT", 1) < 0 or header.get("TFIELDS", 0) > _MAX_AXES:
            raise ValueError("a header gives impossible sizes")
        shape = _shape(header, "ZNAXIS") if "ZNAXIS" in header else shape
        yield Hdu(position, size, shape, f">f{width}" if is_plain else None)
        position += -(-size // _BLOCK) * _BLOCK


def _shape(header: dict[str, float], key: str) -> tuple[int, ...]:
    if not 0 <= header[key] <= _MAX_AXES:
        raise ValueError(f"{key} is {header[key]:g}")
    shape = tuple(int(header[f"{key}{axis}"]) for axis in range(int(header[key]), 0, -1))
    if min(shape, default=0) < 0:
        raise ValueError(f"a header gives the shape {list(shape)}")
    return shape


def _read_header(file: IO[bytes], position: int) -> dict[str, float] | None:
    """The numbers that decide the data's size; None where the file ends."""
    file.seek(position)
    header: dict[str, float] = {}
    for _ in range(MAX_HEADER_BYTES // _BLOCK):
        block = file.read(_BLOCK)
        if len(block) < _BLOCK:
            return None
        for card in (block[start : start + _CARD] for start in range(0, _BLOCK, _CARD)):
            if card.startswith(b"END     "):
                return header
            if found := _NUMBER.match(card):
                key, value = (
                    found[1].decode().upper(),
                    float(found[2].replace(b" ", b"").upper().replace(b"D", b"E")),
                )
                if header.setdefault(key, value) != value:
                    raise ValueError(f"a header gives two values of {key}")
    raise InputError(f"a header has no end within the limit of {MAX_HEADER_BYTES >> 20} MiB")
