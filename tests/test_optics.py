import numpy as np
import pytest
from scipy import stats

from lensmill.arrays import Orientation
from lensmill.physics.deflection import deflect, reoriented, resampled
from lensmill.physics.noise import add_noise
from lensmill.physics.psf import blur, gaussian_taps
from lensmill.physics.ray_tracing import warp
from lensmill.seeds import generator
from tests import reference
from tests.support import halo

ODD_AND_EVEN = [63, 64]


def grid(pixels, fov):
    return np.meshgrid(*[reference.centres(pixels, fov, "standard")] * 2)


@pytest.mark.parametrize("name", ["same_grid", "mixed_grids"])
def test_censai_convention_matches_censai(data, name):
    censai = np.load(data / "censai" / "forward" / f"{name}.npz")
    pixels, fov = len(censai["lens"]), float(censai["kappa_fov"])
    alpha = deflect(resampled(censai["kappa"], pixels, "censai"), fov, "censai")
    taps = gaussian_taps(float(censai["fwhm"]), len(censai["psf"]), pixels, fov, "censai")
    image = blur(warp(censai["source"], float(censai["source_fov"]), alpha, fov, "censai"), taps)
    np.testing.assert_allclose(np.moveaxis(alpha, 0, -1), censai["alpha"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(np.outer(taps, taps), censai["psf"], atol=1e-6, rtol=0)
    np.testing.assert_allclose(image, censai["lens"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("pixels", [2, 3, 8, 9, 17, 31, 50, 65, 129, 300, *ODD_AND_EVEN])
def test_one_pixel_deflects_as_a_point_mass_and_not_itself(pixels):
    kappa = np.zeros((pixels, pixels), "f4")
    row, column = pixels // 5, pixels - 1
    kappa[row, column] = 30
    x, y = grid(pixels, 5.0)
    dx, dy = x - x[row, column], y - y[row, column]
    squared = np.where(kappa > 0, np.inf, dx**2 + dy**2)
    expected = 30 * (5 / pixels) ** 2 / np.pi * np.stack([dx, dy]) / squared
    np.testing.assert_allclose(deflect(kappa, 5.0, "standard"), expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("pixels", ODD_AND_EVEN)
def test_off_centre_gaussian_mass_matches_its_closed_form(pixels):
    x, y = grid(pixels, 8.0)
    dx, dy, sigma = x - 0.41, y + 0.73, 0.6
    squared = dx**2 + dy**2
    kappa = 2 * np.exp(-squared / (2 * sigma**2))
    expected = 2 * sigma**2 * (2 - kappa) * np.stack([dx, dy]) / squared
    # Leaving out a pixel's own mass costs 0.005 arcseconds; half a pixel's offset would cost 0.12.
    np.testing.assert_allclose(deflect(kappa.astype("f4"), 8.0, "standard"), expected, atol=0.007)


@pytest.mark.parametrize("source_pixels", [200, 201])
@pytest.mark.parametrize("pixels", ODD_AND_EVEN)
def test_warp_matches_a_closed_form_source(pixels, source_pixels):
    def light(x, y):
        return np.exp(-((x - 0.2) ** 2) / 0.18 - (y + 0.3) ** 2 / 0.08)

    x, y = grid(pixels, 6.0)
    alpha = np.stack([0.7 * x + 0.1 * y + 0.05, 0.4 * y - 0.2]).astype("f4")
    image = warp(light(*grid(source_pixels, 4.0)).astype("f4"), 4.0, alpha, 6.0, "standard")
    np.testing.assert_allclose(image, light(x - alpha[0], y - alpha[1]), atol=2e-3)


@pytest.mark.parametrize("pixels", ODD_AND_EVEN)
def test_psf_is_centred_and_has_its_width(pixels):
    point = np.zeros((pixels, pixels), "f4")
    point[20, 41] = 1
    image = blur(point, gaussian_taps(0.5, 21, pixels, 0.1 * pixels, "standard"))
    y, x = np.mgrid[:pixels, :pixels]
    assert [image.sum(), (image * x).sum(), (image * y).sum()] == pytest.approx([1, 41, 20], rel=1e-6)
    assert 0.1 * np.sqrt(8 * np.log(2) * (image * (x - 41) ** 2).sum()) == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize(("convention", "side"), [("standard", 3), ("censai", 4)])
def test_a_vanishing_fwhm_still_gives_a_psf(convention, side):
    assert gaussian_taps(1e-9, side, 32, 5.0, convention).sum() == pytest.approx(1)


@pytest.mark.parametrize("convention", ["standard", "censai"])
@pytest.mark.parametrize(("old", "pixels", "side"), [(24, 24, 5), (20, 33, 7), (33, 20, 19), (24, 48, 1)])
def test_forward_model_matches_the_reference(convention, old, pixels, side):
    side += convention == "censai"
    kappa, source = halo(old), np.random.default_rng(1).random((15, 15), "f4")
    taps = gaussian_taps(0.6, side, pixels, 6.0, convention)
    alpha = deflect(resampled(kappa, pixels, convention), 6.0, convention)
    expected = reference.forward(kappa, source, np.outer(taps, taps), 6.0, 2.5, pixels, convention)
    np.testing.assert_allclose(blur(warp(source, 2.5, alpha, 6.0, convention), taps), expected, atol=1e-5)


@pytest.mark.parametrize("pixels", [7, 16, 50])
def test_resampling_conserves_mass(pixels):
    assert resampled(halo(), pixels, "standard").mean() == pytest.approx(halo().mean(), rel=1e-6)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_deflection_follows_turns_mirrors_and_factors(turns, mirror):
    orientation = Orientation.of(turns, mirror)
    turned = np.fliplr(np.rot90(halo(), turns)) if mirror else np.rot90(halo(), turns)
    assert np.array_equal(orientation.apply(halo()), turned)
    alpha = reoriented(deflect(halo(), 6.0, "standard"), orientation, 1.7)
    np.testing.assert_allclose(alpha, reference.deflection(1.7 * turned, 6.0), atol=2e-6)


@pytest.mark.parametrize("pixels", [600, 601])
def test_noise_is_white_and_gaussian(pixels):
    image = np.full((pixels, pixels), 2, "f4")
    add_noise(image, 0.25, generator(0))
    noise = ((image - 2) / 0.25).ravel().astype(float)
    assert stats.kstest(noise, "norm").pvalue > 0.01
    assert np.count_nonzero(np.abs(noise) > 3.5) == pytest.approx(len(noise) * 4.65e-4, rel=0.25)
    for values in (noise, (noise**2 - 1) / np.sqrt(2)):  # At every lag, pixels are independent.
        correlation = np.fft.irfft(np.abs(np.fft.rfft(values)) ** 2, len(values)) / len(values)
        assert np.abs(correlation[1:]).max() < 5.5 / pixels
