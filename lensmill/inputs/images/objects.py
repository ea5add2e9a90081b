"""Reading real objects, each with its cut-out, its PSFs and its position."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from lensmill import storage
from lensmill.array_files.planes import PlaneReader
from lensmill.array_files.settings import by_band, paths_of
from lensmill.array_files.stacks import STACK_FILE
from lensmill.caching import BoundedCache
from lensmill.datasets.manifest import fingerprint
from lensmill.errors import InputError, SettingsError
from lensmill.inputs.images.catalogue import Catalogue
from lensmill.inputs.images.cutting import cut, is_resampled, middles, remark_on, snapped
from lensmill.inputs.images.frames import Files, Frame, Remarks, View, band_files, describe, frame_files
from lensmill.inputs.images.libraries import psf_ratios, read_psf
from lensmill.inputs.images.settings import LabelledObjects, RealObjects
from lensmill.inputs.images.targets import (
    PLACEHOLDER,
    AtPositions,
    ByRow,
    FramePair,
    InOrder,
    RowFiles,
    Target,
    Targets,
    ToFind,
    wcs_of,
)
from lensmill.physics.psf_images import SampledPsf
from lensmill.physics.real_image import RealImage
from lensmill.records.slots import Rejection

_SAMPLED = 8
_SEARCHED = 500


class RealObject(NamedTuple):
    """One object, on a survey's pixels."""

    id: str
    row: int | None
    """In the catalogue."""
    image: RealImage
    psfs: Sequence[SampledPsf] | None
    position: tuple[float, float] | None
    """Right ascension and declination, in degrees."""
    file: str


