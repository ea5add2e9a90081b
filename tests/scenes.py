"""Survey examples rendered without Beam, from a few parents."""

from collections import namedtuple

import numpy as np

from lensmill import Galaxy
from lensmill.physics.canvas import Canvas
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
MODELS = """
from dataclasses import dataclass

import numpy as np

from lensmill.scene import CustomLight, CustomMass


@dataclass(frozen=True, kw_only=True)
class Sphere(CustomMass):
    theta_e: float

    def deflection(self, x, y, planes):
        share = self.theta_e / np.hypot(x, y)
        return share * x, share * y


@dataclass(frozen=True, kw_only=True)
class Disk(CustomLight):
    steepness: float = 1.678

    def brightness(self, x, y):
        return np.exp(-self.steepness * np.hypot(x, y))
"""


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


def with_plugins(folder):
    """A recipe whose mass, source and lens galaxy are the `MODELS`, which are written to a folder."""
    (folder / "my_models.py").write_text(MODELS)
    disk = {"kind": f"{folder}/my_models:Disk"}
    light = {"profile": disk, "sersic_index": 1, "half_light_radius": 2}
    survey = {"lens_light": light, "store": ["arcs"], "point_source": {"magnitude": 25}, "supersampling": 4}
    mass = {"kind": f"{folder}/my_models:Sphere", "theta_e": 1.1}
    return analytic(survey=survey, kappa=mass, galaxies=disk | {"axis_ratio": 0.6, "angle": 20})


def rendered(survey=None, count=1, kappa_map=None, split="train", **keys):
    parents = FixedParents({"galaxies[0]": [lopsided_galaxy()], "kappa[0]": [kappa_map]})
    candidates = Candidates.of(load_recipe(recipe(survey, **{"max_attempts": 200} | keys)), split, parents)
    return [Example(*candidates.example(number)[1:]) for number in range(count)]


def noiseless(record, sky_variance, seconds=2000):
    """The scene that the expected variance gives away."""
    return (record.variance - sky_variance) * seconds


def drawn(light, grid, rate=1.0, unseen=0.0):
    """A light's plane on a grid."""
    light.draw(canvas := Canvas.blank(grid, np.array([unseen])), np.array([rate]))
    return canvas.planes[0]
