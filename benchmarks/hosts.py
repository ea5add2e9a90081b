"""100,000 hosts against ten; packing objects from mosaics; and the referee's score for painted arcs."""

import csv
import json
import runpy
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from astropy.io import fits
from astropy.wcs import WCS

from benchmarks.measure import DATA, LENSMILL, measure, rendering_rate, report, require, steady_rate
from benchmarks.sky import COUNT, TARGETS, judge, made
from lensmill.inputs.images.settings import LabelledObjects
from lensmill.recipe.loading import load_recipe
from lensmill.runs.cutouts import CutoutProducer, survey_like

HOSTS, LENSES, SHARD = 100_000, 6000, 500
TILES, SIDE, OBJECTS = 4, 8000, 30_000
STAMPS = {"path": str(DATA / "cfhtls/tile_stamps.npy"), "zero_point": 30}
PAINTED = {
    "count": COUNT,
    "galaxies": {"kind": "sersic"},
    "kappa": {"kind": "power_law", "theta_e": {"log_uniform": [0.75, 3.5]}},
    "survey": {
        "instrument": "cfhtls",
        "reference_band": "i",
        "pixels": 45,
        "psf_pixels": 25,
        "supersampling": 1,
        "hosts": {"image": STAMPS, "negatives": {"any": {"image": STAMPS}}},
        "z_lens": {"uniform": [0.3, 0.8]},
        "z_source": {"uniform": [1.3, 3]},
        "source": {"magnitude": {"uniform": [23, 25.2]}},
        "spectra": {},
        "negatives": {"share": 0.5},
    },
    "selection": {
        "max_lens_magnitude": 21.3,
        "min_flux_magnification": 3,
        "min_signal_to_noise": 38,
        "min_contrast": 0.35,
    },
}


def run(folder: Path, rounds: int) -> None:
    """`rounds` is the number of networks, whose scores are averaged."""
    for part in (many_hosts, mosaics):
        part(own := folder / part.__name__)
        shutil.rmtree(own)
    score(folder, rounds)


def many_hosts(folder: Path) -> None:
    """The ten DES galaxies, and then copies of them with their own PSFs and ids."""
    folder.mkdir()
    recipe = load_recipe(
        DATA.parent / "recipes/hosts.yaml", count=LENSES, splits=None, examples_per_shard=SHARD
    )
    few = recipe.as_json()
    with open(DATA / "des_hosts/sim.csv") as table:
        rows = list(csv.DictReader(table))
    for name, pattern, side in (("images", "galaxies/DES_{}.fits", 50), ("psfs", "psfs/DES_PSF{}.fits", 19)):
        paths = [DATA / "des_hosts" / pattern.format(row["lens_id"]) for row in rows]
        ten = np.array(
            [[_middle(fits.getdata(path, band), side) for band in range(3)] for path in paths], "f4"
        )
        stack = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", "f4", (HOSTS, *ten.shape[1:]))
        stack.reshape(-1, *ten.shape)[:] = ten
        stack.flush()
    lines = (f"{n},{rows[n % 10]['lens_z']},{rows[n % 10]['lens_vdisp']}\n" for n in range(HOSTS))
    (folder / "hosts.csv").write_text("lens_id,lens_z,lens_vdisp\n" + "".join(lines))
    files = {"image": {"path": "images.npy", "zero_point": 30}, "psf": {"path": "psfs.npy"}}
    many = few | {
        "survey": few["survey"] | {"hosts": few["survey"]["hosts"] | files | {"catalogue": "hosts.csv"}}
    }
    (_, alone), (usage, rate) = (rendering_rate(each, folder) for each in (few, many))
    report(f"{HOSTS:,} hosts: peak memory ({usage.wall:.0f} s in all)", usage.gigabytes, " GB", most=2)
    report(
        f"rendering rate ({rate:,.0f} against {alone:,.0f} a second)",
        100 * rate / alone,
        "%",
        least=70,
    )


def _middle(image: np.ndarray, side: int) -> np.ndarray:
    start = (len(image) - side) // 2
    return image[start : start + side, start : start + side]


def mosaics(folder: Path) -> None:
    """Tiles that repeat the CFHTLS field, and a catalogue in random order."""
    folder.mkdir()
    rng, positions = np.random.default_rng(0), []
    for tile in range(TILES):
        wcs = WCS(naxis=2)
        wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [30 + tile, -5]
        wcs.wcs.cdelt, wcs.wcs.crpix = [-0.186 / 3600, 0.186 / 3600], [SIDE / 2] * 2
        for band in "gri":
            field = fits.getdata(DATA / f"cfhtls/field_{band}.fits")
            image = np.tile(field, (SIDE // len(field) + 1,) * 2)[:SIDE, :SIDE]
            fits.writeto(
                folder / f"tile{tile}_{band}.fits", image, fits.Header({**wcs.to_header(), "MAGZERO": 30})
            )
        positions += np.transpose(
            wcs.pixel_to_world_values(*rng.uniform(0, SIDE - 1, (2, OBJECTS // TILES)))
        ).tolist()
    np.savetxt(folder / "objects.csv", rng.permutation(positions), "%.7f", ",", header="ra,dec", comments="")
    path, catalogue = folder / "tile*_{band}.fits", folder / "objects.csv"
    flags = ("--catalogue", catalogue, "--like", "cfhtls", "--output_dir", folder / "out")
    usage = measure(*LENSMILL, "cutouts", path, *flags, "--direct_num_workers=2")
    require(json.loads((folder / "out/manifest.json").read_text())["count"] == OBJECTS, "objects are lost")
    size = sum(each.stat().st_size for each in folder.glob("*.fits"))
    report(
        f"{OBJECTS:,} objects from {size / 1e9:.1f} GB of mosaics: peak memory",
        usage.gigabytes,
        " GB",
        most=2,
    )
    report("objects a second on 2 cores", steady_rate(folder / "out", 1000, workers=2))
    settings = LabelledObjects.parse({"image": {"path": path}, "catalogue": catalogue})
    producer, process = CutoutProducer(settings, survey_like("cfhtls")), psutil.Process()
    tasks = list(producer.tasks(producer.plan(1000)))
    before = process.io_counters().read_chars
    for task in tasks:
        list(producer.make(task.numbers))
    report(
        "bytes read, against the mosaics' size",
        (process.io_counters().read_chars - before) / size,
        "×",
        most=1.5,
    )


def score(folder: Path, networks: int) -> None:
    """Of arcs on the tiles' stamps; and of half as many, with as many examples of the recipe cfhtls."""
    referee, sets = runpy.run_path(str(DATA.parent / "tools/referee.py")), list[Any]()
    for recipe in (PAINTED, load_recipe("cfhtls", count=COUNT // 2).as_json()):
        made(recipe, folder)
        sets.append(referee["simulated"](folder / "out", "train"))
    mixed = [np.concatenate([painted[: len(drawn)], drawn]) for painted, drawn in zip(*sets, strict=True)]
    for name, (images, labels) in (("painted", sets[0]), ("mixed", mixed)):
        for label, value, error in zip(TARGETS, *judge(referee, images, labels, networks), strict=True):
            report(f"{name}: {label} (± {error:.3f})", value)