class ObjectIndex:
    """What a process knows of some objects before it reads any pixel."""

    def __init__(self, settings: RealObjects, view: View) -> None:
        self._settings, self._view = settings, view
        self.remarks: Remarks = {}
        self._paths = paths_of([settings.image, settings.psf], view.names)
        self.catalogue = self._catalogue()
        self.positions = self.catalogue.positions() if self.catalogue else None
        self.row_files = {
            role: RowFiles(section, name, view.names, self.catalogue)
            for role, section, name in (
                ("image", settings.image, "path"),
                ("weights", settings.image, "weight_path"),
                ("psf", settings.psf, "path"),
            )
            if self.catalogue and section and PLACEHOLDER.search(str(getattr(section, name)))
        }
        rows = self._rows_with_files()
        self.targets = self._targets(rows)
        lacking = {"missing_file": len(self.catalogue) - len(rows)} if self.catalogue else {}
        self.excluded = {reason: n for reason, n in (lacking | self.targets.excluded).items() if n}
        if not len(self.targets):
            left = ", ".join(f"{n:,} {reason.replace('_', ' ')}" for reason, n in self.excluded.items())
            raise InputError(f"{settings.catalogue}: no object is left: {left}")
        has_own = settings.psf and settings.psf.path and "psf" not in self.row_files
        self.psf_frames = band_files(settings.psf, "path", view.names) if has_own and settings.psf else []
        if len(self.psf_frames) not in (0, 1, len(self.targets.frames)):
            raise InputError(
                f"psf.path has {len(self.psf_frames):,} files for a band; give one, or one for each file of "
                "images, or put a column of the catalogue in the path"
            )

    def describe(self, files: FramePair, reader: PlaneReader) -> Frame:
        """Reads a frame's headers."""
        return describe(files, self._settings.image, self._view, reader, self.remarks)

    def entries(self) -> list[storage.Entry]:
        """Every file that is read, but the catalogue."""
        listed = [*(files for pair in self.targets.frames for files in pair), *self.psf_frames]
        own = (entry for each in self.row_files.values() for entry in each.entries.values())
        return list(dict.fromkeys([*(entry for files in listed for entry in files), *own]))

    def _catalogue(self) -> Catalogue | None:
        settings = self._settings
        placed = list(dict.fromkeys(found[1] for path in self._paths for found in PLACEHOLDER.finditer(path)))
        if not settings.catalogue:
            for path in (path for path in self._paths if placed and not storage.find(path, STACK_FILE)):
                raise SettingsError(f"{path}: {{{placed[0]}}} stands for a column, and there is no catalogue")
            return None
        usual = ("id", "ra", "dec", *["label"] * isinstance(settings, LabelledObjects))
        found = Catalogue(
            settings.catalogue, settings.columns | {f"{{{name}}}": name for name in placed}, usual
        )
        if "id" not in found.names and len(placed) == 1 and PLACEHOLDER.search(str(settings.image.path)):
            found.names["id"] = found.names[f"{{{placed[0]}}}"]
        if guessed := [
            f"{found.names[role]} for {role}"
            for role in usual
            if role in found.names.keys() - settings.columns.keys()
        ]:
            self.remarks["columns"] = f"{found.path}: the columns are taken by name: {', '.join(guessed)}."
        return found

    def _rows_with_files(self) -> Sequence[int]:
        rows: Sequence[int] = range(len(self.catalogue or ()))
        for files in self.row_files.values():
            kept = [row for row in rows if not files.missing(row)]
            if len(kept) < len(rows) and not (self._settings.skip_bad and kept):
                row = next(row for row in rows if files.missing(row))
                raise InputError(
                    f"{files.missing(row)}: no such file, though row {row + 1} of {self._settings.catalogue} "
                    f"names it. {len(rows) - len(kept):,} of {len(rows):,} rows lack one"
                    + "; skip_bad leaves them out"
                    * bool(kept)
                )
            rows = kept
        return rows

    def _targets(self, rows: Sequence[int]) -> Targets:
        settings, own = self._settings, self.row_files
        if settings.image.weight_path and ("image" in own) != ("weights" in own):
            raise SettingsError("path and weight_path must both have a column of the catalogue, or neither")
        if "image" in own:
            return ByRow(own["image"], own.get("weights", own["image"]), rows)
        frames = frame_files(settings.image, self._view.names)
        if find := getattr(settings, "find", None):
            return ToFind(frames, self.describe, self._view, find)
        if not self.catalogue:
            return InOrder(frames, self.describe, settings.skip_bad, has_rows=False)
        with PlaneReader() as reader:
            first = self.describe(frames[0], reader)[0].plane
            has_wcs = wcs_of(first, reader) is not None
        if has_wcs and self.positions is not None:
            return AtPositions(frames, self.describe, self.positions, rows)
        if len(frames) == 1 and first.images == len(self.catalogue) == len(rows):
            return InOrder(frames, self.describe, settings.skip_bad, has_rows=True)
        remedy = (
            "name its columns of right ascension and declination"
            if has_wcs
            else "give one stack with an image for each row, or mosaics with a WCS"
        )
        raise InputError(
            f"nothing matches the {len(rows):,} rows of {self.catalogue.path} to the images of "
            f"{first.entry.path}; {remedy}, or put a column in the path, as in {{id}}.fits"
        )

    def id_of(self, target: Target) -> str:
        """A catalogue's id or row; or else the file's name, with the place in it."""
        if self.catalogue and target.row is not None:
            return self.catalogue.text("id", target.row) if "id" in self.catalogue.names else str(target.row)
        counts = self.targets.counts if isinstance(self.targets, InOrder) else ()
        if self._is_one_stack:
            return str(target.image)
        name = re.sub(r"\.\w+(\.gz|\.fz)?$", "", target.files[0][0].path.removeprefix(self._common_folder))
        if target.centre is not None:
            return f"{name}:{target.image}:{round(target.centre.real)}:{round(target.centre.imag)}"
        return name + f":{target.image}" * (counts[target.frame] > 1)

    @cached_property
    def are_numbered(self) -> bool:
        """Whether every id is a whole number, as it would be written."""
        if not (catalogue := self.catalogue):
            return self._is_one_stack
        return "id" not in catalogue.names or all(
            re.fullmatch(r"0|-?[1-9]\d{0,18}", text := catalogue.text("id", row)) and abs(int(text)) < 2**63
            for row in range(len(catalogue))
        )

    @property
    def _is_one_stack(self) -> bool:
        return isinstance(self.targets, InOrder) and len(self.targets.frames) == 1 < len(self.targets)

    @cached_property
    def _common_folder(self) -> str:
        paths = [files[0][0].path for files in self.targets.frames]
        folder = storage.parent_of(paths[0])
        while folder.strip("/") and not all(path.startswith(f"{folder}/") for path in paths):
            folder = storage.parent_of(folder)
        return f"{folder.rstrip('/')}/"


