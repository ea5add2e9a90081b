"""Point sources, with the halo and the spikes that the telescope gives a bright one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lensmill.physics import profiles
from lensmill.physics.checks import require_within
from lensmill.physics.grid import Grid
from lensmill.physics.lights import BaseLight
from lensmill.physics.profiles import Patch
from lensmill.records.slots import Truth

_SPIKE_SHARE = 0.25
"""Of the halo's light."""
_TAPS = np.arange(-4, 6)
_OTHERS = np.array([np.delete(_TAPS, n) for n in range(len(_TAPS))])
_NORMS = (_TAPS[:, None] - _OTHERS).prod(axis=1)


@dataclass(frozen=True, kw_only=True)
class Star(BaseLight):
    """A star or a quasar. The share `halo` of its light is scattered beyond the PSF's image.

    That light falls as r⁻³ outside a core of `radius` arcseconds. A part of it lies in `spikes` spikes, the
    first of which points along `angle`.
    """

    radius: float = 1.0
    halo: float = 0.0
    spikes: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, halo=(0, 1), spikes=(0, 24))

    @property
    def size(self) -> float:
        return 0.0

    def reach(self, subpixel: float) -> float:
        return 20 * self.radius if self.halo else 6 * subpixel

    def draw(self, grid: Grid) -> Patch:
        place = grid.place(self.centre)
        (left, across), (top, down) = divmod(place.real, 1), divmod(place.imag, 1)
        weights = np.outer(_lagrange(down), _lagrange(across)).astype(np.float32)
        point = Patch(weights, int(top + _TAPS[0]), int(left + _TAPS[0]))
        if not self.halo:
            return point
        image = profiles.halo(grid, self.centre, self.radius)
        if self.spikes:
            image += np.float32(_SPIKE_SHARE) * (self._spikes(grid) - image)
        image *= np.float32(self.halo)
        point.add_to(image[None], np.array([1 - self.halo]))
        return Patch(image)

    def truth(self) -> Truth:
        return {"x": self.x, "y": self.y, "radius": 0.0}

    def lenstronomy(self) -> tuple[str, dict[str, Any]]:
        return "UNLENSED", {"ra_image": [self.x], "dec_image": [self.y]}

    def _spikes(self, grid: Grid) -> Any:
        """Each is a subpixel wide, and fades along its length as a Lorentzian."""
        place, core = grid.place(self.centre), np.float32(self.radius / grid.subpixel)
        axis = np.arange(grid.side, dtype=np.float32)
        x, y = axis - np.float32(place.real), axis[:, None] - np.float32(place.imag)
        image = np.zeros((grid.side, grid.side), np.float32)
        for number in range(self.spikes):
            angle = math.radians(self.angle) + 2 * math.pi * number / self.spikes
            along, across = (
                x * math.cos(angle) + y * math.sin(angle),
                y * math.cos(angle) - x * math.sin(angle),
            )
            image += (along > 0) * np.maximum(1 - abs(across), 0) / (core**2 + along**2)
        return image * (2 * core / np.float32(math.pi * self.spikes))


def _lagrange(place: float) -> Any:
    """The weights of `_TAPS` that move a PSF to a place from 0 to 1, without widening it."""
    return (place - _OTHERS).prod(axis=1) / _NORMS
