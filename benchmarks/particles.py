"""A made-up NFW halo of ten million particles, as three maps of 512 pixels: memory, rate and accuracy."""

from pathlib import Path

import h5py
import numpy as np
from pyarrow import parquet

from benchmarks.measure import LENSMILL, measure, report, require
from lensmill import read_dataset
from tests.particles import Nfw, cutout

PARTICLES = 10_000_000


def run(folder: Path, rounds: int) -> None:
    halo = Nfw()
    dark = halo.sample(PARTICLES, np.random.default_rng(0)), halo.mass / PARTICLES
    path, out = cutout(folder / "cutout_1.hdf5", {1: dark}), folder / "out"
    with h5py.File(path, "r+") as file:  # With a potential, both methods of finding the centre run.
        file["PartType1/Potential"] = halo.potential(dark[0]).astype("f4")
    command = (
        *LENSMILL,
        "rasterize-kappa",
        path,
        "--direct_num_workers=2",
        "--overwrite",
        "--output_dir",
        out,
    )
    wall, _, gigabytes = np.transpose([measure(*command) for _ in range(rounds)])
    report("peak memory of all processes", gigabytes, " GB", most=2)
    report("time, start-up included", wall, " s")
    report("particles a second", PARTICLES / wall)

    errors, axis = [], np.arange(512) - 255.5
    for record, row in zip(
        read_dataset(out), parquet.read_table(out / "truth.parquet").to_pylist(), strict=True
    ):
        density, pixel = record.kappa.astype(float) * record.sigma_crit * 1e4, row["kpc_per_pixel"]
        found = density.sum() * pixel**2 + row["mass_outside"]
        require(abs(found / halo.mass - 1) < 1e-6, f"{found:g} solar masses are found, of {halo.mass:g}")
        radii = np.hypot(axis, axis[:, None]) * pixel
        for inner in (2, 4, 8, 16, 32):
            ring = (radii > inner) & (radii < 2 * inner)
            errors.append(density[ring].mean() / halo.surface_density(radii[ring]).mean() - 1)
    report("largest error of a ring's mean, from 2 to 64 kpc", 100 * np.abs(errors).max(), "%", most=1)
