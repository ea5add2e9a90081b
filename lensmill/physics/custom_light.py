"""A light of the user's own."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from lensmill.arrays import Positions
from lensmill.errors import SettingsError
from lensmill.limits import MAX_RAYS
from lensmill.physics.canvas import Canvas
from lensmill.physics.lights import EllipticalLight
from lensmill.physics.nfw import Floats
from lensmill.physics.photometry import PerBand
from lensmill.physics.plugged import own_numbers
from lensmill.plugins import blamed_on
from lensmill.records.slots import Truth

_CORE, _SAMPLES = 4, 9
"""Subpixels this near the centre are averaged over this many samples a side."""
_SMALLEST = 0.1
"""In subpixels: the least radius that those samples resolve."""


@dataclass(frozen=True, kw_only=True)
class CustomLight(EllipticalLight):
    """The base of a light of your own: a frozen dataclass with your parameters and a `brightness`.

    lensmill places it, stretches it to its `radius` and `axis_ratio`, turns it, and gives it its flux.
    """

    extent: ClassVar[float] = 8
    """It is drawn within this many of its radii."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if hasattr(self, "e1") or hasattr(self, "e2"):
            raise SettingsError(f"{type(self).__name__}: its shape is axis_ratio and angle, not e1 and e2")

    @abstractmethod
    def brightness(self, x: Floats, y: Floats) -> ArrayLike:
        """In any unit, at arrays of positions in its own radii. x runs along the major axis."""

    def reach(self, subpixel: float) -> float:
        return self.extent * max(self.radius, _SMALLEST * subpixel) / math.sqrt(self.axis_ratio)

    def draw(self, canvas: Canvas, rates: PerBand) -> None:
        grid = canvas.grid
        name, place = type(self).__name__, grid.place(self.centre)
        half = max(math.ceil(self.reach(grid.subpixel) / grid.subpixel), _CORE)
        if 2 * half > MAX_RAYS + 2:
            raise SettingsError(f"{name} would span more than {MAX_RAYS:,} subpixels; lower its extent")
        top, left = round(place.imag) - half, round(place.real) - half
        axis, size = np.arange(2 * half + 1), max(self.radius / grid.subpixel, _SMALLEST)
        offsets = (axis + 1j * axis[:, None] - (place - complex(left, top))) / size
        core, within = (
            (slice(half - _CORE, half + _CORE + 1),) * 2,
            (np.arange(_SAMPLES) + 0.5) / _SAMPLES - 0.5,
        )
        image = self._at(offsets)
        image[core] = self._at(
            offsets[core][..., None] + (within + 1j * within[:, None]).ravel() / size
        ).mean(-1)
        if not 0 < (total := image.sum()) < math.inf:
            raise SettingsError(f"{name}.brightness: its sum must be finite and above 0, not {total}")
        canvas.add((image / total).astype(np.float32), top, left, rates)

    def truth(self) -> Truth:
        start = "light_" * (self.role == "lens")
        own = {start + name: value for name, value in own_numbers(self, CustomLight).items()}
        return own | {"radius": self.radius, **self.shape.columns()}

    def _at(self, offsets: Positions) -> Floats:
        """The tiny shift keeps samples off a cusp."""
        axes, stretch = (
            (offsets.ravel() + 1e-6) * self.shape.direction.conjugate(),
            math.sqrt(self.axis_ratio),
        )
        x, y = axes.real * stretch, axes.imag / stretch
        found, inside = np.zeros(len(x)), x**2 + y**2 <= self.extent**2
        with blamed_on(f"{type(self).__name__}.brightness"):
            found[inside] = self.brightness(x[inside], y[inside])
        return found.reshape(offsets.shape)
