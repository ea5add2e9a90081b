"""The loaders against a bare `TFRecordDataset`, which parses nothing, and one feature against all."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.measure import report, require
from benchmarks.stages import unselected_lenses
from lensmill import load
from lensmill.datasets.manifest import MANIFEST
from lensmill.datasets.reader import Dataset
from lensmill.records.tfrecord import RecordWriter

COUNT = 3000
FEATURE = "lens"


def run(folder: Path, rounds: int) -> None:
    zipped = unselected_lenses(folder, COUNT)
    compare(zipped, _uncompressed(zipped, folder / "plain"), rounds)


def compare(zipped: Path, plain: Path, rounds: int) -> None:
    """Times each way to read the same records, which are in GZIP files and in uncompressed ones."""
    _require_agreement(zipped, plain)
    contenders: dict[str, Callable[[], Iterable[Any]]] = {
        "tf_dataset": lambda: load.tf_dataset(zipped),
        "tf_dataset in batches of 32": lambda: load.tf_dataset(zipped, batch_size=32),
        "numpy_records": lambda: load.numpy_records(zipped),
        "inflating and checking alone": lambda: _records(zipped),
        "all": lambda: load.numpy_records(plain),
        "one": lambda: load.numpy_records(plain, features=[FEATURE]),
        "checking": lambda: _records(plain),
    }
    rows = [[_bare_seconds(zipped), *map(_seconds, contenders.values())] for _ in range(rounds)]
    times = dict(zip(["bare", *contenders], np.transpose(rows) * 1e6 / COUNT, strict=True))
    report("GZIP: bare TFRecordDataset, for each record", times["bare"], " μs")
    for name, target in zip(list(contenders)[:4], (1, None, 1.5, None), strict=True):
        report(f"  {name}", times[name], " μs")
        report("    against bare", times["bare"] / times[name], "×", least=target)
    report("uncompressed: numpy_records, for each record", times["all"], " μs")
    report(f"  only {FEATURE!r}", times["one"], " μs")
    report("    against all", times["all"] / times["one"], "×", least=5)
    report("  reading and checking alone", times["checking"], " μs")


def _seconds(contender: Callable[[], Iterable[Any]]) -> float:
    began = time.perf_counter()
    for _ in contender():
        pass
    return time.perf_counter() - began


def _bare_seconds(folder: Path) -> float:
    """Until the last record, since closing the iterator may wait seconds for TensorFlow's autotuner."""
    began = ended = time.perf_counter()
    for _ in _bare(folder):
        ended = time.perf_counter()
    return ended - began


def _bare(folder: Path) -> tf.data.Dataset:
    return tf.data.TFRecordDataset([file.path for file in Dataset.open(folder).files], "GZIP")


def _records(folder: Path) -> Iterator[bytes]:
    return (record for file in Dataset.open(folder).files for record in file.records())


def _uncompressed(zipped: Path, plain: Path) -> Path:
    """A copy of a dataset's records and manifest."""
    plain.mkdir()
    manifest = json.loads((zipped / MANIFEST).read_text()) | {"compression_type": "NONE", "files": {}}
    for file, shard in zip(Dataset.open(zipped).files, manifest["shards"], strict=True):
        with open(plain / shard["name"], "wb") as output:
            writer = RecordWriter(output.write, "NONE")
            for record in file.records():
                writer.add(record)
            shard |= {"bytes": output.tell(), "crc32c": writer.crc32c}
    (plain / MANIFEST).write_text(json.dumps(manifest))
    return plain


def _require_agreement(zipped: Path, plain: Path) -> None:
    """Every loader must give what protobuf finds in the bare dataset's records."""
    for record, one, *examples in zip(
        _bare(zipped).as_numpy_iterator(),
        load.numpy_records(plain, features=[FEATURE]),
        load.numpy_records(plain),
        load.numpy_records(zipped),
        load.tf_dataset(zipped).as_numpy_iterator(),
        load.tf_dataset(zipped, batch_size=32).unbatch().as_numpy_iterator(),
        strict=True,
    ):
        features = tf.train.Example.FromString(record).features.feature
        stored = {key: getattr(each, each.WhichOneof("kind")).value[0] for key, each in features.items()}
        require(_as_stored(one) == {FEATURE: stored[FEATURE]}, "one feature differs from the record's")
        require(all(_as_stored(each) == stored for each in examples), "an example differs from its record")


def _as_stored(example: dict[str, Any]) -> dict[str, Any]:
    return {key: value.tobytes() if np.ndim(value) else value for key, value in example.items()}
