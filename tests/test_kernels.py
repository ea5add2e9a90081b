"""Each tuned kernel, against the plain computation in double precision."""

import numba
import numpy as np
import pytest
from scipy import ndimage, signal, special
from threadpoolctl import threadpool_limits

from lensmill import seeds
from lensmill.arrays import Orientation, product
from lensmill.inputs.galaxies.augment import unit_range
from lensmill.physics.deflection import resampled
from lensmill.physics.grid import Ellipse, Grid
from lensmill.physics.kernels import images, pixels, powers
from lensmill.physics.kernels.binning import binned, spectra_of
from lensmill.physics.kernels.separable import correlate
from lensmill.physics.lights import Sersic
from lensmill.physics.noise import add_noise, detector_noise, electrons
from lensmill.physics.ray_tracing import trace, trace_finely, warp
from lensmill.physics.stamps import CleanedStamp, drawn_on_subpixels
from lensmill.physics.stars import halo
from tests.scenes import drawn


def each(function, values):
    return np.array(numba.njit(lambda given: [function(value) for value in given])(values))


def test_the_polynomials():
    rng = np.random.default_rng(0)
    logarithms = rng.uniform(-120, 120, 9999).astype("f4") / rng.choice([1, 100], 9999).astype("f4")
    values, turns = np.exp2(logarithms), rng.integers(2**32, size=9999, dtype="u4")
    np.testing.assert_allclose(each(powers.exp2, logarithms), np.exp2(logarithms.astype(float)), rtol=3e-7)
    np.testing.assert_allclose(each(powers.log2, values), np.log2(values.astype(float)), rtol=3e-7, atol=1e-7)
    angles = 2 * np.pi * turns / 2**32
    np.testing.assert_allclose(each(powers.direction, turns).T, [np.cos(angles), np.sin(angles)], atol=6e-7)
    (x, y), turns = rng.normal(size=(2, 9999)).astype("f4"), rng.uniform(-9, 9, 9999).astype("f4")
    found = numba.njit(lambda: [powers.azimuth(x[n], y[n]) for n in range(9999)])()
    np.testing.assert_allclose(found, np.arctan2(y, x, dtype=float) / (2 * np.pi), atol=2e-7)
    np.testing.assert_allclose(each(powers.cosine, turns), np.cos(2 * np.pi * turns.astype(float)), atol=1e-6)


@pytest.mark.parametrize("step", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("size", "first", "pixels"), [(6, 2, 2), (25, 3, 18), (32, 4, 24), (54, 9, 35), (90, 11, 68)]
)
def test_binning_is_a_convolution_of_which_each_pixels_first_subpixel_is_kept(size, first, pixels, step):
    rng, side, kept = (
        np.random.default_rng(size),
        size * step,
        slice(first * step, (first + pixels) * step, step),
    )
    planes, kernels = rng.random((2, side, side), np.float32) ** 8, rng.random((2, 5, 3))
    wrapped = np.roll(np.pad(kernels, ((0, 0), (0, side - 5), (0, side - 3))), (-2, -1), (1, 2))
    spectra = [spectra_of(kernel, step) for kernel in wrapped]
    for given in (planes, planes[0]):
        both = zip(np.broadcast_to(given, planes.shape), kernels, strict=True)
        expected = np.array([signal.convolve2d(*pair, "same")[kept, kept] for pair in both])
        np.testing.assert_allclose(
            binned(given, spectra, [1, 0.5], step, first, pixels), expected * [[[1]], [[0.5]]], atol=3e-6
        )
    with pytest.raises(ValueError, match="do not fit"):
        binned(planes, [spectra_of(np.ones((side + step,) * 2), step)] * 2, [1, 1], step, first, pixels)


@pytest.mark.parametrize(("index", "radius"), [(0.5, 0.3), (1, 0.12), (4, 1.5), (5, 0.8)])
def test_a_sersic_profile_is_its_formula(index, radius):
    grid, shape = Grid.of(30, 0.1, 5, 2), Ellipse(0.213 - 0.387j, 0.6, 25)
    b = special.gammaincinv(2 * index, 0.5)
    peak = b ** (2 * index) / special.gamma(2 * index) / (2 * np.pi * index) * (grid.subpixel / radius) ** 2

    def formula(positions):
        axes = (positions - shape.centre) * shape.direction.conjugate()
        return peak * np.exp(
            -b * (np.hypot(axes.real * 0.6**0.5, axes.imag / 0.6**0.5) / radius) ** (1 / index)
        )

    image, offsets = (
        drawn(
            Sersic(x=0.213, y=-0.387, axis_ratio=0.6, angle=25, radius=radius, index=index, magnitudes={}),
            grid,
        ),
        (np.arange(61) - 30) / 61 * grid.subpixel,
    )
    away = (grid.positions() - shape.centre) / grid.subpixel
    is_near = np.maximum(abs(away.real), abs(away.imag)) < 4.5
    np.testing.assert_allclose(
        image[~is_near], formula(grid.positions())[~is_near], rtol=5e-3, atol=1e-6 * peak
    )
    means = formula(grid.positions()[is_near][:, None, None] + offsets + 1j * offsets[:, None]).mean((1, 2))
    np.testing.assert_allclose(image[is_near], means, rtol=0.02, atol=1e-3 * means.max())


