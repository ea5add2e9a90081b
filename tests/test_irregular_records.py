"""Readers give every feature of every record, whatever the first records hold."""

import io
import json
from dataclasses import replace

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf
from apache_beam.testing.util import assert_that, equal_to
from PIL import Image

from lensmill import Galaxy, LensmillError, load, read_dataset, write_examples
from lensmill.datasets.reader import DataFile
from lensmill.records.layout import layout_of
from tests import reference
from tests.readers import Steps, from_hdf5, from_torch, message, plainly, write_with_tensorflow
from tests.support import lens, manifest, pipeline, write_records
from transforms import ReadRecordBatches

USUAL = {"n": [1], "x": [7]}


@pytest.fixture(params=["no manifest", "a manifest", "the oldest manifest"])
def stored(request, tmp_path):
    """Writes records, and gives their folder."""

    def write(records):
        if request.param == "no manifest":
            return write_with_tensorflow(tmp_path / "in/a.tfrecord", records).parent
        write_examples(records, message, tmp_path / "in")
        if request.param == "the oldest manifest":
            make_oldest(tmp_path / "in")
        return tmp_path / "in"

    return write


def make_oldest(folder):
    """Those did not say what a feature holds, and did not list feature lists."""
    content = manifest(folder)
    features = content["features"].items()
    content["features"] = {key: each for key, each in features if each.pop("holds", None) != "steps"}
    (folder / "manifest.json").write_text(json.dumps(content))


def png(level, kind="PNG"):
    Image.new("RGB", (3, 2), (level, 0, 9)).save(content := io.BytesIO(), kind)
    return content.getvalue()


@pytest.mark.parametrize(
    ("first", "last", "in_numpy", "in_tensorflow"),
    [
        pytest.param(None, [7], (None, 7), ([], [7]), id="unset, then late"),
        pytest.param([7], int, (7, []), ([7], []), id="empty"),
        pytest.param([7], None, (7, None), ([7], []), id="unset at the end"),
        pytest.param([7], [8, 9], (7, [8, 9]), ([7], [8, 9]), id="longer"),
        pytest.param([2**40 + 1], [0.5], (2**40 + 1, 0.5), (2**40 + 1, 0.5), id="integers and floats"),
        pytest.param([7], [b"n/a"], (7, b"n/a"), (b"7", b"n/a"), id="numbers and text"),
    ],
)
def test_the_last_record_may_differ(stored, first, last, in_numpy, in_tensorflow, lensmill, tmp_path):
    folder = stored([{"n": [n], "x": first if n < 299 else last} for n in range(300)])
    for examples in (plainly(load.numpy_records(folder)), plainly(from_torch(folder))):
        assert [each["n"] for each in examples] == list(range(300))
        assert examples[0].get("x") in (in_numpy[0], [in_numpy[0]]) and examples[-1].get("x") == in_numpy[1]
    tensors = plainly(load.tf_dataset(folder))
    assert (len(tensors), tensors[0]["x"], tensors[-1]["x"]) == (300, *in_tensorflow)
    assert len(list(load.numpy_records(folder, features=["x"]))) == 300
    for sample in (5, 300):
        (summary,) = json.loads(lensmill("inspect", folder, "--json", "--sample", sample))["datasets"]
        assert (summary["count"], list(summary["features"])) == (300, ["n", "x"])
    assert "300 records" in lensmill("verify", folder)
    lensmill("report", folder)
    assert "<th>x</th>" in (folder / "report.html").read_text()
    lensmill("export", folder, "--output", tmp_path / "a.h5")
    assert plainly(from_hdf5(tmp_path / "a.h5", 300))[-1].get("x", []) == in_tensorflow[1]


def test_feature_lists(stored, lensmill):
    records = [
        {
            "id": [4],
            "steps": Steps([[1], [2], [3]]),
            "xy": Steps([[1.5, 2.0]]),
            "words": Steps([[b"a", b"b"]]),
        },
        {"id": [5, 6], "steps": Steps([[9]]), "xy": Steps(), "words": Steps([None, [b"c"]])},
    ]
    folder = stored(records)
    expected = [
        {"id": [4], "steps": [1, 2, 3], "xy": [[1.5, 2]], "words": [[b"a", b"b"]]},
        {"id": [5, 6], "steps": [9], "xy": [], "words": [[], [b"c"]]},
    ]
    assert plainly(load.numpy_records(folder)) == plainly(load.tf_dataset(folder)) == expected
    assert plainly(load.tf_dataset(folder, batch_size=2)) == [
        {
            "id": [[4, 0], [5, 6]],
            "steps": [[1, 2, 3], [9, 0, 0]],
            "xy": [[[1.5, 2]], [[0, 0]]],
            "words": [[[b"a", b"b"]], [[], [b"c"]]],
        }
    ]
    steps = json.loads(lensmill("inspect", folder, "--json"))["datasets"][0]["features"]["steps"]
    assert (steps["dtype"], steps["shape"], steps["min"], steps["max"]) == ("int64", [None], 1, 9)
    assert "2 records" in lensmill("verify", folder)


