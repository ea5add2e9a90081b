"""A survey's masses, light and noise, against lenstronomy, GalSim, astropy and closed forms."""

import galsim
import numpy as np
import pytest
from astropy import units
from astropy.cosmology import Planck18
from astropy.io import fits
from lenstronomy.Cosmo.lens_cosmo import LensCosmo
from lenstronomy.LensModel.lens_model import LensModel
from lenstronomy.LensModel.Solver.lens_equation_solver import LensEquationSolver
from scipy import ndimage

from benchmarks.contenders import lenstronomy_scenes as theirs
from lensmill import KappaMap, LensmillError
from lensmill.physics.cosmology import Planes
from lensmill.physics.grid import Grid
from lensmill.physics.lights import Ring, Sersic, Spiral
from lensmill.physics.stamps import isolate
from lensmill.scene import PowerLaw, Shear, Subhalo
from tests.scenes import BANDS, SURVEY, drawn, lopsided_galaxy, noiseless, rendered

GRID = Grid(pixels=31, margin=3, padded=40, step=3, subpixel=0.04)
Y, X = (np.mgrid[:120, :120] - 55) * 0.04
NO_MASS = {"kappa": {"kind": "power_law", "theta_e": 1e-7, "slope": 2}}
DARK = {"every_band": SURVEY["every_band"], "bands": [band | {"sky": 99, "read_noise": 0} for band in BANDS]}
SPHERE = {"kind": "power_law", "theta_e": 1.1, "slope": 2, "axis_ratio": 1}


def deflection(model, **values):
    return np.reshape(LensModel([model]).alpha(X.ravel(), Y.ravel(), [values]), (2, 120, 120))


def deflection_by(mass):
    mass.add_deflection(alpha := np.zeros((2, 120, 120), "f4"), GRID, Planes.at(0.4, 2.2))
    return alpha * GRID.subpixel


def magnitudes(image):
    return np.array([25, 26]) - 2.5 * np.log10(image.sum(axis=(0, 1)))


def in_bands(truth, name):
    return [truth[f"{name}_{band}"] for band in "br"]


@pytest.mark.parametrize(("slope", "ratio"), [(2, 1), (2, 0.6), (1.6, 0.15), (2.5, 0.85)])
def test_the_power_law_is_lenstronomys(slope, ratio):
    ours = deflection_by(PowerLaw(theta_e=1.2, slope=slope, axis_ratio=ratio, angle=25, x=0.13, y=-0.31))
    expected = deflection("EPL", theta_E=1.2, gamma=slope, **theirs.shape(0.13, -0.31, ratio, 25))
    assert (np.hypot(*(ours - expected)) / np.hypot(*expected)).max() < 1e-4


def test_shear_is_lenstronomys():
    ours = deflection_by(Shear(gamma_1=0.05, gamma_2=-0.02, x=0.1, y=-0.3))
    expected = deflection("SHEAR", gamma1=0.05, gamma2=-0.02, ra_0=0.1, dec_0=-0.3)
    np.testing.assert_allclose(ours, expected, atol=1e-7)


@pytest.mark.parametrize("halo", [(1e8, 20, 3), (1e10, 9, 0.7), (1e12, 6, 300)])
def test_a_subhalo_is_lenstronomys(halo):
    ours = deflection_by(Subhalo(x=0.71, y=-0.3, mass=halo[0], concentration=halo[1], truncation=halo[2]))
    expected = deflection("TNFW", **theirs.subhalo(LensCosmo(0.4, 2.2, Planck18), 0.71, -0.3, *halo))
    assert (np.hypot(*(ours - expected)) / np.hypot(*expected)).max() < 1e-3


