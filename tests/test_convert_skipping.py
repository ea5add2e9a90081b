"""The work of `skip_bad` grows in step with the input. It is counted, never timed."""

import difflib
import gzip

import h5py
import numpy as np
import pytest
from astropy.io import fits

from lensmill import storage
from lensmill.converters.label_maps import Label, label_map_text
from lensmill.errors import JobError
from tests.samples import dataset_class, examples, picture
from tests.support import manifest
from transforms import ConvertDataset, ConvertDetection, ConvertImagenet, ConvertPyramid


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of a library's method that some work leads to."""

    def count(owner, name, work):
        made, method = [], getattr(owner, name)
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, lambda *given, **named: made.append(1) or method(*given, **named))
            work()
        return len(made)

    return count


def test_unknown_classes_are_not_each_compared_with_every_known_one(calls, lensmill, tmp_path):
    known, found = [f"known{n}" for n in range(40)], ["known0", *(f"other{n}" for n in range(40))]
    for name in found:
        picture(tmp_path / "in" / name / "a.jpg")
    (labels := tmp_path / "labels").write_text("\n".join(known))
    (label_map := tmp_path / "map").write_text(label_map_text(map(Label, range(1, 41), known)))
    rows = [f"{name}/a.jpg,{name},1,2,8,9" for name in found]
    (table := tmp_path / "a.csv").write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    shared = {"output_dir": tmp_path / "out", "skip_bad": True}

    def plan():
        ConvertImagenet(tmp_path / "in", labels_file=labels, **shared)
        ConvertDetection(table, image_dir=tmp_path / "in", label_map=label_map, **shared)

    assert calls(difflib.SequenceMatcher, "set_seq1", plan) <= 2 * len(found)
    flags = "--labels_file", labels, "--skip_bad", "--output_dir", tmp_path / "out"
    lensmill("convert imagenet", tmp_path / "in", *flags)
    assert manifest(tmp_path / "out")["rejected"] == {"bad_class_folders": 40}


def test_a_failure_of_the_storage_is_no_bad_input(lensmill, monkeypatch, tmp_path):
    failing = {str(picture(tmp_path / "in/a/1.jpg")), str(module := dataset_class(tmp_path))}
    picture(tmp_path / "in/a/2.jpg")
    read_bytes = storage.read_bytes

    def read(path, *limit):
        if path in failing:
            raise JobError(f"{path}: Input/output error")
        return read_bytes(path, *limit)

    monkeypatch.setattr(storage, "read_bytes", read)
    monkeypatch.setattr("lensmill.converters.base.fingerprint", lambda *_, **__: "unread")
    lensmill("convert imagenet", tmp_path / "in", "--skip_bad", "--output_dir", tmp_path / "out", status=1)
    with pytest.raises(JobError):
        ConvertDataset(module, output_dir=tmp_path / "other", skip_bad=True)


def as_chunked_hdf5(path, slices):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=slices, chunks=(len(slices), 32, 8), compression="lzf")


def as_gzipped_fits(path, slices):
    with gzip.open(path, "wb") as file:
        fits.writeto(file, slices)


@pytest.mark.parametrize(
    ("save", "owner", "method"),
    [(as_chunked_hdf5, h5py.Dataset, "__getitem__"), (as_gzipped_fits, gzip._GzipReader, "_rewind")],
)
def test_a_compressed_stack_is_not_inflated_anew_for_each_slice(
    calls, lensmill, monkeypatch, tmp_path, save, owner, method
):
    if save is as_gzipped_fits:  # Not for each block either.
        monkeypatch.setattr("lensmill.converters.slices._BLOCK_BYTES", 20_000, raising=False)
    path, output = tmp_path / "stack", tmp_path / "D"

    def passes(count):
        save(path, np.random.default_rng(0).random((count, 32, 32)))
        return calls(owner, method, lambda: ConvertPyramid(path, output_dir=output, skip_bad=True))

    assert 0 < passes(20) == passes(80)
    lensmill("convert pyramid", path, "--no_transpose", "--skip_bad", "--output_dir", output)
    expected = np.rint(255 * np.random.default_rng(0).random((80, 32, 32))).astype("u1")
    assert [each["data"][0] for each in examples(output / "D-r05.tfrecords")] == list(map(bytes, expected))
