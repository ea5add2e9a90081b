"""A layout as the TensorFlow Metadata schema that TFX components read."""

import math

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from lensmill.records.layout import FeatureLayout, Layout

_TYPES = {"bytes": schema_pb2.BYTES, "int64": schema_pb2.INT, "float": schema_pb2.FLOAT}


def schema_of(layout: Layout) -> schema_pb2.Schema:
    """The schema.

    An array is the list that stores it. Feature lists and features of mixed type are left out.
    """
    schema = schema_pb2.Schema()
    for key, described in layout.features.items():
        if described.type not in _TYPES or described.holds == "steps":
            continue
        feature = schema.feature.add(name=key, type=_TYPES[described.type])
        length = _length(described)
        feature.presence.min_count = 1
        if not described.optional:
            feature.presence.min_fraction = 1
            if length:
                feature.shape.dim.add(size=length)
        elif length:
            feature.value_count.min = feature.value_count.max = length
    return schema


def _length(feature: FeatureLayout) -> int | None:
    """How many values a feature's list has, unless that varies."""
    if feature.dtype and feature.type == "bytes":
        return 1
    sides = [side for side in feature.shape if side is not None]
    return math.prod(sides) if len(sides) == len(feature.shape) else None


def schema_text(layout: Layout) -> str:
    """The content of `schema.pbtxt`."""
    return text_format.MessageToString(schema_of(layout))
