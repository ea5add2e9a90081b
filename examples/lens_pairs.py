"""From a catalogue and a VAE to sharded training files, in one pipeline with no dataset between.

python examples/lens_pairs.py COSMOS_FOLDER KAPPA_MODEL OUTPUT_FOLDER [Beam's options]
"""

import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from transforms import (
    AugmentGalaxies,
    AugmentKappa,
    DecodeKappa,
    DrawGalaxies,
    EncodeRecords,
    ExtractTruth,
    FilterLenses,
    LensPairs,
    PairAtRandom,
    ShuffleSplit,
)

_LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
TRUTH = {"galaxy_id": int, "kappa_id": int, "einstein_radius": float}


def add_lenses(pipeline: beam.Pipeline, cosmos: str, model: str, output: str) -> None:
    galaxies = (
        pipeline
        | DrawGalaxies(cosmos, pixels=72, pixel_scale=0.05, preprocess=True)
        | AugmentGalaxies(crop=4, max_shift=4, copies=4)
    )
    maps = (
        pipeline
        | DecodeKappa(model, count=20, kappa_fov=7.68)
        | AugmentKappa(theta_e={"uniform": [1.0, 2.0]}, max_shift=0, copies=2)
    )
    kept, rejected = (
        (galaxies, maps)
        | PairAtRandom(count=120, examples_per_shard=40, temp_dir=output)
        | LensPairs(observation={"lens_pixels": 64})
        | FilterLenses(min_source_signal_pixels=10).with_outputs()
    )
    _ = rejected | beam.Keys() | beam.combiners.Count.PerElement() | beam.io.WriteToText(f"{output}/rejected")
    _ = kept | ExtractTruth(TRUTH) | beam.io.WriteToParquet(f"{output}/truth", file_name_suffix=".parquet")

    # No map is in two splits. Galaxies are: only a recipe keeps both kinds of parent apart.
    shuffle = ShuffleSplit(splits={"train": 0.8, "val": 0.2}, group_by="kappa id", temp_dir=output)
    for split, lenses in (kept | shuffle.with_outputs()).items():
        write = beam.io.WriteToTFRecord(f"{output}/{split}", file_name_suffix=".tfrecords", num_shards=2)
        _ = lenses | split >> (EncodeRecords() | write)


def main(cosmos: str, model: str, output: str, *beam_options: str) -> None:
    # Beam's default runner would first try to download Prism. A later --runner replaces this one.
    with beam.Pipeline(options=PipelineOptions([f"--runner={_LOCAL_RUNNER}", *beam_options])) as pipeline:
        add_lenses(pipeline, cosmos, model, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