_INDEXES: BoundedCache[ObjectIndex] = BoundedCache(8, lambda index: 1)


class ObjectReader:
    """Reads objects by their numbers. It is small enough to send to workers, which make their own index."""

    def __init__(self, settings: RealObjects, view: View) -> None:
        self.settings, self.view = settings, view
        self._job = uuid4().hex

    @property
    def index(self) -> ObjectIndex:
        """Made once in each process."""
        return _INDEXES.get(self._job, lambda: ObjectIndex(self.settings, self.view))

    def inputs(self) -> Mapping[str, str]:
        """A fingerprint of the catalogue, and one of all the other files under each of their paths."""
        settings, files = self.settings, fingerprint(self.index.entries())
        found = dict.fromkeys(paths_of([settings.image, settings.psf], self.view.names), files)
        if settings.catalogue and (entry := storage.stat(settings.catalogue)):
            found[settings.catalogue] = fingerprint([entry])
        return found

    def paths(self) -> list[str]:
        """Of every file."""
        return [*filter(None, [self.settings.catalogue]), *(entry.path for entry in self.index.entries())]

    def remarks(self) -> Remarks:
        """On the first few objects."""
        index, images, frame = self.index, [], None
        with PlaneReader() as reader:
            reading = _Reading(self, reader)
            for target in index.targets.at(range(min(len(index.targets), _SEARCHED)), reader):
                if isinstance(target, Target) and isinstance(found := reading.attempt(target), RealObject):
                    images.append(found.image)
                    frame = reading.frame(target.files)
                if len(images) == _SAMPLED:
                    break
        remarks = dict(index.remarks)
        if frame:
            remark_on(images, frame, self.view, remarks)
        return remarks

    def read(self, numbers: range) -> Iterator[RealObject | Rejection]:
        """One for each number."""
        with PlaneReader() as reader:
            reading = _Reading(self, reader)
            for target in self.index.targets.at(numbers, reader):
                yield target if isinstance(target, Rejection) else reading.attempt(target)


