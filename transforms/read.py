"""Transforms between datasets, bytes and records."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from lensmill import RawRecord, Rejection
from lensmill.datasets.mixture import MixtureProducer
from lensmill.datasets.output import Destination
from lensmill.datasets.producers import DatasetProducer, Producer
from lensmill.datasets.reader import Dataset
from lensmill.errors import SettingsError
from lensmill.records.kinds import KINDS, parse_record
from lensmill.records.record import Record
from lensmill.settings import suggestion
from lensmill.stages import ReadDatasetSettings
from lensmill.storage.paths import PathLike
from transforms.base import ProducerTransform, count, displayed, map_records

Kind = str | type[Record] | None


class ReadDataset(ProducerTransform):
    """Reads datasets, ours or plain folders of TFRecords, as `Lens`, `KappaMap`, `Galaxy` or `Deflection`.

    The kind is the first record's unless `kind` names one; with `parse=False`, records of any kind come
    as `RawRecord`s. Damage, or a record of another kind, is an error with the file and record number.

    Example:
        lenses = pipeline | ReadDataset(lens_dataset)
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        kind: Kind = None,
        parse: bool = True,
        resume: Destination | None = None,
        **settings: Any,
    ) -> None:
        checked = ReadDatasetSettings.parse(settings)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        dataset = Dataset.open(paths)
        expected = _record_type(kind)
        if parse and (first := next(dataset.parsed(expected), None)):
            expected = type(first)
        producer: Producer = DatasetProducer(dataset, expected if parse else None)
        size = checked.examples_per_shard
        if checked.count:
            producer, size = (
                MixtureProducer(paths, checked.weights, checked.count, producer.kind),
                size or 1000,
            )
        elif checked.weights:
            raise SettingsError("weights: they divide a count among the datasets, so give count too")
        shown = {"path": list(dataset.fingerprints), **checked.as_json()}
        super().__init__(producer, shown, size, resume)


@beam.typehints.with_input_types(beam.typehints.Union[bytes, RawRecord, Rejection])
class ParseRecords(beam.PTransform):
    """Parses serialised Examples as records: all of one `kind` if that is given, else each as what it is.

    Example:
        parsed = lenses | EncodeRecords() | ParseRecords("lens")
    """

    def __init__(self, kind: Kind = None) -> None:
        super().__init__()
        self._kind = _record_type(kind)

    def display_data(self) -> dict[str, Any]:
        return displayed({"kind": self._kind.kind if self._kind else "any"})

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        kind = self._kind

        def parse(record: bytes | RawRecord) -> Record:
            raw = RawRecord(record) if isinstance(record, bytes) else record
            return parse_record(raw.data, kind).with_slot(raw.slot)

        return map_records(records, parse, "records_parsed", kind or beam.typehints.Any)


@beam.typehints.with_input_types(beam.typehints.Union[Record, RawRecord, Rejection])
class EncodeRecords(beam.PTransform):
    """Serialises records as `tf.train.Example` bytes. Equal records give equal bytes.

    Example:
        lenses | EncodeRecords() | beam.io.WriteToTFRecord(output + "/lenses")
    """

    def display_data(self) -> dict[str, Any]:
        return {"format": "tf.train.Example"}

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        return records | beam.FlatMap(encoded).with_output_types(bytes)


def encoded(record: Any) -> Iterator[bytes]:
    """A record's bytes; nothing for a rejection."""
    if not isinstance(record, Rejection):
        data = record if isinstance(record, bytes) else record.to_bytes()
        count("records_encoded")
        count("bytes_encoded", len(data))
        yield data


def _record_type(kind: Kind) -> type[Record] | None:
    if isinstance(kind, str) and kind not in KINDS:
        raise SettingsError(f"kind: unknown kind {kind!r}; {suggestion(kind, KINDS)}")
    return KINDS[kind] if isinstance(kind, str) else kind
