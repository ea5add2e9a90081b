"""The referee's network, trained on the recipe cfhtls alone, on real CFHTLS objects; and an image's cost."""

import json
import runpy
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import DATA, LENSMILL, measure, report
from lensmill.recipe.loading import load_recipe

COUNT, RESAMPLES = 24_000, 1000
FEW, MANY = 500, 6500
TARGETS = {
    "recall at 2% false positives": 0.8,
    "AUC against field objects": 0.975,
    "AUC against impostors": 0.82,
}
PLAIN = DATA.parent / "recipes/cfhtls_by_hand.yaml"


def run(folder: Path, rounds: int) -> None:
    """`rounds` is also the number of networks, whose scores are averaged."""
    ours, plain = load_recipe("cfhtls").as_json(), load_recipe(PLAIN).as_json()
    plain["survey"] |= {key: ours["survey"][key] for key in ("pixels", "psf_pixels")}
    costs = np.array([[_cost(recipe, folder) for recipe in (ours, plain)] for _ in range(rounds)])
    report("cfhtls: CPU time for a further image", 1e3 * costs[:, 0], " ms")
    report("  against a plain recipe of the same size", costs[:, 0] / costs[:, 1], "×", most=1.5)
    score(folder, rounds)


def score(folder: Path, networks: int) -> None:
    """Of the recipe, and of the recipe without each ingredient in turn."""
    referee = runpy.run_path(str(DATA.parent / "tools/referee.py"))
    for name, recipe in _variants():
        made(recipe | {"count": COUNT}, folder)
        for (label, target), value, error in zip(
            TARGETS.items(),
            *judge(referee, *referee["simulated"](folder / "out", "train"), networks),
            strict=True,
        ):
            report(f"{name}: {label} (± {error:.3f})", value, least=target if name == "cfhtls" else None)


def _variants() -> Iterator[tuple[str, dict[str, Any]]]:
    recipe, plain = load_recipe("cfhtls").as_json(), load_recipe(PLAIN).as_json()

    def changed(**keys: Any) -> dict[str, Any]:
        return recipe | {"survey": recipe["survey"] | keys}

    yield "cfhtls", recipe
    yield "arc_flux 0", changed(arc_flux=0)
    yield "no negatives.sky", changed(negatives=recipe["survey"]["negatives"] | {"sky": None})
    by_hand = {key: plain["survey"][key] for key in ("z_lens", "z_source", "lens_light", "source")}
    yield "no population", changed(population=None, **by_hand) | {"kappa": plain["kappa"]}
    for section in ("environment", "field", "spectra", "detector"):
        yield f"no {section}", changed(**{section: None})


def made(recipe: dict[str, Any], folder: Path) -> float:
    """Runs a recipe, and gives the CPU time of all its processes."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return measure(*LENSMILL, "run", folder / "recipe.yaml", "--output_dir", folder / "out").cpu


def _cost(recipe: dict[str, Any], folder: Path) -> float:
    few, many = (made(recipe | {"count": n, "examples_per_shard": 250}, folder) for n in (FEW, MANY))
    return (many - few) / (MANY - FEW)


def judge(
    referee: dict[str, Any], images: np.ndarray, labels: np.ndarray, networks: int
) -> tuple[list[float], np.ndarray]:
    """The three figures, and their standard errors from resampling the real objects."""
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
