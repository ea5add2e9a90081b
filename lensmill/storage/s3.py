"""S3 and its likes. The client's own retries are off: `ObjectStore` retries whole requests."""

from typing import Any, BinaryIO

from lensmill.storage.buckets import Entries, ObjectStore, Transient, error_for
from lensmill.storage.store import Entry

_LARGEST_SINGLE_UPLOAD = 2**30
_CLIENT_ARGUMENTS = {
    "s3_endpoint_url": "endpoint_url",
    "s3_region_name": "region_name",
    "s3_api_version": "api_version",
    "s3_verify": "verify",
    "s3_access_key_id": "aws_access_key_id",
    "s3_secret_access_key": "aws_secret_access_key",
    "s3_session_token": "aws_session_token",
}


class S3Store(ObjectStore):
    """Uses Beam's `s3_*` options, and boto3's usual settings for whatever those leave out."""

    def _connect(self) -> Any:
        from boto3.session import Session
        from botocore.config import Config

        arguments = {name: self._options.get(option) for option, name in _CLIENT_ARGUMENTS.items()}
        config = Config(retries={"total_max_attempts": 1}, max_pool_connections=32)
        return Session().client(
            "s3", use_ssl=not self._options.get("s3_disable_ssl"), config=config, **arguments
        )

    def _translate(self, error: Exception) -> Exception:
        from boto3.exceptions import S3UploadFailedError
        from botocore import exceptions

        if isinstance(error, exceptions.ClientError):
            is_transient = error.response["Error"].get("Code") in (
                "RequestTimeout",
                "ConditionalRequestConflict",
            )
            return error_for(
                408 if is_transient else error.response["ResponseMetadata"]["HTTPStatusCode"], str(error)
            )
        lost = exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError
        if isinstance(error, lost | S3UploadFailedError):
            return Transient(str(error))
        return OSError(str(error)) if isinstance(error, exceptions.BotoCoreError | ValueError) else error

    def _stat(self, bucket: str, key: str) -> Entry:
        head = self._client.head_object(Bucket=bucket, Key=key)
        if head.get("ContentType", "").endswith("directory"):  # Some servers answer for folders too.
            raise FileNotFoundError(key)
        return _entry(bucket, key, head["ContentLength"], head)

    def _list(self, bucket: str, prefix: str) -> Entries:
        entries = []
        for page in self._client.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=prefix, Delimiter="/"
        ):
            files = (each for each in page.get("Contents", []) if not each["Key"].endswith("/"))
            entries += [_entry(bucket, each["Key"], each["Size"], each) for each in files]
            folders = (each["Prefix"][:-1] for each in page.get("CommonPrefixes", []))
            entries += [Entry(f"s3://{bucket}/{folder}", is_folder=True) for folder in folders]
        return entries

    def _read(self, bucket: str, key: str, start: int, length: int) -> bytes:
        return self._client.get_object(Bucket=bucket, Key=key, Range=f"bytes={start}-{start + length - 1}")[
            "Body"
        ].read()

    def _upload(self, bucket: str, key: str, content: BinaryIO, size: int, exclusive: bool) -> None:
        if size > _LARGEST_SINGLE_UPLOAD:
            self._client.upload_fileobj(content, bucket, key)
        else:
            self._client.put_object(
                Bucket=bucket, Key=key, Body=content, **({"IfNoneMatch": "*"} if exclusive else {})
            )

    def _delete(self, bucket: str, key: str) -> None:
        self._client.delete_object(Bucket=bucket, Key=key)


def _entry(bucket: str, key: str, size: int, about: dict[str, Any]) -> Entry:
    modified = about["LastModified"].timestamp() if "LastModified" in about else 0
    return Entry(f"s3://{bucket}/{key}", size, about.get("ETag", ""), modified=modified)
