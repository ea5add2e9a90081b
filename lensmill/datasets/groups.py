"""Which group a record is in, by the value of one of its features."""

import numpy as np
import xxhash

from lensmill.errors import InputError
from lensmill.records.example import decode_example
from lensmill.records.record import Record
from lensmill.records.slots import RawRecord
from lensmill.records.survey import SurveyImage
from lensmill.settings import suggestion


def group_by_feature(key: str, record: Record | RawRecord) -> int | None:
    """One integer is its own group, and any other value is hashed. A parent that is not there is no group."""
    features = record.stored_features() if isinstance(record, Record) else decode_example(record.data)
    if key not in features:
        raise InputError(f"group_by: a record has no feature {key!r}; {suggestion(key, sorted(features))}")
    if SurveyImage.lacks_parent(features, key):
        return None
    values = features[key]
    if isinstance(values, tuple):
        content = b"".join(len(value).to_bytes(8) + bytes(value) for value in values)
    elif (numbers := np.ravel(values)).dtype.kind == "i" and len(numbers) == 1:
        return int(numbers[0])
    else:
        content = (numbers.astype("<f4") + 0 if numbers.dtype.kind == "f" else numbers).tobytes()
    return xxhash.xxh3_64_intdigest(content) - 2**63
