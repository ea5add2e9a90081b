"""A run that draws from 100,000 kappa records (6.5 GB), against one that draws from 4 maps."""

from pathlib import Path

import numpy as np

from benchmarks.measure import DATA, REAL_RECIPE, rendering_rate, report
from lensmill import KappaMap, Lens, read_dataset
from lensmill.recipe.loading import load_recipe
from lensmill.records.tfrecord import RecordWriter

PARENTS, LENSES, SHARD = 100_000, 20_000, 1000


def run(folder: Path, rounds: int) -> None:
    _write_maps(folder / "maps")
    small = load_recipe(REAL_RECIPE, count=LENSES, splits=None, examples_per_shard=SHARD).as_json()
    large = small | {"kappa": [{"kind": "records", "path": "maps", "theta_e": small["kappa"][0]["theta_e"]}]}
    (_, alone), (usage, rate) = (rendering_rate(each, folder) for each in (small, large))
    report(f"peak memory ({usage.wall:.0f} s, with the pool's making)", usage.gigabytes, " GB", most=3)
    report(
        f"rendering rate ({rate:,.0f} against {alone:,.0f} a second)",
        100 * rate / alone,
        "%",
        least=70,
    )
    used = [lens.kappa_id for lens in read_dataset(folder / "out") if isinstance(lens, Lens)]
    report(f"distinct parents in {LENSES:,} lenses", 100 * len(set(used)) / LENSES, "%")
    tenths = np.histogram(used, bins=10, range=(0, PARENTS))[0]
    report("use of each tenth of the parents, against the mean", tenths / tenths.mean(), "×")


def _write_maps(folder: Path) -> None:
    maps = np.load(DATA / "kappa_tng" / "kappa_maps.npz")["kappa_maps"]
    folder.mkdir()
    for part, numbers in enumerate(np.array_split(range(PARENTS), 50)):
        with open(folder / f"data_{part}.tfrecords", "wb") as file:
            writer = RecordWriter(file.write, "NONE")
            for n in numbers.tolist():
                writer.add(
                    KappaMap(kappa=maps[n % 4] * (1 + n / PARENTS), kappa_id=n, kappa_fov=7.68).to_bytes()
                )
