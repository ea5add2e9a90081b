"""A scene: all that decides one example, as plain data. It is the example's row of the truth too."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

from lensmill.errors import SettingsError
from lensmill.physics.artefacts import Artefact
from lensmill.physics.checks import changed, require_within
from lensmill.physics.cosmology import (
    DEFAULT_COSMOLOGY,
    NAMED_COSMOLOGIES,
    Cosmology,
    Plane,
    Planes,
    checked_cosmology,
)
from lensmill.physics.grid import Ellipse
from lensmill.physics.lights import FramedStamp, Light
from lensmill.physics.masses import Mass
from lensmill.physics.real_image import turned_point
from lensmill.physics.stars import Star
from lensmill.records.hosts import Host
from lensmill.records.slots import Truth

OF_THE_ARCS = (
    "source_",
    "galaxy_",
    "z_source",
    "magnification",
    "flux_magnification",
    "signal_to_noise",
    "image",
    "point_source_",
    "second_source_",
    "time_delay_",
    "resolved",
    "contrast",
)
"""The starts of the truth's columns that say nothing of a negative."""
_COUNTS = {"subhalo_x": "subhalos", "los_x": "los_halos"}
_LENS_COLUMNS = {"radius": "lens_radius"} | {
    name: f"light_{name}" for name in ("x", "y", "axis_ratio", "angle")
}


class Cutout(NamedTuple):
    """Which of the recipe's background cut-outs lies behind the scene, and how it is rotated."""

    number: int
    quarter_turns: int = 0
    mirrored: bool = False


class PosedHost(NamedTuple):
    """The real object that a scene is painted on, and how it is rotated, with its PSF."""

    host: Host
    quarter_turns: int = 0
    mirrored: bool = False

    @property
    def shape(self) -> Ellipse:
        """That of its light, in this pose."""
        host, pose = self.host, self[1:]
        direction = turned_point(Ellipse(0, 1, host.angle or 0).direction, *pose)
        angle = math.degrees(math.atan2(direction.imag, direction.real)) % 180
        return Ellipse(turned_point(complex(host.x or 0, host.y or 0), *pose), host.axis_ratio or 1, angle)

    def truth(self) -> Truth:
        """Its columns of the truth. An object from a pool of negatives has only its id, place and pose."""
        host = self.host
        row: Truth = {
            "object_id": host.name[0],
            "host_turns": self.quarter_turns,
            "host_mirrored": self.mirrored,
        }
        row.update(zip(("ra", "dec"), map(float, host.extras.get("position", ())), strict=False))
        if host.magnitudes is not None:
            row |= {"host_id": host.key if host.is_numbered else host.name[0], "host_radius": host.radius}
            row |= self.shape.columns("host")
        return row


@dataclass(frozen=True, kw_only=True)
class SurveyConditions:
    """How a survey sees a scene. Each mapping is by the band's name, and has the bands that it applies to."""

    psf_fwhm: Mapping[str, float] = field(default_factory=dict)
    """Of a Gaussian or Moffat PSF, in arcseconds."""
    psf_image: Mapping[str, int] = field(default_factory=dict)
    """Which of the recipe's PSF images."""
    sky: Mapping[str, float] = field(default_factory=dict)
    """In AB magnitudes a square arcsecond."""
    background: Cutout | None = None
    exposure_factor: Mapping[str, float] = field(default_factory=dict)
    """Multiplies the number of exposures."""
    calibration: Mapping[str, float] = field(default_factory=dict)
    """Magnitudes by which all light appears fainter than the zero point says."""
    sky_error: Mapping[str, float] = field(default_factory=dict)
    """What the sky's subtraction leaves in each pixel, in standard deviations of an empty one."""
    artefacts: Sequence[Artefact] = ()
    host: PosedHost | None = field(default=None, repr=False)

    def truth(self) -> Truth:
        """Its columns of the truth."""
        names = ("psf_fwhm", "psf_image", "sky", "exposure_factor", "calibration", "sky_error")
        row: Truth = {
            f"{name}_{band}": value for name in names for band, value in getattr(self, name).items()
        }
        for name in vars(self.artefacts[0]) if self.artefacts else ():
            row[f"artefact_{name}"] = [getattr(each, name) for each in self.artefacts]
        if self.background:
            row.update(
                zip(("background", "background_turns", "background_mirrored"), self.background, strict=True)
            )
        return row | self.host.truth() if self.host else row


