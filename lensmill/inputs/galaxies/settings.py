"""The settings of galaxies."""

from typing import Literal

from pydantic import Field

from lensmill.array_files.settings import BandFiles, ByBand
from lensmill.distributions import DrawnPositive
from lensmill.settings import (
    Location,
    Natural,
    NonNegative,
    ParentCount,
    Pixels,
    Positive,
    Settings,
    as_written,
)


class StampGrid(Settings):
    """The grid that a galaxy is drawn on."""

    pixels: Pixels = Field(128, description="Side of a stamp.")
    pixel_scale: Positive = Field(0.03, description="Arcseconds per pixel.")


class CosmosGalaxies(StampGrid):
    """Real galaxies from a GalSim COSMOS or RealGalaxy catalogue."""

    path: Location = Field(description="The catalogue's file, or its folder.")
    sample: str | None = Field(None, description="23.5 or 25.2, where the folder has both; 25.2 if unset.")
    exclusion_level: Literal["none", "bad_stamp", "bad_fits", "marginal"] = Field(
        "marginal", description="Which of GalSim's quality cuts to apply."
    )
    min_flux: NonNegative = Field(0, description="Leave out galaxies whose fitted flux is not above this.")
    preprocess: bool = Field(
        False, description="Subtract the noise level, clip at 0 and scale the peak to 1."
    )
    signal_threshold: float = Field(
        0, description="With preprocess: the value above which a pixel is signal."
    )
    signal_pixels: Natural = Field(0, description="With preprocess: drop stamps with fewer pixels of signal.")


class SyntheticGalaxies(StampGrid):
    """Galaxies made of a bulge, a disk and knots, with HST's blur and noise. They need no data."""

    count: ParentCount = Field(1000, description="How many galaxies.")
    half_light_radius: DrawnPositive = as_written(
        {"log_uniform": (0.15, 0.6)}, description="Half-light radius of the disk, in arcseconds."
    )
    peak_to_noise: DrawnPositive = as_written(
        {"log_uniform": (10, 80)}, description="The brightest pixel over the noise's standard deviation."
    )


class GalaxyImages(BandFiles):
    """Galaxies' stamps, of any sizes."""

    path: ByBand[Location] = Field(description="A file, folder or glob; or a list with one for each band.")
    bands: Literal["one", "several"] | None = Field(
        None, description="Whether an array of three axes is a stack of stamps in one band, or one stamp."
    )


class GalaxyAugmentation(Settings):
    """How each use of a stamp differs from the last. It is always rotated by a multiple of 90°."""

    crop: Natural = Field(0, description="Pixels cut from each side.")
    max_shift: Natural = Field(0, description="Largest shift of the window in pixels, at most crop.")
