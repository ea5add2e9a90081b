"""Records as dictionaries of NumPy arrays."""

import os
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import count, islice, repeat
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lensmill.array_files.stacks import Stack
from lensmill.converters.rows import blocks, encoded_rows, row_file
from lensmill.datasets.reader import DataFile
from lensmill.load.decoder import Example, shaped
from lensmill.load.options import LoaderOptions
from lensmill.load.read_ahead import read_ahead
from lensmill.load.simulated import Simulated
from lensmill.load.stored import LABEL, FileSlice, OpenDataset, require_numpy
from lensmill.records.example import Features
from lensmill.storage.paths import PathLike

if TYPE_CHECKING:
    from lensmill.simulator import Simulator

T = TypeVar("T")


def numpy_records(path: "PathLike | Simulator", **options: Any) -> Iterator[Example]:
    """Each record of any TFRecord dataset as a dictionary of shaped arrays, without TensorFlow.

    Text comes as bytes, or as a list of them. A feature that a record lacks is not in its dictionary.
    The options are `split`, `resolution`, `features`, `truth`, `decode_images`, `take`, `shuffle`, `seed`,
    `num_hosts` and `host`. `truth` names columns of `truth.parquet` to add to each record, or is "all".
    A `Simulator` may stand in place of the path.
    """
    reading = LoaderOptions.parse(options)
    if not isinstance(path, str | os.PathLike):
        return Simulated(path, reading).examples(np.random.default_rng(reading.seed))
    stored = OpenDataset.open(path, reading)
    shares = stored.shares(reading.host, reading.num_hosts)
    return examples(stored, shares, reading, np.random.default_rng(reading.seed))


def torch_dataset(path: "PathLike | Simulator", **options: Any) -> Any:
    """The examples of `numpy_records`, with its options, each given once by one of a `DataLoader`'s workers.

    With a `seed`, call the dataset's `set_epoch` before each pass to get a new order.
    """
    from lensmill.load.for_torch import Records

    reading = LoaderOptions.parse(options)
    if isinstance(path, str | os.PathLike):
        return Records(OpenDataset.open(path, reading), reading)
    return Records(Simulated(path, reading), reading)


def examples(
    stored: OpenDataset,
    shares: Sequence[FileSlice],
    reading: LoaderOptions,
    rng: np.random.Generator,
    worker: int = 0,
    workers: int = 1,
) -> Iterator[Example]:
    """One worker's part of a pass over some shares. The workers are dealt their records in turn."""
    if reading.shuffle and not reading.take and workers == 1:
        shares = [shares[number] for number in rng.permutation(len(shares))]
    stream = _in_order(stored, shares, reading.take, worker, workers)
    return _shuffled(stream, reading.shuffle, rng) if reading.shuffle else stream


def read_share(stored: OpenDataset, share: FileSlice) -> Iterator[Example]:
    """The examples of one share, in order."""
    return (_example(stored, *record) for record in _records(stored, share, _contents(stored, share.file)))


def _in_order(
    stored: OpenDataset, shares: Sequence[FileSlice], take: int | None, worker: int, workers: int
) -> Iterator[Example]:
    files = [share.file for share in shares]
    contents: Generator[Iterator[Any], None, None] = (
        read_ahead(files)
        if not take and stored.is_worth_reading_ahead
        else (_contents(stored, f) for f in files)
    )
    with closing(contents):
        records = (
            record for pair in zip(shares, contents, strict=True) for record in _records(stored, *pair)
        )
        for record in islice(records, worker, take, workers):
            yield _example(stored, *record)


def _contents(stored: OpenDataset, file: DataFile) -> Iterator[Any]:
    """The bytes of each record, or each row of an `.npz` file."""
    return _rows(file.path, stored.fields) if stored.holds_arrays else file.records()


def _records(
    stored: OpenDataset, share: FileSlice, records: Iterator[Any]
) -> Iterator[tuple[DataFile, int, Any, Example]]:
    """Each record's file, number, content and truth, given the contents of the share's whole file."""
    truth = stored.truth.rows(share.file) if stored.truth else repeat({})
    return islice(zip(repeat(share.file), count(), records, truth), share.start, None, share.step)


def _example(stored: OpenDataset, file: DataFile, number: int, record: Any, truth: Example) -> Example:
    with file.blamed(number):
        example = shaped(stored.fields, record) if stored.holds_arrays else stored.decoder.decode(record)
    example |= truth
    return example if stored.labels is None else {**example, LABEL: stored.labels[number].copy()}


def _rows(path: str, keys: Collection[str]) -> Iterator[Features]:
    def pick(stacks: Mapping[str, Stack]) -> dict[str, Stack]:
        return {key: stacks[key] for key in keys}

    require_numpy(path)
    file = row_file(path, pick)
    for block in blocks(file, range(file.length), pick):
        for row in zip(*(encoded_rows(values, "bytes") for values in block.values()), strict=True):
            yield dict(zip(block, row, strict=True))


def _shuffled(items: Iterable[T], size: int, rng: np.random.Generator) -> Iterator[T]:
    remaining = iter(items)
    buffer = list(islice(remaining, size))
    for item in remaining:
        yield buffer[place := rng.integers(size)]
        buffer[place] = item
    yield from (buffer[place] for place in rng.permutation(len(buffer)))