def test_a_stars_halo_holds_the_light_that_its_formula_gives_the_grid():
    grid = Grid.around(0, 201, 0.05)
    for core in (0.02, 0.5):
        within = 2 / np.pi * np.arctan(5.025**2 / core / np.sqrt(core**2 + 2 * 5.025**2))
        image = halo(grid.side, grid.place(0.013 + 0.031j), core / grid.subpixel)
        assert image.sum() == pytest.approx(within, rel=1e-3) and image.argmax() == 101 * 201 + 100


def test_rays_read_a_source_as_scipy_does():
    rng = np.random.default_rng(0)
    source, alpha = rng.random((9, 9), np.float32), rng.normal(0, 4, (2, 21, 21)).astype("f4")
    y, x = np.mgrid[:21, :21] - alpha[::-1].astype(float)
    expected = ndimage.map_coordinates(source, [y - 8.7 + 4, x - 11.2 + 4], order=1)
    np.testing.assert_allclose(trace(source, 11.2 + 8.7j, alpha), expected, atol=5e-6)
    padded = ndimage.map_coordinates(np.pad(source, 1), [y - 5, x - 5], order=1)
    np.testing.assert_allclose(warp(source, 9, alpha, 21, "standard"), padded, atol=5e-6)
    assert 0 < np.count_nonzero(expected) < np.count_nonzero(padded) < 21**2


def test_noise_is_box_and_mullers_and_electrons_repeat_their_edges():
    add_noise(image := np.ones((37, 27), np.float32), 3, seeds.generator(1))
    radii, angles = (
        seeds.generator(1).bit_generator.random_raw(500).view("<u4").reshape(2, -1) + 0.5
    ) / 2**32
    normal = np.sqrt(-2 * np.log(radii)) * [np.cos(2 * np.pi * angles), np.sin(2 * np.pi * angles)]
    np.testing.assert_allclose(image.ravel(), 1 + 3 * normal.ravel()[:999], atol=2e-5)
    light, (sky, seconds) = image[None, :27] * np.float32([[[1]], [[-2]]]), np.float32([[1, 2], [30, 50]])
    expected = (np.maximum(light, 0).astype(float) + sky[:, None, None]) * seconds[:, None, None]
    assert np.array_equal(
        electrons(light, sky, seconds, 2), np.pad(expected, ((0, 0), (2, 2), (2, 2)), "edge")
    )


@pytest.mark.parametrize(
    ("side", "size", "before"), [(1, 1, 0), (5, 5, 3), (37, 43, 6), (37, 31, 0), (9, 9, 6)]
)
@pytest.mark.parametrize("taps", [[0.1, 0.2, 0.7, -0.3, 0.4, 0.05, 0.6], [0, 0, 0, 0, 1, 0.5, 0], [0] * 7])
def test_a_separable_filter_is_scipys(side, size, before, taps):
    image, result = np.random.default_rng(0).random((side, side), np.float32), np.empty((size, size), "f4")
    correlate(image, np.float32(taps), before, result)
    expected = signal.correlate2d(np.pad(image, (before, size + 7)), np.outer(taps, taps), "valid")
    np.testing.assert_allclose(result, expected[:size, :size], atol=2e-6)


