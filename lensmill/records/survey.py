"""The record of a survey's example. Features may be added, never renamed or dropped."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lensmill.arrays import Image
from lensmill.records.features import ARCSEC, Side, array, integer, names, number, square
from lensmill.records.record import Record

NO_PARENT = NO_LABEL = -1
_RATE = "electron/s"
_BANDS = Side("band count")
_IMAGE = (*square("pixels"), _BANDS)


@dataclass(frozen=True, eq=False, kw_only=True)
class SurveyImage(Record):
    """A cut-out of a survey, with the main facts of its truth. What does not apply is 0, or -1 for an id."""

    kind = "survey"
    marks = frozenset({"image", "bands", "is lens"})

    image: Image = array("image", _IMAGE, "The observed image, without the sky's mean.", _RATE)
    variance: Image = array("variance", _IMAGE, "The variance of each pixel's noise.", f"({_RATE})^2")
    psf: Image = array("psf", (*square("psf pixels"), _BANDS), "The image of a star at a pixel's centre.")
    bands: tuple[str, ...] = names("bands", "The bands' names, in the order of the last axis.")
    zero_point: Image = array("zero point", (_BANDS,), "The AB magnitude of one electron a second.", "mag")
    pixel_scale: float = number("pixel scale", "Side of a pixel.", ARCSEC)
    kappa: Image | None = array("kappa", square("pixels"), "Half the deflection's divergence.", optional=True)
    source: Image | None = array(
        "source",
        (*square("src pixels"), _BANDS),
        "Unlensed, on the supersampled grid, centred on itself.",
        _RATE,
        True,
    )
    arcs: Image | None = array(
        "arcs", _IMAGE, "The lensed source through the PSF, without noise.", _RATE, True
    )
    mask: Image | None = array(
        "mask", square("pixels"), "1 where the arcs reach 1 sigma over all bands.", optional=True
    )
    rgb: Image | None = array(
        "rgb",
        (*square("pixels"), 3),
        "The image through `stretch`: whole numbers from 0 to 255.",
        optional=True,
    )
    lens_magnitude: Image = array("lens magnitude", (_BANDS,), "Magnitude of the whole lens galaxy.", "mag")
    source_magnitude: Image = array(
        "source magnitude", (_BANDS,), "Magnitude of the source before lensing.", "mag"
    )

    is_lens: int = integer(
        "is lens", "1 if there are arcs, else 0; -1 for a real object that has no such label."
    )
    example_id: int = integer(
        "example id", "The index in its split, and the key of its row in truth.parquet."
    )
    galaxy_set: int = integer("galaxy set", "Position in the recipe's list of galaxies; -1 for a negative.")
    galaxy_id: int = integer("galaxy id", "The source's parent within that set; -1 if it has none.")
    kappa_set: int = integer("kappa set", "Position in the recipe's list of kappa; -1 if there is no mass.")
    kappa_id: int = integer("kappa id", "The map's parent within that set; -1 for a power law.")
    images: int = integer(
        "images", "Number of images of the source's centre that are magnified by 0.1 or more."
    )
    subhalos: int = integer("subhalos", "Number of subhalos.")
    z_lens: float = number("z lens", "Redshift of the lens.")
    z_source: float = number("z source", "Redshift of the source.")
    effective_einstein_radius: float = number(
        "effective Einstein radius", "Within it, the mean kappa is 1.", ARCSEC
    )
    magnification: float = number("flux magnification", "The arcs' flux in the image over the source's.")
    signal_to_noise: float = number("signal to noise", "√Σ arcs² / variance, over all pixels and bands.")
    theta_e: float = number("theta e", "The Einstein radius that the power law or map was given.", ARCSEC)
    slope: float = number("slope", "The power law's density slope; 2 is isothermal.")
    mass_x: float = number("mass x", "The lens's centre, from the image's.", ARCSEC)
    mass_y: float = number("mass y", "The y of the lens's centre.", ARCSEC)
    mass_axis_ratio: float = number("mass axis ratio", "Minor over major axis.")
    mass_angle: float = number("mass angle", "Angle of the mass's major axis, from x towards y.", "degree")
    shear_1: float = number("shear 1", "First component of the external shear.")
    shear_2: float = number("shear 2", "Second component of the external shear.")
    source_x: float = number("source x", "The source's centre, from the image's.", ARCSEC)
    source_y: float = number("source y", "The y of the source's centre.", ARCSEC)
    source_radius: float = number("source radius", "The source's half-light radius.", ARCSEC)

    @classmethod
    def lacks_parent(cls, features: Mapping[str, Any], key: str) -> bool:
        """Whether these are a survey record's features, and `key` names a parent that it does not have.

        Model 1 stored 0 for that, so the value itself cannot tell.
        """
        if not features.keys() >= cls.marks:
            return False
        if key in ("galaxy id", "galaxy set", "kappa id", "kappa set") and NO_PARENT in features.get(key, ()):
            return True
        if key in ("galaxy id", "galaxy set"):
            return not np.any(features["is lens"])
        return key == "kappa id" and bool(np.any(features.get("slope", 0)))

    @classmethod
    @cache
    def truth_fields(cls) -> tuple[str, ...]:
        """The fields that repeat a column of the truth, under its name."""
        fields = list(cls.features())
        return tuple(fields[fields.index("is_lens") :])
