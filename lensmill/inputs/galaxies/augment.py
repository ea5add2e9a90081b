"""Augmenting a stamp, and making a lens's source of it."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from lensmill.arrays import MASK_LEVEL, Image, read_only
from lensmill.errors import InputError
from lensmill.inputs.galaxies.settings import GalaxyAugmentation
from lensmill.physics.framing import Framing, draw_shift
from lensmill.physics.kernels.images import scaled, to_unit_range
from lensmill.records.kinds import Galaxy
from lensmill.seeds import below


def usable(galaxy: Galaxy) -> Galaxy:
    """The galaxy, unless its stamp cannot be a source."""
    if galaxy.image.shape[0] != galaxy.image.shape[1]:
        raise InputError(f"the stamp is not square: {list(galaxy.image.shape)}")
    if not np.isfinite(galaxy.image).all():
        raise InputError("the stamp holds NaN or infinity")
    if np.abs(galaxy.image).max() >= MASK_LEVEL:
        raise InputError(f"the stamp holds values beyond ±{MASK_LEVEL:g}, which can only mark missing data")
    return galaxy


def draw_framing(augmentation: GalaxyAugmentation, rng: np.random.Generator) -> Framing:
    """A random rotation by a multiple of 90°, and a window that is shifted at random."""
    quarter_turns, crop = below(4, rng), augmentation.crop
    x, y = draw_shift(min(crop, augmentation.max_shift), rng) if crop else (0, 0)
    return Framing(quarter_turns, crop=crop, shift_x=x, shift_y=y)


def unit_range(image: Image, tukey_alpha: float = 0) -> Image:
    """Clips at 0, scales to [0, 1], and tapers with a Tukey window. A flat image becomes zeros."""
    result = scaled(image, 1)
    to_unit_range(result.reshape(-1))
    if tukey_alpha:
        result *= _tukey_window(len(result), tukey_alpha)
    return read_only(result)


@lru_cache(maxsize=8)
def _tukey_window(pixels: int, alpha: float) -> Image:
    from scipy.signal.windows import tukey

    return read_only(np.outer(window := tukey(pixels, alpha), window))


def augment_galaxy(galaxy: Galaxy, augmentation: GalaxyAugmentation, rng: np.random.Generator) -> Galaxy:
    """The augmented stamp. `psf` and `ps` describe the stamp as it was drawn, so they are left out."""
    image = draw_framing(augmentation, rng).apply(unit_range(usable(galaxy).image))
    return replace(galaxy, image=image, psf=None, ps=None)
