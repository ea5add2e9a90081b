"""Finding the files of the split that a loader is asked for."""

import re
import warnings
from collections.abc import Collection, Sequence

from lensmill import storage
from lensmill.datasets.manifest import MANIFEST, Manifest
from lensmill.datasets.reader import DataFile, Dataset, files_of, refuse_unfinished, splits_in
from lensmill.errors import InputError, SettingsError
from lensmill.settings import suggestion

_SYNONYMS = {"val": "validation", "validation": "val"}
_SUFFIXES = re.compile(r"(\.(tfr|tfrec|tfrecords?|records?|gz|gzip|zlib|zz|deflate)(-\d+(-of-\d+)?)?)+$")
_FILLERS = {"of", "part", "shard", "tfrec", "tfrecord", "tfrecords", "record", "records"}


def has_splits(folder: str) -> bool:
    """Whether a folder seems to hold a training or a validation split."""
    if manifest := Manifest.read(storage.join(folder, MANIFEST)):
        return bool(manifest.parts) and manifest.kind != "pyramid"
    entries = storage.list_folder(folder)
    return any(_mentions(entry.path, split) for entry in entries for split in ("train", *_SYNONYMS))


def files_of_split(path: str, split: str | None) -> tuple[Sequence[DataFile], Manifest | None]:
    """The files of a split, or all the files at `path`, with the manifest that lists them."""
    if manifest := Manifest.read(storage.join(path, MANIFEST)):
        return _listed(path, manifest, _shards_of(path, manifest, split)), manifest
    refuse_unfinished(path)
    folders = {storage.name_of(folder): folder for folder in splits_in(path)}
    if split and (name := _among(folders, split)):
        return files_of_split(folders[name], None)
    for only in folders.values() if len(folders) == 1 else ():  # A dataset class's sharded layout.
        if (inner := Manifest.read(storage.join(only, MANIFEST))) and inner.parts:
            return files_of_split(only, split)
    files: Sequence[DataFile] = Dataset.open(path).files if not (split and folders) else ()
    if split and not (files := _named(files, split) or _named(files, _SYNONYMS.get(split, split))):
        raise SettingsError(f"split: no subfolder or file of {path} is called {split!r}")
    folder, *others = {storage.parent_of(file.path) for file in files}
    chosen = {storage.name_of(file.path) for file in files}
    manifest = None if others else Manifest.read(storage.join(folder, MANIFEST))
    if manifest and chosen <= {shard.name for shard in manifest.shards}:
        return _listed(folder, manifest, chosen), manifest
    return files, None


def _among(names: Collection[str], split: str) -> str | None:
    return next((name for name in (split, _SYNONYMS.get(split)) if name in names), None)


def _shards_of(path: str, manifest: Manifest, split: str | None) -> set[str]:
    parts = manifest.parts or {manifest.split: [shard.name for shard in manifest.shards]}
    if not split:
        if len(parts) > 1 and manifest.kind != "pyramid":
            raise SettingsError(f"split: {path} holds several; choose from {', '.join(parts)}")
        return {name for names in parts.values() for name in names}
    if not (part := _among(parts, split)):
        remedy = suggestion(split, parts) if any(parts) else "it has no splits"
        raise SettingsError(f"split: {path} has no {split!r}; {remedy}")
    return set(parts[part])


def _listed(folder: str, manifest: Manifest, names: set[str]) -> list[DataFile]:
    """TensorFlow reads a file that was cut between two records without complaint, so sizes are checked."""
    sizes = {storage.name_of(entry.path): entry.size for entry in storage.list_folder(folder)}
    for shard in manifest.shards:
        if shard.name in names and sizes.get(shard.name) != shard.bytes:
            raise InputError(f"{storage.join(folder, shard.name)}: missing, or not of the manifest's size")
    return [file for file in files_of(folder, manifest) if storage.name_of(file.path) in names]


def _named(files: Sequence[DataFile], split: str) -> list[DataFile]:
    """The files whose names give the split: as TensorFlow Datasets does, as a word, or before a number."""
    found = [file for file in files if _mentions(file.path, split)]
    if any(_tfds_split(file.path) == split for file in found):
        found = [file for file in found if _tfds_split(file.path) in (split, None)]
    others = {file: _words(storage.name_of(file.path)) - _words(split) for file in found}
    wordings = set(others.values())
    longer = [file for file in found if any(words < others[file] for words in wordings)]
    if longer:
        warnings.warn(
            f"split: {longer[0].path} is taken for another split than {split!r}; a glob reads both",
            stacklevel=2,
        )
    return [file for file in found if file not in longer]


def _mentions(path: str, split: str) -> bool:
    """Whether a name has the split as a word, or before a number. `fold10` is no shard of `fold1`."""
    return bool(re.search(rf"(^|[\W_]){re.escape(split)}((?<!\d)\d+)?([\W_]|$)", storage.name_of(path)))


def _tfds_split(path: str) -> str | None:
    """The split in a name that TensorFlow Datasets gave."""
    match = re.fullmatch(r"\w+-(.+)\.tfrecord-\d+-of-\d+", storage.name_of(path))
    return match[1] if match else None


def _words(name: str) -> frozenset[str]:
    """The words of a file's name, without its numbering, hashes and format."""
    tokens = re.split(r"[\W_]", _SUFFIXES.sub("", name))
    return frozenset(filter(str.isalpha, tokens)) - _FILLERS
