"""Drawing galaxies on the grid: Sérsic profiles, spiral disks and rings. Each has a flux of 1."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lensmill.arrays import Image, compiled, inlined
from lensmill.physics.grid import POINT_LIKE, Ellipse, Grid
from lensmill.physics.kernels.powers import exp2, log2

_CUSP_SUBPIXELS, _CUSP_SAMPLES = 4.5, 24
"""Subpixels this near a Sérsic's centre are averaged over up to this many samples a side."""
_MOST_SAMPLES = 81 * (_CUSP_SAMPLES + 1) ** 2
_CORE, _NEAREST = (0.27 / _CUSP_SAMPLES) ** 2, 2.0**-16
"""Squared radii, in subpixels: where a cusp has about its mean over one such sample, and the least of all."""
_FAINTEST = 30
"""A profile is not drawn where it has fallen by this power of e, lest its values become denormal and slow."""
_LOG_FAINTEST = np.float32(math.log2(_FAINTEST / math.log(2)))
_STRETCH = 1024
_COMPACT, _COMPACT_REACH = 0.5, 40
"""In subpixels. Samples misjudge the flux of a Sérsic below the first; it is summed to the second."""
_SPOKES = np.linspace(0, 2 * math.pi, 48, endpoint=False, dtype=np.float32) + np.float32(0.03)
_RINGS = np.linspace(1 / 64, 63 / 64, 32, dtype=np.float32)[:, None]
"""Where a disk is sampled to find how much of it is on the grid."""
_KNOTS = 32


class Patch(NamedTuple):
    """Light on a part of the grid."""

    image: Image
    top: int = 0
    left: int = 0

    def add_to(self, planes: Image, rates: np.ndarray) -> None:
        """Adds it to each band's plane, with that band's flux."""
        _add(planes, self.image, self.top, self.left, rates)


@compiled
def _add(planes: Image, image: Image, top: int, left: int, rates: np.ndarray) -> None:
    side = planes.shape[1]
    first, last = max(-left, 0), min(image.shape[1], side - left)
    for band in range(len(planes) if first < last else 0):
        rate = np.float32(rates[band])
        for row in range(max(-top, 0), min(len(image), side - top)):
            line, target = image[row, first:last], planes[band, top + row, left + first : left + last]
            for column in range(len(line)):
                target[column] += rate * line[column]


def sersic(grid: Grid, shape: Ellipse, radius: float, index: float, reach: float = math.inf) -> Patch:
    """The half-light `radius`, in arcseconds, is of the circle of equal area. `reach` is in such radii."""
    subpixels, centre = max(radius / grid.subpixel, POINT_LIKE), grid.place(shape.centre)
    b = _sersic_b(index)
    peak = math.exp(2 * index * math.log(b) - math.lgamma(2 * index)) / (2 * math.pi * index * subpixels**2)
    if subpixels < _COMPACT:
        top, left = round(centre.imag) - _COMPACT_REACH, round(centre.real) - _COMPACT_REACH
        image = np.empty((2 * _COMPACT_REACH + 1,) * 2, np.float32)
    else:
        top, left, image = _box(grid, centre, reach * subpixels / shape.axis_ratio**0.5 + 2)
    if not image.size:
        return Patch(image)
    is_sharp = subpixels < 2 ** (index - 4)  # One sample on such a cusp would add a percent of the flux.
    law = math.log2(peak), math.log2(b / math.log(2)) - math.log2(subpixels) / index, 0.5 / index
    place = centre - complex(left, top)
    _draw_sersic(image, place, shape.direction, shape.axis_ratio, *law, _CORE if is_sharp else _NEAREST)
    return Patch(image / image.sum() if subpixels < _COMPACT else image, top, left)


