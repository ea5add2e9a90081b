"""Finding a halo's centre, in a box that may be periodic."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from lensmill.array_files.catalogue import Catalogue
from lensmill.errors import InputError
from lensmill.inputs.particles.files import Particles, Vector

_SAMPLE = 100_000
_CORE = 100
"""The last sphere holds about this many particles."""


def parts(count: int, step: int = 2**16) -> Iterator[slice]:
    """Slices that cover some rows, each small enough to copy."""
    return (slice(start, start + step) for start in range(0, count, step))


def offsets(positions: NDArray[np.float64], centre: Vector, box_size: float) -> NDArray[np.float64]:
    """From the centre to the nearest periodic image of each position."""
    found = positions - centre
    return found - box_size * np.round(found / box_size) if box_size else found


def densest_point(types: Collection[Particles], box_size: float) -> Vector:
    """The centre of mass of a shrinking sphere, which ends on the main halo and not on a compact satellite.

    A sample of the particles comes near, and all those in its last sphere finish.
    """
    heaviest = max(types, key=lambda each: each.masses.sum())
    centre, step = heaviest.positions[0], -(-sum(len(each.masses) for each in types) // _SAMPLE)
    sample = [(offsets(positions[::step], centre, box_size), masses[::step]) for positions, masses in types]
    shift, radius = _shrink(sample)
    centre, inner = centre + shift, []
    for positions, masses in types:
        for part in parts(len(masses)):
            found = offsets(positions[part], centre, box_size)
            is_near = np.linalg.norm(found, axis=1) <= 2 * radius
            inner.append((found[is_near], masses[part][is_near]))
    return centre + _shrink(inner)[0]


def _shrink(pieces: list[tuple[NDArray[np.float64], NDArray[np.float64]]]) -> tuple[Vector, float]:
    """The last sphere's centre and radius. Each step drops the farthest tenth of the particles."""
    positions, masses = map(np.concatenate, zip(*pieces, strict=True))
    while True:
        centre = np.average(positions, axis=0, weights=masses if masses.any() else None)
        distances = np.linalg.norm(positions - centre, axis=1)
        if len(masses) <= _CORE:
            return centre, float(distances.max())
        kept = distances.argpartition(count := len(masses) * 9 // 10)[:count]
        positions, masses = positions[kept], masses[kept]


def core_radius(types: Collection[Particles], centre: Vector, box_size: float) -> float:
    """The radius around a point that holds a core's count of particles, or a tenth of all if fewer."""
    count = min(_CORE, sum(len(each.masses) for each in types) // 10 + 1)
    nearest = np.empty(0)
    for positions, _ in types:
        for part in parts(len(positions)):
            distances = np.linalg.norm(offsets(positions[part], centre, box_size), axis=1)
            nearest = np.sort(np.append(nearest, distances))[:count]
    return float(nearest[-1])


def read_centres(path: str) -> dict[str, list[float]]:
    """A catalogue's positions, by the text of each halo's id."""
    catalogue = Catalogue(path, {name: name for name in ("id", "x", "y", "z")})
    centres: dict[str, list[float]] = {}
    for row, position in enumerate(np.column_stack([catalogue.numbers(axis) for axis in "xyz"])):
        if (halo := catalogue.text("id", row)) in centres or not np.isfinite(position).all():
            cause = "is listed twice" if halo in centres else "has no position"
            raise InputError(f"{path}: row {row + 1}: the halo {halo} {cause}")
        centres[halo] = position.tolist()
    return centres