def test_a_feature_list_may_have_the_name_of_a_feature(tmp_path):
    record = message({"a": Steps([[1], [2]])})
    record.context.feature["a"].bytes_list.value.append(b"context")
    path = write_with_tensorflow(tmp_path / "a.tfrecord", [record])
    assert plainly(load.numpy_records(path)) == [{"a": b"context", "a@steps": [1, 2]}]


def test_an_image_neither_hides_another_feature_nor_needs_all_to_be_images(stored, tmp_path):
    folder = stored(
        [
            {"a": [png(1)], "image": [5], "image/encoded": [png(2)]},
            {"a": [b"gone"], "image": [6], "image/encoded": [png(3)]},
        ]
    )
    for loader in (load.numpy_records, load.tf_dataset):
        found = [(each["a"], each["image"], each["image/encoded"][1][2]) for each in plainly(loader(folder))]
        assert found == [(png(1), 5, [2, 0, 9]), (b"gone", 6, [3, 0, 9])]


def test_our_arrays_may_change_shape_or_appear_late(tmp_path):
    image = np.arange(12.0).reshape(3, 4)
    last = Galaxy(image=image.T, ps=image.reshape(4, 3))
    path = write_records(tmp_path / "a.tfrecords", [Galaxy(image=image)] * 299 + [last])
    found = list(load.numpy_records(path))[-1]
    assert np.array_equal(found["image"], image.T) and np.array_equal(found["ps"], last.ps)
    assert np.array_equal(list(load.tf_dataset(path))[-1]["image"], image.T)


def test_other_peoples_records_may_use_our_names(tmp_path, lensmill):
    records = [
        {"image": [png(1)], "height": [2], "is lens": [1], "noise rms": [b"low"], "Einstein radius": [1, 2]}
    ]
    path = write_with_tensorflow(tmp_path / "a.tfrecord", records)
    assert "1 record in 1 file" in lensmill("verify", path)
    lensmill("report", tmp_path)
    assert 'alt="image"' in (tmp_path / "report.html").read_text()


def test_another_kind_of_message_is_not_an_empty_record(tmp_path):
    path = write_with_tensorflow(tmp_path / "a.tfrecord", [tf.compat.v1.Event(file_version="brain.Event:2")])
    with pytest.raises(LensmillError, match=r"record 0: not a tf\.train\.Example"):
        list(load.numpy_records(path))


def test_only_what_no_manifest_describes_is_read_in_advance(tmp_path, monkeypatch):
    write_examples([USUAL] * 500, message, tmp_path)
    read, records = [], DataFile.records
    monkeypatch.setattr(DataFile, "records", lambda file: (read.append(1) or each for each in records(file)))

    def read_by(loader, **options):
        read.clear()
        loader(tmp_path, **options)
        return len(read)

    assert read_by(load.tf_dataset) < 5
    (tmp_path / "manifest.json").unlink()
    assert (
        max(read_by(load.numpy_records), read_by(load.tf_dataset, take=9), read_by(load.tf_dataset, scan=9))
        < 100
    )
    assert read_by(load.tf_dataset) > 500


@pytest.mark.parametrize("is_oldest", [False, True])
def test_record_batches_have_feature_lists_and_mixed_features(tmp_path, is_oldest):
    records = [
        {"n": [1], "x": [3], "steps": Steps([[1], [2]]), "words": Steps([[b"a", b"b"], None])},
        {"n": None, "x": [0.5, 2.0], "steps": Steps([[7]])},
    ]
    write_examples(records, message, tmp_path)
    if is_oldest:
        make_oldest(tmp_path)
    expected = [
        {"n": [1], "x": [3], "steps": [[1], [2]], "words": [[b"a", b"b"], []]},
        {"n": None, "x": [0.5, 2], "steps": [[7]], "words": None},
    ]
    with pipeline() as p:
        rows = p | ReadRecordBatches(tmp_path) | beam.FlatMap(lambda batch: batch.to_pylist())
        assert_that(rows, equal_to(expected))


