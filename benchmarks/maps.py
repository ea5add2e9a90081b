"""A run from 20,000 small FITS maps, against one from a .npy file of them; and what its dry run foretells."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
from astropy.io import fits

from benchmarks.measure import LENSMILL, measure, report, require, start
from tests.support import TINY, halo, shards

MAPS = 20_000


def run(folder: Path, rounds: int) -> None:
    maps = np.array([halo(32, number) for number in range(MAPS)])
    np.save(folder / "maps.npy", maps)
    (folder / "maps").mkdir()
    for number, each in enumerate(maps):
        fits.writeto(folder / f"maps/{number}.fits", each)
    for name in ("maps", "maps.npy"):
        kappa = {"kind": "maps", "path": name, "kappa_fov": 7.68, "theta_e": 1.5}
        recipe = TINY | {"count": 1000, "examples_per_shard": 250, "kappa": [kappa]}
        (folder / f"{name}.yaml").write_text(json.dumps(recipe))

    def job(name: str, *flags: str) -> tuple[object, ...]:
        shutil.rmtree(out := folder / f"from {name}", ignore_errors=True)
        return *LENSMILL, "run", folder / f"{name}.yaml", "--output_dir", out, *flags

    times = np.array([[measure(*job(name)).wall for name in ("maps", "maps.npy")] for _ in range(rounds)])
    require(shards(folder / "from maps/train") == shards(folder / "from maps.npy/train"), "the lenses differ")
    report("from FITS files", times[:, 0], " s")
    report("  against one .npy file", times[:, 0] / times[:, 1], "×", most=3)
    many = "--count=30000"
    printed = start(*job("maps.npy", many, "--dry_run")).communicate()[0]
    foretold = 3600 * sum(map(float, re.findall(r"([\d.e-]+) for (?:lenses|pools)", printed)))
    report(
        "the dry run's CPU time against the job's, start-up included",
        foretold / measure(*job("maps.npy", many)).cpu,
        "×",
        least=1 / 1.5,
    )
