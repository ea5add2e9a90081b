"""Small survey files, made with GalSim and Astropy, for the bands b and r of `scenes`."""

import galsim
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from lensmill import Simulator
from tests import scenes

NOISE = 0.02
PSF = galsim.Gaussian(fwhm=0.3).shear(g1=0.1, g2=0.15)


def sky(shape, seed=0, noise=NOISE):
    return np.random.default_rng(seed).normal(0, noise, shape).astype("f4")


def galaxy(side=56, q=0.6, angle=30, x=0.23, y=-0.12, flux=100, psf=PSF, scale=0.1):
    """A noiseless Gaussian galaxy. `x` and `y` are in arcseconds from the middle."""
    profile = galsim.Gaussian(half_light_radius=0.35, flux=flux).shear(q=q, beta=angle * galsim.degrees)
    return galsim.Convolve(profile.shift(x, y), psf).drawImage(nx=side, ny=side, scale=scale).array


def star(side=21, psf=PSF, scale=0.1, method="auto"):
    return psf.drawImage(nx=side, ny=side, scale=scale, method=method).array


def wcs(ra=150.0, dec=2.0, scale=0.1, middle=(50, 50), turn=0):
    found = WCS(naxis=2)
    cos, sin = np.cos(np.radians(turn)), np.sin(np.radians(turn))
    found.wcs.ctype, found.wcs.crval, found.wcs.crpix = ["RA---TAN", "DEC--TAN"], [ra, dec], middle
    found.wcs.cd = np.array([[-cos, sin], [sin, cos]]) * scale / 3600
    return found


def write_fits(path, **extensions):
    """Each extension is an image, or an image and its cards."""
    hdus = [fits.PrimaryHDU()]
    for name, content in extensions.items():
        image, cards = content if isinstance(content, tuple) else (content, {})
        hdus.append(fits.ImageHDU(image, fits.Header(dict(cards)), name))
    fits.HDUList(hdus).writeto(path, overwrite=True)
    return path


def simulator(survey, **keys):
    """One split, with analytic sources and masses."""
    plain = {"splits": None, "galaxies": {"kind": "sersic"}, "kappa": {"kind": "power_law"}}
    return Simulator(scenes.recipe(survey, **plain | keys))


def unposed(planes, truth, role="host"):
    """An image [y, x, bands] as it was before it was turned and mirrored."""
    return np.rot90(planes[:, ::-1] if truth[f"{role}_mirrored"] else planes, -truth[f"{role}_turns"])
