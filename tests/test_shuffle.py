from collections import Counter
from itertools import combinations

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lensmill import KappaMap, read_dataset
from lensmill.datasets import shuffle
from lensmill.datasets.assignment import assign_to_splits
from lensmill.records.example import encode_example
from tests import reference
from tests.support import kappa_map, manifest, pipeline, shards, write_records
from transforms import ShuffleSplit, WriteDataset


@pytest.fixture(autouse=True)
def many_runs(monkeypatch):
    monkeypatch.setattr(shuffle, "RUN_BYTES", 40_000)


def numbered(folder, count, files=3, compression="NONE"):
    for part, numbers in enumerate(np.array_split(range(count), files)):
        write_records(folder / f"data_{part}.tfrecords", [b"%d" % n for n in numbers], compression)
    return folder


def test_each_record_once_in_an_order_unrelated_to_the_input(lensmill, tmp_path):
    source = numbered(tmp_path / "set", 3001, compression="ZLIB")
    lensmill("split", "--dataset", source, "--train_split=0.7", "--examples_per_shard=500")
    train, val = (
        [int(r) for r in reference.tf_records(tmp_path / f"set_{s}", "ZLIB")] for s in ("train", "val")
    )
    assert (len(train), len(val)) == (2100, 901)
    assert sorted(train + val) == list(range(3001))
    assert [shard["count"] for shard in manifest(tmp_path / "set_train")["shards"]] == [500] * 4 + [100]
    table = np.histogram2d(train + val, range(3001), bins=8)[0]
    assert stats.chisquare(table.ravel(), ddof=14).pvalue > 0.01
    assert abs(np.corrcoef(train[1:], train[:-1])[0, 1]) < 0.07
    assert sorted(path.name for path in tmp_path.iterdir()) == ["set", "set_train", "set_val"]
    assert "finished already" in lensmill(
        "split", "--dataset", source, "--train_split=0.7", "--examples_per_shard=500"
    )


def test_the_order_depends_on_the_seed_alone(lensmill, tmp_path):
    def order(name, *flags):
        lensmill("split", "--dataset", source, "--output_dir", tmp_path / name, *flags)
        return reference.tf_records(tmp_path / name / "train", "NONE")

    source = numbered(tmp_path / "set", 500)
    first = order("a")
    assert (
        order("b", "--examples_per_shard=7", "--direct_num_workers=3", "--direct_runner_bundle_repeat=1")
        == first
    )
    assert order("c", "--seed=1") != first


def test_equal_records_are_kept_and_spread(lensmill, tmp_path):
    write_records(tmp_path / "set/a.tfrecords", [b"same"] * 200 + [b""] * 200)
    lensmill("split", "--dataset", tmp_path / "set", "--train_split=1")
    order = reference.tf_records(tmp_path / "set_train", "NONE")
    assert Counter(order) == {b"same": 200, b"": 200} and 70 < order[:200].count(b"") < 130
    assert manifest(tmp_path / "set_val")["count"] == 0


@pytest.mark.parametrize("key", ["number", "name"])
def test_groups_stay_together(lensmill, tmp_path, key):
    sizes = [50, 31, 9, 7, 2, 1]
    groups = [group for group, size in enumerate(sizes) for _ in range(size)]
    examples = [{"number": group, "name": (b"halo %d" % group,), "n": n} for n, group in enumerate(groups)]
    write_records(tmp_path / "set/a.tfrecords", map(encode_example, examples))
    lensmill(
        "split",
        "--dataset",
        tmp_path / "set",
        "--group_by",
        key,
        "--train_split=0.82",
        "--examples_per_shard=8",
    )
    train, val = (
        [reference.tf_features(r) for r in reference.tf_records(tmp_path / f"set_{s}", "NONE")]
        for s in ("train", "val")
    )
    assert {each["number"][0] for each in val} == {2, 3, 4}
    assert sorted(each["n"][0] for each in train + val) == list(range(100))
    message = lensmill(
        "split", "--dataset", tmp_path / "set", "--group_by=nmae", "--output_dir", tmp_path / "x", status=2
    )
    assert "did you mean 'name'" in message


@given(st.lists(st.integers(1, 40), min_size=2, max_size=9), st.integers(1, 99), st.integers(0, 9))
def test_no_deal_of_groups_is_nearer_to_the_share(sizes, percent, seed):
    shares = {"train": percent / 100, "val": (100 - percent) / 100}
    assignment = assign_to_splits(
        np.arange(len(sizes)), np.array(sizes), shares, np.random.default_rng(seed), by_size=True
    )
    target = sum(sizes) * percent // 100
    possible = (sum(subset) for n in range(1, len(sizes)) for subset in combinations(sizes, n))
    assert set(assignment.splits) == {0, 1}
    assert abs(assignment.sizes[assignment.splits == 0].sum() - target) == min(
        abs(each - target) for each in possible
    )


def test_many_groups_are_dealt_exactly():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 90, 50_000)
    assignment = assign_to_splits(
        np.arange(len(sizes)), sizes, {"a": 0.5, "b": 0.25, "c": 0.25}, rng, by_size=True
    )
    assert np.bincount(assignment.splits, sizes) == pytest.approx(
        sizes.sum() * np.array([0.5, 0.25, 0.25]), abs=1
    )


def test_parsed_records_stay_parsed_and_temporary_files_go(tmp_path):
    maps = [kappa_map(number) for number in range(30)]
    split = ShuffleSplit(splits={"a": 0.8, "b": 0.2}, temp_dir=tmp_path / "temp")
    with pipeline() as p:
        shuffled = p | beam.Create(maps) | split
        assert shuffled.element_type is KappaMap
        assert_that(shuffled, equal_to(maps))
        shuffled | WriteDataset(tmp_path / "out", plan=split.plan)
    assert [len(list(read_dataset(tmp_path / "out" / name))) for name in "ab"] == [24, 6]
    assert not list((tmp_path / "temp").iterdir())


def test_a_shuffle_resumes_only_with_the_same_records(tmp_path, lensmill):
    def run(out, count, failing=None):
        def check(record):
            assert record.slot.number != failing
            return record

        split = ShuffleSplit(examples_per_shard=10, resume=out)
        with pipeline() as p:
            (
                p
                | beam.Create([b"%d" % n for n in range(count)])
                | split
                | beam.Map(check)
                | WriteDataset(out, plan=split.plan)
            )

    run(tmp_path / "whole", 50)
    with pytest.raises(Exception, match="25 != 25"):
        run(tmp_path / "out", 50, failing=25)
    assert "unfinished" in lensmill("split", "--dataset", tmp_path / "out", status=2)
    with pytest.raises(Exception, match="shuffle of other records"):
        run(tmp_path / "out", 49)
    run(tmp_path / "out", 50, failing=5)
    assert shards(tmp_path / "out") == shards(tmp_path / "whole")
