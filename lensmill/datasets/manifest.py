"""`manifest.json`: what a finished dataset holds, and what made it."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib import metadata
from typing import Annotated, Any, ClassVar, Literal, Self

import xxhash
from pydantic import AfterValidator, BaseModel, Field, ValidationError, field_validator

from lensmill import storage
from lensmill.errors import InputError
from lensmill.limits import MAX_MANIFEST_BYTES
from lensmill.records.layout import FeatureLayout
from lensmill.settings import CompressionName
from lensmill.version import FORMAT_VERSION, VERSION

MANIFEST = "manifest.json"
SIZE_FILE = "dataset_size.txt"
SCHEMA_FILE = "schema.pbtxt"
TRUTH_FILE = "truth.parquet"

_LIBRARIES = ("apache-beam", "astropy", "galsim", "isal", "numba", "numpy", "scipy", "tensorflow")
_HASHED_BYTES = 256 * 2**20


def _plain_name(name: str) -> str:
    """Refuses a name that leads out of its folder, since `--overwrite` removes what a manifest names."""
    if "/" in name or "\0" in name or name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not a file's name")
    return name


PlainName = Annotated[str, AfterValidator(_plain_name)]


class Document(BaseModel, frozen=True):
    """A JSON file."""

    limit: ClassVar[int] = MAX_MANIFEST_BYTES

    @classmethod
    def read(cls, path: str) -> Self | None:
        """The document at `path`; None if there is no such file."""
        if (text := storage.read_text_if_any(path, cls.limit)) is None:
            return None
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            cause = " ".join((*map(str, first["loc"]), first["msg"].removeprefix("Value error, ").lower()))
            raise InputError(f"{path}: damaged, or not written by this lensmill: {cause}") from None

    @classmethod
    def read_if_sound(cls, path: str) -> Self | None:
        """The document at `path`; None if there is no such file, or it is damaged."""
        try:
            return cls.read(path)
        except InputError:
            storage.open_file(path).close()  # One that we may not open is not known to be damaged.
            return None

    def write(self, path: str, *, exclusive: bool = False) -> bool:
        """Writes the document atomically; see `storage.write_bytes`."""
        return storage.write_bytes(path, f"{self._json()}\n".encode(), exclusive=exclusive)

    def _json(self) -> str:
        return self.model_dump_json(indent=1)


class Provenance(Document, frozen=True):
    """All that decides a job's files."""

    model_version: int = 1
    splits: list[PlainName | Literal[""]]
    examples_per_shard: int | None
    compression_type: CompressionName
    shard_name: str
    file_names: list[PlainName] = []
    settings: dict[str, Any]
    steps: list[dict[str, Any]] = []
    """The name and settings of each of our transforms that came before the sink, but for the plan's own."""
    inputs: dict[str, str]
    versions: dict[str, str]

    @property
    def shard_pattern(self) -> str:
        """A regular expression for `shard_name` with any numbers."""
        return r"\d+".join(map(re.escape, re.split(r"\{.*?\}", self.shard_name)))

    def differences(self, wanted: "Provenance") -> list[str]:
        """How `wanted` differs from this, in words."""
        if self == wanted:
            return []
        fields = set(Provenance.model_fields)
        old, new = (json.loads(each.model_dump_json(include=fields)) for each in (self, wanted))
        changed = [
            f"the content of {path} has changed"
            for path, fingerprint in self.inputs.items()
            if wanted.inputs.get(path, fingerprint) != fingerprint
        ]
        if old["settings"] != new["settings"]:
            fields.remove("steps")  # A stage's steps follow from its settings, and would repeat them.
        for name in ("settings", *sorted(fields - {"settings", "inputs"})):
            changed += _differences("" if name in ("settings", "versions") else name, old[name], new[name])
        if not changed and self.inputs != wanted.inputs:
            changed.append(f"the inputs were {list(self.inputs)}, now {list(wanted.inputs)}")
        return list(dict.fromkeys(changed))


class Shard(BaseModel, frozen=True):
    """One file of a dataset."""

    name: PlainName
    count: int
    bytes: int
    crc32c: int


class ArrayLayout(BaseModel, frozen=True):
    """The array that a converter stored in a feature: raw in one bytes value, or flattened in a list."""

    dtype: str
    shape: tuple[int | None, ...]
    """None where it varies."""


class Manifest(Provenance, frozen=True):
    """Written last: its presence marks a dataset complete."""

    format_version: int
    kind: str
    split: str
    count: int
    rejected: dict[str, int]
    features: dict[str, FeatureLayout]
    shards: list[Shard]
    files: dict[PlainName, int]
    """The other files that lensmill wrote in the folder, each with its CRC-32C."""
    parts: dict[str, list[str]] = {}
    """The shards of each level or fold, where a converter's format keeps several in one folder."""
    arrays: dict[str, ArrayLayout] = {}
    classes: dict[int, str] = {}
    """The name of each label."""
    per_square_degree: float | None = Field(None, exclude_if=lambda value: value is None)
    per_square_degree_error: float | None = Field(None, exclude_if=lambda value: value is None)
    """With `survey.population`: how many lenses that pass the cuts the sky holds, judged from this split."""

    @field_validator("format_version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError(f"is {version}, and this lensmill reads up to {FORMAT_VERSION}; upgrade it")
        return version


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from _differences(f"{name}.{key}" if name else key, old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(f"{name}[{number}]", *pair)
    elif old != new:
        yield f"{name} was {_brief(old)}, now {_brief(new)}"


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return "unset" if value is None else text if len(text) <= 120 else f"{text[:117]}..."


@cache
def library_versions() -> dict[str, str]:
    """The versions of the libraries that can change a record's bytes."""
    versions = {"lensmill": VERSION}
    for name in _LIBRARIES:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = "absent"
    return versions


def fingerprint(files: list[storage.Entry], below: str = "") -> str:
    """Changes when the files do: by their content if they are small, else by size and time of writing.

    Their names count too: each one's own, or its path `below` a folder.
    """
    if sum(file.size for file in files) <= _HASHED_BYTES and len(files) <= 2000:
        return _digest_once(tuple(files), below, by_content=True)
    return _digest(files, below, by_content=False)


def _digest(files: Sequence[storage.Entry], below: str, by_content: bool) -> str:
    digest = xxhash.xxh3_64()
    for file in files:
        name = file.path.removeprefix(below) if below else storage.name_of(file.path)
        digest.update(f"{name}\0{file.size}\0".encode(errors="replace"))
        read = by_content and os.access(file.path, os.R_OK)
        digest.update(storage.read_bytes(file.path) if read else file.version.encode())
    return digest.hexdigest()


_digest_once = lru_cache(maxsize=16)(_digest)
"""An entry holds its file's size and time, so a process reads an unchanged input once."""
