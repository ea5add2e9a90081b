"""The growth of structure: how many halos there are, and how rare a peak each one formed from."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lensmill.physics.cosmology import Cosmology
from lensmill.physics.nfw import Floats

_COLLAPSE = 1.68647
"""The linear overdensity at which a sphere collapses."""
_AMPLITUDE, _A, _P = 0.3222, 0.707, 0.3
"""Of Sheth and Tormen's (1999) mass function."""
_LOG_MASSES = np.log(np.geomspace(1e3, 1e15, 241))
_REDSHIFTS = np.expm1(np.linspace(0, math.log(22), 100))


class Structure(NamedTuple):
    """Tables of one cosmology. Masses are in suns; masses and redshifts broadcast."""

    log_sigma: Floats
    """Of today's linear density, smoothed on each of `_LOG_MASSES`."""
    steepness: Floats
    """How quickly that falls with the logarithm of the mass."""
    inverse_growth: Floats
    matter_density: float
    """In suns a comoving cubic megaparsec."""

    def peak_height(self, mass: Any, z: Any) -> Floats:
        """ν, the collapse's overdensity in standard deviations."""
        sigma = np.exp(np.interp(np.log(mass), _LOG_MASSES, self.log_sigma))
        return np.asarray(_COLLAPSE / sigma * np.interp(z, _REDSHIFTS, self.inverse_growth))

    def mass_function(self, mass: Any, z: Any) -> Floats:
        """Halos in a comoving cubic megaparsec and an e-fold of mass, after Sheth and Tormen."""
        squared = _A * self.peak_height(mass, z) ** 2
        share = _AMPLITUDE * (1 + squared**-_P) * np.sqrt(2 * squared / math.pi) * np.exp(-squared / 2)
        return np.asarray(
            share * self.matter_density / mass * np.interp(np.log(mass), _LOG_MASSES, self.steepness)
        )


@cache
def structure_of(cosmology: Cosmology) -> Structure:
    """From Colossus, with Eisenstein and Hu's spectrum. A plain cosmology has Planck 2018's fluctuations."""
    from colossus.cosmology.cosmology import Cosmology as Model
    from colossus.cosmology.cosmology import cosmologies

    if isinstance(cosmology, str):
        values = cosmologies[cosmology.replace("Planck", "planck")]
    else:
        planck = cosmologies["planck18"]
        values = planck | cosmology.fields() | {"Ob0": planck["Ob0"] * cosmology.Om0 / planck["Om0"]}
    model = Model(name="lensmill", persistence="", **values)
    density = model.rho_m(0) * 1e9 * model.h**2
    radii = (3 * np.exp(_LOG_MASSES) / (4 * math.pi * density)) ** (1 / 3) * model.h
    slopes = model.sigma(radii, derivative=True)
    return Structure(np.log(model.sigma(radii)), -slopes / 3, 1 / model.growthFactor(_REDSHIFTS), density)
