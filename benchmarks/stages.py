"""`validate` and `split` against plain tf.data scripts, start-up included."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.measure import LENSMILL, REAL_RECIPE, measure, report, require
from lensmill.datasets.reader import Dataset
from lensmill.recipe.loading import load_recipe

COUNT = 8000


def unselected_lenses(folder: Path, count: int) -> Path:
    """A dataset of real.yaml's lenses, without cuts."""
    recipe = load_recipe(REAL_RECIPE, count=count, splits=None, selection=None)
    (folder / "recipe.yaml").write_text(json.dumps(recipe.as_json()))
    measure(*LENSMILL, "run", folder / "recipe.yaml", "--output_dir", folder / f"lenses_{count}")
    return folder / f"lenses_{count}"


def run(folder: Path, rounds: int) -> None:
    lenses, ours, theirs = unselected_lenses(folder, COUNT), folder / "ours", folder / "theirs"
    for job, target in {"validate": 5, "split": 3}.items():
        times = []
        for _ in range(rounds):
            for output in (ours, theirs):
                shutil.rmtree(output, ignore_errors=True)
            flags = ["--examples_per_shard=1000"] if job == "split" else []
            our_time = measure(*LENSMILL, job, "--dataset", lenses, "--output_dir", ours, *flags).wall
            script = (sys.executable, "-m", "benchmarks.contenders.tensorflow_scripts", job, lenses, theirs)
            times.append((our_time, measure(*script).wall))
        require(_contents(ours) == _contents(theirs), f"{job} keeps other records than TensorFlow's script")
        report(f"{job}: {COUNT:,} lenses", np.array(times)[:, 0], " s")
        report(
            "  against tf.data", [their_time / our_time for our_time, their_time in times], "×", least=target
        )


def _contents(folder: Path) -> list[int]:
    files = Dataset.open(list(folder.glob("**/*.tfrecords"))).files
    return sorted(hash(record) for file in files for record in file.records())
