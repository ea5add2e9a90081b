"""Reading binary files whose content may be compressed, or shorter than their headers say."""

import gzip
import io
from collections.abc import Callable
from typing import IO, Any, cast

_TRUSTED_BYTES = 64 * 2**20


def inflated(file: IO[bytes]) -> IO[bytes]:
    """The content of a file that may be gzipped."""
    is_gzipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return cast(IO[bytes], gzip.open(file)) if is_gzipped else file


class SeeksLate(io.RawIOBase):
    """A stream that moves only when it is read.

    Astropy seeks back after each read, and to go back in a gzipped file is to inflate it from its start.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._file.seek(0, whence)
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def read_claimed(read: Callable[[int], bytes], length: int) -> bytes:
    """Up to `length` bytes. Memory goes to those that are there, not to all that a header claims."""
    if length <= _TRUSTED_BYTES:
        return read(length)
    content = io.BytesIO()
    while piece := read(min(length - content.tell(), _TRUSTED_BYTES)):
        content.write(piece)
    return content.getvalue()
