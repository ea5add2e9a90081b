"""The distributions of the truth that commit bfa08d6 gave, for a change that should leave them alone.

To freeze those of some runs: python -m tests.released.distributions real=OUT_1 survey=OUT_2
"""

import json
import sys
from pathlib import Path

import numpy as np
from pyarrow import parquet

FROZEN = Path(__file__).with_name("distributions.json")
SURVEY = {
    "seed": 11,
    "splits": None,
    "galaxies": {"kind": "synthetic", "count": 40, "pixels": 64, "half_light_radius": 0.3},
    "kappa": [
        {"kind": "power_law", "weight": 3},
        {"kind": "synthetic", "count": 20, "pixels": 64, "theta_e": {"uniform": [0.8, 1.6]}},
    ],
    "survey": {
        "instrument": "lsst",
        "bands": [{"name": "g", "zero_point": 28.29}, {"name": "i", "zero_point": 27.81}],  # As released.
        "reference_band": "i",
        "pixels": 32,
        "psf_pixels": 11,
        "z_lens": {"uniform": [0.3, 1]},
        "z_source": {"uniform": [0.8, 3]},
        "lens_offset": {"uniform": [0, 0.3]},
        "lens_light": {
            "magnitude_redshift": 0.5,
            "colours": {"g": {"normal": [0, 0.1], "min": -1, "max": 1}},
        },
        "subhalos": {"min_mass": 1e9},
        "field_galaxies": {},
        "negatives": {},
    },
    "selection": {"min_images": 2, "min_magnification": 4, "min_signal_to_noise": 60},
}
_PLACES = ("example_id", "shard", "position")


def samples(rows):
    """Each column's known values, and whether each row has one. A list gives entries and a length."""
    found = {}
    for name in {name for row in rows for name in row}.difference(_PLACES):
        values = [row[name] for row in rows if row.get(name) is not None]
        found[f"has {name}"] = [row.get(name) is not None for row in rows]
        if values and isinstance(values[0], list):
            found[f"length of {name}"] = list(map(len, values))
            values = [entry for each in values for entry in each]
        found[name] = values
    return found


def share_up_to(values, limit):
    """Text is compared by its order in the alphabet, and numbers with a little room for rounding."""
    return np.mean(np.array(values) <= (limit if isinstance(limit, str) else limit + 1e-5 * abs(limit)))


def frozen(values):
    """How many there are, and pairs of a value and the share of them that does not exceed it."""
    ranked = sorted(values)
    limits = (ranked[int(len(ranked) * share)] for share in (0.1, 0.3, 0.5, 0.7, 0.9))
    limits = sorted({each if isinstance(each, str) else float(f"{each:.6g}") for each in limits})
    return [len(values), *([limit, round(float(share_up_to(values, limit)), 4)] for limit in limits)]


if __name__ == "__main__":
    lines = []
    for run, folder in (argument.split("=") for argument in sys.argv[1:]):
        columns = samples(parquet.read_table(Path(folder) / "truth.parquet").to_pylist())
        lines += [
            f"{json.dumps(f'{run}: {name}')}: {json.dumps(frozen(columns[name]))}" for name in sorted(columns)
        ]
    FROZEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