@dataclass(frozen=True, kw_only=True)
class IdealisedConditions:
    """A Gaussian PSF, whose FWHM is in arcseconds, and white noise beside a source whose peak is 1."""

    psf_fwhm: float
    noise_rms: float

    def __post_init__(self) -> None:
        require_within(self, psf_fwhm=(0, math.inf), noise_rms=(0, math.inf))

    def truth(self) -> Truth:
        """Its columns of the truth."""
        return {"psf_fwhm": self.psf_fwhm, "noise_rms": self.noise_rms}


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The masses, lights and observing conditions of one example, in arcseconds, magnitudes and redshifts.

    It and its parts are frozen dataclasses. Change one with `dataclasses.replace`, and give the result to
    `Simulator.render`. x runs along an image's columns and y along its rows, both from the image's centre.
    """

    z_lens: float
    z_source: float
    masses: Sequence[Mass]
    """The main mass first; then, in a survey, the shear, any halo and companions, and the dark halos."""
    sources: Sequence[Light | FramedStamp] = ()
    """The lights behind the lens. A survey's negative has none."""
    lights: Sequence[Light] = ()
    """The lights that are not lensed: the lens galaxy, its neighbours and field galaxies."""
    conditions: SurveyConditions | IdealisedConditions = field(default_factory=SurveyConditions)
    cosmology: Cosmology = DEFAULT_COSMOLOGY
    reference_band: str = ""
    """The band of those magnitudes in the truth whose columns name none."""
    index: int = 0
    """The example's place in its split. With `attempt`, it fixes the noise."""
    attempt: int = 0
    """How many candidates for this example were rejected before this one."""
    notes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What was drawn only on the way to the parameters, such as a spectrum's name. Rendering ignores it."""

    def __post_init__(self) -> None:
        if not (isinstance(self.cosmology, str) and self.cosmology in NAMED_COSMOLOGIES):
            object.__setattr__(self, "cosmology", checked_cosmology(self.cosmology))

    @property
    def planes(self) -> Planes:
        """The distances of the lens and the source."""
        if not 0 < self.z_lens < self.z_source:
            raise SettingsError(
                f"z_source ({self.z_source:g}) must be above z_lens ({self.z_lens:g}), and that above 0"
            )
        return Planes.at(self.z_lens, self.z_source, self.cosmology)

    def plane_of(self, source: Light) -> Plane:
        """That in which a source lies."""
        return self.planes.source if source.z is None else self._plane_at(source.z)

    def planes_of(self, mass: Mass) -> Planes:
        """Its own, and that of the source for which its Einstein radius or its convergence holds.

        That source lies at `z_source` if the mass is in front of that. Otherwise it is the farthest one.
        """
        if mass.z is None:
            return self.planes
        if mass.z < self.z_source:
            return Planes(self._plane_at(mass.z), self.planes.source)
        farthest = max((each.z or self.z_source for each in self._shining_sources), default=self.z_source)
        if mass.z >= farthest:
            raise SettingsError(f"a {type(mass).__name__} at z = {mass.z:g} lies behind every source")
        return Planes(self._plane_at(mass.z), self._plane_at(farthest))

    def _plane_at(self, z: float) -> Plane:
        if not 0 < z < math.inf:
            raise SettingsError(f"a redshift must be a finite number above 0, not {z}")
        return Plane.at(z, self.cosmology)

    def truth(self) -> Truth:
        """The scene as a row of `truth.parquet`, without the columns that only rendering can measure."""
        row: Truth = {"example_id": self.index, "attempts": self.attempt + 1, "z_lens": self.z_lens}
        row |= _joined(map(self._mass_columns, self.masses)) | self.conditions.truth()
        if self.sources:
            row["z_source"] = self.z_source
        if isinstance(self.conditions, SurveyConditions):
            row |= {"is_lens": bool(self.sources), **self._source_columns(), **self._lens_columns()}
            row["class"] = "lens" if self.sources else self.notes.get("class", "lens_galaxy")
            for role in dict.fromkeys(light.role for light in self.lights if light.role != "lens"):
                row |= self._listed(role)
            if not self.masses and not self.sources:
                row["z_lens"] = None
            if self.masses:
                row |= _components("", self.masses[0].shape(self.planes_of(self.masses[0])))
            row |= {count: len(row[name]) for name, count in _COUNTS.items() if name in row}
        else:
            row |= _joined(source.truth() for source in self.sources)
        return self._notes_beside(row) | row

    def _notes_beside(self, row: Truth) -> Truth:
        """A copy of the notes. A list of them becomes null if its objects have been added to or removed."""
        notes = dict(self.notes)
        for name, values in self.notes.items():
            if isinstance(values, list):
                objects = row.get(f"{name.partition('_')[0]}_x", ())
                notes[name] = list(values) if len(values) == len(objects) else [None] * len(objects)
        return notes

    def without_sources(self) -> Self:
        """The same scene as a negative. The columns that described its arcs become null."""
        names = ("z_source", *self.notes, *self._source_columns())
        nulls = dict.fromkeys(name for name in names if name.startswith(OF_THE_ARCS))
        masses = tuple(mass for mass in self.masses if (mass.z or 0) < self.z_source)
        return changed(self, masses=masses, sources=(), notes={**self.notes, **nulls})

    def to_lenstronomy(self, band: str | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """A survey's scene in one band, by default the reference band, as lenstronomy's two dictionaries.

        The first holds the model lists, as its `SimAPI` takes them. The second holds `kwargs_lens`, and
        `kwargs_source_mag` and `kwargs_lens_light_mag` for its `magnitude2amplitude`. Stars become its
        point sources, without their halos, and then there is `kwargs_ps_mag` too.
        """
        from lensmill.simulation.to_lenstronomy import converted

        return converted(self, band)

    @property
    def _shining_sources(self) -> Sequence[Light]:
        return cast(Sequence[Light], self.sources)

    def _mass_columns(self, mass: Mass) -> Truth:
        row = mass.truth(self.planes_of(mass))
        if not mass.name:
            return row
        row["z"] = mass.z or self.z_lens
        return {f"{mass.name}_{name.removeprefix('mass_')}": value for name, value in row.items()}

    def _source_columns(self) -> Truth:
        """Of each kind of source: the first one's parameters, and the brightness of all."""
        kinds: dict[str, list[Light]] = {}
        for each in self._shining_sources:
            kinds.setdefault(source_kind(each), []).append(each)
        if self.sources:
            kinds.setdefault("source", [self._shining_sources[0]])
        row: Truth = {}
        for kind, sources in kinds.items():
            own, plane = sources[0].truth(), self.plane_of(sources[0])
            if "radius" in own:
                own["radius_kpc"] = own["radius"] * plane.kpc_per_arcsec
            if "axis_ratio" in own:
                own |= _components("", Ellipse(0, own["axis_ratio"], own["angle"]))
            row |= {
                f"{kind}_{name}".replace("source_galaxy_", "galaxy_", kind == "source"): each
                for name, each in own.items()
            }
            row |= _total_magnitudes(kind, sources) | ({} if sources[0].z is None else {f"{kind}_z": plane.z})
        return row

    def _lens_columns(self) -> Truth:
        """Of several parts, the first Sérsic profile is the bulge, and the whole galaxy's size is a note."""
        if not (parts := [light for light in self.lights if light.role == "lens"]):
            return {}
        names = _LENS_COLUMNS | ({"radius": "bulge_radius"} if len(parts) > 1 else {})
        row = {
            names.get(name, name): value for name, value in _joined(part.truth() for part in parts).items()
        }
        if "light_axis_ratio" in row:
            row |= _components("light_", Ellipse(0, row["light_axis_ratio"], row["light_angle"]))
        if radius := row.get("lens_radius", self.notes.get("lens_radius")):
            row["lens_radius_kpc"] = radius * self.planes.lens.kpc_per_arcsec
        return row | _total_magnitudes("lens", parts)

    def _listed(self, role: str) -> Truth:
        """The lights of a role, as a list for each parameter."""
        lights = [light for light in self.lights if light.role == role]
        rows = [light.truth() | {"magnitude": light.magnitudes.get(self.reference_band)} for light in lights]
        names = dict.fromkeys(name for row in rows for name in row)
        return {f"{role}_{name}": [row.get(name) for row in rows] for name in names}


def source_kind(source: Light) -> str:
    """The start of a source's columns of the truth."""
    return "point_source" if isinstance(source, Star) else "source" if source.z is None else "second_source"


def _components(start: str, shape: Ellipse) -> Truth:
    ellipticity = shape.ellipticity
    return {f"{start}e1": ellipticity.real, f"{start}e2": ellipticity.imag}


def _joined(rows: Iterable[Truth]) -> Truth:
    """The columns of several parts. Lists are joined; of any other value, the first part's counts."""
    joined: Truth = {}
    for row in rows:
        for name, value in row.items():
            if name not in joined:
                joined[name] = value
            elif isinstance(value, list):
                joined[name] += value
    return joined


def _total_magnitudes(role: str, lights: Sequence[Light]) -> Truth:
    first, *others = lights
    row = {f"{role}_magnitude_{band}": magnitude for band, magnitude in first.magnitudes.items()}
    for band in first.magnitudes if others else ():
        flux = sum(10 ** (-0.4 * light.magnitudes[band]) for light in lights)
        row[f"{role}_magnitude_{band}"] = -2.5 * math.log10(flux)
    return row
