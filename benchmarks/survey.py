"""CPU time for one survey image on one core, against lenstronomy's simulation API on the same scenes."""

import json
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from benchmarks.contenders.lenstronomy_scenes import Scene
from benchmarks.measure import LENSMILL, measure, report, require
from benchmarks.presets import kernel_share
from lensmill import SurveyImage, read_dataset
from lensmill.recipe.loading import load_recipe
from lensmill.records.slots import Truth
from lensmill.runs.examples import ExampleProducer

COUNT = 100
SKY = ("population", "environment", "field", "spectra", "detector", "negatives")


def run(folder: Path, rounds: int) -> None:
    for name in ("euclid", "lsst"):
        _compare(name, folder / name, rounds)


def plain_scenes(name: str, folder: Path) -> tuple[dict[str, Any], list[Truth], list[SurveyImage]]:
    """A recipe of a power law with shear, a Sérsic lens, a stamp as the source, a PSF image, and noise.

    It comes with the truth and the records of a run, which store their sources. Its PSF is `star.npy`.
    """
    folder.mkdir()
    np.save(folder / "star.npy", _star(load_recipe(name).as_json()["survey"]))
    stamps = {"kind": "synthetic", "count": 200, "pixels": 96, "half_light_radius": 0.3, "peak_to_noise": 300}
    recipe = load_recipe(name, count=COUNT, splits=None, selection=None, galaxies=stamps).as_json()
    recipe["survey"] |= dict.fromkeys(SKY) | {"supersampling": 2, "store": ["source", "arcs"]}
    for band in recipe["survey"]["bands"]:
        band.update(psf={"kind": "images", "path": str(folder / "star.npy")}, sky=22)
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    measure(*LENSMILL, "run", folder / "recipe.yaml", "--output_dir", folder / "stored")
    rows = parquet.read_table(folder / "stored/truth.parquet").to_pylist()
    records = [each for each in read_dataset(folder / "stored") if isinstance(each, SurveyImage)]
    return recipe | {"survey": recipe["survey"] | {"store": []}}, rows, records


def require_agreement(records: Sequence[SurveyImage], noiseless: Iterable[np.ndarray]) -> None:
    """A peer's noiseless images must leave of ours little but the noise, also where the arcs are."""
    residuals, missing = [], []
    for ours, theirs in zip(records, noiseless, strict=True):
        residual, arcs = (
            (each / np.sqrt(ours.variance)).ravel() for each in (ours.image - theirs, ours.arcs)
        )
        residuals.append(np.median(abs(residual)) / 0.6745)
        missing.append(abs(residual @ arcs) / (arcs @ arcs))
    require(np.median(residuals) < 1.2, f"the images differ by {np.median(residuals):.2f} times their noise")
    require(np.median(missing) < 0.15, f"the arcs differ by {np.median(missing):.0%}")


def _compare(name: str, folder: Path, rounds: int) -> None:
    """lenstronomy has its compiled power law, convolves after binning, and is handed finished sources."""
    recipe, rows, records = plain_scenes(name, folder)
    survey, star = recipe["survey"], np.load(folder / "star.npy")
    numerics = {"supersampling_factor": survey["supersampling"], "supersampling_convolution": False}
    scenes = [Scene(survey, band, star, numerics, ["EPL_NUMBA", "SHEAR"]) for band in survey["bands"]]
    simulator = ExampleProducer(load_recipe(recipe), str(folder / "stored/_pools")).simulator("")
    times = []
    for _ in range(3 * rounds + 1):
        began = time.process_time()
        for number in range(COUNT):
            simulator.example(number)
        between, images = time.process_time(), []
        for row, record in zip(rows, records, strict=True):
            images.append([scene.noiseless(row, record.source[..., 0]) for scene in scenes])
            for scene, image in zip(scenes, images[-1], strict=True):
                scene.api.noise_for_model(image)
        times.append(np.array([between - began, time.process_time() - between]) / COUNT)
    require_agreement(records, map(np.dstack, images))
    ours, theirs = np.transpose(times[1:])
    report(f"{name}: {len(scenes)} × {survey['pixels']}² pixels", 1e3 * ours, " ms")
    report(
        f"  against lenstronomy ({1e3 * np.median(theirs):.3g} ms)",
        theirs / ours,
        "×",
        least=12 if len(scenes) == 1 else 15,
    )
    report("  the share of its time in compiled kernels", 100 * kernel_share(simulator, COUNT), "%")


def _star(survey: dict) -> np.ndarray:
    axis = np.arange(survey["psf_pixels"]) - survey["psf_pixels"] // 2
    star = (1 + (axis**2 + axis[:, None] ** 2) / 6) ** -3.5
    return star / star.sum()