def test_arrays_among_the_extras_keep_their_shape_and_type(tmp_path, lensmill):
    extras = {
        "mask": np.arange(6).reshape(2, 3) % 4 == 0,
        "times": np.asfortranarray(np.arange(6).reshape(3, 2) / 7 + 59000),
        "hash": np.array([2**63 + 1], "u8"),
        "small": np.array([[[1, 200]]], "u1"),
        "half": np.array(0.1, "f2"),
    }
    records = [lens(extras=extras), replace(lens(extras=extras), fwhm=0.25)]
    (path,) = write_examples(records, lambda each: each, tmp_path / "out")
    lensmill("export", tmp_path / "out", "--output", tmp_path / "a.h5")
    read = list(read_dataset(tmp_path / "out"))
    assert read == records and read[0].extras.keys() == extras.keys()
    for found in (
        replace(read[0], fwhm=0.5).extras,
        next(load.numpy_records(tmp_path / "out")),
        next(load.tf_dataset(tmp_path / "out").as_numpy_iterator()),
        from_hdf5(tmp_path / "a.h5", 2)[1],
    ):
        assert not [key for key in found if "@" in key]
        for key, array in extras.items():
            np.testing.assert_array_equal(found[key], array, strict=True)
    assert reference.tf_features(reference.tf_records(path, "NONE")[0])["small"] == [1, 200]
    assert "2 records" in lensmill("verify", tmp_path / "out")


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"id": 2**63}, "'id': 9223372036854775808 is too large"),
        ({"mass": [1.0, 2e45]}, "'mass': 2e\\+45 is too large"),
        ({"rows": [[1], [2, 3]]}, "'rows': the rows of a feature must be equally long"),
        ({"a\0b": 1}, "without a null character"),
        ({"a": np.ones((2, 2)), "a@shape": 1}, "needed to describe the array 'a'"),
    ],
)
def test_what_cannot_be_stored_is_refused(features, cause, tmp_path):
    with pytest.raises(LensmillError, match=f"example 1: .*{cause}"):
        write_examples([USUAL, features], dict, tmp_path)


@pytest.mark.parametrize("files", [["sds"], ["ds"], ["d", "s"], ["s" * 70 + "d"], ["g" + "s" * 70 + "d"]])
def test_a_damaged_record_among_sound_ones_is_named(files, tmp_path, lensmill):
    records = {
        "s": {"kappa": [bytes(16)], "kappa pixels": [2]},
        "d": {"kappa": [bytes(12)], "kappa pixels": [2]},
        "g": {"image": [bytes(16)], "height": [2]},
    }
    for number, letters in enumerate(files):
        write_with_tensorflow(tmp_path / f"{number}.tfrecord", map(records.get, letters))
    cause = f"0.tfrecord: record {files[0].index('d')}: 'kappa' has 12 bytes"
    assert cause in lensmill("verify", tmp_path, status=1)
    assert cause in lensmill("export", tmp_path, "--output", tmp_path / "a.h5", status=2)
    for loader in (load.numpy_records, load.tf_dataset):
        with pytest.raises(LensmillError, match=cause):
            list(loader(tmp_path))


@pytest.mark.parametrize("kind", ["BMP", "GIF"])
def test_a_late_image_may_have_another_format(stored, kind):
    folder = stored(
        [{"image/encoded": [png(1, each)], "car": [b"BMW" * 9]} for each in ["PNG"] * 70 + [kind]]
    )
    expected = {"image": [[[1, 0, 9]] * 3] * 2, "car": b"BMW" * 9}
    for loader in (load.numpy_records, load.tf_dataset):
        assert (
            plainly(loader(folder)) == plainly(loader(folder, features=["image", "car"])) == [expected] * 71
        )


@pytest.mark.parametrize("others", [{"n": [1]}, {"n": Steps([[1]])}], ids=["parsed", "decoded in Python"])
@pytest.mark.parametrize("has_image", [[True] * 70 + [False], [False] * 70 + [True]])
def test_images_that_some_records_lack_are_decoded(has_image, others, tmp_path, lensmill):
    records = [others | ({"image/encoded": [png(1)]} if has else {}) for has in has_image]
    path = write_with_tensorflow(tmp_path / "a.tfrecord", records)
    for features in (None, ["image", "n"]):
        assert ["image" in each for each in load.numpy_records(path, features=features)] == has_image
        shapes = [each["image"].shape for each in load.tf_dataset(path, features=features)]
        assert shapes == [(2, 3, 3) if has else (0, 0, 3) for has in has_image]
    assert next(iter(load.tf_dataset(path, batch_size=71)))["image"].shape == (71, 2, 3, 3)
    lensmill("report", tmp_path)
    lensmill("export", path, "--output", tmp_path / "a.h5")
    assert from_hdf5(tmp_path / "a.h5", 71)[has_image.index(True)]["image/encoded"] == png(1)


