"""The single stages, each a pipeline of the public transforms."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from beam_pipelines.commands.run import run_recipe
from beam_pipelines.commands.stage import write_stage
from beam_pipelines.engines.engine import Engine
from beam_pipelines.flags import stages as declared
from beam_pipelines.terminal import say
from lensmill import stages
from lensmill.datasets.manifest import Manifest
from lensmill.datasets.reader import Dataset
from lensmill.errors import SettingsError
from lensmill.inputs.kappa.maps import MapProducer
from lensmill.recipe.idealised import Cuts, Optics
from lensmill.recipe.loading import load_recipe
from lensmill.records.layout import LayoutFinder
from transforms import (
    AugmentGalaxies,
    AugmentKappa,
    ComputeDeflections,
    DrawGalaxies,
    FilterLenses,
    ReadDataset,
    ReadKappaMaps,
    ShuffleSplit,
)


def draw_galaxies(flags: declared.DrawGalaxies, engine: Engine) -> None:
    """Catalogue to stamps."""
    settings = flags.values_for(stages.DrawGalaxiesSettings)
    draw = DrawGalaxies(**settings, resume=flags.output_dir, keep_rejections=True)
    write_stage(flags, engine, flags.output_dir, draw)


def augment_galaxies(flags: declared.AugmentGalaxies, engine: Engine) -> None:
    """Stamps to augmented stamps."""
    size = flags.examples_per_shard
    read = ReadDataset(flags.cosmos_dir, kind="galaxy", examples_per_shard=size, resume=flags.output_dir)
    augment = AugmentGalaxies(**flags.values_for(stages.AugmentGalaxiesSettings))
    write_stage(flags, engine, flags.output_dir, read, augment)


def prepare_kappa(flags: declared.PrepareKappa, engine: Engine) -> None:
    """Files of maps to kappa records."""
    write_stage(
        flags, engine, flags.output_dir, _read_maps(flags), _augment_maps(flags, shift=True, rescale=True)
    )


def deflections(flags: declared.Deflections, engine: Engine) -> None:
    """Kappa records, or files of maps, to deflection records."""
    if flags.path:
        maps = _read_maps(flags), _augment_maps(flags, flags.shift, flags.augment)
        return write_stage(
            flags, engine, flags.output_dir, *maps, ComputeDeflections(convention=flags.convention)
        )
    if flags.kappa_datasets_weights and not flags.len_dataset:
        say("Each record is used once. The weights take effect with --len_dataset.")
    read = ReadDataset(
        flags.kappa_datasets,
        kind="kappa",
        count=flags.len_dataset,
        weights=flags.kappa_datasets_weights if flags.len_dataset else None,
        examples_per_shard=flags.examples_per_shard,
        resume=flags.output_dir,
    )
    deflect = ComputeDeflections(**flags.values_for(stages.ComputeDeflectionsSettings))
    write_stage(flags, engine, flags.output_dir, read, deflect)


def simulate(flags: declared.Simulate, engine: Engine) -> None:
    """Galaxy and kappa records to lenses: a run with no augmentation, no cuts and no splits."""
    recipe = {
        "count": flags.len_dataset,
        "seed": flags.seed,
        "splits": None,
        "examples_per_shard": flags.examples_per_shard,
        "compression_type": flags.compression_type,
        "galaxies": _stored_sets(flags.cosmos_datasets, flags.cosmos_datasets_weights),
        "kappa": _stored_sets(flags.kappa_datasets, flags.kappa_datasets_weights, kappa_fov=flags.kappa_fov),
        "observation": flags.values_for(Optics)
        | {name: flags.distribution(name) for name in ("noise_rms", "psf_fwhm")},
    }
    run_recipe(load_recipe(recipe), flags, engine, keep_pools=False)


def validate(flags: declared.Validate, engine: Engine) -> None:
    """Lenses to those that pass."""
    folder = flags.output_dir or f"{flags.dataset}_validated"
    read = ReadDataset(flags.dataset, kind="lens", examples_per_shard=flags.examples_per_shard, resume=folder)
    select = FilterLenses(**flags.values_for(Cuts), keep_rejections=True)
    write_stage(flags, engine, folder, read, select, plan=replace(read.plan, sidecars=_shard_sizes))


def split(flags: declared.Split, engine: Engine) -> None:
    """Any records to two shuffled datasets."""
    dataset = Dataset.open(flags.dataset)
    holdout = flags.holdout_name or ("test" if _first_kind(dataset) == "galaxy" else "val")
    if holdout == "train":
        raise SettingsError("--holdout_name: the holdout cannot be called train")
    shares = {"train": flags.train_split, holdout: float(1 - Decimal(str(flags.train_split)))}
    destination = flags.output_dir or {name: f"{flags.dataset}_{name}" for name in shares}
    read = ReadDataset(flags.dataset, parse=False)
    shuffle = ShuffleSplit(**flags.values_for(stages.ShuffleSplitSettings), splits=shares, resume=destination)
    flags = flags.model_copy(update={"compression_type": flags.compression_type or dataset.compression()})
    write_stage(
        flags,
        engine,
        destination,
        read,
        shuffle,
        plan=replace(shuffle.plan, inputs=read.plan.inputs, watched=read.plan.watched),
    )


def _read_maps(flags: declared.MapFlags) -> ReadKappaMaps:
    settings = flags.values_for(stages.ReadKappaMapsSettings)
    return ReadKappaMaps(**settings, count=flags.len_dataset, resume=flags.output_dir)


def _augment_maps(flags: declared.MapFlags, shift: bool, rescale: bool) -> AugmentKappa:
    settings = flags.values_for(stages.AugmentKappaSettings) | {"mirror": False}
    if not shift:
        settings["max_shift"] = 0
    if rescale:
        field = min(file.fov * (1 - 2 * flags.crop / file.pixels) for file in MapProducer(flags).files)
        low, high = flags.min_theta_e or 0.1 * field, flags.max_theta_e or 0.45 * field
        if field <= 0:
            raise SettingsError(f"--crop: {flags.crop} pixels from each side leaves nothing of a map")
        if low > high:
            raise SettingsError(f"--min_theta_e ({low:g}) is above --max_theta_e ({high:g})")
        settings["theta_e"] = {"uniform": (low, high)}
    return AugmentKappa(**settings)


def _stored_sets(paths: Sequence[str], weights: Sequence[float] | None, **more: Any) -> list[dict[str, Any]]:
    weighted = zip(paths, weights or [1] * len(paths), strict=True)
    return [
        {"kind": "records", "path": path, "weight": weight, "augment": False, **more}
        for path, weight in weighted
    ]


def _shard_sizes(manifest: Manifest) -> dict[str, bytes]:
    lines = (f"{int(shard.name.split('-')[1])} {shard.count}\n" for shard in manifest.shards)
    return {"shard_size.txt": "".join(lines).encode()}


def _first_kind(dataset: Dataset) -> str:
    finder = LayoutFinder()
    for record in (record for file in dataset.files for record in file.elements(None)):
        finder.add(record)
        break
    return finder.layout.kind
