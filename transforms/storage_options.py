"""Lets lensmill's storage see the pipeline's options, in the driver and in every worker."""

from collections.abc import Mapping
from typing import Any

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, S3Options

from lensmill.storage import buckets

_latest: tuple[object, Mapping[str, Any]] = (None, {})


def _storage_options() -> Mapping[str, Any]:
    """Beam puts the options on `FileSystems` when a pipeline is made or a worker starts."""
    global _latest
    options, (known, values) = FileSystems._pipeline_options, _latest
    if options is not known:
        if isinstance(options, PipelineOptions):
            views = options.view_as(S3Options), options.view_as(GoogleCloudOptions)
            values = {name: getattr(views[not name.startswith("s3_")], name) for name in buckets.OPTIONS}
        else:
            values = options or {}
        _latest = options, values
    return values


buckets.use_options(_storage_options)
