"""A shard that is a compressed `.npz` file, written in bounded memory and with the same bytes each time."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from typing import IO, Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from lensmill import storage
from lensmill.datasets.manifest import Shard
from lensmill.datasets.output import Output, Receipt
from lensmill.datasets.output_folder import is_still_ours
from lensmill.datasets.shards import ShardId
from lensmill.errors import JobError


def write_npz(
    output: Output, shard: ShardId, count: int, pieces: Iterable[Mapping[str, NDArray[Any]]]
) -> None:
    """Writes `count` rows, which come a few at a time. Each array waits its turn in a temporary file."""
    with contextlib.ExitStack() as resources:
        file = resources.enter_context(storage.PendingFile(output.shard_path(*shard)))
        draft, crc32c = file.rewound(), 0
        try:
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for name, spool in _spooled(pieces, count, resources).items():
                    spool.seek(0)
                    with archive.open(f"{name or 'array'}.npy", "w", force_zip64=True) as member:
                        shutil.copyfileobj(spool, member, 2**20)
        except OSError as error:
            raise JobError(f"{file.path}: cannot be written: {error.strerror or error}") from None
        draft.seek(0)
        while block := draft.read(2**20):
            crc32c = google_crc32c.extend(crc32c, block)
        file.size = draft.tell()
        if is_still_ours(output):
            file.commit()
            written = Shard(name=storage.name_of(file.path), count=count, bytes=file.size, crc32c=crc32c)
            receipt = Receipt(split=shard.split, number=shard.shard, shard=written, slots=count)
            receipt.write(output.receipt_path(shard.split, shard.shard))


def _spooled(
    pieces: Iterable[Mapping[str, NDArray[Any]]], count: int, resources: contextlib.ExitStack
) -> dict[str, IO[bytes]]:
    spools: dict[str, IO[bytes]] = {}
    for piece in pieces:
        for name, values in piece.items():
            if name not in spools:
                spools[name] = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                header = np.lib.format.header_data_from_array_1_0(values)
                np.lib.format.write_array_header_1_0(
                    spools[name], {**header, "shape": (count, *values.shape[1:])}
                )
            spools[name].write(values.tobytes())
    return spools