class _Reading:
    """Consecutive objects mostly share their files, so what was learnt of the last is kept."""

    def __init__(self, source: ObjectReader, reader: PlaneReader) -> None:
        self._settings, self._view, self._index, self._reader = (
            source.settings,
            source.view,
            source.index,
            reader,
        )
        self.frame = lru_cache(maxsize=1)(lambda files: self._index.describe(files, reader))
        self._wcs = lru_cache(maxsize=len(source.view.bands))(lambda plane: wcs_of(plane, reader))
        self._psf = lru_cache(maxsize=len(source.view.bands))(self._read_psf)
        self._psf_planes = lru_cache(maxsize=1)(self._describe_psfs)
        self._mapping = lru_cache(maxsize=len(source.view.bands))(self._band_mapping)

    def attempt(self, target: Target) -> RealObject | Rejection:
        try:
            return self._object(target)
        except InputError:
            if self._settings.skip_bad:
                return Rejection("bad_file")
            raise

    def _object(self, target: Target) -> RealObject | Rejection:
        index, view, frame = self._index, self._view, self.frame(target.files)
        first, targets = frame[0].plane, index.targets
        if first.images > 1 and not (
            isinstance(targets, ToFind) or (isinstance(targets, InOrder) and targets.counts[target.frame] > 1)
        ):
            raise InputError(f"{first.entry.path}: holds {first.images:,} images, where one is expected")
        centres = middles(frame, view) if target.centre is None else self._centres(frame, target.centre)
        image = cut(frame, target.image, centres, view, self._settings.image.subtract_sky, self._reader)
        if not image.is_usable:
            return Rejection("pixels_missing")
        psfs = self._psfs(target, frame) if self._settings.psf else None
        if psfs and None in psfs:
            return Rejection("blank_psf")
        return RealObject(
            index.id_of(target),
            target.row,
            image,
            psfs,
            self._position(target, frame, centres[0]),
            first.entry.path,
        )

    def _position(self, target: Target, frame: Frame, centre: complex) -> tuple[float, float] | None:
        if self._index.positions is not None:
            ra, dec = self._index.positions[target.row].tolist()
            return (ra, dec) if np.isfinite(ra + dec) else None
        is_wanted = isinstance(self._settings, LabelledObjects) or target.centre is not None
        if not is_wanted or not (wcs := self._wcs(frame[0].plane)):
            return None
        centre = centre if target.centre is None else target.centre
        place = wcs.pixel_to_world(centre.real, centre.imag).icrs
        return float(place.ra.degree), float(place.dec.degree)

    def _centres(self, frame: Frame, centre: complex) -> list[complex]:
        """The first band keeps its pixels if it can. The others are centred on the same point of the sky."""
        centre = centre if is_resampled(frame[0], self._view) else snapped(centre, self._view)
        return [centre, *(self._mapping(frame, number)(centre) for number in range(1, len(frame)))]

    def _band_mapping(self, frame: Frame, number: int) -> Any:
        """From the first band's pixels to another's."""
        from astropy.wcs.utils import pixel_to_pixel

        first, band = frame[0], frame[number]
        grids = self._wcs(first.plane), self._wcs(band.plane)
        if not all(grids):
            if band.plane.sides != first.plane.sides:
                raise InputError(f"{band.plane.entry.path}: has no WCS, and not the first band's sides")
            return complex

        def mapped(points: Any) -> NDArray[np.complex128]:
            x, y = pixel_to_pixel(*grids, np.real(points), np.imag(points))
            return x + 1j * y

        corners = np.array([0, first.plane.sides[1], 1j * first.plane.sides[0]])
        found = mapped(corners)
        if abs(found - corners).max() < 0.01:
            return complex
        if abs(np.angle((found - found[0])[1:] / corners[1:])).max() * self._view.grid.pixels > 0.5:
            raise InputError(
                f"{band.plane.entry.path}: its pixels are turned against those of {first.plane.entry.path}; "
                "reproject the bands onto one grid"
            )
        return lambda centre: complex(mapped(centre))

    def _psfs(self, target: Target, frame: Frame) -> list[Any]:
        index = self._index
        if "psf" in index.row_files and target.row is not None:
            files = index.row_files["psf"][target.row]
        elif index.psf_frames:
            files = index.psf_frames[target.frame if len(index.psf_frames) > 1 else 0]
        else:
            files = target.files[0]
        found = []
        for plane, ratio in self._psf_planes(files, tuple(band.pixel_scale for band in frame)):
            rows = {len(index.catalogue or ()): target.row, frame[0].plane.images: target.image, 1: 0}
            if plane.images not in rows:
                raise InputError(
                    f"{plane.entry.path}: holds {plane.images:,} PSFs; give one, or one for each object"
                )
            found.append(self._psf(plane, rows[plane.images], ratio))
        return found

    def _describe_psfs(self, files: Files, scales: tuple[float, ...]) -> list[Any]:
        settings, names = self._settings.psf, self._view.names
        assert settings
        planes = self._reader.planes(files, by_band(settings, "key", names), names, "psf.key")
        given = by_band(settings, "pixel_scale", names)
        ratios = psf_ratios(planes, settings, given, scales, self._view, self._index.remarks)
        return [(plane, ratio) for (plane, _), ratio in zip(planes, ratios, strict=True)]

    def _read_psf(self, plane: Any, row: int, ratio: float) -> SampledPsf | None:
        assert self._settings.psf
        if np.nansum(self._reader.whole(plane, row)) <= 0:
            return None
        return read_psf(plane, row, ratio, self._settings.psf, self._view, self._reader)
