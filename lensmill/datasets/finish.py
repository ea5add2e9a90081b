"""Completing a dataset: from receipts to manifests."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import google_crc32c

from lensmill import storage
from lensmill.datasets.manifest import SCHEMA_FILE, SIZE_FILE, TRUTH_FILE, Manifest
from lensmill.datasets.output import LEDGER, Ledger, Output, Receipt
from lensmill.datasets.output_folder import is_still_ours
from lensmill.datasets.reader import checksum_of
from lensmill.datasets.truth import join_pieces
from lensmill.errors import JobError
from lensmill.records.layout import Layout, merge_layouts
from lensmill.records.schema import schema_text
from lensmill.version import FORMAT_VERSION


def finish(output: Output, **described: Any) -> list[str]:
    """Writes each split's manifest, with the further fields `described`, and removes `_work/`.

    Returns the folders. Safe to repeat.
    """
    if not output.is_complete() and is_still_ours(output):
        receipts = [receipt for path in output.receipt_paths() if (receipt := Receipt.read(path))]
        for split in output.folders:
            if not storage.exists(output.manifest_path(split)):
                own = [receipt for receipt in receipts if receipt.split == split]
                _finish_split(output, split, own, described)
    output.remove_work()
    return list(output.folders.values())


def _finish_split(output: Output, split: str, receipts: list[Receipt], described: Mapping[str, Any]) -> None:
    folder = output.folders[split]
    receipts.sort(key=lambda receipt: receipt.number)
    shards = [receipt.shard for receipt in receipts if receipt.shard]
    for shard in shards:
        if not output.has_shard(split, shard):
            raise JobError(f"{storage.join(folder, shard.name)} vanished or changed; run the job again")
        storage.sync(storage.join(folder, shard.name))
    if "count" in output.plan.may_rise:  # Shards from before a growth go only now that all others are there.
        listed = {shard.name for shard in shards}
        for entry in storage.named(folder, output.plan.provenance().shard_pattern):
            if storage.name_of(entry.path) not in listed:
                storage.remove(entry.path)
    layout = merge_layouts(receipt.layout for receipt in receipts)
    manifest = Manifest(
        **dict(output.plan.provenance()),
        format_version=FORMAT_VERSION,
        kind=output.plan.kind or layout.kind,
        split=split,
        count=sum(shard.count for shard in shards),
        rejected=_rejections(output, split, receipts),
        features=layout.features,
        shards=shards,
        files={},
        **described,
    )
    files = {SIZE_FILE: f"{manifest.count}\n".encode(), SCHEMA_FILE: schema_text(layout).encode()}
    if output.plan.sidecars:
        files.update(output.plan.sidecars(manifest))
    for name, content in files.items():
        storage.write_bytes(storage.join(folder, name), content)
    checksums = {name: google_crc32c.value(content) for name, content in files.items()}
    if pieces := {
        r.shard.name: output.truth_path(split, r.number) for r in receipts if r.shard and r.has_truth
    }:
        join_pieces(pieces, path := storage.join(folder, TRUTH_FILE))
        checksums[TRUTH_FILE] = checksum_of(path)
        manifest = manifest.model_copy(update=output.plan.from_truth(path) if output.plan.from_truth else {})
    manifest = manifest.model_copy(update={"files": checksums})
    unsaid = {"slots": 0} if output.plan.kind else {}  # A file that was joined from segments counts none.
    Ledger(
        manifest=manifest,
        layout=layout,
        receipts=[receipt.model_copy(update={"layout": Layout(), **unsaid}) for receipt in receipts],
        shuffled=storage.read_text(output.shuffle_file) if storage.exists(output.shuffle_file) else "",
    ).write(output.ledger_path(split))
    for name in (*checksums, LEDGER):
        storage.sync(storage.join(folder, name))
    manifest.write(output.manifest_path(split))
    storage.sync(output.manifest_path(split))


def _rejections(output: Output, split: str, receipts: list[Receipt]) -> dict[str, int]:
    """Counts by reason. Slots that never arrived were dropped by a step of the user's own."""
    rejected = Counter(output.plan.excluded if split == next(iter(output.folders)) else {})
    for receipt in receipts:
        rejected.update(receipt.rejected)
    if (planned := output.plan.counts[split]) is not None:
        rejected["filtered"] += planned - sum(receipt.slots for receipt in receipts)
    else:
        rejected["filtered_at_least"] += sum(receipt.gaps for receipt in receipts)
    return dict(sorted((+rejected).items()))
