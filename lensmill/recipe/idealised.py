"""The `observation` and `selection` sections of an idealised recipe."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lensmill.distributions import DrawnNonNegative, DrawnPositive
from lensmill.inputs.kappa.settings import Redshifts
from lensmill.physics.convention import Convention
from lensmill.settings import Natural, NonNegative, Pixels, Positive, Settings, as_written, with_synonym


class Optics(Redshifts):
    """The grids of the forward model."""

    convention: Convention = "standard"
    lens_pixels: Pixels = Field(128, description="Side of the image. Its field is the kappa map's.")
    source_fov: Positive = Field(3, description="Arcseconds that a source's stamp is made to span.")
    tukey_alpha: float = Field(0, ge=0, le=1, description="Share of a source that a Tukey window tapers.")
    psf_cutout_size: int = Field(21, ge=1, description="Side of the PSF in pixels; odd unless censai.")

    @model_validator(mode="after")
    def _check_psf(self) -> Self:
        side = self.psf_cutout_size
        if self.convention == "standard" and side % 2 == 0:
            raise ValueError(
                f"psf_cutout_size {side} is even, so the PSF has no centre; use {side + 1}, "
                "or the convention censai"
            )
        if side > self.lens_pixels:
            raise ValueError(f"psf_cutout_size ({side}) must not exceed lens_pixels ({self.lens_pixels})")
        return self


class Observation(Optics):
    """The grids, the seeing and the noise."""

    psf_fwhm: DrawnPositive = as_written(
        {"normal": (0.08, 0.05), "min": 0.06, "max": 0.3},
        description="FWHM of the Gaussian PSF, in arcseconds.",
    )
    noise_rms: DrawnNonNegative = as_written(
        {"normal": (0.01, 0.03), "min": 0.001, "max": 0.1},
        description="Standard deviation of the white noise; a source's peak is 1.",
    )
    labels: list[str] = Field(
        [], description="Columns of the truth that the records hold too, under those names."
    )


class Cuts(Settings):
    """What a lens must satisfy to be kept."""

    min_magnification: NonNegative = Field(3, description="Least area of signal, image over source.")
    signal_threshold: float = Field(
        0.1, description="The value above which a pixel counts towards that area."
    )
    edge: Natural = Field(5, description="Width of the image's border in pixels.")
    edge_signal_tolerance: float = Field(0.2, description="No pixel of the border may exceed this.")
    min_source_signal_pixels: Natural = Field(20, description="Least number of bright pixels in the source.")
    source_signal_threshold: float = Field(0.1, description="The value above which a source pixel is bright.")
    min_kappa: float = Field(1, description="Least peak of kappa.")


class Selection(Cuts):
    """The cuts, and the image that they see."""

    image: Literal["observed", "noiseless"] = Field(
        "observed", description="The image that the cuts see. In the observed one, noise counts as signal."
    )
    min_area_magnification: NonNegative | None = Field(
        None, description="The unambiguous name of min_magnification, which in a survey compares fluxes."
    )

    @model_validator(mode="before")
    @classmethod
    def _merge_names(cls, values: Any) -> Any:
        return with_synonym(values, "min_area_magnification", "min_magnification", "min_flux_magnification")
