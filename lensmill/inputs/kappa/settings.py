"""The settings of convergence maps."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lensmill.distributions import DrawnNonNegative, DrawnPositive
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

KappaFov = Annotated[
    Positive | None,
    Field(description="Longer side of the whole map in arcseconds, in place of the input's own."),
]


class Redshifts(Settings):
    """Where the lens and the source are."""

    z_lens: Positive = Field(0.5, description="Redshift of the lens.")
    z_source: Positive = Field(1.5, description="Redshift of the source.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.z_source <= self.z_lens:
            raise ValueError(f"z_source ({self.z_source:g}) must be above z_lens ({self.z_lens:g})")
        return self


class MapFiles(Settings):
    """Convergence maps in FITS, NumPy or HDF5 files."""

    path: Location = Field(description="A file, folder or glob of FITS, .npy, .npz or HDF5 files.")
    key: str | None = Field(None, description="Which array or FITS extension, where a file has several.")
    kappa_fov: KappaFov = None
    test_set: bool = Field(False, description="Use the halos of test_kappa.txt, not of train_kappa.txt.")


class SyntheticHalos(Settings):
    """Elliptical isothermal halos with satellites. They need no data."""

    count: ParentCount = Field(1000, description="How many halos.")
    pixels: Pixels = Field(128, description="Side of a map.")
    kappa_fov: Positive = Field(7.68, description="Side of a map in arcseconds.")
    axis_ratio: DrawnPositive = as_written({"uniform": (0.5, 0.95)}, description="Minor over major axis.")
    satellites: DrawnNonNegative = as_written({"uniform": (1, 8)}, description="Mean number of satellites.")


class KappaGeometry(Settings):
    """How a map is rotated and cut."""

    crop: Natural = Field(0, description="Pixels cut from each side.")
    max_shift: NonNegative = Field(1.0, description="Largest shift of the window in arcseconds, below crop.")
    rotate_by: Annotated[Literal["90", "uniform"], BeforeValidator(str)] = Field(
        "90", description="Rotate by multiples of 90°, or by any angle (interpolated bilinearly)."
    )


class KappaAugmentation(KappaGeometry):
    """How each use of a map differs from the last."""

    theta_e: DrawnPositive | None = Field(
        None, description="Einstein radius in arcseconds that kappa is scaled to; unscaled if unset."
    )
