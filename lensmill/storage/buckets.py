"""Google Cloud Storage and S3, through fsspec."""

import contextlib
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, BinaryIO, cast

from lensmill.storage.store import Entry, Store

Options = Mapping[str, Any]

_READ_AHEAD_BYTES = 8 * 2**20
_REFUSAL = re.compile(r"^\w*(Credentials|Refresh)Error:|^OSError: Forbidden|^HttpError: .*, 401$", re.DOTALL)
"""How gcsfs and the libraries below it say that a user may not, which is no `PermissionError` there."""
_S3_ARGUMENTS = {
    "s3_endpoint_url": "endpoint_url",
    "s3_region_name": "region_name",
    "s3_api_version": "api_version",
    "s3_verify": "verify",
    "s3_access_key_id": "aws_access_key_id",
    "s3_secret_access_key": "aws_secret_access_key",
    "s3_session_token": "aws_session_token",
}
OPTIONS = ("project", "no_auth", "s3_disable_ssl", *_S3_ARGUMENTS)
"""Those of Beam's options that say how to reach a bucket."""

_find_options: Callable[[], Options] = dict


def use_options(find: Callable[[], Options]) -> None:
    """Says where to find the values of `OPTIONS`."""
    global _find_options
    _find_options = find


def _google(options: Options) -> Any:
    from gcsfs.core import GCSFileSystem

    endpoint = os.environ.get("STORAGE_EMULATOR_HOST")
    return GCSFileSystem(
        token="anon" if options.get("no_auth") or endpoint else "google_default",
        endpoint_url=endpoint,
        consistency="md5",
        requests_timeout=300,
        use_listings_cache=False,
    )


def _s3(options: Options) -> Any:
    from s3fs import S3FileSystem

    return S3FileSystem(
        use_ssl=not options.get("s3_disable_ssl"),
        client_kwargs={name: options[key] for key, name in _S3_ARGUMENTS.items() if options.get(key)},
        config_kwargs={"retries": {"mode": "standard", "total_max_attempts": 6}, "max_pool_connections": 32},
        use_listings_cache=False,
    )


@contextlib.contextmanager
def _request(path: str) -> Iterator[Any]:
    """fsspec's file system for a path, which it keeps for each process, and whose failures are `OSError`s."""
    try:
        yield (_google if path.startswith("gs://") else _s3)(_find_options())
    except Exception as error:
        if _REFUSAL.search(f"{type(error).__name__}: {error}"):
            raise PermissionError(f"{error}; check the credentials") from None
        raise error if isinstance(error, OSError) else OSError(str(error) or type(error).__name__) from None


class Buckets(Store):
    """An object is finished in a nameless local file and uploaded once, so it is never seen in part."""

    def stat(self, path: str) -> Entry | None:
        with _request(path) as files, contextlib.suppress(FileNotFoundError):
            return None if (entry := _entry(path, files.info(path))).is_folder else entry
        return None

    def list(self, folder: str) -> list[Entry]:
        with _request(folder) as files, contextlib.suppress(FileNotFoundError):
            entries = (_entry(folder, each) for each in files.ls(folder, detail=True))
            return [entry for entry in entries if entry.path != folder]
        return []

    def open(self, path: str) -> BinaryIO:
        if not (entry := self.stat(path)):
            raise FileNotFoundError(path)
        buffer_size = max(min(entry.size, _READ_AHEAD_BYTES), 1)
        return cast(BinaryIO, io.BufferedReader(_RangedFile(self, path, entry.size), buffer_size))

    def read(self, path: str, start: int, length: int) -> bytes:
        with _request(path) as files:
            return files.cat_file(path, start=start, end=start + length)

    def draft(self, path: str) -> BinaryIO:
        return tempfile.TemporaryFile()

    def publish(self, draft: BinaryIO, path: str, exclusive: bool) -> None:
        draft.flush()
        os.lseek(draft.fileno(), 0, os.SEEK_SET)
        try:
            with _request(path) as files:
                files.put_file(f"/dev/fd/{draft.fileno()}", path, mode="create" if exclusive else "overwrite")
        except OSError as error:
            if (
                exclusive and not isinstance(error, FileExistsError) and self.stat(path)
            ):  # s3fs knows only Amazon's way to say so.
                raise FileExistsError(path) from None
            raise

    def remove(self, path: str) -> None:
        with _request(path) as files, contextlib.suppress(FileNotFoundError):
            files.rm_file(path)

    def remove_tree(self, folder: str) -> None:
        with ThreadPoolExecutor(16) as pool:
            for _ in pool.map(
                lambda e: (self.remove_tree if e.is_folder else self.remove)(e.path), self.list(folder)
            ):
                pass


def _entry(near: str, about: Mapping[str, Any]) -> Entry:
    path = near[: len("gs://")] + about["name"].rstrip("/")
    is_marker = about["name"].endswith("/") or str(about.get("ContentType")).endswith("directory")
    if is_marker or about["type"] == "directory":
        return Entry(path, is_folder=True)
    written: datetime | None = about.get("LastModified") or about.get("mtime")
    version = about.get("ETag") or about.get("crc32c", "")
    return Entry(path, about["size"], version, modified=written.timestamp() if written else 0)


class _RangedFile(io.RawIOBase):
    mode = "rb"

    def __init__(self, store: Store, path: str, size: int) -> None:
        self._store = store
        self._path = path
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        length = min(most, self._size - self._position)
        data = self._store.read(self._path, self._position, length) if length > 0 else b""
        self._position += len(data)
        return data
