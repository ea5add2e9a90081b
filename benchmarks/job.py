"""The whole job on real.yaml, GZIP on disk: the cost of each further lens."""

import json
import shutil
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from benchmarks import forward
from benchmarks.measure import LENSMILL, REAL_RECIPE, measure, report, require, steady_rate
from lensmill import Lens, read_dataset, seeds
from lensmill.datasets.output import Output
from lensmill.datasets.output_folder import prepare_output
from lensmill.datasets.shards import BundleWriter
from lensmill.physics.deflection import deflect
from lensmill.physics.noise import add_noise
from lensmill.recipe.loading import load_recipe
from lensmill.runs.examples import ExampleProducer

SMALL, LARGE, SHARD = 2000, 18000, 1000
CASES = (("cached", SHARD), ("cached", 100), ("uncached", SHARD))


def run(folder: Path, rounds: int) -> None:
    cached = load_recipe(REAL_RECIPE, splits=None, examples_per_shard=SHARD).as_json()
    # Turning by any angle or cropping makes each map new. Cropping adds no other work.
    maps = np.load(cached["kappa"][0]["path"])["kappa_maps"]
    np.save(folder / "wider.npy", np.pad(maps, ((0, 0), (1, 1), (1, 1)), "edge"))
    wider = {"path": str(folder / "wider.npy"), "kappa_fov": 7.8, "crop": 1}
    recipes = {"cached": cached, "uncached": cached | {"kappa": [cached["kappa"][0] | wider]}}
    for name, recipe in recipes.items():
        (folder / f"{name}.yaml").write_text(json.dumps(recipe))
    rows = []
    with forward.contender("caustics", folder) as caustics:
        scenes = forward.write_scenes(folder, 128)
        for _ in range(rounds):
            row: dict[Any, float] = {}
            for case in reversed(CASES):
                if case[0] == "cached":
                    row[case, "one worker"] = _job(folder, *case, LARGE // 2, workers=1)[1]
                small, _ = _job(folder, *case, SMALL, workers=2)
                large, row[case, "rate"] = _job(folder, *case, LARGE, workers=2)
                row[case] = (large - small) / (LARGE - SMALL)
            row["bare"], row["bare scaling"] = _bare_loops(folder)
            measure(
                sys.executable,
                "-m",
                "benchmarks.contenders.tensorflow_scripts",
                "write",
                folder / "out",
                folder / "tf",
            )
            row["peer"] = caustics(scenes) + float((folder / "tf" / "seconds.txt").read_text())
            rows.append(row)
    found = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    report("caustics with TensorFlow's writer, CPU", 1e3 * found["peer"], " ms")
    for case in CASES:
        is_cached = case[0] == "cached"
        report(f"deflections {case[0]}, shards of {case[1]:,}: the machine's CPU", 1e3 * found[case], " ms")
        report("  against the peer", found["peer"] / found[case], "×", least=10 if is_cached else None)
        report("  lenses a second on 2 cores, once started", found[case, "rate"])
        if is_cached:
            report(
                "  two workers against one", found[case, "rate"] / found[case, "one worker"], "×", least=1.85
            )
    report("two bare loops against one, for comparison", found["bare scaling"], "×")
    report(
        "the share of Beam and the kernel, against bare loops",
        100 * (1 - found["bare"] / found[CASES[0]]),
        "%",
        most=15,
    )
    _report_floor(folder / "out")


def _job(folder: Path, name: str, shard: int, count: int, workers: int) -> tuple[float, float]:
    """CPU seconds, and lenses a second once started."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    flags = [f"--count={count}", f"--examples_per_shard={shard}", f"--direct_num_workers={workers}"]
    usage = measure(*LENSMILL, "run", folder / f"{name}.yaml", *flags, "--output_dir", folder / "out")
    return usage.machine, steady_rate(folder / "out", shard, workers) if count > SMALL else 0


def _bare_loops(folder: Path) -> tuple[float, float]:
    """Without Beam: CPU seconds a lens while both cores work, and the rate of two loops over one's."""
    with ProcessPoolExecutor(2) as pool:
        ((_, alone),) = pool.map(_bare_loop, [folder], ["a"])
        cpu, together = np.mean(list(pool.map(_bare_loop, [folder] * 2, "ab")), axis=0)
    first = f"data-00000-of-{LARGE // SHARD:05}.tfrecords"
    require(
        (folder / "a" / first).read_bytes() == (folder / "out" / first).read_bytes(), "the bare loop differs"
    )
    return cpu, 2 * alone / together


def _bare_loop(folder: Path, name: str) -> tuple[float, float]:
    """CPU and wall seconds a lens, for the job's own functions on the last job's pools."""
    source = ExampleProducer(load_recipe(folder / "cached.yaml", count=LARGE), str(folder / "out" / "_pools"))
    output = Output.at(folder / name, source.plan(SHARD))
    prepare_output(output, overwrite=True)
    writer, clocks = BundleWriter(output), []
    for task in list(output.plan.tasks())[:6]:
        for lens in source.elements(output.plan, task):
            writer.add(lens)
        clocks.append((time.process_time(), time.perf_counter()))
    writer.close()
    cpu, wall = np.subtract(clocks[-1], clocks[0]) / (5 * SHARD)
    return cpu, wall


def _report_floor(dataset: Path) -> None:
    """What no implementation with these libraries can avoid."""
    lenses = [
        lens for lens, _ in zip(read_dataset(dataset), range(100), strict=False) if isinstance(lens, Lens)
    ]
    rng, image, deflater = seeds.generator(0), np.zeros((128, 128), np.float32), isal_zlib.compressobj(1)
    records = {lens.token: lens.to_bytes() for lens in lenses}
    parts: dict[str, Callable[[Lens], object]] = {
        "the FFTs of one map": lambda lens: deflect(lens.kappa, lens.kappa_fov, "standard"),
        "the random numbers of one image": lambda _: add_noise(image, 0.01, rng),
        "the compression of one record": lambda lens: deflater.compress(records[lens.token]),
    }
    for name, work in parts.items():
        times = timeit.repeat(lambda work=work: list(map(work, lenses)), number=1, repeat=5)
        report(f"alone: {name}", np.multiply(times, 1e3 / len(lenses)), " ms")