def test_a_whole_noiseless_scene_is_lenstronomys():
    survey = DARK | {"supersampling": 3, "store": ["source"], "subhalos": {"min_mass": 1e9, "density": 0.03}}
    survey |= {"lens_offset": 0.3, "source": {"magnitude": 22.5}}
    axis = np.arange(-16, 17) * 0.1 / 3
    kernel = 0.5 ** (4 * (axis**2 + axis[:, None] ** 2) / 0.25**2)
    numerics = {
        "supersampling_factor": 3,
        "point_source_supersampling_factor": 3,
        "supersampling_convolution": True,
    }
    for record, row, _ in rendered(survey | {"lens_light": {"sersic_index": 1.5}}, count=2):
        assert row["subhalos"] > 0
        for number, band in enumerate(BANDS):
            models = ["EPL", "SHEAR", *["TNFW"] * row["subhalos"]]
            scene = theirs.Scene(
                SURVEY | survey,
                band,
                kernel / kernel.sum(),
                numerics | {"supersampling_kernel_size": 11},
                models,
            )
            expected = scene.noiseless(row, record.source[..., 0])
            # lenstronomy scatters no light in from beyond the edge.
            assert (
                np.abs(noiseless(record, 0)[..., number] - expected)[3:-3, 3:-3].max() < 0.01 * expected.max()
            )


@pytest.mark.parametrize(("radius", "index"), [(0.5, 4), (0.15, 5), (0.06, 1)])
def test_a_cuspy_galaxy_is_galsims(radius, index):
    ((record, row, _),) = rendered(
        DARK
        | {
            "arc_flux": 0,
            "lens_light": {"half_light_radius": radius, "radius_unit": "arcsec", "sersic_index": index},
            "supersampling": 3,
        }
    )
    galaxy = galsim.Sersic(index, half_light_radius=radius, flux=10 ** (0.4 * (26 - row["lens_magnitude_r"])))
    galaxy = galaxy.shear(q=row["light_axis_ratio"], beta=row["light_angle"] * galsim.degrees).shift(
        row["light_x"], row["light_y"]
    )
    expected = galsim.Convolve(galaxy, galsim.Gaussian(fwhm=0.25)).drawImage(nx=48, ny=48, scale=0.1).array
    found = noiseless(record, 0)[..., 1]
    assert np.abs(found - expected).max() < 0.012 * expected.max() and found.sum() == pytest.approx(
        expected.sum(), rel=0.01
    )


@pytest.mark.parametrize(("supersampling", "radius"), [(1, 0.02), (2, 0.3), (5, 0.1)])
def test_an_unlensed_source_has_its_magnitude_and_size(supersampling, radius):
    source = {
        "magnitude": 23.4,
        "half_light_radius": radius,
        "radius_unit": "arcsec",
        "sed": "flat",
        "colours": {"r": -0.7},
    }
    survey = {"supersampling": supersampling, "source": source, "shear": 0, "store": ["arcs", "source"]}
    for record, truth, _ in rendered(survey, count=3, **NO_MASS):
        for found in (magnitudes(record.arcs), magnitudes(record.source), record.source_magnitude):
            assert found == pytest.approx([23.4, 22.7], abs=1e-3)
        assert truth["magnification"] == pytest.approx(1, abs=1e-3) and truth["images"] == 1
        assert truth["effective_einstein_radius"] is None
    distances = np.hypot(*(np.mgrid[:128, :128] - 63.5)) * 0.1 / supersampling
    half = record.source[distances < radius, 0].sum() / record.source[..., 0].sum()
    assert supersampling == 1 or half == pytest.approx(0.5, abs=0.04)


def test_the_stored_sources_size_does_not_change_the_arcs():
    source = {"half_light_radius": 0.5, "radius_unit": "arcsec"}
    small, large = (
        rendered({"source": source | {"pixels": pixels}, "store": ["arcs", "source"]})[0].record
        for pixels in (16, 128)
    )
    assert np.abs(small.arcs - large.arcs).max() < 0.01 * large.arcs.max()
    assert small.source == pytest.approx(large.source[56:72, 56:72], rel=0.01)
    with pytest.raises(LensmillError, match="200 failed source_too_large"):
        rendered({"source": source | {"half_light_radius": 1e4}})


