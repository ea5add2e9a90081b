"""The settings of particle files, and of the maps that are made from them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lensmill.inputs.kappa.settings import Redshifts
from lensmill.limits import MAX_NEIGHBOURS, MAX_PROJECTIONS
from lensmill.physics.cosmology import Cosmology, checked_cosmology
from lensmill.settings import Location, Natural, NonNegative, Pixels, Positive, Settings

AxisPair = Literal["xy", "xz", "yz", "yx", "zx", "zy"]


class ParticleFiles(Settings):
    """Gadget or Arepo HDF5 files of one halo each, and whatever their headers leave unsaid."""

    path: Location = Field(description="A file, folder or glob of HDF5 cut-outs, each of one halo.")
    particle_types: list[Natural] = Field(
        [], description="The numbers of the PartType groups to use; all that have mass if unset."
    )
    length_unit: Literal["ckpc/h", "cMpc/h", "ckpc", "cMpc", "kpc/h", "Mpc/h", "kpc", "Mpc"] | None = Field(
        None, description="If a file does not say: its unit of length, such as ckpc/h (comoving) or kpc."
    )
    mass_unit: Literal["1e10Msun/h", "1e10Msun", "Msun/h", "Msun"] | None = Field(
        None, description="If a file does not say: its unit of mass, such as 1e10Msun/h or Msun."
    )
    hubble_param: Annotated[float, Field(gt=0, le=2)] | None = Field(
        None, description="If a file does not say: the simulation's h, such as 0.6774."
    )
    snapshot_redshift: NonNegative | None = Field(
        None, description="If a file does not say: the redshift that makes its comoving lengths proper."
    )
    dark_matter_mass: Positive | None = Field(
        None, description="If a file does not say: the mass of a particle of type 1, in the file's unit."
    )
    box_size: NonNegative | None = Field(
        None, description="If a file does not say: its periodic box's side, in its unit. 0 never wraps."
    )


class Rasterization(Redshifts, ParticleFiles):
    """How each halo is centred, smoothed and projected."""

    pixels: Pixels = Field(512, description="Side of a map.")
    kappa_fov: Positive = Field(20, description="Side of a map in arcseconds, with the halo at z_lens.")
    cosmology: Annotated[Cosmology, BeforeValidator(checked_cosmology)] = Field(
        "Planck18", description="Gives the angles and the critical density. Use the recipe's."
    )
    projection: list[AxisPair] = Field(
        [],
        description="Pairs of axes, along a map's x and then its y. Without random_projections, xy xz yz "
        "if unset.",
    )
    random_projections: Natural = Field(
        0, le=MAX_PROJECTIONS, description="How many random views of each halo to make, after those."
    )
    centre: Literal["auto", "potential", "densest"] = Field(
        "auto",
        description="A map's middle. auto is the potential's minimum if every type has a Potential and that "
        "point is in a dense core, and otherwise the densest point.",
    )
    position: list[float] | None = Field(
        None, min_length=3, max_length=3, description="The middle itself: x, y and z in the file's unit."
    )
    catalogue: Location | None = Field(
        None, description="Each halo's middle: a table with the columns id, x, y and z, in the files' unit."
    )
    n_neighbors: int = Field(
        32,
        ge=2,
        le=MAX_NEIGHBOURS,
        description="A particle's width follows the radius that holds this many of its type, itself too.",
    )
    smooth_black_holes: bool = Field(False, description="Smooth type 5 too, which is otherwise points.")

    @property
    def views(self) -> list[str]:
        """The name of each projection of a halo."""
        axes = self.projection or ([] if self.random_projections else ["xy", "xz", "yz"])
        return [*axes, *(f"random {number}" for number in range(self.random_projections))]

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if (self.centre != "auto") + bool(self.position) + bool(self.catalogue) > 1:
            raise ValueError("give only one of centre, position and catalogue")
        if len(set(self.projection)) < len(self.projection):
            raise ValueError("a projection is repeated")
        return self
