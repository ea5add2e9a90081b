"""Folders of TFRecords that other programs wrote: their names, splits and empty shards."""

import errno
import io
import json
import os

import pytest
import tensorflow as tf

from lensmill import load
from lensmill.errors import JobError
from lensmill.records.tfrecord import read_records


def write(path, numbers):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for number in numbers:
            example = tf.train.Example(features={"feature": {"n": {"int64_list": {"value": [number]}}}})
            writer.write(example.SerializeToString())


def numbers(path, **options):
    return [int(each["n"]) for each in load.numpy_records(path, **options)]


@pytest.mark.parametrize(
    "name", ["train00-3.tfrec", "part-r-00000", "part-00007.gz", "data_tfrecord_train.gz", "a.tfrecord-003"]
)
def test_other_programs_names_are_found(name, tmp_path, lensmill):
    write(tmp_path / name, [5, 3, 8])
    for other in ("_SUCCESS", "all.tfrecords.tar.gz", "model.data-00000-of-00001", "part-00000.csv"):
        (tmp_path / other).write_text("something else")
    assert numbers(tmp_path) == [5, 3, 8]
    assert "3 records" in lensmill("inspect", tmp_path) and "3 records" in lensmill("verify", tmp_path)


@pytest.mark.filterwarnings("ignore:split")
@pytest.mark.parametrize(
    ("pattern", "splits"),
    [
        ("set-{}.tfrecord-00000-of-00001", ["test", "test_hard"]),
        ("train_set-{}.tfrecord-00000-of-00001", ["train", "test"]),
        ("cifar10_{}.tfrecord", ["test", "test_hard", "val", "validation"]),
        ("{}-00000-of-00001", ["train", "train-extra", "fold1", "fold10"]),
        ("{}00-3.tfrec", ["train", "test"]),
        ("{}/a.tfrecords", ["val", "validation"]),
    ],
)
def test_a_split_takes_no_file_of_another(pattern, splits, tmp_path):
    for number, split in enumerate(splits):
        write(tmp_path / pattern.format(split), [number])
    assert [numbers(tmp_path, split=split) for split in splits] == [[n] for n in range(len(splits))]


def test_a_file_that_may_belong_to_the_split_is_not_left_out_in_silence(tmp_path):
    for number, name in enumerate(["train", "train_part2", "train_extra"]):
        write(tmp_path / f"{name}.tfrecord", [number])
    with pytest.warns(UserWarning, match="train_extra.tfrecord is taken for another split"):
        assert numbers(tmp_path, split="train") == [0, 1]


@pytest.mark.parametrize("pattern", ["data.record-0000{}-of-00003", "part-r-0000{}"])
def test_numbered_shards_may_have_no_bytes(pattern, tmp_path, lensmill):
    for shard, content in enumerate([[], [4, 2, 7], []]):
        write(tmp_path / "in" / pattern.format(shard), content)
    (summary,) = json.loads(lensmill("inspect", tmp_path / "in", "--json"))["datasets"]
    assert (summary["count"], summary["files"], summary["kind"]) == (3, 3, "example")
    assert "3 records in 3 files" in lensmill("verify", tmp_path / "in")
    assert "3 records" in lensmill("export", tmp_path / "in", "--output", tmp_path / "a.h5")
    assert [int(each["n"]) for each in load.tf_dataset(tmp_path / "in")] == [4, 2, 7]


def test_a_failing_disk_is_not_taken_for_a_damaged_file():
    class Failing(io.BytesIO):
        def read(self, _):
            raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(JobError, match="a: record 0: cannot be read: Input/output error"):
        next(read_records(Failing(), "a"))


@pytest.mark.filterwarnings("error:split")
@pytest.mark.parametrize(
    "names",
    [
        ["train-3fa1.tfrecord", "train-9071.tfrecord", "train-c2d4.tfrecord"],
        ["train-0.tfrecord", "train-1.tfr", "train-2.tfrecord.zlib", "train-3.tfrecord.gzip"],
        ["train.tfrecord", "train2.tfrecord"],
        ["set-train.tfrecord-00000-of-00001", "set-train-1.tfrecord"],
    ],
)
def test_a_split_has_all_its_shards_however_they_are_numbered(names, tmp_path):
    for number, name in enumerate([*names, "val-1.tfrecord"]):
        write(tmp_path / name, [number])
    assert sorted(numbers(tmp_path, split="train")) == list(range(len(names)))


def test_a_path_need_not_be_utf8(tmp_path):
    write(tmp_path / "in/a.tfrecord", [4, 2])
    folder = (tmp_path / "in").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    assert [int(each["n"]) for each in load.tf_dataset(folder)] == [4, 2]