@pytest.mark.parametrize("radius", [1e-30, 1e-5, 0.003, 0.02])
def test_a_galaxy_far_smaller_than_a_subpixel_keeps_its_flux(radius):
    source = {"half_light_radius": radius, "radius_unit": "arcsec"}
    assert rendered({"source": source, "shear": 0}, **NO_MASS)[0].truth["magnification"] == pytest.approx(
        1, abs=1e-3
    )
    shape = {"x": 0.013, "y": 0.2, "axis_ratio": 0.6, "angle": 30, "radius": radius, "magnitudes": {}}
    lights = [Sersic(index=index, **shape) for index in (0.3, 4, 8)]
    lights += [Spiral(arms=2, pitch=20, **shape), Ring(width=0.1 * radius, **shape)]
    assert [drawn(light, GRID).sum() for light in lights] == pytest.approx([1] * 5, abs=0.04)


def test_a_disk_loses_the_light_that_falls_off_the_grid():
    shape = {"x": 1, "y": 0.5, "axis_ratio": 0.6, "angle": 30, "magnitudes": {}}
    wide = GRID._replace(pixels=GRID.pixels + 200, padded=GRID.padded + 200)
    inner = slice(100 * GRID.step, 100 * GRID.step + GRID.side)
    for light in (Spiral(radius=2.5, arms=2, pitch=20, **shape), Ring(radius=3, width=0.45, **shape)):
        assert (expected := drawn(light, wide)[inner, inner].sum()) < 0.8
        assert drawn(light, GRID).sum() == pytest.approx(expected, abs=0.1)  # The clumps differ.


@pytest.mark.parametrize("level", [0, 0.3])
def test_a_map_without_a_peak_has_its_galaxy_in_the_middle(level):
    sheet = KappaMap(kappa=np.full((32, 32), level, "f4"), kappa_fov=6.4, kappa_id=0)
    ((_, truth, _),) = rendered(kappa_map=sheet, kappa={"kind": "maps", "path": "unread.npy"})
    assert (truth["mass_x"], truth["mass_y"], truth["effective_einstein_radius"]) == (0, 0, None)


def test_padding_does_not_lower_a_cut_outs_variance(tmp_path):
    sky = np.random.default_rng(0).normal(0, 0.1, (2, 2, 48, 48))
    sky[:, 0, :, :30] = sky[:, 1, :15] = 0
    np.save(tmp_path / "sky.npy", sky)
    ((record, _, _),) = rendered({"background": {"path": tmp_path / "sky.npy"}, "lens_light": None})
    is_masked = record.variance > 100
    assert is_masked.sum(axis=(0, 1)).tolist() == [48 * 30, 48 * 15] and not record.image[is_masked].any()
    assert np.median(record.variance[~is_masked]) == pytest.approx(0.01, rel=0.2)


def test_an_isothermal_sphere_gives_its_closed_forms():
    source = {"offset": 0.4, "half_light_radius": 0.05, "radius_unit": "arcsec"}
    survey = {"source": source, "shear": 0, "lens_offset": 0.2, "supersampling": 5, "store": ["kappa"]}
    ((record, truth, _),) = rendered(survey, kappa=SPHERE)
    assert (truth["images"], truth["effective_einstein_radius"]) == (2, pytest.approx(1.1, rel=1e-3))
    assert truth["magnification"] == pytest.approx(2 / 0.4, rel=0.015)
    y, x = (np.mgrid[:48, :48] - 23.5) * 0.1
    radii = np.hypot(x - record.mass_x, y - record.mass_y)
    np.testing.assert_allclose(record.kappa[radii > 0.6], 0.55 / radii[radii > 0.6], rtol=3e-3)


