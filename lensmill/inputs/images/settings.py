"""The settings of real objects: hosts to paint arcs on, and pools of negatives."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from lensmill.array_files.settings import PsfFiles, SkyImages
from lensmill.distributions import Drawn, DrawnOffset
from lensmill.settings import Location, NonNegative, Positive, Settings, as_written

Followed = Literal["centre", "axis_ratio", "angle", "einstein_radius"]


class Finding(Settings):
    """Which galaxies of a mosaic are hosts. Each is the brightest object in its own cut-out."""

    brightest: float = Field(17, description="The least AB magnitude, in the reference band.")
    faintest: float = Field(21.5, description="The greatest AB magnitude, in the reference band.")
    min_radius: Positive | None = Field(
        None, description="The least half-light radius in arcseconds; 0.7 of the PSF's FWHM if unset."
    )
    min_colour: float | None = Field(None, description="The least magnitude in the first band less the last.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.brightest >= self.faintest:
            raise ValueError("brightest must be a smaller magnitude than faintest")
        return self


class RealObjects(Settings):
    """Objects in a survey's files. `{COLUMN}` in a path stands for each one's cell of the catalogue."""

    image: SkyImages = Field(description="Their cut-outs, or the mosaics that they are in.")
    psf: PsfFiles | None = Field(None, description="Their PSFs; the bands' own if unset.")
    catalogue: Location | None = Field(
        None,
        description="A CSV or Parquet file, or any table that Astropy reads. Else each image is one object.",
    )
    id: str | None = Field(
        None, description="The column of ids; if unset, one with a usual name, or the row."
    )
    ra: str | None = Field(
        None, description="The column of right ascensions; one with a usual name if unset."
    )
    dec: str | None = Field(None, description="The column of declinations; likewise.")
    skip_bad: bool = Field(False, description="Count and leave out objects whose files are missing or bad.")

    @property
    def columns(self) -> dict[str, str]:
        """The catalogue's columns that are named, by their settings."""
        keys = ("id", "ra", "dec", "label", "redshift", "velocity_dispersion", "magnitude")
        return {key: name for key in keys if (name := getattr(self, key, None)) is not None}

    @model_validator(mode="after")
    def _check_catalogue(self) -> Self:
        if self.columns and not self.catalogue:
            raise ValueError(f"{next(iter(self.columns))} names a column, and there is no catalogue")
        if getattr(self, "find", None) and self.catalogue:
            raise ValueError("find takes the place of a catalogue; give only one of them")
        if self.psf and not (self.psf.path or self.psf.key):
            raise ValueError("psf: give its path, or its key in the images' own files")
        return self


class LabelledObjects(RealObjects):
    """Objects to pack."""

    label: str | None = None


class NegativePool(RealObjects):
    """Real objects of one class, which get no arcs."""

    weight: NonNegative = Field(1, description="Their share of the negatives, relative to the others.")


class Hosts(RealObjects):
    """Real galaxies to paint arcs on."""

    redshift: str | None = Field(None, description="The column of redshifts; drawn from `z_lens` if unset.")
    velocity_dispersion: str | None = Field(
        None, description="The column of dispersions, in km/s. Where there is none, the brightness gives it."
    )
    magnitude: str | None = Field(
        None, description="The column of AB magnitudes in the reference band; measured if unset."
    )
    find: Finding | None = Field(None, description="Find the hosts in mosaics; {} for the defaults.")
    follow: list[Followed] = Field(
        list(get_args(Followed)), description="What the mass takes from its host, unless `kappa` sets it."
    )
    angle_offset: Drawn = as_written(
        {"normal": (0, 10)}, "Angle from the light's major axis to the mass's, in degrees."
    )
    axis_ratio_offset: Drawn = as_written(
        {"normal": (0, 0.07)}, "The mass's axis ratio less the light's. The result stays from 0.3 to 1."
    )
    centre_offset: DrawnOffset = as_written(
        {"uniform": (0, 0.03)}, "Distance from the light's centre to the mass's, in arcseconds."
    )
    weight: NonNegative = Field(
        1, description="The hosts' own share of the negatives, relative to the pools'."
    )
    negatives: dict[str, NegativePool] = Field({}, description="Further pools of negatives, by their class.")

    @model_validator(mode="after")
    def _check_negatives(self) -> Self:
        if taken := self.negatives.keys() & {"lens", "lens_galaxy"}:
            raise ValueError(f"negatives: {min(taken)} is the hosts' own class; choose another name")
        if not self.weight + sum(pool.weight for pool in self.negatives.values()):
            raise ValueError("weight must be above 0, or that of one of the negatives")
        return self
