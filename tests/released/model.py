"""Pins what the current model gives for a few recipes: python -m tests.released.model

If a released model's numbers change by more than rounding, raise MODEL_VERSION before pinning new ones.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from beam_pipelines.cli import main
from lensmill import read_dataset
from lensmill.version import MODEL_VERSION
from tests import scenes
from tests.support import TINY

PINNED = Path(__file__).with_name("model.json")
_SCENE = {"negatives": {}, "subhalos": {}, "field_galaxies": {}}
_MASSES = [scenes.RECIPE["kappa"], *TINY["kappa"]]
_SKY = {name: {} for name in ("population", "environment", "field", "spectra", "detector")}
RECIPES = {
    "lens": TINY | {"count": 8},
    "survey": scenes.recipe(_SCENE, count=8, kappa=_MASSES),
    "sky": scenes.recipe(
        _SKY | {"negatives": {"sky": {}}}, count=12, galaxies={"kind": "sersic"}, kappa={"kind": "power_law"}
    ),
}


def measured(name, folder):
    """For each example: its parents, and the flux and centroid of its image."""
    (recipe := folder / f"{name}.yaml").write_text(json.dumps(RECIPES[name]))
    assert main(["run", str(recipe), f"--output_dir={folder / name}", "--direct_running_mode=in_memory"]) == 0
    rows = []
    for record in (each for split in ("train", "val") for each in read_dataset(folder / name / split)):
        image = np.abs(record.lens if name == "lens" else record.image.sum(axis=-1))
        centroid = [np.average(axis, weights=image) for axis in np.indices(image.shape)]
        rows.append(
            [record.galaxy_id, record.kappa_id, *(float(f"{x:.6g}") for x in (image.sum(), *centroid))]
        )
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        found = {"model_version": MODEL_VERSION} | {name: measured(name, Path(temporary)) for name in RECIPES}
    PINNED.write_text(json.dumps(found).replace("], ", "],\n ") + "\n")
