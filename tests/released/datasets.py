"""Writes a tiny dataset of each kind to a new format_N.zip: python -m tests.released.datasets"""

import hashlib
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import lensmill
from beam_pipelines.cli import main
from lensmill.load import numpy_records
from lensmill.version import FORMAT_VERSION
from tests import samples, scenes
from tests.support import TINY, manifest


def contents(folder, features=None):
    """A digest of each feature's values, types and shapes, in every part of a dataset."""
    digests = {}
    for part in manifest(folder)["parts"] or [None]:
        for example in numpy_records(folder, split=part, decode_images=False, features=features):
            for key, value in example.items():
                array = np.asarray(value)
                digests.setdefault(key, hashlib.sha1()).update(
                    f"{array.dtype.str}{array.shape}".encode() + array.tobytes()
                )
    return {key: digest.hexdigest() for key, digest in digests.items()}


def _commands(folder):
    given = samples.one_of_each(folder)
    np.save(folder / "maps.npy", np.random.default_rng(0).random((2, 8, 8)) * 2)
    small = {
        "count": 2,
        "splits": None,
        "selection": None,
        "galaxies": {"kind": "synthetic", "count": 2, "pixels": 12, "pixel_scale": 0.2},
    }
    lens = (
        TINY
        | small
        | {
            "kappa": {"kind": "synthetic", "count": 2, "pixels": 8},
            "observation": {"lens_pixels": 8, "psf_cutout_size": 3},
        }
    )
    survey = {
        "pixels": 8,
        "pixel_scale": 0.5,
        "psf_pixels": 3,
        "source": {"pixels": 8},
        "negatives": {},
        "store": ["kappa", "source", "arcs", "mask"],
    }
    for name, recipe in {"lens": lens, "survey": scenes.recipe(survey, **small)}.items():
        (folder / f"{name}.yaml").write_text(json.dumps(recipe))
        yield name, ["run", folder / f"{name}.yaml"]
    lensmill.write_examples([1, 2], lambda n: lensmill.Galaxy(image=np.tri(4, 4, n)), folder / "stamps")
    yield "galaxy", ["augment-galaxies", "--cosmos_dir", folder / "stamps"]
    yield "kappa", ["prepare-kappa", "--kappa_dir", folder / "maps.npy", "--kappa_fov=5"]
    yield "deflection", ["deflections", "--kappa_datasets", folder / "kappa"]
    yield "pyramid", ["convert", "pyramid", folder / "maps.npy", "--normalize", "--label_index=1"]
    yield (
        "detection",
        ["convert", "detection", given["boxes_csv"], "--image_dir", given["image_folder"], "--num_shards=4"],
    )
    yield (
        "imagenet",
        ["convert", "imagenet", samples.class_folders(folder / "few", each=1), "--train_shards=1"],
    )
    yield "hdf5", ["convert", "hdf5", given["hdf5_file"], "--feature", "image=rgb:bytes", "y=targets:float"]
    yield "npz", ["convert", "npz", given["npz_file"], "--batch_size=4"]
    yield "zipped", ["convert", "npz", given["npz_file"], "--batch_size=4", "--output_npz"]
    yield "dataset", ["convert", "dataset", given["dataset_module"]]


def _write(archive, folder):
    expected = {}
    for name, command in _commands(folder):
        assert not main(
            [*map(str, command), f"--output_dir={folder / name}", "--direct_running_mode=in_memory"]
        )
        expected[name] = contents(folder / name)
        written = manifest(folder / name)
        for file in (*written["files"], *(shard["name"] for shard in written["shards"])):
            archive.write(folder / name / file, f"{name}/{file}")
        archive.writestr(
            f"{name}/manifest.json",
            (folder / name / "manifest.json").read_text().replace(str(folder), "/data"),
        )
    archive.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    path = Path(__file__).with_name(f"format_{FORMAT_VERSION}.zip")
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as made:
        _write(made, Path(scratch))
