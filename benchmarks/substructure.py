"""CPU time for an HST image with substructure on one core, against paltas and lenstronomy.

paltas needs older libraries than ours. Give it an environment of its own, and name that one's interpreter in
LENSMILL_PALTAS_PYTHON: pip install paltas==0.2.0 lenstronomy==1.11.10 'drizzle<2'
"""

import json
import os
import subprocess
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from lenstronomy.LensModel.lens_model import LensModel

from benchmarks.measure import ROOT, report, require
from lensmill import Scene, Simulator
from lensmill.physics.grid import Grid
from lensmill.scene import Halos
from lensmill.simulation.lensing import Lensing

GRID = Grid.of(128, 0.04, 21, 2)
BAND = {"name": "F814W", "wavelengths": [700, 950], "zero_point": 25.127, "sky": 21.83, "exposure": 1380}
RECIPE = {
    "count": 100,
    "splits": None,
    "galaxies": {"kind": "sersic", "clumps": 0, "sersic_index": 1, "e1": 0.1, "e2": 0.1},
    "kappa": {"kind": "power_law", "theta_e": 1.1, "slope": 2.05, "e1": 0.1, "e2": -0.05},
    "survey": {
        "pixels": 128,
        "pixel_scale": 0.04,
        "bands": [BAND | {"read_noise": 3, "psf": {"kind": "gaussian", "fwhm": 0.08}}],
        "shear_1": 0.03,
        "shear_2": 0.02,
        "lens_light": None,
        "source": {"x": 0.1, "y": 0.1, "half_light_radius": 0.2, "radius_unit": "arcsec"},
        "subhalos": {
            "density": 0.11,
            "slope": 1.87,
            "min_mass": 1e7,
            "radius": 3.3,
            "mass_concentration": {},
        },
        "line_of_sight": {"min_mass": 1e7},
    },
}


def run(folder: Path, rounds: int) -> None:
    simulator = Simulator(RECIPE)
    finely = Simulator(RECIPE, survey=RECIPE["survey"] | {"line_of_sight": {"min_mass": 1e7, "planes": 150}})
    halos = np.mean([[row["subhalos"], row["los_halos"]] for row in map(simulator.truth, range(20))], axis=0)
    ours, with_their_planes, theirs = [], [], []
    for _ in range(rounds):
        ours.append(_seconds(simulator.example, 50))
        with_their_planes.append(_seconds(finely.example, 10))
        if python := os.environ.get("LENSMILL_PALTAS_PYTHON"):
            script = ROOT / "benchmarks/contenders/paltas_scene.py"
            printed = subprocess.run(
                [python, script, "2"], check=True, capture_output=True, cwd=folder
            ).stdout
            seconds, *their_halos = json.loads(printed.splitlines()[-1])
            require(
                np.allclose(halos, their_halos, rtol=0.15), f"paltas has {their_halos} halos, not {halos}"
            )
            theirs.append(seconds)
    report(f"{halos[0]:,.0f} subhalos and {halos[1]:,.0f} halos in 12 planes", 1e3 * np.array(ours), " ms")
    report("  in 150 planes, as paltas has them", 1e3 * np.array(with_their_planes), " ms")
    if theirs:
        report(f"  against paltas ({np.median(theirs):.3g} s)", np.divide(theirs, ours), "×", least=20)
        report("  against paltas, in 150 planes", np.divide(theirs, with_their_planes), "×", least=20)
    else:
        print("  paltas was not run, since LENSMILL_PALTAS_PYTHON is unset")
    seconds = _in_lenstronomy(simulator.scene(0))
    report(f"  against lenstronomy's rays alone ({seconds:.3g} s)", seconds / np.array(ours), "×", least=20)
    _by_count(simulator, rounds)


def _seconds(work: Callable[[int], object], count: int) -> float:
    work(0)
    began = time.process_time()
    for number in range(count):
        work(number)
    return (time.process_time() - began) / count


def _in_lenstronomy(scene: Scene) -> float:
    """The seconds that it takes to trace the image's rays, which must land where ours do."""
    lists, values = scene.to_lenstronomy()
    keys = {name: lists[name] for name in ("lens_model_list", "lens_redshift_list", "z_source", "cosmo")}
    with warnings.catch_warnings(action="ignore"):
        model, rays = LensModel(multi_plane=True, **keys), GRID.positions()[GRID.inner, GRID.inner].ravel()
    began = time.process_time()
    theirs = model.alpha(rays.real, rays.imag, values["kwargs_lens"])
    seconds = time.process_time() - began
    ours = Lensing(scene, GRID).alpha[:, GRID.inner, GRID.inner].reshape(2, -1) * GRID.subpixel
    misses = np.hypot(*(ours - theirs))
    require(np.quantile(misses, 0.999) < 1e-3, f"the rays differ by up to {misses.max():.2g}″")
    report("  the median distance between its rays and ours", 1e6 * np.median(misses), " μas")
    return seconds


def _by_count(simulator: Simulator, rounds: int) -> None:
    scene = simulator.scene(0)
    drawn = next(each for each in scene.masses if isinstance(each, Halos))
    names = ("x", "y", "mass", "concentration", "truncation")
    one, thousand = (Halos(**{name: getattr(drawn, name)[:count] for name in names}) for count in (1, 1000))
    alpha = np.zeros((2, GRID.side, GRID.side), np.float32)
    for what, work in (
        ("their deflection", lambda halos: halos.add_deflection(alpha, GRID, scene.planes)),
        ("a whole image", lambda halos: simulator.render(replace(scene, masses=(*scene.masses[:2], halos)))),
    ):
        times = [[_seconds(lambda _: work(each), 30) for each in (one, thousand)] for _ in range(rounds)]  # noqa: B023
        report(f"a thousand halos over one: {what}", [many / few for few, many in times], "×", most=200)