def test_images_are_those_that_lenstronomy_solves_for():
    survey = {
        "source": {"offset": {"uniform": [0.02, 1.4]}},
        "pixels": 72,
        "lens_light": None,
        "bands": BANDS[:1],
    }
    kappa = {"kind": "power_law", "theta_e": 1, "slope": 2, "axis_ratio": 0.5}
    solver, counts = LensEquationSolver(LensModel(["SIE", "SHEAR"])), []
    for _, row, _ in rendered(survey, count=24, kappa=kappa):
        main, shear = theirs.masses(row)
        models = [{key: value for key, value in main.items() if key != "gamma"}, shear]
        found = solver.image_position_from_source(
            row["source_x"], row["source_y"], models, min_distance=0.04, search_window=6
        )
        gains = np.abs(solver.lensModel.magnification(*found, models))
        if not ((gains > 0.05) & (gains < 0.2)).any():
            counts.append((row["images"], (gains > 0.1).sum()))
    ours, expected = zip(*counts, strict=True)
    assert ours == expected and set(ours) >= {1, 2, 4}


def test_redshifts_scale_the_deflection_the_sizes_and_the_light():
    light = {"half_light_radius": 5, "magnitude": 20, "magnitude_redshift": 0.3, "sed": "flat"}
    survey = {"z_lens": {"uniform": [0.3, 1.2]}, "z_source": {"uniform": [0.6, 3]}, "lens_light": light}
    examples = rendered(survey, count=20, kappa={"kind": "power_law", "velocity_dispersion": 250})
    for _, row, _ in examples:
        assert row["theta_e"] == pytest.approx(
            LensCosmo(row["z_lens"], row["z_source"], Planck18).sis_sigma_v2theta_E(250), rel=1e-4
        )
        assert row["lens_radius"] == pytest.approx(
            5 * Planck18.arcsec_per_kpc_proper(row["z_lens"]).value, rel=1e-5
        )
        moduli = [Planck18.distmod(z).value - 2.5 * np.log10(1 + z) for z in (row["z_lens"], 0.3)]
        assert in_bands(row, "lens_magnitude") == pytest.approx([20 + moduli[0] - moduli[1]] * 2, abs=1e-4)
    assert sum(each.rejected["z_source"] for each in examples) > 0


def test_colours_are_galsims_for_the_redshifted_spectrum():
    ((_, row, _),) = rendered({"z_lens": 0.45, "reference_band": "r", "lens_light": {"magnitude": 19}})
    spectrum = galsim.SED("CWW_E_ext.sed", units.angstrom, "flambda").atRedshift(0.45)
    filters = [galsim.Bandpass("1", "nm", *band["wavelengths"]).withZeropoint("AB") for band in BANDS]
    blue, red = map(spectrum.calculateMagnitude, filters)
    assert (
        in_bands(row, "lens_magnitude") == pytest.approx([19 + blue - red, 19], abs=0.01) and blue - red > 2
    )


@pytest.mark.parametrize(("crop", "z_lens"), [(0, 0.5), (4, 0.8)])
def test_a_map_lenses_as_its_mass_should(crop, z_lens):
    y, x = (np.mgrid[:96, :96] - 47.5) / 24
    along, across = (x - 0.2) * 0.8 + y * 0.6, y * 0.8 - (x - 0.2) * 0.6
    kappa = KappaMap(kappa=6 * np.exp(-(along**2 * 0.6 + across**2 / 0.6) / 0.32), kappa_fov=4, kappa_id=7)
    densities = [LensCosmo(*z, Planck18).sigma_crit for z in ((z_lens, 2.5), (0.5, 1.5))]
    shrink = (Planck18.angular_diameter_distance(0.5) / Planck18.angular_diameter_distance(z_lens)).value
    survey = {"z_lens": z_lens, "z_source": 2.5, "store": ["kappa"], "pixels": 64}
    sets = {"kind": "records", "path": "unused", "crop": crop, "max_shift": 0}
    for record, row, _ in rendered(survey, count=4, kappa_map=kappa, kappa=sets):
        mass = 6 * np.pi * 0.32 * densities[1] / densities[0] * shrink**2
        assert record.kappa.sum() * 0.01 == pytest.approx(mass, rel=0.01) and record.kappa_id == 7
        assert row["effective_einstein_radius"] == pytest.approx((mass / np.pi) ** 0.5, rel=0.01)
        places = np.mgrid[:64, :64].reshape(2, -1)[::-1] * 0.1 - 3.15
        weights = record.kappa.ravel().clip(0)
        assert np.average(places, 1, weights) == pytest.approx([record.mass_x, record.mass_y], abs=0.04)
        major = np.linalg.eigh(np.cov(places, aweights=weights))[1][:, 1]
        assert abs(major @ [np.cos(angle := np.radians(record.mass_angle)), np.sin(angle)]) > 0.99
        assert record.mass_axis_ratio == pytest.approx(0.6, abs=0.15)


