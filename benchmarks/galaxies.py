"""Drawing COSMOS galaxies at 158 pixels on one core, against a plain GalSim loop."""

import time
from pathlib import Path
from typing import Any

import galsim
import numpy as np

from benchmarks.measure import DATA, report, require
from lensmill.inputs.galaxies.cosmos import CosmosProducer, padding_seed
from lensmill.inputs.galaxies.settings import CosmosGalaxies

PIXELS, SCALE = 158, 0.03
CATALOG = DATA / "cosmos_62" / "real_galaxy_catalog_23.5.fits"


def run(folder: Path, rounds: int) -> None:
    _ours(preprocess=True)  # GalSim plans its transforms on first use.
    for preprocess in (False, True):
        times = []
        for _ in range(rounds):
            began = time.process_time()
            ours = _ours(preprocess)
            between = time.process_time()
            theirs = _plain_loop(preprocess)
            times.append(np.array([between - began, time.process_time() - between]) / len(ours))
        difference = max(np.abs(a - b).max() / b.max() for a, b in zip(ours, theirs, strict=True))
        require(difference < 1e-5, f"the stamps differ by {difference:.2g} of their peak")
        our_times, their_times = np.transpose(times)
        report("preprocessed stamps" if preprocess else "plain stamps", 1e3 * our_times, " ms")
        label = f"  against GalSim ({1e3 * np.median(their_times):.3g} ms; differs by {difference:.0e})"
        report(label, their_times / our_times, "×", least=2)


def _ours(preprocess: bool) -> list[Any]:
    settings = {"path": CATALOG, "exclusion_level": "none", "pixels": PIXELS, "preprocess": preprocess}
    source = CosmosProducer(CosmosGalaxies.parse(settings), seed=0, spectra=False)
    return [galaxy.image for galaxy in source.make(range(source.count()))]


def _plain_loop(preprocess: bool) -> list[Any]:
    catalog, stamps = galsim.RealGalaxyCatalog(str(CATALOG)), []
    for row in range(len(catalog)):
        rng = galsim.BaseDeviate(padding_seed(0, row))
        galaxy = galsim.RealGalaxy(catalog, index=row, rng=rng, noise_pad_size=PIXELS * SCALE)
        seen = galsim.Convolve(galaxy, galaxy.original_psf)
        stamp = seen.drawImage(
            nx=PIXELS, ny=PIXELS, scale=SCALE, method="no_pixel", use_true_center=False
        ).array
        if preprocess:
            level = seen.noise._get_update_rootps(stamp.shape, galsim.PixelScale(SCALE))[0, 0]
            stamp = np.maximum(stamp - level, 0)
            stamp /= stamp.max()
        stamps.append(stamp)
    return stamps
