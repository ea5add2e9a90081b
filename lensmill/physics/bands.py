"""The settings of a survey's bands, and of their PSFs."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from lensmill.array_files.settings import ByBand, PsfFiles
from lensmill.distributions import Drawn, DrawnPositive, within
from lensmill.settings import Count, Location, NonNegative, Positive, Settings


class GaussianPsf(Settings):
    """A Gaussian."""

    kind: Literal["gaussian"]
    fwhm: DrawnPositive = Field(description="The FWHM, in arcseconds. A drawn one is rounded to steps of 1%.")


class MoffatPsf(Settings):
    """A Moffat profile, as the atmosphere gives."""

    kind: Literal["moffat"]
    fwhm: DrawnPositive = Field(description="The FWHM, in arcseconds. A drawn one is rounded to steps of 1%.")
    beta: float = Field(
        3.5, gt=1, le=100, description="The Moffat index β. Smaller values give broader wings."
    )


class OpticalPsf(Settings):
    """GalSim's diffraction pattern of a telescope, averaged over the band."""

    kind: Literal["optical"]
    diameter: Positive = Field(description="Diameter of the primary mirror, in metres.")
    obscuration: float = Field(
        0, ge=0, lt=1, description="The secondary mirror's diameter over the primary's."
    )
    struts: int = Field(0, ge=0, le=12, description="Number of struts that hold the secondary mirror.")
    strut_thickness: float = Field(
        0.02, gt=0, lt=0.5, description="A strut's thickness over the primary's diameter."
    )
    aberrations: list[Annotated[float, Field(ge=-2, le=2)]] = Field(
        [], max_length=33, description="Zernike terms from defocus on, in Noll's order, in micrometres."
    )
    blur: NonNegative = Field(0, description="FWHM in arcseconds of a Gaussian for jitter and diffusion.")


class ImagePsf(PsfFiles):
    """Your own images. Each example takes one at random."""

    kind: Literal["images"]
    path: ByBand[Location] = Field(
        description="A file, folder or glob of images; or a list with one for each band."
    )


Psf = GaussianPsf | MoffatPsf | OpticalPsf | ImagePsf


class Band(Settings):
    """One filter of a survey, and how it is exposed."""

    name: str = Field(min_length=1, max_length=40, description="The band's name in records and in `colours`.")
    wavelengths: tuple[Positive, Positive] = Field(description="The filter's edges, in nanometres.")
    filter: str | None = Field(
        None,
        description="For `spectra`: a curve of speclite, such as decam2014-g, or of GalSim, such as "
        "galsim-ACS_wfc_F814W. A top hat between the edges if unset.",
    )
    zero_point: float = Field(ge=0, le=50, description="The AB magnitude that gives one electron a second.")
    sky: Annotated[Drawn, AfterValidator(within(5, math.inf, "in magnitudes, it must stay above 5"))] = Field(
        description="The sky's brightness, in AB magnitudes a square arcsecond."
    )
    exposure: float = Field(ge=1e-3, le=1e8, description="Seconds in each exposure.")
    exposures: Count = Field(1, description="Number of exposures that are added up.")
    read_noise: float = Field(
        0, ge=0, le=1e6, description="Electrons in a detector's pixel, for each exposure."
    )
    dark_current: float = Field(0, ge=0, le=1e6, description="Electrons a second in a detector's pixel.")
    detector_pixel_scale: Positive | None = Field(
        None, description="Side of a detector's pixel in arcseconds, if it is not `pixel_scale`."
    )
    resampling: Literal["none", "bilinear", "lanczos3", "drizzle"] = Field(
        "none", description="For `detector`: how exposures are resampled, which correlates their noise."
    )
    full_well: Positive | None = Field(
        None, description="For `detector`: the electrons that saturate a detector's pixel in one exposure."
    )
    psf: Annotated[Psf, Field(discriminator="kind")] = Field(description="The point-spread function.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 100 <= self.wavelengths[0] < self.wavelengths[1] <= 10_000:
            raise ValueError(
                "wavelengths: give the lower edge, then the upper, from 100 to 10,000 nanometres"
            )
        return self
