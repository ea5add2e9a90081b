"""The sections of `survey` that give the sources and the lens galaxy their light."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lensmill.distributions import Drawn, DrawnNonNegative, DrawnOffset, DrawnPosition, DrawnPositive, within
from lensmill.physics.ellipticity import Components
from lensmill.physics.photometry import Template
from lensmill.physics.plugged import PluginSettings, spelt_out
from lensmill.settings import (
    Settings,
    as_written,
    check_pair,
)

MAX_REDSHIFT = 20

Templates = Annotated[
    list[Template],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]
Redshift = Annotated[Drawn, AfterValidator(within(0.01, MAX_REDSHIFT))]
Magnitude = Annotated[Drawn, AfterValidator(within(5, 99))]
_MAGNITUDE = "AB magnitude in the reference band, before any lensing."
_SED = "Spectra to choose from, redshifted: elliptical, spiral, late_spiral, irregular, flat."


class LightSettings(Settings):
    """How bright and how large a galaxy is."""

    magnitude: Magnitude
    magnitude_redshift: float | None = Field(
        None,
        ge=0.01,
        le=MAX_REDSHIFT,
        description="The redshift at which `magnitude` holds. If set, a galaxy dims with distance.",
    )
    sed: Templates
    colours: dict[str, Annotated[Drawn, AfterValidator(within(-20, 20))]] = Field(
        {}, description="Magnitudes to add to the spectrum's, by the band's name."
    )
    half_light_radius: DrawnPositive
    radius_unit: Literal["kpc", "arcsec"] = Field("kpc", description="The unit of `half_light_radius`.")


class _LensedLight(LightSettings):
    """A lensed galaxy, whose shape comes from the recipe's `galaxies`."""

    magnitude: Magnitude = as_written({"uniform": (23, 25.5)}, _MAGNITUDE)
    sed: Templates = Field(["late_spiral", "irregular"], description=_SED)
    half_light_radius: DrawnPositive = as_written(
        {"log_uniform": (0.8, 2.5)}, "The half-light radius that the source is scaled to."
    )
    offset: DrawnNonNegative = as_written(
        {"uniform": (0.03, 0.6)}, "The source's distance from the caustics' centre, in Einstein radii."
    )
    x: DrawnPosition | None = Field(None, description="Its position in arcseconds from the image's centre.")
    y: DrawnPosition | None = Field(None, description="With `x`, this takes the place of `offset`.")

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        check_pair(self, "x", "y", "offset")
        return self


class SecondSource(_LensedLight):
    """Another galaxy, behind the first."""

    z: Redshift = as_written({"uniform": (2, 4)}, "Its redshift. A draw in front of the first is rejected.")
    share: float = Field(1, ge=0, le=1, description="The share of the candidates that have one.")
    first_theta_e: DrawnOffset = as_written(
        0,
        "The Einstein radius for it of the first source, which is then an isothermal sphere, in arcseconds.",
    )


class SourceLight(_LensedLight):
    """The lensed galaxy, whose shape comes from the recipe's `galaxies`."""

    pixels: int = Field(
        128, ge=8, le=2048, description="Side of the stored `source`, whose pixel is the supersampled one."
    )


class LensLight(Components, LightSettings):
    """A Sérsic galaxy that follows the mass."""

    magnitude: Magnitude = as_written({"uniform": (19, 21)}, _MAGNITUDE)
    sed: Templates = Field(["elliptical"], description=_SED)
    half_light_radius: DrawnPositive = as_written(
        {"log_uniform": (3, 8)}, "Half-light radius of the circle of equal area."
    )
    sersic_index: Annotated[Drawn, AfterValidator(within(0.3, 8))] = as_written(
        {"uniform": (2.5, 5)}, "The Sérsic index: 1 for a disk, 4 for de Vaucouleurs's profile."
    )
    angle_offset: Drawn = as_written(
        {"normal": (0, 10)}, "Angle from the mass's major axis to the light's, in degrees."
    )
    axis_ratio_offset: Drawn = as_written(
        {"normal": (0, 0.07)}, "The light's axis ratio less the mass's. The result stays from 0.2 to 1."
    )
    centre_offset: DrawnOffset = as_written(
        {"uniform": (0, 0.03)}, "Distance from the mass's centre to the light's, in arcseconds."
    )
    profile: Annotated[PluginSettings, BeforeValidator(spelt_out)] | None = Field(
        None, description="A light of your own in place of the Sérsic profile: {kind: module:Class}."
    )
