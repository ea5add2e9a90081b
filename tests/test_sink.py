"""`WriteDataset` in other people's pipelines."""

import os
from dataclasses import replace

import apache_beam as beam
import numpy as np
import pytest

from lensmill import Rejection, read_dataset, storage
from lensmill.datasets.output import Output
from lensmill.datasets.plan import Plan
from tests import reference
from tests.support import halo, kappa_map, manifest, pipeline, shards
from transforms import ReadKappaMaps, WriteDataset


@pytest.fixture
def write(tmp_path):
    """Sends 25 maps through some steps into a planned dataset of three shards."""
    np.save(tmp_path / "maps.npy", [halo(seed=seed) for seed in range(25)])

    def run(name, *steps, resume=True, **options):
        out = tmp_path / name
        source = ReadKappaMaps(
            tmp_path / "maps.npy", kappa_fov=6, examples_per_shard=10, resume=out if resume else None
        )
        with pipeline(**options) as p:
            maps = p | source
            for number, step in enumerate(steps):
                maps |= f"Step{number}" >> step
            maps | WriteDataset(out, plan=source.plan)
        return out

    return run


def ids(folder):
    return [each.kappa_id for each in read_dataset(folder)]


def test_reshuffles_and_repeats_change_no_byte(write):
    plain = write("plain")
    assert shards(write("shuffled", beam.Reshuffle(), direct_num_workers=3)) == shards(plain)
    assert shards(write("repeated", resume=False, direct_runner_bundle_repeat=1)) == shards(plain)
    assert shards(
        write("both", beam.Reshuffle(), direct_num_workers=2, direct_runner_bundle_repeat=1)
    ) == shards(plain)
    assert ids(plain) == list(range(25))
    assert not (plain / "_work").exists()


def test_a_users_filter_is_counted_and_leaves_no_empty_shard(write, lensmill):
    kept = [0, 1, 2, 5, 21, 24]
    out = write("out", beam.Filter(lambda each: each.kappa_id in kept))
    assert ids(out) == kept
    assert manifest(out)["rejected"] == {"filtered": 19}
    assert len(shards(out)) == 2
    lensmill("verify", out)


def test_a_failed_job_resumes_without_redoing_finished_shards(write):
    def fail_at_23(each):
        assert each.kappa_id != 23
        return each

    with pytest.raises(Exception, match="23 != 23"):
        write("out", beam.Map(fail_at_23))
    out = write("out", beam.Map(lambda each: replace(each, extras={"second attempt": 1})))
    assert [bool(each.extras) for each in read_dataset(out)] == [False] * 20 + [True] * 5
    assert manifest(out)["features"]["second attempt"]["optional"]


@pytest.mark.parametrize("repeated", [10, 14, 19])
def test_a_slot_seen_twice_fails_every_time(write, tmp_path, repeated):
    for _ in range(2):
        with pytest.raises(Exception, match=f"position {repeated - 10} arrived twice"):
            write("out", beam.FlatMap(lambda each: [each] * (1 + (each.kappa_id == repeated))))
        assert "data-00001-of-00003.tfrecords" not in shards(tmp_path / "out")
        assert not (tmp_path / "out" / "manifest.json").exists()


def test_a_shard_that_arrives_whole_twice_is_withdrawn(write, tmp_path):
    @beam.ptransform_fn
    def doubled(maps):
        return (maps, maps | beam.Filter(lambda each: each.kappa_id < 10)) | beam.Flatten()

    with pytest.raises(Exception, match="arrived twice"):
        write("out", doubled(), resume=False)
    assert "data-00000-of-00003.tfrecords" not in shards(tmp_path / "out")


def test_an_element_without_a_slot_fails_every_time(write, tmp_path):
    for _ in range(2):
        with pytest.raises(Exception, match="without a slot"):
            write("out", beam.FlatMap(lambda each: [each, kappa_map()] if each.kappa_id == 9 else [each]))
        assert not shards(tmp_path / "out")


@pytest.mark.parametrize(("compression", "num_shards"), [("GZIP", None), ("ZLIB", 2), ("NONE", 8)])
def test_any_records_without_a_plan(tmp_path, lensmill, compression, num_shards):
    maps = [kappa_map(number) for number in range(5)]
    with pipeline(direct_runner_bundle_repeat=1) as p:
        (
            p
            | beam.Create([*maps, Rejection("dull")])
            | WriteDataset(tmp_path, compression_type=compression, num_shards=num_shards)
        )
    assert sorted(reference.tf_records(tmp_path, compression)) == sorted(each.to_bytes() for each in maps)
    found = manifest(tmp_path)
    assert (found["kind"], found["count"], found["compression_type"]) == ("kappa", 5, compression)
    assert found["rejected"] == {"dull": 1}
    assert len(found["shards"]) == len(shards(tmp_path)) == min(num_shards or 1, 5)
    lensmill("verify", tmp_path)


def test_a_finished_dataset_is_replaced_only_on_request(tmp_path):
    def write(count, **options):
        with pipeline() as p:
            (
                p
                | beam.Create([kappa_map(n) for n in range(count)])
                | WriteDataset(tmp_path, num_shards=count, **options)
            )

    write(3)
    with pytest.raises(ValueError, match="overwrite"):
        write(2)
    write(2, overwrite=True)
    assert sorted(ids(tmp_path)) == [0, 1] and len(shards(tmp_path)) == 2


def test_drafts_go_wherever_a_killed_writer_left_them(tmp_path):
    output = Output.at(tmp_path, Plan({"train": 1}, 1))
    for folder in ("train", "_work", "_work/receipts", "_work/receipts/segments"):
        storage.PendingFile(str(tmp_path / folder / "file")).rewound().close()
    assert len(list(tmp_path.rglob("*partial"))) == 4
    output.remove_drafts()
    assert not list(tmp_path.rglob("*partial"))


def test_records_in_windows_without_a_plan(tmp_path):
    with pipeline() as p:
        maps = p | beam.Create(range(4)) | beam.Map(lambda n: beam.window.TimestampedValue(kappa_map(n), n))
        maps | beam.WindowInto(beam.window.FixedWindows(2)) | WriteDataset(tmp_path)
    assert sorted(ids(tmp_path)) == [0, 1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs posix_fadvise")
@pytest.mark.parametrize("is_scratch", [False, True])
def test_a_large_file_goes_to_the_disk_as_it_grows(tmp_path, monkeypatch, is_scratch):
    sent = []
    monkeypatch.setattr("lensmill.storage.files._UNSENT_BYTES", 10)
    monkeypatch.setattr(os, "posix_fadvise", lambda _, start, length, advice: sent.append((start, length)))
    with storage.PendingFile(str(tmp_path / "a"), is_scratch=is_scratch) as file:
        file.free_cache()
        for _ in range(7):
            file.write(b"abcd")
        file.free_cache()
        file.commit()
    assert sent == ([] if is_scratch else [(0, 12), (12, 12), (0, 24)])
    assert (tmp_path / "a").read_bytes() == b"abcd" * 7
