"""What some files hold: by their manifest's word, or by reading them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from lensmill.datasets.manifest import Manifest
from lensmill.datasets.reader import DataFile
from lensmill.errors import InputError
from lensmill.records.example import decode_example, is_jpeg_or_png
from lensmill.records.kinds import KINDS
from lensmill.records.layout import (
    FORMATS,
    FeatureLayout,
    Form,
    Layout,
    LayoutFinder,
    is_shaped,
    layout_of,
    merge_layouts,
)
from lensmill.records.slots import RawRecord


class Scan(NamedTuple):
    """The layout of the records that were read, their number, and those of our kinds that they are of."""

    layout: Layout
    records: int
    sound_kinds: frozenset[str] = frozenset()


def scanned(files: Sequence[DataFile], most: int | None = None) -> Scan:
    """Reads every record, or the first `most` of each file. A damaged one is an error."""

    def scan(file: DataFile) -> LayoutFinder:
        finder = LayoutFinder()
        for data in islice(file.records(), most):
            finder.add(RawRecord(data))
        return finder

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        finders = list(pool.map(scan, files))
    sound_kinds = frozenset(kind for finder in finders for kind in finder.sound_kinds)
    for file, finder in zip(files, finders, strict=True):
        finder.require_sound(file.path, sound_kinds)
    layout = merge_layouts(finder.layout for finder in finders)
    return Scan(layout, sum(finder.count for finder in finders), sound_kinds)


def listed_layout(manifest: Manifest | None, first: DataFile) -> Layout | None:
    """The layout of a split or level whose first file is given, if the manifest tells all of it."""
    if not manifest:
        return None
    if first.path.endswith(".npz"):
        raw = FeatureLayout(type="bytes", shape=(), holds="values")
        return Layout(kind=manifest.kind, features=dict.fromkeys(manifest.arrays, raw))
    if manifest.kind == "pyramid":  # Each level has a shape of its own.
        return scanned([first], 1).layout
    is_whole = is_complete(Layout(kind=manifest.kind, features=manifest.features))
    return known_layout(manifest, first) if is_whole else None


def known_layout(manifest: Manifest, first: DataFile) -> Layout:
    """What a manifest tells of the features, though there may be more."""
    layout = Layout(kind=manifest.kind, features=manifest.features)
    return _updated(layout, next(first.records(), b"")) if layout.is_dated else layout


def is_complete(listed: Layout) -> bool:
    """Whether a manifest's layout has every feature. The oldest can be trusted with our own records only."""
    is_ours = listed.kind in (*KINDS, *FORMATS) and not any(
        each.is_mixed for each in listed.features.values()
    )
    return is_ours or not listed.is_dated


def _updated(dated: Layout, first: bytes) -> Layout:
    """The oldest manifests do not say which features are images or StyleGAN's, so the first record does."""
    try:
        found = decode_example(first)
    except InputError:
        found = {}
    features = {}
    for key, feature in dated.features.items():
        is_image = is_jpeg_or_png(found.get(key)) and not feature.shape and not feature.optional
        holds = "array" if feature.dtype else "image" if is_image else "values"
        features[key] = feature.model_copy(update={"holds": holds})
    if is_shaped(found):
        features["data"] = layout_of(Form.of(found, dated.kind)).features["data"]
    return Layout(kind=dated.kind, features=features)
