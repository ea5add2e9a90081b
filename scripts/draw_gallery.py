"""Draws docs/surveys.png from the built-in recipes: python scripts/draw_gallery.py FOLDER

Each row holds a run's first five lenses, then its first negative with a spiral, a ring and neighbours.
"""

import subprocess
import sys
from pathlib import Path

from pyarrow import parquet

from lensmill import SurveyImage, read_dataset
from lensmill.recipe.instruments import presets
from lensmill.records.pictures import contact_sheet, sky_tile

LOOK_ALIKES = ("spiral", "ring", "neighbours")

rows = {}
for name in presets():
    folder = Path(sys.argv[1], name)
    subprocess.run(
        [sys.executable, "-m", "beam_pipelines", "run", name, "--count=100", "--output_dir", folder],
        check=True,
    )
    images = [each for each in read_dataset(folder / "train") if isinstance(each, SurveyImage)]
    kinds = parquet.read_table(folder / "train/truth.parquet")["foreground"].to_pylist()
    shown = [each for each, kind in zip(images, kinds, strict=True) if each.is_lens and kind == "alone"][:5]
    for wanted in LOOK_ALIKES:
        shown.append(
            next(
                each for each, kind in zip(images, kinds, strict=True) if not each.is_lens and kind == wanted
            )
        )
    rows[f'{name}\n{shown[0].pixel_scale * len(shown[0].image):.1f}"'] = [
        sky_tile(each.image, each.variance, each.zero_point) for each in shown
    ]
captions = ["lens"] * 5 + [f"no lens: {kind}" for kind in LOOK_ALIKES]
(Path(__file__).parents[1] / "docs/surveys.png").write_bytes(contact_sheet(rows, captions))
