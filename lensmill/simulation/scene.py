"""A scene: all that decides one example, as plain data. It is the example's row of the truth too."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, cast

from lensmill.errors import SettingsError
from lensmill.physics.artefacts import Artefact
from lensmill.physics.checks import require_within
from lensmill.physics.cosmology import (
    DEFAULT_COSMOLOGY,
    NAMED_COSMOLOGIES,
    Cosmology,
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
    "images",
    "resolved",
    "contrast",
)
"""The starts of the truth's columns that say nothing of a negative."""
_LENS_COLUMNS = {"radius": "lens_radius"} | {
    name: f"light_{name}" for name in ("x", "y", "axis_ratio", "angle")
}
_LENSTRONOMY_ARGUMENTS = {
    "lens": "kwargs_lens",
    "source_light": "kwargs_source_mag",
    "lens_light": "kwargs_lens_light_mag",
    "point_source": "kwargs_ps_mag",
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
    """The main mass first; then, in a survey, the shear, any halo and companions, and the subhalos."""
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

    def truth(self) -> Truth:
        """The scene as a row of `truth.parquet`, without the columns that only rendering can measure."""
        row: Truth = {"example_id": self.index, "attempts": self.attempt + 1, "z_lens": self.z_lens}
        row |= _joined(mass.truth(self.planes) for mass in self.masses) | self.conditions.truth()
        if self.sources:
            row["z_source"] = self.z_source
        if isinstance(self.conditions, SurveyConditions):
            row |= {"is_lens": bool(self.sources), **self._source_columns(), **self._lens_columns()}
            row["class"] = "lens" if self.sources else self.notes.get("class", "lens_galaxy")
            for role in dict.fromkeys(light.role for light in self.lights if light.role != "lens"):
                row |= self._listed(role)
            if not self.masses and not self.sources:
                row["z_lens"] = None
            if "subhalo_x" in row or "subhalo_x" in self.notes:
                row["subhalos"] = len(row.get("subhalo_x", ()))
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
        return replace(self, sources=(), notes={**self.notes, **nulls})

    def to_lenstronomy(self, band: str | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """A survey's scene in one band, by default the reference band, as lenstronomy's two dictionaries.

        The first holds the model lists, as its `SimAPI` takes them. The second holds `kwargs_lens`, and
        `kwargs_source_mag` and `kwargs_lens_light_mag` for its `magnitude2amplitude`. Stars become its
        point sources, without their halos, and then there is `kwargs_ps_mag` too.
        """
        if not isinstance(self.conditions, SurveyConditions):
            raise SettingsError("only a survey's scene has the magnitudes and sizes that lenstronomy needs")
        lit = (band for light in (*self._shining_sources, *self.lights) for band in light.magnitudes)
        band = band or self.reference_band or next(lit, "")
        parts = {"lens": [model for mass in self.masses for model in mass.lenstronomy(self.planes)]}
        if missing := [
            each for each in (*self._shining_sources, *self.lights) if band not in each.magnitudes
        ]:
            raise SettingsError(f"band: there is no {band!r}, only {', '.join(missing[0].magnitudes)}")
        if any(isinstance(source, Star) for source in self.sources):
            raise SettingsError("a lensed Star has no model in lenstronomy; give the source a radius")
        galaxies = [light for light in self.lights if not isinstance(light, Star)]
        for role, lights in (("source_light", self._shining_sources), ("lens_light", galaxies)):
            models = ((*light.lenstronomy(), light.magnitudes[band]) for light in lights)
            parts[role] = [(name, {**values, "magnitude": magnitude}) for name, values, magnitude in models]
        for star in (light for light in self.lights if isinstance(light, Star)):
            name, values = star.lenstronomy()
            parts.setdefault("point_source", []).append(
                (name, {**values, "magnitude": [star.magnitudes[band]]})
            )
        lists = {f"{role}_model_list": [name for name, _ in models] for role, models in parts.items()}
        return lists, {
            _LENSTRONOMY_ARGUMENTS[role]: [each for _, each in models] for role, models in parts.items()
        }

    @property
    def _shining_sources(self) -> Sequence[Light]:
        return cast(Sequence[Light], self.sources)

    def _source_columns(self) -> Truth:
        """The first source's parameters, and the brightness of all."""
        if not (sources := self._shining_sources):
            return {}
        row = {
            n if n.startswith("galaxy_") else f"source_{n}": value for n, value in sources[0].truth().items()
        }
        if "source_radius" in row:
            row["source_radius_kpc"] = row["source_radius"] * self.planes.source.kpc_per_arcsec
        return row | _total_magnitudes("source", sources)

    def _lens_columns(self) -> Truth:
        """Of several parts, the first Sérsic profile is the bulge, and the whole galaxy's size is a note."""
        if not (parts := [light for light in self.lights if light.role == "lens"]):
            return {}
        names = _LENS_COLUMNS | ({"radius": "bulge_radius"} if len(parts) > 1 else {})
        row = {
            names.get(name, name): value for name, value in _joined(part.truth() for part in parts).items()
        }
        if radius := row.get("lens_radius", self.notes.get("lens_radius")):
            row["lens_radius_kpc"] = radius * self.planes.lens.kpc_per_arcsec
        return row | _total_magnitudes("lens", parts)

    def _listed(self, role: str) -> Truth:
        """The lights of a role, as a list for each parameter."""
        lights = [light for light in self.lights if light.role == role]
        rows = [light.truth() | {"magnitude": light.magnitudes.get(self.reference_band)} for light in lights]
        names = dict.fromkeys(name for row in rows for name in row)
        return {f"{role}_{name}": [row.get(name) for row in rows] for name in names}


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
