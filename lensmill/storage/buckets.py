"""What the object stores share: their options, retries, and streams made of ranged reads."""

import io
import os
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, BinaryIO, TypeVar, cast

import tenacity

from lensmill.errors import JobError
from lensmill.storage.store import Entry, Store

T = TypeVar("T")
Options = Mapping[str, Any]

ATTEMPTS = 6
FIRST_WAIT_SECONDS = 0.5
TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_READ_AHEAD_BYTES = 8 * 2**20

_find_options: Callable[[], Options] = dict


def use_options(find: Callable[[], Options]) -> None:
    """Says where to find options named like Beam's: `project`, `no_auth`, `s3_endpoint_url` and so on."""
    global _find_options
    _find_options = find


def store_for(path: str) -> Store:
    """The store of a `gs://` or `s3://` path, under the options now in force."""
    options = _find_options()
    wanted = (key for key in options if key.startswith("s3_") or key in ("project", "no_auth"))
    return _store(path[:2], tuple((key, options[key]) for key in wanted))


@lru_cache(maxsize=8)
def _store(scheme: str, options: tuple[tuple[str, Any], ...]) -> Store:
    from lensmill.storage.gcs import GoogleStore
    from lensmill.storage.s3 import S3Store

    return GoogleStore(dict(options)) if scheme == "gs" else S3Store(dict(options))


class Transient(Exception):
    """A request failed in a way that may pass."""


def error_for(status: int, message: str) -> Exception:
    """What an HTTP status means to a `Store`."""
    kinds = {404: FileNotFoundError, 412: FileExistsError, 401: PermissionError, 403: PermissionError}
    return (Transient if status in TRANSIENT_STATUSES else kinds.get(status, OSError))(message)


class ObjectStore(Store):
    """An object is finished in a nameless local file and uploaded once, so it is never seen in part."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._clients: dict[int, Any] = {}

    @property
    def _client(self) -> Any:
        """This process's own. Forked workers that shared a connection would get each other's answers."""
        if (process := os.getpid()) not in self._clients:
            self._clients[process] = self._connect()
        return self._clients[process]

    def stat(self, path: str) -> Entry | None:
        try:
            return self._request(self._stat, path) if _split(path)[1] else None
        except FileNotFoundError:
            return None

    def list(self, folder: str) -> list[Entry]:
        try:
            return self._request(self._list, folder.rstrip("/") + "/")
        except FileNotFoundError:
            return []

    def open(self, path: str) -> BinaryIO:
        size = self._request(self._stat, path).size
        stream = io.BufferedReader(_RangedFile(self, path, size), max(min(size, _READ_AHEAD_BYTES), 1))
        return cast(BinaryIO, stream)

    def read(self, path: str, start: int, length: int) -> bytes:
        return self._request(self._read, path, start, length)

    def draft(self, path: str) -> BinaryIO:
        return tempfile.TemporaryFile()

    def publish(self, draft: BinaryIO, path: str, exclusive: bool) -> None:
        size = draft.seek(0, io.SEEK_END)
        draft.flush()

        def upload(bucket: str, key: str) -> None:
            # Clients close the file that they are given, so each attempt gets its own.
            with open(draft.fileno(), "rb", closefd=False) as content:
                content.seek(0)
                self._upload(bucket, key, content, size, exclusive)

        self._request(upload, path)

    def remove(self, path: str) -> None:
        try:
            self._request(self._delete, path)
        except FileNotFoundError:
            return

    def remove_tree(self, folder: str) -> None:
        with ThreadPoolExecutor(16) as pool:
            for _ in pool.map(
                lambda e: (self.remove_tree if e.is_folder else self.remove)(e.path), self.list(folder)
            ):
                pass

    def _request(self, call: Callable[..., T], path: str, *arguments: Any) -> T:
        """Makes a request, again and again while it fails in a way that may pass."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS) + tenacity.wait_random(0, FIRST_WAIT_SECONDS),
            reraise=True,
        )

        def attempt() -> T:
            try:
                return call(*_split(path), *arguments)
            except Exception as error:
                raise self._translate(error) from None

        try:
            return retrying(attempt)
        except Transient as error:
            raise JobError(f"{path}: the storage failed {ATTEMPTS} times in a row: {error}") from None

    @abstractmethod
    def _connect(self) -> Any:
        """A new client."""

    @abstractmethod
    def _translate(self, error: Exception) -> Exception:
        """The client's error as an `OSError` or a `Transient`; any other error unchanged."""

    @abstractmethod
    def _stat(self, bucket: str, key: str) -> Entry: ...

    @abstractmethod
    def _list(self, bucket: str, prefix: str) -> "Entries": ...

    @abstractmethod
    def _read(self, bucket: str, key: str, start: int, length: int) -> bytes: ...

    @abstractmethod
    def _upload(self, bucket: str, key: str, content: BinaryIO, size: int, exclusive: bool) -> None: ...

    @abstractmethod
    def _delete(self, bucket: str, key: str) -> None: ...


Entries = list[Entry]


def _split(path: str) -> tuple[str, str]:
    bucket, _, key = path[len("gs://") :].partition("/")
    return bucket, key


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
