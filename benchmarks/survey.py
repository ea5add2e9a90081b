"""CPU time for one survey image on one core, against lenstronomy's simulation API on the same scenes."""

import json
import time
from pathlib import Path

import numpy as np
from pyarrow import parquet

from benchmarks.contenders.lenstronomy_scenes import Scene
from benchmarks.measure import LENSMILL, measure, report, require, steady_rate
from lensmill import SurveyImage, read_dataset
from lensmill.recipe.loading import load_recipe
from lensmill.runs.examples import ExampleProducer

COUNT = 100
PRESETS = ("hst", "euclid", "lsst", "roman", "jwst", "cfhtls", "des", "kids", "hsc")
SKY = ("population", "environment", "field", "spectra", "detector", "negatives")


def run(folder: Path, rounds: int) -> None:
    for name in ("euclid", "lsst"):
        _compare(name, folder / name, rounds)
    for name in PRESETS:
        count, out = 600 if name in ("hst", "jwst") else 3000, folder / f"all_{name}"
        measure(
            *LENSMILL,
            "run",
            name,
            f"--count={count * 10 // 9}",
            "--examples_per_shard=100",
            "--output_dir",
            out,
        )
        report(
            f"the recipe {name}, whole job: images a second on 2 cores", steady_rate(out / "train", 100, 2)
        )


def _compare(name: str, folder: Path, rounds: int) -> None:
    """A power law with shear, a Sérsic lens, a stamp as the source, a PSF image, and noise.

    lenstronomy gets its compiled power law, convolves after binning, and is handed each finished source.
    """
    folder.mkdir()
    np.save(folder / "star.npy", star := _star(load_recipe(name).as_json()["survey"]))
    stamps = {"kind": "synthetic", "count": 200, "pixels": 96, "half_light_radius": 0.3, "peak_to_noise": 300}
    recipe = load_recipe(name, count=COUNT, splits=None, selection=None, galaxies=stamps).as_json()
    recipe["survey"] |= dict.fromkeys(SKY) | {"supersampling": 2, "store": ["source"]}
    for band in recipe["survey"]["bands"]:
        band.update(psf={"kind": "images", "path": str(folder / "star.npy")}, sky=22)
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    measure(*LENSMILL, "run", folder / "recipe.yaml", "--output_dir", folder / "stored")
    survey, rows = recipe["survey"], parquet.read_table(folder / "stored/truth.parquet").to_pylist()
    records = [each for each in read_dataset(folder / "stored") if isinstance(each, SurveyImage)]
    numerics = {"supersampling_factor": survey["supersampling"], "supersampling_convolution": False}
    scenes = [Scene(survey, band, star, numerics, ["EPL_NUMBA", "SHEAR"]) for band in survey["bands"]]
    timed = load_recipe(recipe | {"survey": survey | {"store": []}})
    simulator = ExampleProducer(timed, str(folder / "stored/_pools")).simulator("")
    times, residuals = [], []
    for _ in range(rounds + 1):
        began = time.process_time()
        for number in range(COUNT):
            simulator.example(number)
        between, images = time.process_time(), []
        for row, record in zip(rows, records, strict=True):
            images.append([scene.noiseless(row, record.source[..., 0]) for scene in scenes])
            for scene, image in zip(scenes, images[-1], strict=True):
                scene.api.noise_for_model(image)
        times.append(np.array([between - began, time.process_time() - between]) / COUNT)
    for record, image in zip(records, images, strict=True):
        residuals.append(
            np.median(np.abs(record.image - np.dstack(image)) / np.sqrt(record.variance)) / 0.6745
        )
    require(np.median(residuals) < 1.2, f"the images differ by {np.median(residuals):.2f} times their noise")
    ours, theirs = np.transpose(times[1:])
    report(f"{name}: {len(scenes)} × {survey['pixels']}² pixels", 1e3 * ours, " ms")
    report(
        f"  against lenstronomy ({1e3 * np.median(theirs):.3g} ms)",
        theirs / ours,
        "×",
        least=12 if len(scenes) == 1 else 15,
    )


def _star(survey: dict) -> np.ndarray:
    axis = np.arange(survey["psf_pixels"]) - survey["psf_pixels"] // 2
    star = (1 + (axis**2 + axis[:, None] ** 2) / 6) ** -3.5
    return star / star.sum()
