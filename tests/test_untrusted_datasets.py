"""A dataset may be a download. Nothing in it makes a reader run code, or read files that lie elsewhere."""

import io
import json
import os

import h5py
import numpy as np
import pytest
from PIL import Image

from lensmill import LensmillError, load, write_examples
from tests.readers import write_with_tensorflow
from tests.support import manifest


def edit_manifest(folder, **changes):
    (folder / "manifest.json").write_text(json.dumps(manifest(folder) | changes))


def hdf5_that_points_at(secret, path):
    secret.write_bytes(b"password")
    with h5py.File(path, "w") as tree:
        tree.create_dataset("x", (1, 8), "u1", external=[(str(secret), 0, 8)])


@pytest.fixture
def dataset(tmp_path):
    write_examples([{"x": b"12345678"}], dict, tmp_path / "download")
    return tmp_path / "download"


@pytest.fixture
def pyramid(tmp_path):
    return write_with_tensorflow(
        tmp_path / "download/a-r01.tfrecords", [{"shape": [1, 2, 2], "data": [b"abcd"]}]
    ).parent


def test_labels_cannot_draw_on_another_file(pyramid, tmp_path):
    hdf5_that_points_at(tmp_path / "secret", pyramid / "a-rxx.labels")
    with pytest.raises(LensmillError, match=r"a-rxx\.labels: not a \.npy or \.npz file"):
        load.numpy_records(pyramid)


def test_nor_can_a_shard(dataset, tmp_path):
    hdf5_that_points_at(tmp_path / "secret", path := dataset / "a.npz")
    shard = {"name": path.name, "count": 1, "bytes": path.stat().st_size, "crc32c": 0}
    edit_manifest(dataset, kind="npz", shards=[shard], arrays={"x": {"dtype": "uint8", "shape": [8]}})
    with pytest.raises(LensmillError, match=r"a\.npz: not a \.npy or \.npz file"):
        list(load.numpy_records(dataset))


def test_pickled_labels_are_not_loaded(pyramid, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with open(pyramid / "a-rxx.labels", "wb") as file:
        np.save(file, np.array([[Marker()]]))
    with pytest.raises(LensmillError, match="never loaded"):
        load.numpy_records(pyramid)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "..", "a\0b"])
def test_a_manifest_names_only_files_of_its_folder(name, dataset, tmp_path, lensmill):
    (shard,) = manifest(dataset)["shards"]
    (dataset / shard["name"]).rename(tmp_path / "outside")
    edit_manifest(dataset, shards=[shard | {"name": name.format(tmp_path)}])
    assert "is not a file's name" in lensmill("inspect", dataset, status=2)
    assert "is not a file's name" in lensmill("verify", dataset, status=1)


def test_a_manifest_cannot_ask_for_objects(dataset):
    edit_manifest(dataset, arrays={"x": {"dtype": "object", "shape": [1]}})
    with pytest.raises(LensmillError, match="the type 'object', which is never loaded"):
        next(load.numpy_records(dataset))


def test_a_listed_file_cannot_be_a_device(dataset, lensmill):
    (dataset / "dataset_size.txt").unlink()
    (dataset / "dataset_size.txt").symlink_to(os.devnull)
    assert "dataset_size.txt: not an ordinary file" in lensmill("verify", dataset, status=1)


def test_only_four_formats_reach_the_image_library(tmp_path):
    files = {kind: io.BytesIO() for kind in ("PNG", "EPS")}  # Pillow has Ghostscript run an EPS file.
    for kind, content in files.items():
        Image.new("RGB", (3, 2)).save(content, kind)
    write_examples(files.values(), lambda content: {"x": content.getvalue()}, tmp_path)
    edit_manifest(tmp_path, features={"x": {"type": "bytes", "shape": [], "holds": "image"}})
    with pytest.raises(LensmillError, match="record 1: 'x' is no JPEG, PNG, GIF or BMP"):
        list(load.numpy_records(tmp_path))
