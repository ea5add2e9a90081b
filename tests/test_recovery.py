"""The same command makes again only what is missing, damaged or new, and ends where a fresh run does."""

import json
import shutil
from dataclasses import replace

import apache_beam as beam
import numpy as np
import pytest
from pyarrow import parquet

from lensmill import read_dataset, regenerate, write_examples
from lensmill.errors import JobError
from lensmill.simulation.candidates import Candidates
from tests import samples, scenes
from tests.support import TINY, halo, kappa_map, manifest, pipeline, recipe_file, snapshot
from transforms import ReadDataset, ShuffleSplit, SimulateLenses, WriteDataset


def times(folder, pattern="**/*.tfrecords"):
    return {path.stat().st_mtime_ns for path in folder.glob(pattern)}


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


SPOIL = {"remove": lambda path: path.unlink(), "empty": lambda path: path.write_bytes(b""), "flip": flip}


class Rendered(list):
    """The examples that a run's shards were rendered from. It fails at `fatal`."""

    fatal = None


@pytest.fixture
def rendered(monkeypatch):
    seen, real = Rendered(), Candidates.example

    def example(self, number):
        if (self._split, number) == seen.fatal:
            raise JobError("the node was taken away")
        if self._split:  # A trial has none.
            seen.append((self._split, number))
        return real(self, number)

    monkeypatch.setattr(Candidates, "example", example)
    return seen


@pytest.fixture
def run(lensmill, tmp_path):
    def command(*flags, out="out", status=0, **changes):
        recipe = recipe_file(tmp_path, **changes)
        return lensmill("run", recipe, "--output_dir", tmp_path / out, *flags, status=status)

    return command


@pytest.mark.parametrize(
    ("name", "how", "again"),
    [
        ("train/data-00001-of-00004.tfrecords", "remove", 10),
        ("train/data-00003-of-00004.tfrecords", "empty", 6),
        ("train/data-00002-of-00004.tfrecords", "flip", 10),
        ("val/truth.parquet", "remove", 4),
        ("val/truth.parquet", "flip", 4),
        ("train/manifest.json", "remove", 0),
        ("train/manifest.json", "empty", 0),
        ("train/schema.pbtxt", "flip", 0),
        ("_pools/kappa-0/train/chunk-00000-of-00001.pool", "flip", 0),
        ("_pools/kappa-0/parents.deal", "flip", 0),
    ],
)
def test_only_what_is_damaged_is_made_again(run, rendered, tmp_path, name, how, again):
    run()
    whole, before = snapshot(out := tmp_path / "out"), times(out)
    SPOIL[how](out / name)
    rendered.clear()
    run(*(["--repair"] if how == "flip" else []))
    assert snapshot(out) == whole and len(rendered) == again
    assert len(before - times(out)) == name.endswith(".tfrecords")


def test_repair_leaves_a_sound_dataset_alone(run, tmp_path):
    run()
    before = times(tmp_path / "out", "*/*.*")
    assert "finished already" in run("--repair") and times(tmp_path / "out", "*/*.*") == before


def test_without_its_ledger_a_split_is_mended_by_making_all_of_it(run, rendered, tmp_path):
    run()
    whole = snapshot(out := tmp_path / "out")
    (out / "train/.lensmill-ledger.json").unlink()
    (out / "train/data-00001-of-00004.tfrecords").unlink()
    rendered.clear()
    run()
    assert snapshot(out) == whole and len(rendered) == 36


def test_a_folder_that_its_user_emptied_is_free(run, tmp_path):
    run()
    for path in (tmp_path / "out").glob("[tv]*/[!.]*"):
        path.unlink()
    run(observation=TINY["observation"] | {"noise_rms": 0.002})
    assert next(read_dataset(tmp_path / "out/val")).noise_rms == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("name", "again"),
    [("receipts/train-00001.json", 30), ("receipts/train-00000.arrow", 30), ("job.json", 40)],
)
def test_the_empty_files_of_a_power_cut(run, rendered, tmp_path, name, again):
    run(out="whole")
    rendered.fatal = ("train", 30)  # A shard is committed when the next one begins, so two are finished.
    run(status=1)
    (tmp_path / "out/_work" / name).write_bytes(b"")
    rendered.fatal = None
    rendered.clear()
    run()
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "whole") and len(rendered) == again


