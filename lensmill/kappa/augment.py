"""Augmenting a convergence map: turn, shift, crop, then scale."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lensmill.arrays import MASK_LEVEL, Image, Orientation, as_float32, cropped, sealed
from lensmill.errors import InputError, SettingsError
from lensmill.kappa.cosmology import critical_density, redshift_factor
from lensmill.kappa.einstein import einstein_radius, factor_for, ranked
from lensmill.kappa.settings import KappaAugmentation, KappaGeometry, Redshifts
from lensmill.records.kinds import KappaMap
from lensmill.records.slots import Truth
from lensmill.scaling import scaled
from lensmill.seeds import below


class View(NamedTuple):
    """A map after turning and cropping, before scaling."""

    kappa: Image
    fov: float
    orientation: Orientation | None
    """Set if the view is the whole map in this orientation, so that work on the map can be reused."""


def usable(kappa: KappaMap, kappa_fov: float | None = None) -> KappaMap:
    """`well_formed`, and also refuses a map whose values cannot be a convergence."""
    _require_convergence((kappa := well_formed(kappa, kappa_fov)).kappa)
    return kappa


def well_formed(kappa: KappaMap, kappa_fov: float | None = None) -> KappaMap:
    """The map with its field set to `kappa_fov` if that is given. It must have a field, and be finite."""
    if kappa_fov is not None and kappa.kappa_fov != kappa_fov:
        known = kappa.einstein_radius is not None
        radius = einstein_radius(kappa.kappa, kappa_fov) if known else None
        kappa = replace(kappa, kappa_fov=kappa_fov, einstein_radius=radius)
    if not 0 < (kappa.kappa_fov or 0) < math.inf:
        raise InputError("the map has no scale; give kappa_fov, its side in arcseconds")
    if not np.isfinite(kappa.kappa).all():
        raise InputError("the map holds NaN or infinity")
    return kappa


def _require_convergence(kappa: Image) -> None:
    """Ray-traced and mean-subtracted maps dip below 0, but neither far nor on the whole."""
    low, high = float(kappa.min()), float(kappa.max())
    if high >= MASK_LEVEL or low <= -MASK_LEVEL or (low < -5 and -low > 20 * np.median(np.abs(kappa))):
        raise InputError(
            f"the map holds {max(low, high, key=abs) if high >= MASK_LEVEL else low:g}, which can only mark "
            "missing data; fill those pixels in, or set them to 0"
        )
    if low < 0 and (mean := kappa.mean(dtype=float)) < -max(0.05, 0.1 * kappa.std(dtype=float)):
        raise InputError(
            f"the map's mean is {mean:.2g}, a negative mass. If it is log10 of kappa, save kappa itself"
        )
    if high > 5 and kappa.mean() > 5 and (floor := np.quantile(kappa, 0.05)) < high < 2 * floor:
        raise InputError(
            f"the map runs only from {floor:.3g} to {high:.3g}, as the logarithm of a surface density does. "
            "Save the density itself"
        )


def not_blank(kappa: KappaMap) -> KappaMap:
    """The map, unless it has no mass to lens with."""
    if kappa.kappa.max() <= 0:
        raise InputError("the map is blank: it has no pixel above 0")
    return kappa


def draw_view(
    kappa: KappaMap,
    geometry: KappaGeometry,
    rng: np.random.Generator,
    rotate: bool = True,
    mirror: bool = True,
    truth: Truth | None = None,
) -> View:
    """Turns, mirrors, shifts and crops at random. `truth` gets the draws."""
    pixels, fov = len(kappa.kappa), kappa.kappa_fov
    assert fov
    if pixels - 2 * geometry.crop < 2:
        raise SettingsError(f"crop: {geometry.crop} pixels from each side leaves nothing of {pixels}")
    flipped, turns = divmod(below(8, rng), 4)
    turns, is_mirrored, angle = turns * rotate, mirror and bool(flipped), 0.0
    orientation = Orientation.of(turns, is_mirrored)
    image = orientation.apply(kappa.kappa)
    is_whole = not geometry.crop
    if rotate and geometry.rotate_by == "uniform":
        from scipy import ndimage

        image = ndimage.rotate(image, angle := rng.uniform(0, 90), reshape=False, order=1, mode="nearest")
        is_whole = False
    max_shift = min(math.floor(geometry.max_shift * pixels / fov + 1e-6), geometry.crop - 1)
    image, x, y = cropped(image, geometry.crop, max_shift, rng)
    if truth is not None:
        truth.update(
            kappa_turns=turns, kappa_mirrored=is_mirrored, kappa_angle=angle, kappa_shift_x=x, kappa_shift_y=y
        )
    return View(image, as_float32(fov * len(image) / pixels), orientation if is_whole else None)


def augment_kappa(
    kappa: KappaMap,
    augmentation: KappaAugmentation,
    redshifts: Redshifts,
    rng: np.random.Generator,
    rotate: bool = True,
    mirror: bool = True,
) -> KappaMap:
    """A `usable` map as a full record at the given redshifts, with the Einstein radius that was reached."""
    view = draw_view(kappa, augmentation, rng, rotate, mirror)
    before = scaled(view.kappa, redshift_factor(kappa, redshifts))
    law = augmentation.theta_e
    factor = factor_for(ranked(before), view.fov, law.draw(rng)) if law else 1.0
    after = scaled(before, factor)
    return replace(
        kappa,
        kappa=sealed(after),
        kappa_fov=view.fov,
        einstein_radius=einstein_radius(after, view.fov),
        einstein_radius_before_rescaling=einstein_radius(before, view.fov),
        rescaling_factor=factor,
        z_lens=redshifts.z_lens,
        z_source=redshifts.z_source,
        sigma_crit=critical_density(redshifts.z_lens, redshifts.z_source),
    )
