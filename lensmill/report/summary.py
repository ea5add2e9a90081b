"""What any TFRecords hold: counts from the manifest or the files, and ranges from a bounded sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from lensmill import storage
from lensmill.datasets.manifest import MANIFEST, Manifest
from lensmill.datasets.reader import DataFile, Dataset, dataset_folders
from lensmill.errors import InputError
from lensmill.load.fields import is_pyramid
from lensmill.load.for_numpy import Example, read_share
from lensmill.load.options import Reading
from lensmill.load.stored import Share, Stored
from lensmill.records.example import decode_example
from lensmill.records.kinds import KINDS
from lensmill.records.layout import LayoutSurvey
from lensmill.records.slots import RawRecord

MIXED = "mixed"
"""The kind of files that do not agree on one."""
_SAMPLED_FILES = 8
_SAMPLE_BYTES = 256 * 2**20
_SHOWN_TEXT = 60


@dataclass(frozen=True)
class Part:
    """A split, fold or level, and how a loader is asked for it."""

    name: str
    path: str
    files: Sequence[DataFile]
    manifest: Manifest | None
    options: dict[str, Any] = field(default_factory=dict)

    def open(self, **options: Any) -> Stored:
        """Its files and fields."""
        return Stored.open(self.path, Reading.parse(self.options | options))

    def sample(self, size: int) -> Iterator[Example]:
        """The first records of a few files, from the first to the last; fewer if they are large."""
        stored = self.open()
        files = spread(stored.files, _SAMPLED_FILES)
        for number, file in enumerate(files):
            budget = _SAMPLE_BYTES // len(files)
            for example in islice(read_share(stored, Share(file)), len(range(number, size, len(files)))):
                yield example
                if (budget := budget - sum(getattr(value, "nbytes", 0) for value in example.values())) < 0:
                    break


@dataclass
class FeatureSummary:
    """One feature in the sample. A side that varies is None. Text has an `example`, numbers a range."""

    dtype: str
    shape: list[int | None]
    unit: str = ""
    present: int = 0
    min: float | None = None
    max: float | None = None
    not_finite: int = 0
    example: str | None = None

    def add(self, value: Any) -> None:
        """Widens the summary to cover one record's value."""
        self.present += 1
        shape = _shape_of(value)
        is_alike = len(shape) == len(self.shape)
        self.shape = (
            [a if a == b else None for a, b in zip(self.shape, shape, strict=True)] if is_alike else [None]
        )
        if isinstance(value, bytes | list):
            texts = [value] if isinstance(value, bytes) else np.array(value, object).ravel().tolist()
            self.example = self.example or (_text_of(texts[0]) if texts else None)
            return
        numbers = np.abs(value) if np.iscomplexobj(value) else np.asarray(value)
        finite = numbers[np.isfinite(numbers)]
        self.not_finite += numbers.size - finite.size
        if finite.size:
            low, high = finite.min().item(), finite.max().item()
            self.min = low if self.min is None else min(self.min, low)
            self.max = high if self.max is None else max(self.max, high)


@dataclass
class Summary:
    """One split, fold or level. `inspect --json` gives these fields."""

    name: str
    path: str
    kind: str
    count: int
    files: int
    bytes: int
    compression_type: str
    has_manifest: bool
    rejected: dict[str, int]
    sampled: int = 0
    features: dict[str, FeatureSummary] = field(default_factory=dict)


def spread(items: Sequence[Any], most: int) -> list[Any]:
    """At most so many of the items, evenly from the first to the last."""
    return (
        [items[n] for n in sorted(set(np.linspace(0, len(items) - 1, most).round().astype(int)))]
        if items
        else []
    )


def parts_at(path: str) -> list[Part]:
    """The splits of a folder, each divided into its folds or levels."""
    parts = []
    for folder in dataset_folders(path):
        name = storage.name_of(folder) if folder != path else ""
        manifest, files = Manifest.read(storage.join(folder, MANIFEST)), Dataset.open(folder).files
        if manifest and manifest.parts:
            for part, names in manifest.parts.items():
                own = [file for file in files if storage.name_of(file.path) in names]
                parts.append(Part(part, folder, own, manifest, {"split": part}))
        elif levels := {} if manifest else _levels(files):
            parts += (
                Part(f"r{side.bit_length() - 1:02d}", folder, own, None, {"resolution": side})
                for side, own in levels.items()
            )
        else:
            parts.append(Part(name or (manifest.split if manifest else ""), folder, files, manifest))
    return parts


def summarise(part: Part, size: int) -> Summary:
    """Without a manifest, every file is read through to count its records."""
    dataset, manifest = Dataset(tuple(part.files), {}).counted(), part.manifest
    sizes = storage.stat_all(file.path for file in part.files)
    summary = Summary(
        name=part.name,
        path=part.path,
        kind=manifest.kind
        if manifest
        else "pyramid"
        if "resolution" in part.options
        else _kind_of(part.files),
        count=dataset.count or 0,
        files=len(part.files),
        bytes=sum(entry.size for entry in sizes.values()),
        compression_type=manifest.compression_type if manifest else dataset.compression(),
        has_manifest=manifest is not None,
        rejected=manifest.rejected if manifest else {},
    )
    units = (
        {key: each.unit for key, each in manifest.features.items()} if manifest else _units_of(summary.kind)
    )
    for example in part.sample(size) if summary.count and summary.kind != "bytes" else ():
        summary.sampled += 1
        for key, value in example.items():
            if key not in summary.features:
                dtype = "bytes" if isinstance(value, bytes | list) else value.dtype.name
                summary.features[key] = FeatureSummary(dtype, [*_shape_of(value)], units.get(key, ""))
            summary.features[key].add(value)
    return summary


def _levels(files: Sequence[DataFile]) -> dict[int, list[DataFile]]:
    """The files of StyleGAN's records by their side; nothing for other records."""
    levels = defaultdict(list)
    for file in files:
        if (data := next(file.records(), None)) is None:
            continue
        try:
            features = decode_example(data)
        except InputError:
            return {}
        if not is_pyramid(features):
            return {}
        levels[int(features["shape"][-1])].append(file)
    return levels


def _kind_of(files: Sequence[DataFile]) -> str:
    """By the first record of each sampled file."""
    kinds = set()
    for file in spread(files, _SAMPLED_FILES):
        for data in islice(file.records(), 1):
            (survey := LayoutSurvey()).add(RawRecord(data))
            kinds.add(survey.layout.kind)
    return MIXED if len(kinds) > 1 else next(iter(kinds), LayoutSurvey().layout.kind)


def _units_of(kind: str) -> dict[str, str]:
    return {each.key: each.unit for each in KINDS[kind].features().values()} if kind in KINDS else {}


def _shape_of(value: Any) -> tuple[int, ...]:
    return (
        ()
        if isinstance(value, bytes)
        else np.array(value, object).shape
        if isinstance(value, list)
        else value.shape
    )


def _text_of(value: bytes) -> str:
    text = value[: 4 * _SHOWN_TEXT].decode(errors="replace")[:_SHOWN_TEXT]
    if "\ufffd" in text or not text.replace("\n", "").isprintable():
        return f"({len(value):,} bytes)"
    return text + ("…" if len(text.encode()) < len(value) else "")
