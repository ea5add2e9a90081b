"""Where a job's files go, and the receipts that say which shards are finished.

While a job runs, its root folder holds `_work/`: `job.json` (the job's provenance), `receipts/` and
`scratch/`. Each dataset's folder holds `_unfinished`. Both go once every manifest is written.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from lensmill import storage
from lensmill.datasets.manifest import MANIFEST, Document, Manifest, Shard
from lensmill.datasets.plan import Plan
from lensmill.errors import SettingsError
from lensmill.records.layout import Layout
from lensmill.storage.paths import PathLike, require_utf8

WORK = "_work"
UNFINISHED = "_unfinished"
Destination = PathLike | Mapping[str, PathLike]
"""A folder, with a subfolder for each split if there are splits; or each split's own folder."""


class Receipt(Document, frozen=True):
    """Proof that a shard is finished."""

    split: str
    number: int
    shard: Shard | None
    """None if every record of the shard was dropped, so that it has no file."""
    slots: int = 0
    """How many slots arrived, as records or as rejections."""
    gaps: int = 0
    """How many slots, before the last that arrived, never did."""
    rejected: dict[str, int] = {}
    layout: Layout = Layout()
    has_truth: bool = False


@dataclass(frozen=True)
class Output:
    """A plan, and the folders that it is written to."""

    plan: Plan
    root: str
    folders: Mapping[str, str]

    def __post_init__(self) -> None:
        for path in (*self.folders.values(), *self.plan.inputs):
            require_utf8(path)

    @classmethod
    def at(cls, destination: Destination, plan: Plan) -> Self:
        """The output of `plan` in `destination`."""
        if not isinstance(destination, Mapping):
            root = storage.absolute(destination)
            return cls(plan, root, {split: storage.join(root, split) for split in plan.counts})
        folders = {split: storage.absolute(folder) for split, folder in destination.items()}
        if folders.keys() != plan.counts.keys() or len(set(folders.values())) < len(folders):
            raise SettingsError(f"give one folder of its own to each of the splits {list(plan.counts)}")
        return cls(plan, folders[next(iter(plan.counts))], folders)

    @property
    def job_file(self) -> str:
        """Holds the provenance of the unfinished job."""
        return storage.join(self.root, WORK, "job.json")

    @property
    def scratch(self) -> str:
        """A folder for files that no later attempt needs."""
        return storage.join(self.root, WORK, "scratch")

    @property
    def receipt_folder(self) -> str:
        """Holds a receipt for each finished shard."""
        return storage.join(self.root, WORK, "receipts")

    def manifest_path(self, split: str) -> str:
        """Where a split's manifest goes."""
        return storage.join(self.folders[split], MANIFEST)

    def shard_path(self, split: str, shard: int, shards: int) -> str:
        """Where a shard goes."""
        return storage.join(self.folders[split], self.plan.file_name(shard, shards))

    def receipt_path(self, split: str, shard: int) -> str:
        """Where a shard's receipt goes."""
        return storage.join(self.receipt_folder, f"{split}-{shard:05d}.json")

    def truth_path(self, split: str, shard: int) -> str:
        """Where a shard's rows of the truth wait."""
        return storage.join(self.receipt_folder, f"{split}-{shard:05d}.arrow")

    def manifests(self) -> dict[str, Manifest]:
        """The manifests of the splits that are complete."""
        found = {split: Manifest.read(self.manifest_path(split)) for split in self.folders}
        return {split: manifest for split, manifest in found.items() if manifest}

    def is_complete(self) -> bool:
        """Whether every split has its manifest."""
        return all(storage.exists(self.manifest_path(split)) for split in self.folders)

    def is_finished(self, split: str, shard: int) -> bool:
        """Whether a source may skip this shard."""
        if receipt := Receipt.read(self.receipt_path(split, shard)):
            return self.has_file_of(receipt)
        return storage.exists(self.manifest_path(split))

    def has_file_of(self, receipt: Receipt) -> bool:
        """Whether the file that a receipt vouches for is there, at its full size."""
        return receipt.shard is None or self.has_shard(receipt.split, receipt.shard)

    def has_shard(self, split: str, shard: Shard) -> bool:
        """Whether a shard's file is there, at its full size."""
        entry = storage.stat(storage.join(self.folders[split], shard.name))
        return entry is not None and entry.size == shard.bytes

    def receipt_paths(self) -> Iterator[str]:
        """The receipts written so far."""
        entries = storage.list_folder(self.receipt_folder)
        return (entry.path for entry in entries if entry.path.endswith(".json"))

    def remove_work(self) -> None:
        """Removes `_work/`, and the drafts of killed writers."""
        storage.remove_tree(self.scratch)
        storage.remove_tree(self.receipt_folder)
        for folder in self.folders.values():
            storage.remove(storage.join(folder, UNFINISHED))
        storage.remove(self.job_file)
        self.remove_drafts()
        storage.remove_if_empty(storage.join(self.root, WORK))

    def remove_drafts(self) -> None:
        """Removes the drafts of killed writers."""
        within = (entry.path for entry in storage.list_folder(self.receipt_folder) if entry.is_folder)
        working = (storage.join(self.root, WORK), self.receipt_folder, *within)
        for folder in {self.root, *working, *self.folders.values()}:
            storage.remove_partial_files(folder)
