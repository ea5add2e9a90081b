"""Survey examples rendered without Beam, from a few parents."""

from collections import namedtuple

import numpy as np

from lensmill import Galaxy
from lensmill.recipe.loading import load_recipe
from lensmill.simulation.candidates import Candidates
from lensmill.simulation.pools import FixedParents

Example = namedtuple("Example", "record truth rejected")
BANDS = [
    {
        "name": name,
        "wavelengths": edges,
        "zero_point": zero,
        "sky": 22,
        "exposure": 500,
        "exposures": 4,
        "read_noise": 4,
    }
    for name, edges, zero in (("b", [400, 550], 25), ("r", [700, 900], 26))
]
SURVEY = {"pixel_scale": 0.1, "pixels": 48, "psf_pixels": 11, "bands": BANDS}
SURVEY["every_band"] = {"psf": {"kind": "gaussian", "fwhm": 0.25}}
RECIPE = {
    "count": 40,
    "examples_per_shard": 12,
    "galaxies": {"kind": "synthetic", "count": 4, "pixels": 48, "half_light_radius": 0.2},
    "kappa": {"kind": "power_law", "theta_e": {"uniform": [0.8, 1.2]}},
    "survey": SURVEY,
}


def lopsided_galaxy():
    y, x = np.mgrid[-32:32, -32:32]
    return Galaxy(
        image=np.exp(-(x**2 + 2 * y**2 + x * y) / 40) + np.exp(-((x - 7) ** 2 + (y - 2) ** 2) / 9),
        galaxy_id=0,
    )


def recipe(survey=None, **keys):
    return RECIPE | {"survey": SURVEY | (survey or {})} | keys


def analytic(mass=None, survey=None, **keys):
    """A small and quick recipe that has no parents."""
    small, kappa = (
        {"pixels": 24, "pixel_scale": 0.2, "lens_light": None},
        {"kind": "power_law"} | (mass or {}),
    )
    sets = {"galaxies": {"kind": "sersic", "clumps": 0}, "kappa": kappa}
    return recipe(small | (survey or {}), **sets | {"splits": None} | keys)


def rendered(survey=None, count=1, kappa_map=None, split="train", **keys):
    parents = FixedParents({"galaxies[0]": [lopsided_galaxy()], "kappa[0]": [kappa_map]})
    candidates = Candidates.of(load_recipe(recipe(survey, **{"max_attempts": 200} | keys)), split, parents)
    return [Example(*candidates.example(number)[1:]) for number in range(count)]


def noiseless(record, sky_variance, seconds=2000):
    """The scene that the expected variance gives away."""
    return (record.variance - sky_variance) * seconds
