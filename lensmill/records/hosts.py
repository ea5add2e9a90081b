"""The record of a host in a pool."""

from dataclasses import dataclass

from lensmill.arrays import Image
from lensmill.records.features import ARCSEC, Side, array, integer, names, number, square
from lensmill.records.record import Record

_BANDS = Side("band count")
_IMAGE = (_BANDS, *square("pixels"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Host(Record):
    """A real object on a survey's pixels, with what was measured of it. Arrays have their bands first."""

    kind = "host"
    marks = frozenset({"host image", "host key"})

    image: Image = array("host image", _IMAGE, "The cut-out.", "electron/s")
    variance: Image = array("host variance", _IMAGE, "The weight map's or the sky's; 0 where missing.")
    sky: Image = array("sky", (3, _BANDS), "The sky's level, its scatter, and resampling's correlation.")
    is_subtracted: int = integer("is subtracted", "1 if the sky's level was subtracted.")
    has_weights: int = integer("has weights", "1 if the variance is from a weight map.")
    response: Image | None = array(
        "psf response", (_BANDS, *square("psf subpixels")), "The PSF on subpixels.", optional=True
    )
    star: Image | None = array("psf", (_BANDS, *square("psf pixels")), "A star's image.", optional=True)
    key: int = integer("host key", "What it is assigned to a split by: its id, or a hash of that.")
    name: tuple[str, ...] = names("host name", "Its id, as text.")
    is_numbered: int = integer("is numbered", "1 if all ids are whole numbers.")
    magnitudes: Image | None = array("magnitude", (_BANDS,), "99 where it has no flux.", "mag", True)
    x: float | None = number("x", "Its centre, from the image's.", ARCSEC, optional=True)
    y: float | None = number("y", "The y of its centre.", ARCSEC, optional=True)
    axis_ratio: float | None = number("axis ratio", "Minor over major axis, without the PSF.", optional=True)
    angle: float | None = number("angle", "Of the major axis, from x towards y.", "degree", optional=True)
    radius: float | None = number("radius", "Its half-light radius, with the PSF.", ARCSEC, optional=True)
    redshift: float | None = number("redshift", "The catalogue's.", optional=True)
    velocity_dispersion: float | None = number("dispersion", "The catalogue's.", "km/s", optional=True)
