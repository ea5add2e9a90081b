"""Finding the files that a loader reads, and what they hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, dropwhile, islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lensmill import storage
from lensmill.array_files.stacks import choose, open_arrays
from lensmill.datasets.manifest import Manifest
from lensmill.datasets.reader import DataFile
from lensmill.errors import InputError, SettingsError
from lensmill.load.fields import Field, fields_of, is_pyramid
from lensmill.load.finding import files_of_split, has_splits
from lensmill.load.options import Reading
from lensmill.records.example import Values, decode_example
from lensmill.records.layout import Layout, LayoutSurvey
from lensmill.records.slots import RawRecord
from lensmill.settings import suggestion
from lensmill.storage.paths import PathLike

LABEL = "label"
_SAMPLED_FILES, _SAMPLED_RECORDS = 4, 64


class Share(NamedTuple):
    """Every `step`th record of a file, from `start`."""

    file: DataFile
    start: int = 0
    step: int = 1


@dataclass(frozen=True)
class Stored:
    """The files of one split or level, and the fields that were asked for."""

    files: Sequence[DataFile]
    fields: dict[str, Field]
    manifest: Manifest | None
    is_pyramid: bool
    labels: NDArray[Any] | None = field(default=None, repr=False)
    """A pyramid's labels, which pair with its records by position."""

    @classmethod
    def open(cls, path: PathLike, options: Reading, usual_split: str | None = None) -> Self:
        """Without a manifest, the first few records stand for all.

        With no split among the options, `usual_split` is taken if `path` is a folder that has splits.
        """
        path = storage.absolute(path)
        files, manifest = files_of_split(path, options.split or (usual_split if has_splits(path) else None))
        if not (files := _occupied(files)):
            raise InputError(f"{path}: holds no records" + (f" of {options.split}" if options.split else ""))
        labels, is_level = None, False
        if manifest and files[0].path.endswith(".npz"):
            fields = {
                key: Field(key, "bytes", each.dtype, each.shape) for key, each in manifest.arrays.items()
            }
        else:
            if is_level := is_pyramid(first := _first(files[0])):
                files = _level(files, options.resolution)
                first, labels = _first(files[0]), _labels(files)
            elif options.resolution:
                raise SettingsError(f"resolution: {path} is no pyramid")
            layout = Layout(kind=manifest.kind, features=manifest.features) if manifest else _sampled(files)
            fields = fields_of(layout, manifest.arrays if manifest else {}, first, options.decode_images)
        known = [*fields, *([] if labels is None else [LABEL])]
        for name in set(wanted := options.features or known) - set(known):
            raise SettingsError(f"features: {path} has no {name!r}; {suggestion(name, known)}")
        chosen = {name: fields[name] for name in wanted if name in fields}
        return cls(files, chosen, manifest, is_level, labels if LABEL in wanted else None)

    @property
    def holds_arrays(self) -> bool:
        """Whether the files are `.npz` files."""
        return self.files[0].path.endswith(".npz")

    def shares(self, reader: int, readers: int) -> list[Share]:
        """One reader's part: whole files where that divides evenly, else every so many records of each."""
        counts = [file.count for file in self.files]
        if len(counts) % readers == 0:
            totals = [sum(filter(None, counts[each::readers])) for each in range(readers)]
            if max(totals) - min(totals) <= 1:
                return list(map(Share, self.files[reader::readers]))
        starts = accumulate((count or 1 for count in counts), initial=0)
        return [
            Share(file, (reader - start) % readers, readers)
            for file, start in zip(self.files, starts, strict=False)
        ]


def _occupied(files: Sequence[DataFile]) -> list[DataFile]:
    """Without the files that are known to be empty. The first that remains holds a record."""
    kept = (file for file in files if file.count != 0)
    return list(dropwhile(lambda file: not file.count and next(file.records(), None) is None, kept))


def _first(file: DataFile) -> dict[str, Values]:
    for data in file.records():
        with file.blamed(0):
            return decode_example(data)
    raise InputError(f"{file.path}: holds no records")


def _sampled(files: Sequence[DataFile]) -> Layout:
    survey = LayoutSurvey()
    for file in files[:: -(-len(files) // _SAMPLED_FILES)]:
        for data in islice(file.records(), _SAMPLED_RECORDS):
            survey.add(RawRecord(data))
    return survey.layout


def _level(files: Sequence[DataFile], resolution: int | None) -> list[DataFile]:
    sides = [int(_first(file)["shape"][-1]) for file in files]
    if resolution and resolution not in sides:
        raise SettingsError(f"resolution: there is no level of {resolution}, only {sorted(set(sides))}")
    return [file for file, side in zip(files, sides, strict=True) if side == (resolution or max(sides))]


def _labels(files: Sequence[DataFile]) -> NDArray[Any] | None:
    if len(files) > 1 or not (found := storage.find(storage.parent_of(files[0].path), r".*\.labels")):
        return None
    entry = found[0]
    with open_arrays(entry.path) as stacks:
        stack = choose(stacks, None)
        labels = np.array(stack.rows(slice(0, stack.shape[0] if stack.shape else 1)))
    count = files[0].count or sum(1 for _ in files[0].records())
    if labels.ndim != 2 or len(labels) != count:
        raise InputError(f"{entry.path}: has the shape {list(labels.shape)}, for {count:,} records")
    return labels