def half_light_radius(*parts: tuple[float, float, float]) -> float:
    """That of several Sérsic profiles together, each given as its share of the light, radius and index."""
    from scipy import optimize, special

    def excess(r: float) -> float:
        within = (
            share * special.gammainc(2 * n, _sersic_b(n) * (r / own) ** (1 / n)) for share, own, n in parts
        )
        return sum(within) - 0.5

    radii = [radius for _, radius, _ in parts]
    return float(optimize.brentq(excess, 0.9 * min(radii), 1.1 * max(radii), rtol=1e-3))


def _sersic_b(index: float) -> float:
    """Ciotti and Bertin (1999)."""
    return 2 * index - 1 / 3 + 4 / (405 * index) + 46 / (25515 * index**2)


@compiled
def _draw_sersic(
    image: Image,
    centre: complex,
    direction: complex,
    ratio: float,
    log_peak: float,
    log_b: float,
    power: float,
    core: float,
) -> None:
    """2^(log_peak - 2^log_b s^power) for the squared radius s, or for `core` if that is more."""
    cos, sin = direction.real, direction.imag
    form = (
        np.float32(ratio * cos**2 + sin**2 / ratio),
        np.float32(2 * cos * sin * (ratio - 1 / ratio)),
        np.float32(ratio * sin**2 + cos**2 / ratio),
    )
    law = np.float32(log_peak), np.float32(log_b), np.float32(power), np.float32(core)
    left, values = np.float32(centre.real), image.reshape(-1)
    for row in range(len(image)):
        y, line = np.float32(row - centre.imag), image[row]
        for column in range(len(line)):
            line[column] = _squared(form, np.float32(np.int32(column)) - left, y)
    _to_brightness(values, law)
    rows, columns = _near(centre.imag, image.shape[0]), _near(centre.real, image.shape[1])
    samples, ends = np.empty(_MOST_SAMPLES, np.float32), np.zeros(len(rows) * len(columns) + 1, np.int64)
    number = 0
    for row in rows:
        for column in columns:
            end = _sample(samples, ends[number], form, column - centre.real, row - centre.imag)
            number += 1
            ends[number] = end
    _to_brightness(samples[: ends[-1]], law)
    number = 0
    for row in rows:
        for column in columns:
            image[row, column] = _mean(samples, ends[number], ends[number + 1])
            number += 1


@inlined
def _near(place: float, length: int) -> range:
    """The subpixels along one axis that are averaged around a cusp."""
    low, high = max(place - _CUSP_SUBPIXELS, -1), min(place + _CUSP_SUBPIXELS, length)
    return range(math.floor(min(low, length)) + 1, math.ceil(max(high, 0)))


@inlined
def _squared(form: tuple[np.float32, ...], x: np.float32, y: np.float32) -> np.float32:
    return (form[0] * x + form[1] * y) * x + form[2] * y * y


@compiled
def _to_brightness(squared: Image, law: tuple[np.float32, ...]) -> None:
    """In place. Short loops keep more values under way at once than one long chain of steps would."""
    log_peak, log_b, power, core = law
    for start in range(0, len(squared), _STRETCH):
        part = squared[start : start + _STRETCH]
        for n in range(len(part)):
            part[n] = min(log_b + power * log2(max(part[n], core)), _LOG_FAINTEST)
        for n in range(len(part)):
            part[n] = max(log_peak - exp2(part[n]), np.float32(-126))
        for n in range(len(part)):
            part[n] = exp2(part[n])


@inlined
def _sample(samples: Image, start: int, form: tuple[np.float32, ...], x: float, y: float) -> int:
    """Appends the squared radii of a subpixel's samples, which are denser near the cusp. Gives their end."""
    side = int(_CUSP_SAMPLES / max(1, 4 * max(abs(x), abs(y)) - 2)) + 1
    step = np.float32(1 / side)
    left, top = np.float32(x + (step - 1) / 2), np.float32(y + (step - 1) / 2)
    for down in range(side):
        height, first = top + step * np.float32(down), np.uint64(start + down * side)
        for across in range(side):
            samples[first + np.uint64(across)] = _squared(
                form, left + step * np.float32(np.int32(across)), height
            )
    return start + side * side


