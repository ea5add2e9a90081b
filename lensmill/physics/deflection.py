"""Deflection fields: α(θ) = (1/π) Σ κ(θ′) (θ − θ′)/|θ − θ′|² × pixel area, over the map alone."""

from functools import lru_cache

import numpy as np

from lensmill.arrays import Image, Orientation, product, read_only
from lensmill.physics.convention import Convention, pixel_spacing
from lensmill.physics.kernels.convolution import Kernel, convolve, prepare, transform_size
from lensmill.physics.kernels.images import scale_into
from lensmill.records.kinds import Deflection, KappaMap


def deflect(kappa: Image, fov: float, convention: Convention) -> Image:
    """The deflection at each pixel in arcseconds, as planes [2, n, n]: x, then y."""
    pixels = len(kappa)
    # The `censai` deflection is the standard one times (n / (n - 1))².
    scale = pixel_spacing(convention, fov, pixels) ** 2 * pixels / fov
    return convolve(kappa, _kernel(transform_size(pixels)), scale)


@lru_cache(maxsize=4)
def _kernel(size: int) -> Kernel:
    """For pixels of side 1, with x as the real part and y as the imaginary: 1 / (π z̄), and 0 at z = 0."""
    offsets = np.fft.fftfreq(size, 1 / size)
    conjugate = offsets - 1j * offsets[:, None]
    conjugate[0, 0] = np.inf
    return prepare(1 / conjugate / np.pi)


def reoriented(alpha: Image, orientation: Orientation, factor: float) -> Image:
    """The deflection of a map after it is rotated and multiplied by `factor`, given that of the map."""
    x, y = alpha[::-1] if orientation.transpose else alpha
    result = np.empty_like(alpha)
    scale_into(result[0], orientation.apply(x), -factor if orientation.flip_x else factor)
    scale_into(result[1], orientation.apply(y), -factor if orientation.flip_y else factor)
    return result


def deflection_of(kappa: KappaMap, convention: Convention = "standard") -> Deflection:
    """Pairs a map, which must have a scale, with its deflection field."""
    assert kappa.kappa_fov
    return Deflection(
        kappa=kappa.kappa,
        alpha=read_only(np.stack(tuple(deflect(kappa.kappa, kappa.kappa_fov, convention)), axis=-1)),
        kappa_fov=kappa.kappa_fov,
        image_fov=kappa.kappa_fov,
        kappa_id=kappa.kappa_id,
        rescaling_factor=kappa.rescaling_factor or 1.0,
        einstein_radius=kappa.einstein_radius,
        extras=kappa.extras,
        slot=kappa.slot,
    )


def resampled(kappa: Image, pixels: int, convention: Convention) -> Image:
    """The map on `pixels` a side over the same field: conserving mass, or bilinear for `censai`."""
    if len(kappa) == pixels:
        return kappa
    weights = _weights(len(kappa), pixels, convention)
    return product(weights, kappa, weights.T)


@lru_cache(maxsize=16)
def _weights(old: int, new: int, convention: Convention) -> Image:
    """Row i holds the share of each old pixel in new pixel i, along one axis."""
    pixels = np.arange(old)
    if convention == "censai":
        weights = 1 - np.abs(np.linspace(0, old - 1, new)[:, None] - pixels)
    else:
        edges = np.linspace(0, old, new + 1)[:, None]
        weights = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)) * new / old
    return weights.clip(min=0).astype(np.float32)
