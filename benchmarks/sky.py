"""The referee's network, trained on the recipe cfhtls alone, on real CFHTLS objects; and an image's cost."""

import json
import runpy
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import DATA, LENSMILL, measure, report
from lensmill import Simulator
from lensmill.recipe.loading import load_recipe

COUNT, TIMED, RESAMPLES = 24_000, 400, 1000
TARGETS = {
    "recall at 2% false positives": 0.8,
    "AUC against field objects": 0.975,
    "AUC against impostors": 0.82,
}
VARIANTS = {"cfhtls": {}, "with arc_flux 0": {"arc_flux": 0}}


def run(folder: Path, rounds: int) -> None:
    """`rounds` is the number of networks, whose scores are averaged."""
    costs = [_cost("cfhtls") / _cost(DATA.parent / "recipes/cfhtls_by_hand.yaml") for _ in range(rounds)]
    report("an image's CPU time, against a recipe without the sky", costs, "×", most=1.5)
    referee = runpy.run_path(str(DATA.parent / "tools/referee.py"))
    for name, changes in VARIANTS.items():
        recipe = load_recipe("cfhtls", count=COUNT).as_json()
        recipe["survey"] |= changes
        (folder / "recipe.yaml").write_text(json.dumps(recipe))
        measure(*LENSMILL, "run", folder / "recipe.yaml", "--output_dir", folder / "out")
        for (label, target), value, error in zip(
            TARGETS.items(), *judge(referee, folder / "out", rounds), strict=True
        ):
            report(f"{name}: {label} (± {error:.3f})", value, least=None if changes else target)
        shutil.rmtree(folder / "out")


def judge(referee: dict[str, Any], dataset: Path, networks: int) -> tuple[list[float], np.ndarray]:
    """The three figures, and their standard errors from resampling the real objects."""
    images, labels = referee["simulated"](dataset, "train")
    real, kinds = referee["real_w1"]()
    scores = referee["scores"]([referee["trained"](images, labels, seed) for seed in range(networks)], real)
    groups, rng = [scores[kinds == kind] for kind in ("lens", "field", "impostor")], np.random.default_rng(0)

    def figures(lenses: np.ndarray, field: np.ndarray, impostors: np.ndarray) -> list[float]:
        return [
            referee["recall"](lenses, field),
            referee["auc"](lenses, field),
            referee["auc"](lenses, impostors),
        ]

    resampled = [figures(*(rng.choice(each, len(each)) for each in groups)) for _ in range(RESAMPLES)]
    return figures(*groups), np.std(resampled, axis=0)


def _cost(recipe: Path | str) -> float:
    simulator = Simulator(recipe, count=TIMED, splits=None)
    list(simulator)  # Draws the PSFs, and fills the tables.
    began = time.process_time()
    list(simulator)
    return time.process_time() - began
