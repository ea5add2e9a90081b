"""Google Cloud Storage. The client's own retries are off: `ObjectStore` retries whole requests."""

import os
from typing import Any, BinaryIO

from lensmill.storage.buckets import Entries, ObjectStore, Transient, error_for
from lensmill.storage.store import Entry


class GoogleStore(ObjectStore):
    """Uses the default credentials; none with `no_auth` or `STORAGE_EMULATOR_HOST`."""

    def _connect(self) -> Any:
        from google.cloud.storage import Client

        if self._options.get("no_auth") or os.environ.get("STORAGE_EMULATOR_HOST"):
            return Client.create_anonymous_client()
        return Client(project=self._options.get("project"))

    def _translate(self, error: Exception) -> Exception:
        import requests
        import urllib3
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import DataCorruption

        if isinstance(error, GoogleAPICallError):
            return error_for(error.code or 0, error.message)
        if isinstance(
            error, requests.RequestException | urllib3.exceptions.HTTPError | TransportError | DataCorruption
        ):
            return Transient(str(error))
        if isinstance(error, GoogleAuthError):
            return PermissionError(f"{error} (`gcloud auth application-default login` sets credentials)")
        return error

    def _blob(self, bucket: str, key: str) -> Any:
        return self._client.bucket(bucket).blob(key)

    def _stat(self, bucket: str, key: str) -> Entry:
        blob = self._blob(bucket, key)
        blob.reload(retry=None)
        return _entry(bucket, blob)

    def _list(self, bucket: str, prefix: str) -> Entries:
        listing = self._client.list_blobs(bucket, prefix=prefix, delimiter="/", retry=None)
        files = [_entry(bucket, blob) for blob in listing if not blob.name.endswith("/")]
        return [*files, *(Entry(f"gs://{bucket}/{each[:-1]}", is_folder=True) for each in listing.prefixes)]

    def _read(self, bucket: str, key: str, start: int, length: int) -> bytes:
        span = {"start": start, "end": start + length - 1}
        return self._blob(bucket, key).download_as_bytes(**span, raw_download=True, checksum=None, retry=None)

    def _upload(self, bucket: str, key: str, content: BinaryIO, size: int, exclusive: bool) -> None:
        condition = {"if_generation_match": 0} if exclusive else {}
        self._blob(bucket, key).upload_from_file(
            content, size=size, checksum="crc32c", retry=None, **condition
        )

    def _delete(self, bucket: str, key: str) -> None:
        self._blob(bucket, key).delete(retry=None)


def _entry(bucket: str, blob: Any) -> Entry:
    modified = blob.updated.timestamp() if blob.updated else 0
    return Entry(f"gs://{bucket}/{blob.name}", blob.size, str(blob.crc32c), modified=modified)