@pytest.mark.parametrize("shape", [(2, 2), (8, 8), (19, 19), (27, 43)])
def test_any_view_of_an_image_is_copied(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    unaligned = np.frombuffer(b"?" + image.tobytes(), "f4", offset=1).reshape(shape)
    turned = [Orientation.of(n % 4, n > 3).apply(each) for n in range(8) for each in (image, unaligned)]
    others = [image[::2, ::2], image.astype(">f4"), image.astype(float), image[None]]
    for view in (*turned, *(each[1:, :-1] for each in turned), *others):
        np.testing.assert_array_equal(images.scaled(view, -2), (-2 * view).astype("f4"))


@pytest.mark.parametrize("shift", [-9, -0.3, 0, 2])
def test_what_the_cuts_measure(shift):
    image = np.random.default_rng(0).random((21, 21), np.float32) + np.float32(shift)
    assert images.extremes(image.ravel()) == (image.min(), image.max())
    assert images.count_above(image.ravel(), 0.4) == np.count_nonzero(image > 0.4)
    clipped = np.maximum(image, 0) - np.maximum(image, 0).min()
    np.testing.assert_array_equal(unit_range(image), clipped / (clipped.max() or 1))
    for row, column, width in np.random.default_rng(0).integers(21, size=(200, 3)) // [1, 1, 3]:
        (lit := np.zeros_like(image))[row, column] = 1
        assert images.rim_exceeds(lit, width, 0.5) == (min(row, column, 20 - row, 20 - column) < width)


def test_what_a_survey_measures():
    rng = np.random.default_rng(0)
    arcs, light = rng.normal(1, 1, (2, 2, 13, 13)).astype("f4")
    empty, seconds, shares = np.float32([[0.5, 0], [30, 2], [1, 0.7]])[..., None, None]
    taps, variance = np.float32([[0.2, 0.5, 0.3], [0, 1, 0]]), empty + np.maximum(light, 0) / seconds
    np.testing.assert_allclose(pixels.with_photons(light, empty, seconds, shares), variance * shares, 1e-6)
    variance += np.float32(0.01)
    squared = (arcs**2 / np.maximum(variance, abs(arcs) / seconds)).sum(axis=(1, 2)) / shares.ravel()
    spread = [
        (signal.correlate2d(a, np.outer(t, t)) ** 2).sum()
        for a, t in zip(arcs / variance**0.5, taps, strict=True)
    ]
    found = pixels.matched_filter(arcs, variance, seconds, taps, shares)
    assert found == pytest.approx((squared**2 / spread).sum() ** 0.5, rel=1e-5)
    own = np.maximum(arcs, 1e-30)
    expected = (own**2 / (own + np.maximum(light, 0))).sum(axis=(1, 2)) / own.sum(axis=(1, 2))
    assert pixels.share_of_light(arcs, light) == pytest.approx(expected.max(), rel=1e-5)
    assert pixels.is_countable(light, empty, seconds)
    for value in (np.nan, -np.inf, 1e18):
        light[1, 3, 4] = value
        assert not pixels.is_countable(light, empty, seconds)
    for bands in range(1, 5):
        planes = rng.random((bands, 5, 5), np.float32)
        np.testing.assert_array_equal(pixels.bands_last(planes), np.dstack(planes))


def test_a_detectors_noise_has_each_bands_variance_and_correlation():
    sky, seconds, read = np.float32([[2, 0.01], [100, 50], [5, 1]])
    light, taps = np.full((2, 400, 400), 0.1, "f4"), np.float32([[0.25, 0.5, 0.25], [0, 1, 0]])
    noise = detector_noise(light, sky, seconds, read, taps, seeds.generator(0))
    white = ((sky + 0.1) * seconds + read**2) / seconds**2
    np.testing.assert_allclose(noise.var(axis=(1, 2)), white * [0.375**2, 1], rtol=0.02)
    neighbours = (noise[:, 1:] * noise[:, :-1]).mean(axis=(1, 2)) / noise.var(axis=(1, 2))
    np.testing.assert_allclose(neighbours, [2 / 3, 0], atol=0.01)


def test_a_small_source_is_averaged_over_each_subpixel():
    y, x = np.mgrid[:12, :12].astype(float)
    alpha, source = np.float32([0.3 * x + 0.2 * y, -0.4 * y]), np.random.default_rng(0).random((19, 19), "f4")
    across, down = (
        (np.arange(count) + 0.5) / count - 0.5 for count in (3, 6)
    )  # By the lengths of its sides.
    x, y = x[..., None, None] + across, y[..., None, None] + down[:, None]
    places = np.broadcast_arrays(9 + 4 * (1.4 * y - 7.3), 9 + 4 * (0.7 * x - 0.2 * y - 3.1))
    expected = 16 * ndimage.map_coordinates(np.pad(source[1:-1, 1:-1], 1), places, order=1).mean(axis=(2, 3))
    found = trace_finely(np.pad(source[1:-1, 1:-1], 1), 4, 3.1 + 7.3j, alpha)
    np.testing.assert_allclose(found[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-4)
    assert np.count_nonzero(found) > 15


@pytest.mark.parametrize(("scale", "samples", "mirrored"), [(0.7, 1, False), (2.4, 3, True)])
def test_a_stamp_is_resampled_as_scipy_does(scale, samples, mirrored):
    stamp, direction = np.pad(np.random.default_rng(0).random((11, 11), "f4"), 2), np.exp(0.6j)
    galaxy, within = CleanedStamp(stamp, 7.2 + 6.9j, 3, 9), (np.arange(samples) + 0.5) / samples - 0.5
    offsets = (
        Grid.around(0, 31, 1).positions()[..., None, None] + within + 1j * within[:, None] - (0.3 - 0.4j)
    )
    offsets *= scale / direction
    places = galaxy.centre + (offsets.conj() if mirrored else offsets)
    expected = ndimage.map_coordinates(stamp, [places.imag, places.real], order=1).sum(axis=(2, 3))
    found = drawn_on_subpixels(galaxy, 31, 15.3 + 14.6j, 3 / scale, direction, mirrored)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=2e-5 * found.max())


def test_matrix_products_do_not_depend_on_the_number_of_threads():
    rng, found = np.random.default_rng(0), []
    kappa, first, second = rng.random((500, 500), "f4"), rng.random((129, 40)), rng.random((40, 130))
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append((resampled(kappa, 130, "standard").tobytes(), product(first, second).tobytes()))
    assert found[0] == found[1]
    np.testing.assert_allclose(product(first, second), np.einsum("ij,jk", first, second))
