"""The pipelines of `lensmill convert`."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam

import transforms
from lensmill.errors import SettingsError
from lensmill.settings import suggestion
from lensmill.storage.paths import PathLike

__all__ = ["convert"]

CONVERTERS: dict[str, Callable[..., beam.PTransform]] = {
    "pyramid": transforms.ConvertPyramid,
    "detection": transforms.ConvertDetection,
    "imagenet": transforms.ConvertImagenet,
    "hdf5": transforms.ConvertHdf5,
    "npz": transforms.ConvertNpz,
    "dataset": transforms.ConvertDataset,
}


def convert(pipeline: beam.Pipeline, format: str, *, output_dir: PathLike, **flags: Any) -> beam.PCollection:
    """Adds a conversion to a pipeline: files ─▶ records ─▶ shards. The result is the finished folder.

    `format` is that of `lensmill convert`, and the keywords are the arguments of the format's transform.
    """
    if format not in CONVERTERS:
        raise SettingsError(f"unknown format {format!r}; {suggestion(format, CONVERTERS)}")
    return pipeline | f"Convert to {output_dir}" >> CONVERTERS[format](output_dir=output_dir, **flags)
