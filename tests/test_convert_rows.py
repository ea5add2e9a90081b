"""`convert hdf5` and `convert npz`."""

import json
import os
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf

from lensmill.array_files.stacks import open_arrays
from lensmill.converters.hdf5 import Hdf5Converter
from lensmill.converters.npz import window_rows
from lensmill.converters.settings import NpzSettings
from lensmill.errors import JobError
from tests.samples import examples, frames, hdf5, numbered_rows, parsed
from tests.support import finish, manifest, snapshot, start

CARLA = "--feature", "image=rgb:bytes", "--feature", "targets=targets:float"
KATAGO = {
    "binaryInputNCHWPacked": "binchwp",
    "globalInputNC": "ginc",
    "policyTargetsNCMove": "ptncm",
    "globalTargetsNC": "gtnc",
    "scoreDistrN": "sdn",
    "valueTargetsNCHW": "vtnchw",
    "qValueTargetsNCMove": "qValueTargetsNCMove",
}


@pytest.fixture
def convert(lensmill, tmp_path):
    def run(kind, *flags, status=0):
        return lensmill(
            f"convert {kind}", tmp_path / "in", "--output_dir", tmp_path / "train", *flags, status=status
        )

    return run


def ids_in(folder):
    """The rows of each file, which must all be whole."""
    files = []
    for shard in manifest(folder)["shards"]:
        files.append([])
        for batch in examples(folder / shard["name"], "ZLIB"):
            ids = -np.array(batch["id"])
            assert np.array_equal(np.reshape(batch["grid"], (-1, 6)), ids[:, None] + np.arange(6) / 8)
            assert list(batch["low"][0]) == list(ids % 256)
            files[-1] += ids.tolist()
    return files


@pytest.mark.parametrize(
    ("flags", "sizes"), [((), [17]), (("--num_shards=3", "--compression_type=GZIP"), [5, 6, 6])]
)
def test_frames_come_in_the_natural_order_of_files(convert, lensmill, tmp_path, flags, sizes):
    later, earlier = frames(tmp_path / "in/data_10.h5", 7, 1), frames(tmp_path / "in/data_9.h5", 10, 2)
    convert("hdf5", *CARLA, *flags)
    specification = {
        "image": tf.io.FixedLenFeature((), tf.string),
        "targets": tf.io.FixedLenFeature([28], tf.float32),
    }
    files = [
        parsed(f, specification, "GZIP" if flags else "")
        for f in sorted((tmp_path / "train").glob("*.tfrecords"))
    ]
    assert list(map(len, files)) == sizes
    found = [record for file in files for record in file]
    assert (
        b"".join(each["image"].numpy() for each in found) == earlier["rgb"].tobytes() + later["rgb"].tobytes()
    )
    assert np.array_equal([each["targets"] for each in found], [*earlier["targets"], *later["targets"]])
    lensmill("verify", tmp_path / "train")


def test_any_dataset_becomes_a_feature(convert, tmp_path):
    counts = np.array([[0, 127, 128, -1, 2**62, -(2**63)] * 7] * 2)
    arrays = {"group/big": np.array([[1, 2], [3, 4]], ">i2"), "counts": counts, "flag": [True, False]}
    hdf5(tmp_path / "in/a.h5", names=np.array(["é", "bc"], h5py.string_dtype()), **arrays)
    convert("hdf5", "--feature", "a=/group/big:bytes", "b=counts:int64", "c=flag:int64", "d=names:bytes")
    first, _ = examples(tmp_path / "train/data-00000-of-00001.tfrecords")
    assert first == {"a": [b"\1\0\2\0"], "b": counts[0].tolist(), "c": [1], "d": ["é".encode()]}


def _corrupt_a_late_chunk(path):
    with h5py.File(path, "w") as file:
        file["targets"] = np.ones((40, 28), "f4")
        made = file.create_dataset(
            "rgb", data=np.ones((40, 4, 5, 3), "u1"), chunks=(10, 4, 5, 3), compression="gzip"
        )
        offset = made.id.get_chunk_info(3).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"spoilt")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda path: hdf5(path, rgb=np.ones((3, 4, 5, 3), "u1"), targets=np.ones((2, 28), "f4")),
            "rgb has 3, targets has 2",
        ),
        (
            lambda path: hdf5(path, rgb=np.ones((3, 5, 4, 3), "u1"), targets=np.ones((3, 28), "f4")),
            "rgb is uint8 [5, 4, 3]",
        ),
        (lambda path: hdf5(path, RGB=np.ones(3)), "it has no array 'rgb'"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "truncated or corrupt"),
        (_corrupt_a_late_chunk, "rows 0 to 39: truncated or corrupt"),
    ],
)
def test_a_bad_file_stops_the_job_or_is_left_out_whole(convert, tmp_path, spoil, cause):
    for name in "abc":
        frames(tmp_path / f"in/{name}.h5")
    spoil(tmp_path / "in/a.h5")
    message = convert("hdf5", *CARLA, status=2)
    assert "a.h5: " in message and cause in message and not (tmp_path / "train").exists()
    convert("hdf5", *CARLA, "--skip_bad")
    assert (manifest(tmp_path / "train")["count"], manifest(tmp_path / "train")["rejected"]) == (
        14,
        {"bad_files": 1},
    )
    assert cause in (tmp_path / "train/skipped.txt").read_text()


