import gzip
import io
import pickle
import zlib
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lensmill import Galaxy, KappaMap, LensmillError, read_dataset
from lensmill.records.example import as_values, decode_example, encode_example
from lensmill.records.kinds import parse_record
from lensmill.records.slots import Slot
from lensmill.records.tfrecord import RecordWriter, read_records
from tests import reference
from tests.support import halo, kappa_map, lens, write_records

COMPRESSIONS = ["NONE", "GZIP", "ZLIB"]
RECORDS = [b"first", b"", np.random.default_rng(0).bytes(700_000), b"\0" * 900_000, b"last"]
LISTS = (
    st.lists(st.binary(max_size=200), min_size=1)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)
    | st.lists(st.floats(width=32, allow_nan=False), min_size=1)
)


def read(content):
    return list(read_records(io.BytesIO(content), "the-file"))


@given(
    st.dictionaries(st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=150), LISTS, max_size=5)
)
def test_tensorflow_parses_what_we_encode(features):
    encoded = encode_example({key: as_values(values) for key, values in features.items()})
    assert reference.tf_features(encoded) == features
    assert {key: list(values) for key, values in decode_example(encoded).items()} == features
    assert encoded == encode_example({key: as_values(features[key]) for key in reversed(features)})


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_files_pass_both_ways_between_tensorflow_and_us(tmp_path, compression):
    import tensorflow as tf

    assert reference.tf_records(write_records(tmp_path / "a", RECORDS, compression), compression) == RECORDS
    with tf.io.TFRecordWriter(str(tmp_path / "b"), "" if compression == "NONE" else compression) as writer:
        for record in RECORDS:
            writer.write(record)
    assert read((tmp_path / "b").read_bytes()) == RECORDS


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_every_truncation_of_a_compressed_file_is_found(tmp_path, compression):
    content = write_records(tmp_path / "a", [b"one", b"two", b"three"], compression).read_bytes()
    for length in range(len(content)):
        with pytest.raises(LensmillError, match=r"the-file: record \d"):
            read(content[:length])


def test_gzip_cut_exactly_between_two_records(tmp_path):
    packer = zlib.compressobj(wbits=31)
    two = write_records(tmp_path / "a", [b"one", b"two"]).read_bytes()
    with pytest.raises(LensmillError, match="record 2: the file is truncated"):
        read(packer.compress(two) + packer.flush(zlib.Z_FULL_FLUSH))


def test_every_flipped_byte_of_a_plain_file_is_found(tmp_path):
    content = write_records(tmp_path / "a", [b"one", b"two"]).read_bytes()
    for place in range(len(content)):
        with pytest.raises(LensmillError, match=f"record {place // 19}"):
            read(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])


def test_concatenated_gzip_files_are_read_whole(tmp_path):
    plain = write_records(tmp_path / "a", RECORDS).read_bytes()
    assert read(gzip.compress(plain, 1) * 2) == RECORDS * 2


def test_a_plain_file_that_starts_like_gzip_is_plain(tmp_path):
    assert read(write_records(tmp_path / "a", [bytes(0x8B1F)]).read_bytes()) == [bytes(0x8B1F)]


@pytest.mark.parametrize("dtype", [">f4", "<f8", ">f8"])
def test_arrays_are_stored_as_little_endian_float32_in_c_order(dtype):
    stored = reference.tf_features(KappaMap(kappa=np.asfortranarray(halo().astype(dtype))).to_bytes())
    assert stored == {"kappa": [halo().tobytes()], "kappa pixels": [24]}


def test_records_are_frozen_values():
    values = halo()
    record = kappa_map(kappa=values, kappa_fov=7.68)
    values[0, 0] = 9
    assert record == kappa_map(kappa_fov=7.68) != kappa_map(1, kappa_id=0, kappa_fov=7.68)
    assert hash(record) == hash(parse_record(record.to_bytes()))
    assert parse_record(record.to_bytes()).kappa_fov == 7.68
    with pytest.raises(FrozenInstanceError):
        record.kappa_id = 1
    with pytest.raises(ValueError, match="read-only"):
        record.kappa[0, 0] = 1


def test_unknown_features_and_slots_survive_changes_and_pickling():
    slot = Slot("train", 1, 2, 3, False, 13, (("edge", 2),))
    parsed = parse_record(lens(extras={"note": "é", "pair": [1, -2], "weight": 0.5}).to_bytes())
    changed = pickle.loads(pickle.dumps(replace(parsed.with_slot(slot), fwhm=0.25)))
    stored = reference.tf_features(changed.to_bytes())
    assert [stored[key] for key in ("note", "pair", "weight", "fwhm")] == [
        ["é".encode()],
        [1, -2],
        [0.5],
        [0.25],
    ]
    assert changed.slot == slot
    assert not changed.lens.flags.writeable


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: KappaMap(kappa=np.ones((3, 4))), r"shape \[kappa pixels, kappa pixels\], not \[3, 4\]"),
        (lambda: Galaxy(image=np.ones((4, 4)), ps=np.ones((4, 4))), r"height // 2 \+ 1"),
        (lambda: lens(extras={"fwhm": 1.0}), "cannot be an extra"),
        (lambda: parse_record(b"\xff\xff"), "not a tf.train.Example"),
        (lambda: parse_record(lens().to_bytes(), Galaxy), "expected a galaxy record, found a lens"),
        (lambda: parse_record(encode_example({"kappa": (bytes(32),), "kappa pixels": 2})), "32 bytes"),
    ],
)
def test_wrong_records_are_explained(make, message):
    with pytest.raises(LensmillError, match=message):
        make()


@pytest.mark.parametrize(
    ("name", "compression", "key"),
    [
        ("lenses", "GZIP", "lens"),
        ("kappa", "GZIP", "kappa"),
        ("galaxies_128", "GZIP", "image"),
        ("galaxies_158", "NONE", "image"),
    ],
)
def test_censais_records_are_read(data, name, compression, key):
    expected = reference.tf_examples(data / "censai" / name, compression)
    found = list(read_dataset(data / "censai" / name))
    assert np.array_equal([getattr(record, key) for record in found], [example[key] for example in expected])


def test_censais_placeholders_are_unknown(data):
    assert next(read_dataset(data / "censai" / "kappa")).sigma_crit is None
    zeros = kappa_map(kappa_id=0, z_lens=0, z_source=0, einstein_radius=0)
    assert parse_record(zeros.to_bytes()) == kappa_map(kappa_id=None)
    assert parse_record(kappa_map(z_lens=0.5, z_source=1.5).to_bytes()).kappa_id == 0


def test_compressed_bytes_do_not_depend_on_where_the_compressor_lies_in_memory():
    records, files, holes = [kappa_map(number).to_bytes() for number in range(7)], set(), []
    for _ in range(12_000):
        writer = RecordWriter((file := io.BytesIO()).write, "GZIP")
        for record in records:
            writer.add(record)
        writer.finish()
        files.add(file.getvalue())
        del writer
        holes.append(np.empty(82_000, np.uint8))  # Takes its place, so that the next one lies elsewhere.
    assert len(files) == 1