def test_a_run_goes_on_after_max_attempts_is_raised(run, tmp_path):
    run(out="whole", count=120, examples_per_shard=2)
    few = max(parquet.read_table(tmp_path / "whole/train/truth.parquet")["attempts"].to_pylist()[:6])
    assert "raise max_attempts" in run(count=120, examples_per_shard=2, max_attempts=few, status=2)
    kept = times(tmp_path / "out")
    run(count=120, examples_per_shard=2)
    assert kept and kept < times(tmp_path / "out")
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "whole")
    assert f"max_attempts was 1000, now {few}" in run(
        count=120, examples_per_shard=2, max_attempts=few, status=2
    )


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_folder_moves_with_its_inputs(lensmill, rendered, tmp_path, is_finished):
    (old := tmp_path / "here/project").mkdir(parents=True)
    np.save(old / "maps.npy", [halo(seed=seed) for seed in range(4)])
    recipe_file(old, kappa={"kind": "maps", "path": "maps.npy", "kappa_fov": 6, "theta_e": 1.2})
    rendered.fatal = None if is_finished else ("train", 30)
    lensmill("run", old / "recipe.yaml", "--output_dir", old / "out", status=0 if is_finished else 1)
    new, rendered.fatal = old.rename(tmp_path / "renamed"), None
    pools = times(new, "**/*.pool")
    rendered.clear()
    lensmill("run", new / "recipe.yaml", "--output_dir", new / "out")
    assert len(rendered) == (0 if is_finished else 20) and times(new, "**/*.pool") == pools
    lensmill("run", new / "recipe.yaml", "--output_dir", new / "fresh")
    assert snapshot(new / "out") == snapshot(new / "fresh")
    assert regenerate(new / "out/val", 1) == list(read_dataset(new / "out/val"))[1]


@pytest.mark.parametrize(("count", "again"), [(41, 5), (67, 37)])
def test_a_larger_count_grows_a_dataset(run, rendered, tmp_path, count, again):
    run(f"--count={count}", out="fresh")
    run()
    rendered.clear()
    run(f"--count={count}")
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "fresh") and len(rendered) == again
    assert f"count was {count}, now 40" in run(status=2)


def test_growth_that_is_interrupted_and_raised_again(run, rendered, tmp_path):
    run("--count=120", out="fresh")
    run()
    rendered.fatal = ("train", 60)
    run("--count=80", status=1)
    rendered.fatal = None
    rendered.clear()
    run("--count=120")
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "fresh") and len(rendered) == 70


def test_a_survey_grows_though_its_last_labels_depend_on_the_count(lensmill, tmp_path):
    survey = scenes.recipe({"negatives": {}, "pixels": 16}, examples_per_shard=5, selection=None)
    (tmp_path / "survey.yaml").write_text(json.dumps(survey))
    for out, count in (("fresh", 33), ("out", 20), ("out", 33)):
        lensmill("run", tmp_path / "survey.yaml", f"--count={count}", "--output_dir", tmp_path / out)
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "fresh")


def test_a_shuffled_dataset_is_mended(lensmill, tmp_path):
    write_examples(range(20), kappa_map, tmp_path / "in")
    command = (
        "split",
        "--dataset",
        tmp_path / "in",
        "--examples_per_shard=5",
        "--output_dir",
        tmp_path / "out",
    )
    lensmill(*command)
    whole, before = snapshot(tmp_path / "out"), times(tmp_path / "out")
    min(tmp_path.glob("out/train/data*")).unlink()
    shutil.rmtree(tmp_path / "out/val")
    lensmill(*command)
    assert snapshot(tmp_path / "out") == whole and len(before - times(tmp_path / "out")) == 2