def test_a_file_made_of_segments_resumes_and_equals_one_made_whole(convert, tmp_path, monkeypatch):
    frames(tmp_path / "in/a.h5", 50)
    convert("hdf5", *CARLA)
    whole, done, real = snapshot(tmp_path / "train"), [], Hdf5Converter.convert

    def failing_once(self, items, notes):
        done.append(items[0])
        if len(done) == 4:
            raise JobError("the disk is full")
        return real(self, items, notes)

    monkeypatch.setattr("lensmill.converters.hdf5._TASK_BYTES", 5000)
    monkeypatch.setattr(Hdf5Converter, "convert", failing_once)
    convert("hdf5", *CARLA, "--overwrite", status=1)
    assert not list((tmp_path / "train").glob("*.tfrecords"))
    convert("hdf5", *CARLA)
    assert len(done) == len(set(done)) + 1 == 9 and snapshot(tmp_path / "train") == whole


def test_katago_rows_stay_whole_and_none_is_lost_uncounted(data, lensmill, tmp_path):
    out = tmp_path / "train"
    flags = (
        "--batch_size=50",
        "--ensure_batch_multiple=2",
        "--approx_rows_per_out_file=300",
        "--output_dir",
        out,
    )
    assert "24  rows in the remainder" in lensmill("convert npz", data / "katago", *flags)
    arrays = dict(np.load(data / "katago/benchmark_data_1024.npz"))
    specification = {
        KATAGO[name]: tf.io.FixedLenFeature([50 * each[0].size], tf.float32) for name, each in arrays.items()
    }
    specification["binchwp"] = tf.io.FixedLenFeature((), tf.string)
    rows = []
    for number, batches in enumerate((6, 6, 8)):
        records = parsed(out / f"data{number}.tfrecord", specification, "ZLIB")
        assert json.loads((out / f"data{number}.json").read_text()) == {
            "num_rows": 50 * batches,
            "num_batches": batches,
        }
        for record in records:
            record["binchwp"] = tf.io.decode_raw(record["binchwp"], tf.uint8)
            rows += list(
                np.hstack([np.reshape(record[KATAGO[name]], (50, -1)) for name in arrays], dtype="f4")
            )
    originals = [
        row.tobytes() for row in np.hstack([each.reshape(1024, -1) for each in arrays.values()], dtype="f4")
    ]
    for row in rows:
        originals.remove(row.tobytes())
    assert len(originals) == 24 and json.loads((tmp_path / "train.json").read_text()) == {"range": [0, 1024]}
    lensmill("verify", out)


def test_rows_mix_across_files_the_same_with_any_workers(convert, tmp_path):
    for part in range(4):
        numbered_rows(tmp_path / f"in/{part}/rows_{part}.npz", 500 * part, 500 * part + 500)
    flags = "--batch_size=7", "--approx_rows_per_out_file=700"
    convert("npz", *flags)
    order = [number for file in ids_in(tmp_path / "train") for number in file]
    assert len(set(order)) == len(order) == 1995 and abs(np.corrcoef(order, range(1995))[0, 1]) < 0.07
    more = "--direct_num_workers=2", "--direct_runner_bundle_repeat=1", "--output_dir", tmp_path / "again"
    finish(start("convert", "npz", tmp_path / "in", *flags, *more))
    assert snapshot(tmp_path / "again") == snapshot(tmp_path / "train")


def test_the_window_takes_the_newest_files_and_keeps_a_share_of_each(convert, tmp_path):
    for age, name in enumerate("cadb"):
        os.utime(numbered_rows(tmp_path / f"in/{name}.npz", 100 * age, 100 * age + 100), (0, 1000 - age))
    convert("npz", "--batch_size=8", "--min_rows=100", "--expand_window_per_row=0.2", "--keep_target_rows=60")
    (kept,) = ids_in(tmp_path / "train")
    assert 26 <= sum(number < 100 for number in kept) <= 30 and 160 < max(kept) < 200 and len(set(kept)) == 56
    left_out = {"rows_outside_the_window": 200, "rows_not_kept": 140, "rows_in_the_remainder": 4}
    assert manifest(tmp_path / "train")["rejected"] == left_out
    assert json.loads((tmp_path / "train.json").read_text()) == {"range": [200, 400]}


