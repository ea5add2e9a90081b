"""Whatever `write_examples` or TensorFlow's writer stores comes back from every loader and from `export`."""

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from beam_pipelines.cli import main
from lensmill import load, write_examples
from tests.readers import Steps, from_hdf5, from_torch, message, plain, write_with_tensorflow

QUICKLY = settings(max_examples=50, phases=[Phase.generate])  # Shrinking would take many minutes.
NAMES = st.sampled_from(["a", "A", "a/b", "a.b", "a.shape", "é x", "."])
ITEMS = [
    st.integers(-5, 5) | st.integers(-(2**63), 2**63 - 1),
    st.floats(width=32, allow_nan=False),
    st.sampled_from([b"cat", b"", b"\xff\0", b"\\xff", "é".encode()]),
]
LISTS = [st.lists(item, min_size=1, max_size=3) for item in ITEMS]
SINGLES = [st.lists(item, min_size=1, max_size=1) for item in ITEMS]
EMPTY = st.sampled_from([None, int, float, bytes])
STEPS = [st.lists(step, max_size=3).map(Steps) for step in (*SINGLES, *LISTS, st.one_of(*LISTS, EMPTY))]
DTYPES = st.sampled_from(["bool", "uint8", "int32", "int64", "uint64", "float16", "float32", ">f8"])
SHAPES = array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=3)


@pytest.fixture(scope="module", autouse=True)
def sample_of_one():
    """So that every record but the first comes after the sample."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lensmill.load.stored._SAMPLED_RECORDS", 1)
        yield


def arrays_of(dtype, shape):
    return arrays(dtype, shape, elements={"allow_nan": False})


ARRAYS = st.builds(
    arrays_of, DTYPES, SHAPES | st.integers(2, 3).map(lambda n: array_shapes(min_dims=n, max_dims=n))
)


@st.composite
def datasets(draw, kinds):
    """Records in which each feature draws on one or two `kinds` of value, and may be missing."""
    columns = draw(st.dictionaries(NAMES, st.lists(kinds, min_size=1, max_size=2), min_size=1, max_size=4))
    optional = {key: st.one_of(each) for key, each in columns.items() if draw(st.booleans())}
    required = {key: st.one_of(each) for key, each in columns.items() if key not in optional}
    return draw(st.lists(st.fixed_dictionaries(required, optional=optional), min_size=1, max_size=5))


def flat(value):
    if isinstance(value, list):
        return [item for each in value for item in flat(each)]
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    return [] if value is None or isinstance(value, type) else [value]


def assert_same(found, written, as_text):
    """Where a feature mixes types that no number holds, tensors and columns give its numbers as text."""
    found, written = flat(plain(found)), written.ravel() if isinstance(written, np.ndarray) else flat(written)
    assert len(found) == len(written)
    for ours, theirs in zip(found, written, strict=True):
        if as_text and isinstance(ours, bytes) and not isinstance(theirs, bytes):
            parse = {float: np.float32, np.bool: b"True".__eq__}.get(type(theirs), type(theirs))
            ours = parse(ours)
        assert ours == theirs


def assert_holds(examples, records, *, own_types=False):
    """With `own_types`, a missing feature must be missing; otherwise it may be empty."""
    assert len(examples) == len(records)
    for example, record in zip(examples, records, strict=True):
        present = {key for key, value in record.items() if value is not None}
        assert example.keys() == present if own_types else example.keys() >= present
        for key, found in example.items():
            assert_same(found, written := record.get(key), as_text=not own_types)
            forms = {
                (type(v), getattr(v, "dtype", 0), getattr(v, "ndim", 0))
                for each in records
                for v in [each.get(key, written)]
            }
            if isinstance(written, np.ndarray) and (own_types or len(forms) == 1):
                assert (np.asarray(found).dtype.name, tuple(found.shape)) == (
                    written.dtype.name,
                    written.shape,
                )
            if isinstance(written, Steps):
                assert [len(flat(step)) for step in plain(found)] == [len(flat(step)) for step in written]


def assert_every_reader_gives(folder, records):
    assume(any(value is not None for record in records for value in record.values()))
    assert_holds(list(load.numpy_records(folder)), records, own_types=True)
    assert_holds(from_torch(folder), records, own_types=True)
    assert_holds(list(load.tf_dataset(folder)), records)
    assert main(["export", str(folder), f"--output={folder}/all.h5"]) == 0
    assert_holds(from_hdf5(folder / "all.h5", len(records)), records)


@QUICKLY
@given(datasets(st.sampled_from([*SINGLES, *LISTS, EMPTY, *STEPS])), st.booleans())
def test_what_tensorflow_serialises(tmp_path_factory, records, has_manifest):
    folder = tmp_path_factory.mktemp("records")
    if has_manifest:
        write_examples(records, message, folder)
    else:
        write_with_tensorflow(folder / "a.tfrecord", records)
    assert_every_reader_gives(folder, records)


@QUICKLY
@given(datasets(st.sampled_from([*ITEMS, *LISTS, st.just([])]) | ARRAYS), st.booleans())
def test_what_write_examples_encodes(tmp_path_factory, records, has_manifest):
    write_examples(records, dict, folder := tmp_path_factory.mktemp("records"))
    for name in () if has_manifest else ("manifest.json", "schema.pbtxt"):
        (folder / name).unlink()
    assert_every_reader_gives(folder, records)
