"""The deflection of many truncated NFW halos on a grid, at a cost for each that does not grow with the grid.

Far from its centre a halo's deflection is smooth. So a pyramid of grids, each half as fine as the last, holds
the halos ever more softened, and a finer grid adds only what the softening took from near each centre. This
is multilevel summation (Brandt and Lubrecht 1990).
"""

import math
from functools import cache

import numpy as np

from lensmill.arrays import Image, Positions, compiled, inlined
from lensmill.physics.grid import SQUARED_RADII, look_up
from lensmill.physics.kernels.cubic import add_resampled
from lensmill.physics.nfw import Floats, truncated_mean, truncated_means

TRUNCATIONS = (0.1, 1000)
_ROWS_PER_DECADE = 64
_REACH = 12
"""In a grid's own cells: how far from a halo it corrects the next coarser grid."""
_FEW = 3
"""So many halos are quicker without a pyramid."""


def add_halos(alpha: Image, places: Positions, radii: Floats, strengths: Floats, truncations: Floats) -> None:
    """The `places` and the scale `radii` are in subpixels."""
    sides = [alpha.shape[1]]
    while len(places) > _FEW and sides[-1] > 2.5 * _REACH:
        sides.append(sides[-1] // 2 + 4)
    pyramid = np.zeros((len(sides) - 1, 2, *[sides[0] // 2 + 4] * 2), np.float32)
    rows = np.log10(truncations / TRUNCATIONS[0]) * _ROWS_PER_DECADE
    _add_to_each_grid(alpha, pyramid, np.array(sides), _profiles(), places, radii, strengths, rows)
    for level in reversed(range(len(pyramid))):
        add_resampled(pyramid[level - 1] if level else alpha, sides[level], pyramid[level], 1 + 1j, 0.5, 1.0)


@compiled
def exact_deflection(
    centres: Positions, radii: Floats, strengths: Floats, truncations: Floats, positions: Positions
) -> Positions:
    """Of all the halos, at each position."""
    found = np.zeros(len(positions), np.complex128)
    for halo in range(len(centres)):
        tau, log_tau = truncations[halo], math.log(truncations[halo])
        for n in range(len(positions)):
            offset = positions[n] - centres[halo]
            squared = (offset.real**2 + offset.imag**2) / radii[halo] ** 2
            found[n] += strengths[halo] * truncated_mean(squared, tau, log_tau) * offset
    return found


@cache
def _profiles() -> Image:
    """The mean convergence at each of `SQUARED_RADII`, in a row for each truncation."""
    count = round(math.log10(TRUNCATIONS[1] / TRUNCATIONS[0]) * _ROWS_PER_DECADE) + 2
    truncations = TRUNCATIONS[0] * 10 ** (np.arange(count) / _ROWS_PER_DECADE)
    squared, tau = np.meshgrid(SQUARED_RADII.astype(float), truncations)
    return truncated_means(squared.ravel(), tau.ravel()).reshape(tau.shape).astype(np.float32)


@inlined
def _softened(squared: np.float32, reach: np.float32) -> np.float32:
    """A squared radius that stays above 0, and joins the true one smoothly at the squared `reach`."""
    inside = max(np.float32(1) - squared / reach, np.float32(0))
    return squared + np.float32(0.3) * reach * inside * inside * inside


@compiled
def _add_to_each_grid(
    alpha: Image,
    pyramid: Image,
    sides: np.ndarray,
    profiles: Image,
    places: Positions,
    radii: Floats,
    strengths: Floats,
    rows: Floats,
) -> None:
    profile, outer = np.empty(profiles.shape[1], np.float32), np.float32(_REACH**2)
    for halo in range(len(places)):
        lower, upper, share = (
            profiles[int(rows[halo])],
            profiles[int(rows[halo]) + 1],
            np.float32(rows[halo] % 1),
        )
        for n in range(len(profile)):
            profile[n] = lower[n] + share * (upper[n] - lower[n])
        place = places[halo]
        for level in range(len(sides)):
            target, is_last = pyramid[level - 1] if level else alpha, level == len(sides) - 1
            scale, strength = np.float32(4**level / radii[halo] ** 2), np.float32(2**level * strengths[halo])
            inner, reach = np.float32(outer / 4 if level else 1e-12), math.inf if is_last else _REACH
            top, bottom = max(place.imag - reach + 1, 0.0), min(place.imag + reach + 1, sides[level])
            for row in range(int(top), int(bottom)):
                y = np.float32(row - place.imag)
                chord = math.sqrt(max(reach**2 - (row - place.imag) ** 2, 0.0))
                left, right = max(place.real - chord + 1, 0.0), min(place.real + chord + 1, sides[level])
                alpha_x, alpha_y = target[0, row], target[1, row]
                for column in range(np.uint32(left), np.uint32(max(right, 0.0))):
                    x = np.float32(np.int32(column)) - np.float32(place.real)
                    squared = x * x + y * y
                    kappa = look_up(profile, scale * _softened(squared, inner))
                    if not is_last:
                        kappa -= look_up(profile, scale * _softened(squared, outer))
                    alpha_x[column] += strength * kappa * x
                    alpha_y[column] += strength * kappa * y
            place = place / 2 + (1 + 1j)