@pytest.mark.parametrize("kind", ["detection", "imagenet", "hdf5", "npz", "dataset"])
def test_a_conversion_is_mended(lensmill, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("lensmill.converters.hdf5._TASK_BYTES", 500)
    given, out = samples.one_of_each(tmp_path), tmp_path / "out"
    arguments = {
        "detection": (given["boxes_csv"], "--image_dir", given["image_folder"], "--num_shards=2"),
        "imagenet": (given["class_folders"], "--train_shards=3"),
        "hdf5": (given["hdf5_file"], "--feature", "image=rgb:bytes"),
        "npz": (given["npz_file"], "--batch_size=2", "--approx_rows_per_out_file=4"),
        "dataset": (given["dataset_module"],),
    }
    command = (f"convert {kind}", *arguments[kind], "--output_dir", out, "--repair")
    lensmill(*command)
    whole, (first, *others) = snapshot(out), (each["name"] for each in manifest(out)["shards"])
    sidecars = list(manifest(out)["files"])
    flip(out / first)
    before = {name: (out / name).stat().st_mtime_ns for name in others}
    for lost in (None, sidecars[-1], "manifest.json"):
        if lost:
            (out / lost).unlink()
        lensmill(*command)
        assert snapshot(out) == whole
    assert before == {name: (out / name).stat().st_mtime_ns for name in others}


def test_a_mistyped_growth_can_be_taken_back(run, rendered, tmp_path):
    run("--count=60", out="fresh")
    run()
    before, rendered.fatal = times(tmp_path / "out"), ("train", 30)
    run("--count=4000", status=1)
    assert times(tmp_path / "out") == before
    assert "count was" in run("--count=30", status=2)
    rendered.fatal = None
    run("--count=60")
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "fresh")


def test_a_forgotten_count_costs_an_unfinished_run_nothing(run, rendered):
    rendered.fatal = ("train", 70)
    run("--count=100", status=1)
    assert "count was 100, now 40" in run(status=2)


def test_a_column_of_nulls_survives_mending(run, tmp_path):
    noiseless = TINY["observation"] | {"noise_rms": 0}
    run(observation=noiseless)
    whole = snapshot(tmp_path / "out")
    (tmp_path / "out/val/schema.pbtxt").unlink()
    run(observation=noiseless)
    assert snapshot(tmp_path / "out") == whole


def test_a_finished_split_stays_as_it_is_whatever_a_rerun_sends_it(run, lensmill, tmp_path):
    run()
    before = snapshot(tmp_path / "out/train")
    min(tmp_path.glob("out/val/data*")).unlink()

    def changed(lens):
        return [replace(lens, fwhm=1)] * (2 if lens.example_id == 20 else 1)

    with pipeline() as p:
        simulate = SimulateLenses(tmp_path / "out/_pools", TINY)
        p | simulate | beam.FlatMap(changed) | WriteDataset(tmp_path / "out", plan=simulate.plan)
    assert snapshot(tmp_path / "out/train") == before
    lensmill("verify", tmp_path / "out")


def test_a_lost_split_is_not_filled_from_other_records(tmp_path):
    def split(**changes):
        shuffle = ShuffleSplit(splits={"train": 0.5, "val": 0.5}, resume=tmp_path)
        with pipeline() as p:
            maps = p | beam.Create([kappa_map(n, **changes) for n in range(8)])
            maps | shuffle | WriteDataset(tmp_path, plan=shuffle.plan)

    split()
    shutil.rmtree(tmp_path / "val")
    with pytest.raises(Exception, match="shuffle of other records"):
        split(z_lens=0.3)


def test_a_second_sink_is_not_finished_without_what_its_source_skips(tmp_path):
    def copy(resume):
        read = ReadDataset(tmp_path / "in", resume=resume)
        with pipeline() as p:
            maps = p | read
            for name in "ab":
                maps | name >> WriteDataset(tmp_path / name, plan=read.plan)

    write_examples(range(8), kappa_map, tmp_path / "in", num_shards=2)
    for _ in range(2):
        copy(tmp_path / "a")
    min(tmp_path.glob("b/data-*")).unlink()
    with pytest.raises(Exception, match="give resume= only to"):
        copy(tmp_path / "a")
    copy(None)
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")