@inlined
def _mean(values: Image, start: int, stop: int) -> float:
    even = odd = np.float32(0)  # Two sums, since each addition waits for the one before.
    for n in range(start, stop - 1, 2):
        even, odd = even + values[np.uint64(n)], odd + values[np.uint64(n + 1)]
    return (even + odd + (stop - start) % 2 * values[stop - 1]) / (stop - start)


def halo(grid: Grid, centre: complex, radius: float) -> Image:
    """On the whole grid: light that falls as r⁻³ outside a core of `radius` arcseconds."""
    image = np.empty((grid.side, grid.side), np.float32)
    _draw_halo(image, grid.place(centre), (radius / grid.subpixel) ** 2)
    return image


@compiled
def _draw_halo(image: Image, centre: complex, core: float) -> None:
    scale, left = np.float32(math.sqrt(core) / (2 * math.pi)), np.float32(centre.real)
    for row in range(len(image)):
        line, rest = image[row], np.float32(core + (row - centre.imag) ** 2)
        for column in range(len(line)):
            squared = (np.float32(np.int32(column)) - left) ** 2 + rest
            line[column] = scale / (squared * np.sqrt(squared))
    for row in _near(centre.imag, len(image)):
        for column in _near(centre.real, len(image)):
            x, y, total = column - centre.real - 0.5, row - centre.imag - 0.5, 0.0
            for corner in range(4):  # The integral over a rectangle is its solid angle from above the centre.
                u, v = x + corner % 2, y + corner // 2
                angle = math.atan(u * v / math.sqrt(core * (core + u * u + v * v)))
                total += angle if corner in (0, 3) else -angle
            image[row, column] = total / (2 * math.pi)


@compiled
def add_clumps(image: Image, places: np.ndarray, fluxes: np.ndarray, sigma: float) -> None:
    """Adds round Gaussians at column + i row. `sigma`, in subpixels, must be 0.5 or more."""
    reach = int(3.5 * sigma) + 1
    for number in range(len(places)):
        x, y, peak = places[number].real, places[number].imag, fluxes[number] / (2 * math.pi * sigma**2)
        left, right = max(int(x) - reach, 0), min(int(x) + reach + 2, image.shape[1])
        across = np.exp(-((np.arange(left, right) - x) ** 2) / (2 * sigma**2)).astype(np.float32)
        for row in range(max(int(y) - reach, 0), min(int(y) + reach + 2, image.shape[0])):
            height, line = np.float32(peak * math.exp(-((row - y) ** 2) / (2 * sigma**2))), image[row, left:]
            for column in range(len(across)):
                line[column] += height * across[column]


def spiral(
    grid: Grid, shape: Ellipse, radius: float, arms: int, pitch: float, rng: np.random.Generator
) -> Patch:
    """A clumpy disk with logarithmic arms. `pitch` is in degrees, and its sign is the arms' sense."""
    phase = np.float32(2 * math.pi * rng.random())

    def profile(r: Image, azimuth: Image) -> Image:
        winding = arms * (azimuth - np.log(r + np.float32(0.05)) / np.float32(math.tan(math.radians(pitch))))
        contrast = np.minimum(3 * r, 1.6) * (np.cos(winding + phase) - 1)
        return np.exp(contrast - np.float32(1.3) * r) * np.clip(3.5 - r, 0, 1) * np.minimum(3 * r, 1)

    return _clumpy_disk(grid, shape, radius, 3.5, profile, 0.35, rng)


def ring(grid: Grid, shape: Ellipse, radius: float, width: float, rng: np.random.Generator) -> Patch:
    """A clumpy, lopsided ring, whose Gaussian `width` is a share of its radius."""
    contrast, phase = np.float32(rng.random()), np.float32(2 * math.pi * rng.random())
    spread = max(width, grid.subpixel / max(radius, grid.subpixel) / 2)

    def profile(r: Image, azimuth: Image) -> Image:
        return np.exp(contrast * np.cos(azimuth + phase) - np.minimum(((r - 1) / spread) ** 2 / 2, _FAINTEST))

    return _clumpy_disk(grid, shape, radius, 1 + 4 * width, profile, 0.5, rng)


