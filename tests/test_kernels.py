"""Each tuned kernel of a survey, against the plain computation in double precision."""

import numba
import numpy as np
import pytest
from scipy import ndimage, signal, special

from lensmill import seeds
from lensmill.physics.grid import Ellipse, Grid
from lensmill.physics.kernels import powers
from lensmill.physics.kernels.binning import binned, spectra_of
from lensmill.physics.lights import Sersic
from lensmill.physics.noise import add_noise, electrons
from lensmill.physics.ray_tracing import trace, warp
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
