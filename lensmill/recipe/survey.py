"""The `survey` section of a recipe."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lensmill.array_files.settings import SkyImages, by_band, paths_of
from lensmill.distributions import Drawn, DrawnOffset, DrawnPosition, within
from lensmill.errors import SettingsError
from lensmill.inputs.images.settings import Hosts, RealObjects
from lensmill.limits import MAX_PLANE_RAYS, MAX_RAYS
from lensmill.physics.bands import Band, ImagePsf
from lensmill.physics.ellipticity import Component
from lensmill.physics.masses import MassSettings, analytic_kinds
from lensmill.physics.plugged import spelt_out
from lensmill.physics.point_sources import PointSources
from lensmill.physics.substructure import LineOfSight, Subhalos
from lensmill.recipe.instruments import with_preset
from lensmill.recipe.lights import LensLight, Redshift, SecondSource, SourceLight
from lensmill.recipe.sky import (
    Detector,
    Environment,
    Population,
    SkyField,
    SkyNegatives,
    SpectraSpread,
    Stretch,
)
from lensmill.settings import (
    ColumnName,
    NonNegative,
    Settings,
    as_written,
    check_pair,
    refuse_changed,
    suggestion,
)

_MOST_FIELD_GALAXIES = 100_000
_LARGEST_FIELD = 100
"""In square arcminutes."""

FOREGROUNDS = ("alone", "neighbours", "spiral", "ring")
LABEL_BLOCK = 1000
"""In each block of this many examples, and in a last shorter one, the share of negatives is exact."""
_TAKEN = (
    *("source_", "galaxy_", "image", "point_source_", "second_source_", "lens_", "light_", "mass_", "host_"),
    *("subhalo_", "los_", "sheet_", "halo_", "companion_", "neighbour_", "field_", "central_", "artefact_"),
)
AnalyticSet: Any = reduce(or_, analytic_kinds())
if TYPE_CHECKING:
    AnalyticMass = MassSettings
else:
    AnalyticMass = Annotated[AnalyticSet, Field(discriminator="kind"), BeforeValidator(spelt_out)]


class FurtherMass(Settings):
    """A dark mass beside the main one, in any plane."""

    mass: AnalyticMass = Field(description="Any analytic kind of `kappa`, with its keys.")
    x: DrawnPosition = as_written(0, "Its position in arcseconds from the main mass's centre.")
    y: DrawnPosition = as_written(0, "The same along y.")
    z: Redshift | None = Field(
        None, description="Its redshift; the lens's if unset. A draw behind the source is rejected."
    )


class FieldGalaxies(Settings):
    """Unlensed Sérsic galaxies, anywhere in the image."""

    density: float = Field(
        70, ge=0, le=10_000, description="Galaxies per square arcminute, from `brightest` to `faintest`."
    )
    brightest: float = Field(20, ge=5, description="The least AB magnitude, in the reference band.")
    faintest: float = Field(26, le=40, description="The greatest AB magnitude, in the reference band.")
    slope: float = Field(0.33, gt=0, le=1, description="Slope of the galaxies' counts, in dex a magnitude.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.brightest >= self.faintest:
            raise ValueError("brightest must be a smaller magnitude than faintest")
        return self


class Background(SkyImages):
    """Real cut-outs to put behind the scene. They bring their own noise."""


class Negatives(Settings):
    """Examples without arcs, and the contaminants that make them hard."""

    share: float = Field(0.5, ge=0, le=1, description="The negatives' share of each split, exactly.")
    alone: NonNegative = Field(2, description="Weight of a lens galaxy with nothing more.")
    neighbours: NonNegative = Field(
        1, description="Weight of a lens galaxy with up to three unlensed galaxies close by."
    )
    spiral: NonNegative = Field(1, description="Weight of a lens galaxy with a disk and arms.")
    ring: NonNegative = Field(1, description="Weight of a lens galaxy with a star-forming ring.")
    sky: SkyNegatives | None = Field(None, description="Negatives from the whole sky; {} for the defaults.")
    also_in_lenses: bool = Field(
        True, description="Lenses get contaminants as often as these matched negatives do."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(getattr(self, name) for name in FOREGROUNDS):
            raise ValueError(f"one of {', '.join(FOREGROUNDS)} must be above 0")
        return self


class Survey(Settings):
    """The instrument and the scene."""

    instrument: str | None = Field(
        None, description="A preset: hst, euclid, lsst, roman, jwst, cfhtls, des, kids or hsc."
    )
    bands: list[Band] = Field(
        min_length=1, max_length=32, description="Names, or keys and values; a preset's own if unset."
    )
    every_band: dict[str, Any] | None = Field(
        None, description="Keys of a band, for all bands.", exclude=True
    )
    pixel_scale: float = Field(
        ge=1e-6, le=3600, description="Side of a pixel, in arcseconds. A preset has its own."
    )
    pixels: int = Field(64, ge=8, description="Side of the image.")
    supersampling: int = Field(2, ge=1, le=16, description="Rays along each side of a pixel.")
    psf_pixels: int = Field(21, ge=1, description="Side of the PSF, which is odd.")
    reference_band: str | None = Field(
        None, description="The band that magnitudes are in; the first if unset."
    )
    z_lens: Redshift = as_written(0.5, "Redshift of the lens.")
    z_source: Redshift = as_written(1.5, "Redshift of the source. A draw in front of the lens is rejected.")
    lens_offset: DrawnOffset = as_written(0, "The lens's distance from the image's centre, in arcseconds.")
    lens_x: DrawnPosition | None = Field(None, description="Its position in arcseconds from that centre.")
    lens_y: DrawnPosition | None = Field(
        None, description="With `lens_x`, this takes the place of `lens_offset`."
    )
    shear: Annotated[Drawn, AfterValidator(within(0, 0.9))] = as_written(
        {"uniform": (0, 0.08)}, "Strength of the external shear, whose direction is random."
    )
    shear_1: Component | None = Field(None, description="The shear's first component, lenstronomy's gamma1.")
    shear_2: Component | None = Field(None, description="With `shear_1`, this takes the place of `shear`.")
    external_convergence: Annotated[Drawn, AfterValidator(within(-0.9, 0.9))] | None = Field(
        None, description="That of a sheet of mass in the lens's plane."
    )
    masses: dict[ColumnName, FurtherMass] = Field(
        {}, description="Further masses, each under the name that starts its columns of the truth."
    )
    population: Population | None = Field(
        None, description="Draw redshifts, masses and lights as the sky has them; {} for the defaults."
    )
    environment: Environment | None = Field(None, description="Companions and groups; {} for the defaults.")
    subhalos: Subhalos | None = Field(None, description="Dark substructure; {} for the defaults.")
    line_of_sight: LineOfSight | None = Field(
        None, description="Dark halos in front of the lens and behind it; {} for the defaults."
    )
    source: SourceLight = as_written({}, "The lensed galaxy.")
    second_source: SecondSource | None = Field(None, description="A galaxy behind it; {} for the defaults.")
    point_source: PointSources | None = Field(
        None, description="A quasar or a supernova in the lensed galaxy; {} for the defaults."
    )
    lens_light: LensLight | None = as_written({}, "The lens galaxy; null for none.")
    field_galaxies: FieldGalaxies | None = Field(None, description="Unrelated galaxies; {} for the defaults.")
    field: SkyField | None = Field(
        None, description="Unrelated galaxies and stars as the sky has them, in place of `field_galaxies`."
    )
    spectra: SpectraSpread | None = Field(None, description="Realistic colours; {} for the defaults.")
    detector: Detector | None = Field(
        None, description="Correlated noise and artefacts; {} for the defaults."
    )
    stretch: Stretch | None = Field(
        None, description="Also store an 8-bit colour image; {} for the defaults."
    )
    background: Background | None = Field(
        None, description="Real cut-outs in place of the simulated sky: {path: FILE}."
    )
    hosts: Hosts | None = Field(None, description="Real galaxies to paint the arcs on.")
    negatives: Negatives | None = Field(None, description="Examples without arcs; {} for the defaults.")
    store: list[Literal["kappa", "source", "arcs", "mask"]] = Field(
        [], description="Further arrays for each record: any of kappa, source, arcs, mask."
    )
    labels: list[str] = Field(
        [], description="Columns of the truth that the records hold too, under those names."
    )
    variance: Literal["expected", "observed"] = Field(
        "expected",
        description="The variance is from the noiseless scene, which it gives away, or from the noisy one.",
    )
    arc_flux: float = Field(
        1, ge=0, le=1e6, description="Multiplies the arcs after the cuts. 0 tests for other cues."
    )

    @property
    def band_names(self) -> list[str]:
        """In the order of the image's last axis."""
        return [band.name for band in self.bands]

    @property
    def reference(self) -> int:
        """The reference band's position."""
        return self.band_names.index(self.reference_band or self.bands[0].name)

    @property
    def paths(self) -> list[str]:
        """Those of the backgrounds and of the bands' PSFs."""
        names = self.band_names
        psfs = (
            by_band(b.psf, "path", names)[n] for n, b in enumerate(self.bands) if isinstance(b.psf, ImagePsf)
        )
        return list(dict.fromkeys([*paths_of([self.background], names), *psfs]))

    @property
    def host_sets(self) -> dict[str, RealObjects]:
        """The hosts, and then each pool of negatives, as messages call them."""
        pools = self.hosts.negatives.items() if self.hosts else ()
        return (
            {"hosts": self.hosts, **{f"hosts.negatives.{n}": pool for n, pool in pools}} if self.hosts else {}
        )

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = with_preset(values)
        if values.get("hosts") is not None:  # A host is its own lens galaxy, and has its own neighbours.
            values.setdefault("lens_light", None)
            if isinstance(negatives := values.get("negatives"), Mapping):
                values["negatives"] = dict.fromkeys(FOREGROUNDS[1:], 0) | dict(negatives)
        return values

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        sections: dict[str, Settings | None] = {"background": self.background}
        sections |= {
            f"bands[{n}].psf": b.psf for n, b in enumerate(self.bands) if isinstance(b.psf, ImagePsf)
        }
        for name, each in self.host_sets.items():
            sections |= {f"{name}.image": each.image, f"{name}.psf": each.psf}
        for name, section in sections.items():
            for key, _ in section or ():
                try:
                    by_band(cast(Settings, section), key, self.band_names)
                except SettingsError as error:
                    raise ValueError(f"{name}.{error}") from None
        return self

    @model_validator(mode="after")
    def _check_hosts(self) -> Self:
        if not (hosts := self.hosts):
            return self
        for name in (name for name in ("background", "population") if getattr(self, name)):
            raise ValueError(f"hosts take the place of {name}; give only one of them")
        if self.negatives and self.negatives.sky:
            raise ValueError(
                "negatives.sky would differ from the hosts in its noise; put real objects in hosts.negatives"
            )
        if hosts.negatives and not self.negatives:
            raise ValueError("hosts.negatives need a share of the examples; add negatives: {share: 0.5}")
        if hosts.redshift:
            refuse_changed(self, "hosts.redshift", "", "z_lens")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.band_names
        if len(set(names)) < len(names):
            raise ValueError(f"bands: {max(names, key=names.count)!r} is listed twice")
        check_pair(self, "lens_x", "lens_y", "lens_offset")
        check_pair(self, "shear_1", "shear_2", "shear")
        for name in (name for name in self.masses if f"{name}_".startswith(_TAKEN)):
            raise ValueError(f"masses: other columns of the truth start with {name}; choose another name")
        if (
            self.second_source
            and self.second_source.z.bounds[1] <= self.z_source.bounds[0]
            and not self.population
        ):
            raise ValueError("second_source.z must be above z_source")
        lights = (self.source, self.lens_light, self.second_source, self.point_source)
        coloured = [name for light in lights if light for name in light.colours]
        coloured += (self.stretch and self.stretch.bands) or ()
        for name in {self.reference_band or names[0], *coloured} - set(names):
            raise ValueError(f"there is no band {name!r}; {suggestion(name, names)}")
        if self.psf_pixels % 2 == 0:
            raise ValueError(f"psf_pixels {self.psf_pixels} is even, so the PSF has no centre")
        if (rays := (self.pixels + self.psf_pixels) * self.supersampling) > MAX_RAYS:
            raise ValueError(f"(pixels + psf_pixels) × supersampling must not exceed {MAX_RAYS:,}")
        if self.line_of_sight and self.line_of_sight.planes > (most := MAX_PLANE_RAYS // rays**2):
            raise ValueError(f"line_of_sight.planes: at most {most} fit in memory with {rays:,} rays a side")
        area = ((self.pixels + self.psf_pixels) * self.pixel_scale / 60) ** 2
        if self.field_galaxies and (number := self.field_galaxies.density * area) > _MOST_FIELD_GALAXIES:
            raise ValueError(
                f"field_galaxies: {number:,.0f} in one image are too many; is pixel_scale in arcseconds?"
            )
        if self.z_source.bounds[1] <= self.z_lens.bounds[0] and not (self.hosts and self.hosts.redshift):
            raise ValueError("z_source must be above z_lens")
        if self.negatives and not self.lens_light and (self.negatives.spiral or self.negatives.ring):
            raise ValueError("negatives: spirals and rings belong to lens_light; set their weights to 0")
        if self.field and self.field_galaxies:
            raise ValueError("field takes the place of field_galaxies; give only one of them")
        if self.field and area > _LARGEST_FIELD:
            raise ValueError(
                f"field: {area:,.0f} square arcminutes are too many; is pixel_scale in arcseconds?"
            )
        if self.population:
            refuse_changed(self, "population", "", "z_lens", "z_source")
            drawn = ("magnitude", "magnitude_redshift", "sed", "half_light_radius", "radius_unit")
            refuse_changed(self.source, "population", "source.", *drawn, "offset", "x")
            if self.environment:
                refuse_changed(self.environment, "population", "environment.", "groups")
            if self.lens_light:
                refuse_changed(self.lens_light, "population", "lens_light.", *drawn)
        return self
