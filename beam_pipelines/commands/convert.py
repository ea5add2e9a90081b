"""`lensmill convert`."""

import time
from collections.abc import Callable
from functools import partial

import transforms
from beam_pipelines.engines.engine import Engine
from beam_pipelines.job import claimed, execute
from beam_pipelines.progress import scatter_meter, shard_meter
from beam_pipelines.terminal import plural, say
from lensmill import storage
from lensmill.converters.conversion import SKIPPED_FILE
from lensmill.converters.settings import ConverterSettings
from lensmill.datasets.manifest import Manifest
from lensmill.text import size_text
from transforms.convert import Convert


def _convert(make: Callable[..., Convert], flags: ConverterSettings, engine: Engine) -> None:
    transform = make(**dict(flags) | {"overwrite": False, "repair": False})
    conversion = transform._conversion
    output = conversion.output
    meters = [shard_meter("written", output, conversion.slots)]
    if isinstance(transform, transforms.ConvertNpz):
        meters.insert(0, scatter_meter("read", output, sum(stretch.kept for stretch in transform._items)))
    engine.check_paths(output.root, conversion.converter.paths_for_workers())
    with claimed(output, flags.overwrite, flags.repair):
        execute(engine, lambda pipeline: pipeline | transform._claimed(), [output], meters)
    for manifest in output.manifests().values():
        _summarise(output.root, manifest)
        say(f"Time: {time.monotonic() - engine.started:,.1f} s")


def _summarise(folder: str, manifest: Manifest) -> None:
    by_name = {shard.name: shard for shard in manifest.shards}
    for part, names in (manifest.parts or {"": list(by_name)}).items():
        shards = [by_name[name] for name in names]
        records = plural(
            sum(shard.count for shard in shards), "row" if names[0].endswith(".npz") else "record"
        )
        size = size_text(sum(shard.bytes for shard in shards))
        say(f"{folder}{part and f' ({part})'}: {records} in {plural(len(shards), 'file')}, {size}")
    if manifest.rejected:
        listed = f" (see {storage.join(folder, SKIPPED_FILE)})" if SKIPPED_FILE in manifest.files else ""
        say(f"Left out{listed}:")
        for reason, count in manifest.rejected.items():
            say(f"  {count:>9,}  {reason.replace('_', ' ')}")


pyramid = partial(_convert, transforms.ConvertPyramid)
detection = partial(_convert, transforms.ConvertDetection)
imagenet = partial(_convert, transforms.ConvertImagenet)
hdf5 = partial(_convert, transforms.ConvertHdf5)
npz = partial(_convert, transforms.ConvertNpz)
dataset = partial(_convert, transforms.ConvertDataset)
