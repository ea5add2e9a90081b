"""Each parser reads what was written, and explains whatever else it is given."""

import io
import json
import random
import runpy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from lensmill import LensmillError
from lensmill.array_files.stacks import choose, open_arrays
from lensmill.recipe.loading import load_recipe
from lensmill.records.tfrecord import RecordWriter, read_records
from tests.support import ROOT, TINY

FUZZ = runpy.run_path(str(ROOT / "scripts/fuzz.py"))
PARSERS, write_case = FUZZ["parsers"](), FUZZ["write_case"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["kind", "uniform"]), inner),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cases")


def read_or_explain(parser, path):
    try:
        parser.read(path)
    except LensmillError as error:
        assert str(error)


@pytest.mark.parametrize("name", PARSERS)
def test_the_fuzzers_samples_are_sound(tmp_path, name):
    for sample in PARSERS[name].samples:
        PARSERS[name].read(write_case(PARSERS[name], tmp_path, None, sample))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_file_is_read_or_explained(folder, name, seed):
    read_or_explain(PARSERS[name], write_case(PARSERS[name], folder / name, random.Random(seed)))


@pytest.mark.parametrize("name", ["recipe", "manifest", "flags"])
@given(data=st.data())
def test_any_value_in_any_place_is_read_or_explained(folder, name, data):
    parser = PARSERS[name]
    values = place = json.loads(json.dumps(TINY) if name == "recipe" else parser.samples[0])
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], dict | list) and place[key] and data.draw(st.integers(0, 3))):
            break
        place = place[key]
    place[key] = data.draw(VALUES)
    read_or_explain(parser, write_case(parser, folder / name, None, json.dumps(values).encode()))


@pytest.mark.parametrize("name", ["fits", "stamps"])
def test_a_header_that_astropy_reads_in_circles(tmp_path, name):
    content = PARSERS["stamps"].samples[-1].replace(b"XTENSION= 'BINTABLE'", b"XTENSION= 'BINTABLE ")
    with pytest.raises(LensmillError):
        PARSERS[name].read(write_case(PARSERS[name], tmp_path, None, FUZZ["gzipped"](content)))


@given(st.lists(st.binary(), min_size=1), st.sampled_from(["NONE", "GZIP", "ZLIB"]), st.integers(0, 10**6))
def test_records_come_back_and_a_cut_never_alters_one(records, compression, cut):
    writer = RecordWriter((file := io.BytesIO()).write, compression)
    for record in records:
        writer.add(record)
    writer.finish()
    content = file.getvalue()
    assert list(read_records(io.BytesIO(content), "a")) == records
    try:
        found = list(read_records(io.BytesIO(content[: cut % len(content)]), "a"))
    except LensmillError:
        return
    assert compression == "NONE" and found == records[: len(found)] != records


@given(
    shape=st.lists(st.integers(1, 5), min_size=2, max_size=4),
    dtype=st.sampled_from(["u1", ">i2", "<u2", "<i8", ">f4", "<f8"]),
    order=st.sampled_from("CF"),
    form=st.sampled_from(["npy", "npz", "fits", "hdf5"]),
    is_gzipped=st.booleans(),
    first=st.integers(0, 4),
)
def test_any_rows_of_any_array_come_back(folder, shape, dtype, order, form, is_gzipped, first):
    import h5py
    from astropy.io import fits

    array = np.asarray(np.arange(np.prod(shape)).reshape(shape).astype(dtype), order=order)
    file = io.BytesIO()
    if form == "hdf5":
        with h5py.File(file, "w") as root:
            root["a"] = array
    else:
        {"npy": np.save, "npz": np.savez_compressed, "fits": fits.writeto}[form](file, array.copy("K"))
    (folder / "array").write_bytes((FUZZ["gzipped"] if is_gzipped else bytes)(file.getvalue()))
    rows = slice(first % shape[0], shape[0])
    with open_arrays(str(folder / "array")) as stacks:
        assert np.array_equal(choose(stacks, None).rows(rows), array[rows])


@settings(max_examples=20)
@given(
    st.booleans(), st.integers(2, 8), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from([None, '"', "'"])
)
def test_any_layout_of_a_recipe_is_the_same_recipe(folder, is_flow, indent, line_end, quote):
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style, writer.default_style = is_flow, quote
    writer.indent(indent, indent)
    writer.dump(TINY, text := io.StringIO())
    (folder / "r.yaml").write_bytes(text.getvalue().replace("\n", line_end).encode("utf-8-sig"))
    assert load_recipe(folder / "r.yaml") == load_recipe(TINY)
