"""What a detector and its pipeline leave in an image. Positions and lengths are in arcseconds."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lensmill.arrays import Image
from lensmill.physics.checks import ANY, POSITIVE, require_within
from lensmill.physics.grid import Grid

MASKED_VARIANCE = 1e6
"""A masked pixel's variance is multiplied by this."""


@dataclass(frozen=True, kw_only=True)
class Artefact:
    """A straight mark in one band, or in all if `band` is empty. `angle` is in degrees from x towards y.

    A cosmic ray, a satellite's trail or the glow of scattered light has a Gaussian cross-section of FWHM
    `width`, and its peak is `strength` standard deviations of an empty pixel. A mask sets a rectangle to 0.
    """

    kind: Literal["cosmic_ray", "trail", "glow", "mask"]
    band: str = ""
    x: float
    y: float
    length: float
    width: float
    angle: float = 0.0
    strength: float = 0.0

    def __post_init__(self) -> None:
        require_within(self, x=ANY, y=ANY, length=POSITIVE, width=POSITIVE, angle=ANY, strength=ANY)

    def footprint(self, grid: Grid) -> Image:
        """From 0 to 1 in each of the image's pixels."""
        axis = (np.arange(grid.pixels, dtype=np.float32) - (grid.pixels - 1) / 2) * (
            grid.subpixel * grid.step
        )
        x, y = axis - self.x, axis[:, None] - self.y
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        beyond, across = np.maximum(abs(x * cos + y * sin) - self.length / 2, 0), y * cos - x * sin
        if self.kind == "mask":
            return np.asarray((beyond == 0) & (abs(across) <= self.width / 2), np.float32)
        return np.exp2(-np.minimum(4 * (beyond**2 + across**2) / self.width**2, 40))