def test_noise_is_poisson_from_sky_and_objects_with_read_noise():
    bands = [BANDS[0] | {"dark_current": 0.02, "detector_pixel_scale": 0.2}, BANDS[1]]
    sky = np.array([10 ** (0.4 * 3) * 0.01 + 0.02 / 4, 10 ** (0.4 * 4) * 0.01])
    empty = sky / 2000 + np.array([4 * 16 / 4, 4 * 16]) / 2000**2
    survey = {"bands": bands, "lens_light": None, "source": {"magnitude": 19}, "store": ["arcs", "mask"]}
    examples = rendered(survey, count=8)
    for record, truth, _ in examples:
        np.testing.assert_allclose(record.variance, empty + record.arcs.clip(0) / 2000, rtol=1e-4)
        assert truth["signal_to_noise"] == pytest.approx(
            np.sqrt((record.arcs**2 / record.variance).sum()), rel=1e-4
        )
        assert np.array_equal(record.mask, (record.arcs**2 / record.variance).sum(axis=-1) >= 1)
    residuals = np.array([(each.image - each.arcs) / np.sqrt(each.variance) for each, _, _ in examples])
    is_bright = np.array([each.variance > 3 * empty for each, _, _ in examples])
    for part in (residuals[is_bright], residuals[~is_bright]):
        assert len(part) > 3000 and abs(part.mean()) < 0.05 and part.std() == pytest.approx(1, abs=0.03)


def test_an_observed_variance_is_as_noisy_as_the_image():
    ((record, _, _),) = rendered(DARK | {"variance": "observed"})
    np.testing.assert_allclose(record.variance, record.image.clip(0) / 2000, atol=1e-12, rtol=1e-5)


@pytest.mark.parametrize(
    ("psf", "profile"),
    [
        ({"kind": "gaussian", "fwhm": 0.3}, galsim.Gaussian(fwhm=0.3)),
        ({"kind": "moffat", "fwhm": 0.3, "beta": 2.5}, galsim.Moffat(2.5, fwhm=0.3)),
        (
            {
                "kind": "optical",
                "diameter": 0.6,
                "obscuration": 0.3,
                "aberrations": [0, 0, 0, 0.08],
                "blur": 0.1,
            },
            galsim.Convolve(
                galsim.OpticalPSF(lam=800, diam=0.6, obscuration=0.3, coma1=0.1), galsim.Gaussian(fwhm=0.1)
            ),
        ),
    ],
)
def test_a_star_is_galsims(psf, profile):
    source = {"half_light_radius": 1e-3, "radius_unit": "arcsec", "offset": 0, "pixels": 9, "magnitude": 26}
    survey = {"bands": [BANDS[1] | {"wavelengths": [799, 801], "psf": psf}], "pixels": 11, "supersampling": 5}
    ((record, _, _),) = rendered(survey | {"source": source, "shear": 0, "store": ["arcs"]}, **NO_MASS)
    expected = profile.drawImage(nx=11, ny=11, scale=0.1).array
    for found in (record.psf, record.arcs):
        assert np.abs(found[..., 0] - expected / expected.sum()).max() < 0.025 * expected.max()