def _box(grid: Grid, centre: complex, reach: float) -> tuple[int, int, Image]:
    """The first row and column of the grid within `reach` subpixels of a place, and an image of that part."""
    x, y, side = centre.real, centre.imag, grid.side
    top, bottom = int(min(max(y - reach, 0), side)), int(min(max(y + reach + 2, 0), side))
    left, right = int(min(max(x - reach, 0), side)), int(min(max(x + reach + 2, 0), side))
    return top, left, np.empty((bottom - top, right - left), np.float32)


def _polar(grid: Grid, shape: Ellipse, radius: float, reach: float) -> tuple[int, int, Image, Image]:
    """An inclined disk's own radius, in units of `radius`, and azimuth."""
    centre, subpixels = grid.place(shape.centre), radius / grid.subpixel
    top, left, box = _box(grid, centre, reach * subpixels)
    x = (np.arange(box.shape[1], dtype=np.float32) + (left - centre.real)) / subpixels
    y = (np.arange(box.shape[0], dtype=np.float32)[:, None] + (top - centre.imag)) / subpixels
    cos, sin, ratio = shape.direction.real, shape.direction.imag, shape.axis_ratio
    along, across = x * cos + y * sin, y * (cos / ratio) - x * (sin / ratio)
    return top, left, np.sqrt(along**2 + across**2), np.arctan2(across, along)


def _clumpy_disk(
    grid: Grid,
    shape: Ellipse,
    radius: float,
    reach: float,
    profile: Callable[[Image, Image], Image],
    strength: float,
    rng: np.random.Generator,
) -> Patch:
    """Draws a `profile` of radius and azimuth. The light that falls off the grid is lost."""
    radius = max(radius, grid.subpixel)
    top, left, r, azimuth = _polar(grid, shape, radius, reach)
    noise = rng.standard_normal((_KNOTS, _KNOTS), np.float32) * np.float32(strength)
    corner = complex(left, top) - grid.place(shape.centre)
    clumping = _between_knots(noise, corner, r.shape, 2 * reach * radius / grid.subpixel)
    image = profile(r, azimuth) * np.exp(clumping)
    share = 1.0
    if min(top, left) == 0 or max(top + r.shape[0], left + r.shape[1]) == grid.side:
        spokes = shape.direction * (np.cos(_SPOKES) + 1j * shape.axis_ratio * np.sin(_SPOKES))
        places = grid.place(shape.centre) - (grid.side - 1) / 2 * (1 + 1j)
        places = places + reach * radius / grid.subpixel * _RINGS * spokes
        light = profile(np.float32(reach) * _RINGS, _SPOKES) * _RINGS
        share = light[np.maximum(abs(places.real), abs(places.imag)) < grid.side / 2].sum() / light.sum()
    return Patch((image * (share / (image.sum() or 1))).astype(np.float32, copy=False), top, left)


@compiled
def _between_knots(knots: Image, corner: complex, shape: tuple[int, int], span: float) -> Image:
    """Smooth noise on subpixels from `corner`, counted from a disk's centre. The knots `span` the disk."""
    columns = _spread(np.ascontiguousarray(knots.T), corner.real, shape[1], span)
    return _spread(np.ascontiguousarray(columns.T), corner.imag, shape[0], span)


@compiled
def _spread(knots: Image, first: float, length: int, span: float) -> Image:
    spread = np.zeros((length, knots.shape[1]), np.float32)
    for row in range(length):
        place, target = ((first + row) / span + 0.5) * (len(knots) - 1), spread[row]
        for knot in range(max(math.ceil(place - 3), 0), min(math.ceil(place + 3), len(knots))):
            weight, line = np.float32(math.exp(-((place - knot) ** 2) / 0.8)), knots[knot]
            for column in range(len(target)):
                target[column] += weight * line[column]
    return spread
