"""The scaling relations of galaxies. Magnitudes are absolute, in the rest frame's V; radii are half-light."""

import math

MAGNITUDE_SCATTER = 0.45
"""Of early types at one dispersion, as measured on SLACS."""
EARLY_SIZE_SCATTER, LATE_SIZE_SCATTER, SOURCE_SIZE_SCATTER = 0.12, 0.2, 0.35
"""In dex."""
_FADING = 1.1
"""Old stars were brighter by this many magnitudes for each unit of redshift."""
_SLACS_REDSHIFT = 0.2


def early_type_magnitude(dispersion: float, z: float) -> float:
    """Faber and Jackson's relation as L ∝ σ³, with the zero point of the SLACS lenses. σ is in km/s."""
    return -22.66 - 7.5 * math.log10(dispersion / 250) - _FADING * (z - _SLACS_REDSHIFT)


def early_type_radius(magnitude: float, z: float) -> float:
    """In kpc: a fit to the SLACS lenses, which levels off for dwarfs and shrinks with redshift."""
    faded = magnitude + _FADING * (z - _SLACS_REDSHIFT)
    return math.hypot(8.3 * 10 ** (-0.316 * (faded + 22.9)), 1) * ((1 + z) / (1 + _SLACS_REDSHIFT)) ** -0.5


def late_type_radius(magnitude: float, z: float) -> float:
    """In kpc, with the slopes that van der Wel et al. (2014) find against mass and redshift."""
    return 3.6 * 10 ** (-0.1 * (magnitude + 20)) * (1 + z) ** -0.75


def source_radius(magnitude: float, z: float) -> float:
    """In kpc: LensPop's relation for faint sources (Collett 2015), or a disk's where that is smaller."""
    return min(10 ** (-(magnitude + 18) / 4) * ((1 + z) / 1.6) ** -1.2, late_type_radius(magnitude, z))