@pytest.mark.parametrize("oversampling", [1, 4])
def test_a_users_psf_keeps_its_orientation(tmp_path, oversampling):
    profile = galsim.Gaussian(fwhm=0.25).shear(g1=0.2, g2=0.3).shift(0.1, 0)
    method, side = "no_pixel" if oversampling > 1 else "auto", 14 * oversampling + 1
    fits.writeto(
        tmp_path / "psf.fits",
        7 * profile.drawImage(nx=side, ny=side, scale=0.1 / oversampling, method=method).array,
    )
    psf = {"kind": "images", "path": tmp_path / "psf.fits", "oversampling": oversampling, "recentre": False}
    survey = {"store": ["arcs"], "supersampling": 3, "source": {"half_light_radius": 3}}
    ((record, _, _),) = rendered(survey | {"every_band": {"psf": psf}})
    expected = profile.drawImage(nx=11, ny=11, scale=0.1).array
    assert np.abs(record.psf[..., 0] - expected).max() < 0.012 * expected.max()
    ((sharp, _, _),) = rendered(survey | {"every_band": {"psf": {"kind": "gaussian", "fwhm": 1e-3}}})
    blurred = ndimage.convolve(sharp.arcs[..., 0], record.psf[..., 0])
    assert (
        np.abs(blurred - record.arcs[..., 0])[5:-5, 5:-5].max()
        < (1e-5 if oversampling == 1 else 0.08) * blurred.max()
    )


def test_an_oversampled_psf_may_have_even_sides(tmp_path):
    profile = galsim.Gaussian(fwhm=0.25).shear(g1=0.2, g2=0.3)
    image = profile.drawImage(nx=60, ny=56, scale=0.025, method="no_pixel").array
    np.save(tmp_path / "psf.npy", image)
    np.save(tmp_path / "corner.npy", np.pad(image, (0, 200)))
    psf = {"kind": "images", "path": tmp_path / "psf.npy", "oversampling": 4}
    ((record, _, _),) = rendered({"supersampling": 3, "every_band": {"psf": psf}})
    expected = profile.drawImage(nx=11, ny=11, scale=0.1).array
    assert np.abs(record.psf[..., 0] - expected).max() < 0.012 * expected.max()
    with pytest.raises(LensmillError, match=r"corner\.npy: almost none of the PSF's light"):
        rendered({"every_band": {"psf": psf | {"path": tmp_path / "corner.npy", "recentre": False}}})


def test_a_stamp_loses_its_noise_and_neighbours_but_not_its_light():
    clean = lopsided_galaxy().image
    noisy = clean + np.random.default_rng(0).normal(0.05, 0.02, clean.shape).astype("f4")
    noisy[52:56, 20:24] += 2
    found, expected = isolate(noisy), isolate(clean)
    assert found.half_light_radius == pytest.approx(expected.half_light_radius, rel=0.05)
    assert abs(found.centre - expected.centre) < 0.3 and found.image[52:56, 20:24].max() < 1e-3
    assert isolate(np.ones((16, 16), "f4")).reach == 0


def test_rings_lie_along_the_ellipse_and_have_a_flux_of_one():
    planes = drawn(Ring(y=0.2, axis_ratio=0.5, angle=30, radius=1, width=0.05, magnitudes={}), GRID)[None]
    turned = (X + 1j * (Y - 0.2)) * np.exp(-1j * np.radians(30))
    assert planes.sum() == pytest.approx(1) and (
        planes[0] * np.hypot(turned.real, 2 * turned.imag)
    ).sum() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("number", range(4))
def test_theta_e_is_a_real_maps_effective_radius(data, number):
    kappa = KappaMap(
        kappa=np.load(data / "kappa_tng/kappa_maps.npz")["kappa_maps"][number], kappa_fov=7.68, kappa_id=0
    )
    sets = {"kind": "records", "path": "unused", "theta_e": 1.2}
    ((record, row, _),) = rendered({"store": ["kappa"], "z_lens": 0.7}, kappa_map=kappa, kappa=sets)
    y, x = (np.mgrid[:480, :480] - 239.5) * 0.01
    inside = np.hypot(x - record.mass_x, y - record.mass_y) < 1.2
    assert np.kron(record.kappa, np.ones((10, 10)))[inside].mean() == pytest.approx(1, abs=0.01)
    assert row["effective_einstein_radius"] == pytest.approx(1.2, rel=0.01)