def test_the_window_is_katagos_power_law():
    stock = {"expand_window_per_row": 0.4, "taper_window_exponent": 0.65}
    settings = NpzSettings.parse({"inputs": "a", "output_dir": "b", "batch_size": 1, **stock})
    expected = 250e3 + 0.4 * (5e6**0.65 - 250e3**0.65) / (0.65 * 250e3**-0.35)
    assert window_rows(5_000_000, settings) == round(expected) and window_rows(10, settings) == 250_000


def test_npz_output_holds_the_same_rows_uncast(convert, lensmill, tmp_path):
    numbered_rows(tmp_path / "in/a.npz", 0, 103)
    convert("npz", "--batch_size=10")
    (order,) = ids_in(tmp_path / "train")
    convert("npz", "--batch_size=10", "--output_npz", "--overwrite")
    with np.load(tmp_path / "train/data0.npz") as found:
        assert (-found["id"]).tolist() == order == found["grid"][:, 0, 0].tolist() and found[
            "low"
        ].dtype == "u1"
    assert not (tmp_path / "train/data0.tfrecord").exists()
    assert "100 records" in lensmill("verify", tmp_path / "train")
    (tmp_path / "train/data0.json").write_text("{}")
    assert "data0.json: its checksum" in lensmill("verify", tmp_path / "train", status=1)


def test_katagos_unfinished_files_are_counted_and_members_need_no_suffix(convert, tmp_path):
    (tmp_path / "in").mkdir()
    with (
        zipfile.ZipFile(tmp_path / "in/A1.npz", "w") as archive,
        archive.open("binaryInputNCHWPacked", "w") as member,
    ):
        np.save(member, np.ones((6, 22, 3), "u1"))
    (tmp_path / "in/A2_tmp.npz").write_text("half")
    assert "1  files with an underscore" in convert("npz", "--batch_size=3")
    assert examples(tmp_path / "train/data0.tfrecord", "ZLIB") == [{"binchwp": [b"\1" * 198]}] * 2


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickles_are_never_loaded_and_other_files_never_replaced(convert, tmp_path):
    numbered_rows(tmp_path / "in/a.npz", 0, 10)
    assert "only 10 rows are kept" in convert("npz", "--batch_size=11", status=2)
    (tmp_path / "train.json").write_text("[1]")
    assert "holds something else" in convert("npz", "--batch_size=2", status=2)
    np.savez(tmp_path / "in/a.npz", id=np.array([Trap(tmp_path / "sprung")]))
    assert "pickled" in convert("npz", "--batch_size=1", status=2) and not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("value", "flags"),
    [
        (np.uint64(2**63), ("hdf5", "--feature=a=a:int64")),
        (1e39, ("hdf5", "--feature=a=a:float")),
        (1e39, ("npz", "--batch_size=1")),
    ],
)
def test_a_value_that_its_list_cannot_hold_is_bad_input(convert, tmp_path, value, flags):
    (tmp_path / "in").mkdir()
    for name, values in {"bad": [0, 0, value], "good": [1]}.items():
        np.savez(tmp_path / f"in/{name}.npz", a=np.array(values, type(value)))
    assert "bad.npz: row 2: a holds values that" in convert(*flags, status=2)
    assert "1  bad files" in convert(*flags, "--skip_bad")


def test_hdf5_links_and_rows_of_an_array_type(tmp_path):
    hdf5(tmp_path / "other.h5", far=[7, 8])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("g/pairs", (2,), np.dtype("(3,)f4"))
        file["hard"], file["g/loop"] = file["g/pairs"], file["g"]
        file["soft"], file["broken"] = h5py.SoftLink("/hard"), h5py.SoftLink("/none")
        file["external"] = h5py.ExternalLink("other.h5", "/far")
    with open_arrays(str(tmp_path / "a.h5")) as stacks:
        assert {name: each.shape for name, each in stacks.items()} == {
            "external": (2,),
            "g/pairs": (2, 3),
            "hard": (2, 3),
            "soft": (2, 3),
        }
        assert stacks["external"].rows(slice(1, 2)).tolist() == [8]


def test_an_array_in_fortran_order_is_read_once(tmp_path):
    np.save(tmp_path / "a.npy", values := np.arange(24).reshape(2, 3, 4).T)
    with open_arrays(str(tmp_path / "a.npy")) as stacks:
        first, again = (stacks[""].rows(slice(1, 3)) for _ in range(2))
    assert np.array_equal(first, values[1:3]) and np.shares_memory(first, again)


def test_a_rerun_blames_the_input_that_changed_and_sees_another_window(convert, tmp_path):
    older, newer = (numbered_rows(tmp_path / f"in/{n}.npz", 4 * n, 4 * n + 4) for n in range(2))
    os.utime(older, (1, 1))
    flags = "npz", "--batch_size=2", "--max_rows=4"
    convert(*flags)
    os.utime(newer, (0, 0))
    assert f"(the content of {tmp_path}/in has changed)" in convert(*flags, status=2)