def test_an_image_keeps_its_name_or_the_loader_says_why_not(tmp_path):
    usual = {"image/encoded": [png(1)]}
    broken = write_with_tensorflow(tmp_path / "a.tfrecord", [usual] * 70 + [{"image/encoded": [b"gone"]}])
    with pytest.raises(LensmillError, match="record 70: 'image/encoded' is no JPEG"):
        list(load.numpy_records(broken))
    assert list(load.numpy_records(broken, decode_images=False))[-1] == {"image/encoded": b"gone"}
    taken = write_with_tensorflow(tmp_path / "b.tfrecord", [usual] * 70 + [usual | {"image": [5]}])
    last = list(load.numpy_records(taken))[-1]
    assert (last["image"].shape, last["image@stored"]) == ((2, 3, 3), 5)
    for path in (broken, taken):
        with pytest.raises(LensmillError, match="'image/encoded' cannot be given as 'image'"):
            load.tf_dataset(path, features=["image"])


def test_a_gan_needs_an_image_in_every_record(tmp_path):
    label = {"image/class/label": [1]}
    path = write_with_tensorflow(tmp_path / "a.tfrecord", [label | {"image/encoded": [png(1)]}, label])
    with pytest.raises(LensmillError, match="some records have no image"):
        load.gan_input(path, batch_size=1, image_size=2, num_labels=2)


def test_the_oldest_manifest_decides_what_it_lists(tmp_path):
    usual = {"y": [1], "image/encoded": [png(1)], "film": [png(1, "GIF")], "steps": Steps([[4]])}
    write_examples([usual] * 70 + [{"y": [1, 2], "film": usual["film"]}], message, tmp_path)
    make_oldest(tmp_path)
    expected = {"y": [1], "image/encoded": png(1), "film": png(1, "GIF"), "steps": [4]}
    assert plainly(load.numpy_records(tmp_path))[0] == expected
    for options in ({}, {"take": 1}):
        first = plainly(load.tf_dataset(tmp_path, **options))[0]
        assert (first.keys(), first["y"], first["film"]) == (expected.keys(), [1], expected["film"])


def test_shards_of_images_that_vary_in_size_are_no_levels(tmp_path, lensmill):
    for name, sides in {"a": [2, 3], "b": [4, 2]}.items():
        records = [{"shape": [1, side, side], "data": [bytes(side * side)]} for side in sides]
        write_with_tensorflow(tmp_path / f"{name}.tfrecord", records)
    for loader in (load.numpy_records, load.tf_dataset):
        assert [each["data"].shape[-1] for each in loader(tmp_path)] == [2, 3, 4, 2]
    assert [each["count"] for each in json.loads(lensmill("inspect", tmp_path, "--json"))["datasets"]] == [4]
    write_with_tensorflow(tmp_path / "b.tfrecord", records[:1])
    write_with_tensorflow(tmp_path / "a.tfrecord", records[1:])
    assert [each["data"].shape for each in load.numpy_records(tmp_path, resolution=2)] == [(1, 2, 2)]


@pytest.mark.parametrize("shape", [(1, 4, 4), (1, 2, 8)])
@pytest.mark.parametrize("dtype", [None, "uint8", "float32", "float64"])
def test_data_takes_its_shape_though_arrays_gave_them(shape, dtype, tmp_path):
    data = np.arange(16, dtype=dtype or "uint8").reshape(shape)
    write_examples(
        [{"shape": np.array(shape, "i4"), "data": data if dtype else data.tobytes()}], dict, tmp_path
    )
    for found in (next(load.numpy_records(tmp_path)), next(load.tf_dataset(tmp_path).as_numpy_iterator())):
        assert found.keys() == {"shape", "data"}
        np.testing.assert_array_equal(found["data"], data, strict=True)


def test_nested_lists_are_flat(tmp_path):
    write_examples([{"lists": [[1, 2], [3, 4]], "arrays": [np.ones(2), np.zeros(2)]}], dict, tmp_path)
    assert plainly(load.numpy_records(tmp_path)) == [{"lists": [1, 2, 3, 4], "arrays": [1, 1, 0, 0]}]


def test_lengths_that_vary_do_not_each_need_a_layout(tmp_path):
    records = [{"a": [1] * a, "b": Steps([[0.5]] * b)} for a in range(1, 21) for b in range(1, 21)]
    path = write_with_tensorflow(tmp_path / "a.tfrecord", records)
    layout_of.cache_clear()
    assert plainly(load.numpy_records(path)) == plainly(load.tf_dataset(path))
    assert layout_of.cache_info().misses < 10
