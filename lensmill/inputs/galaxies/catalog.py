"""A GalSim COSMOS or RealGalaxy catalogue: its files, its cuts, and each galaxy's images."""

import os
import re
import tempfile
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from lensmill import storage
from lensmill.array_files.fits_files import FitsFile, blaming
from lensmill.errors import InputError
from lensmill.inputs.galaxies.settings import CosmosGalaxies

_COLUMNS = ("GAL_FILENAME", "PSF_FILENAME", "GAL_HDU", "PSF_HDU", "PIXEL_SCALE", "NOISE_VARIANCE")


class Catalog:
    """The tables of a catalogue. Each worker reads its own: GalSim's catalogues pickle badly."""

    def __init__(self, settings: CosmosGalaxies) -> None:
        self.settings = settings
        self.path = _find_catalog(settings)
        self.table = _read_table(self.path)
        if missing := [name for name in _COLUMNS if name not in self.table]:
            raise InputError(f"{self.path}: not a GalSim galaxy catalogue: it has no column {missing[0]}")
        self.fits = _read_table(self._beside("_fits")) if storage.exists(self._beside("_fits")) else {}
        total = len(self.table["GAL_HDU"])
        self.rows = self._rows_after_cuts() if self._needs() else np.arange(total)
        self.left_out = total - len(self.rows)
        if not len(self.rows):
            raise InputError(f"{self.path}: none of its {total} galaxies pass exclusion_level and min_flux")

    def files(self) -> list[storage.Entry]:
        """Every file that drawing will read."""
        columns = (self.table[name][self.rows] for name in self.table if name.endswith("_FILENAME"))
        images = sorted({self._locate(name) for column in columns for name in set(column)})
        tables = [path for path in map(self._beside, ("", "_fits", "_selection")) if storage.exists(path)]
        entries = [storage.stat(path) for path in (*tables, *images)]
        if None in entries:
            missing = (*tables, *images)[entries.index(None)]
            raise InputError(f"{missing}: no such file, though {storage.name_of(self.path)} names it")
        return [entry for entry in entries if entry]

    def place(self, row: int, part: str) -> tuple[str, int]:
        """The file and extension of a galaxy's `GAL`, `PSF` or `NOISE` image."""
        hdus = self.table.get(f"{part}_HDU")
        return self._locate(self.table[f"{part}_FILENAME"][row]), 0 if hdus is None else int(hdus[row])

    def ident(self, row: int) -> int | None:
        """A galaxy's IDENT, if the catalogue has them. One that is no number is hashed."""
        if "IDENT" not in self.table:
            return None
        text = str(self.table["IDENT"][row]).strip().removesuffix(".0")
        return (
            int(text) if re.fullmatch(r"-?\d{1,18}", text) else xxhash.xxh3_64_intdigest(text.encode()) >> 1
        )

    def weight(self, row: int) -> float | None:
        """A galaxy's WEIGHT, if any. It makes up for the large galaxies that are lost at images' edges."""
        if "WEIGHT" not in self.table:
            return None
        if not 0 <= (weight := float(self.table["WEIGHT"][row])) < 1e30:
            raise InputError(f"{self.path}: row {row}: its WEIGHT is {weight:g}; set weighted to false")
        return weight

    def attributes(self, row: int) -> dict[str, float]:
        """What the table of fits knows of a galaxy."""
        found = {
            name: self.fits[name.upper()][row]
            for name in ("mag_auto", "flux_radius", "zphot", "flux")
            if name.upper() in self.fits
        }
        if "SERSICFIT" in self.fits:
            found["sersic_n"], found["sersic_q"] = self.fits["SERSICFIT"][row][2:4]
        values = {name: float(np.ravel(value)[0]) for name, value in found.items()}
        return {name: value for name, value in values.items() if np.isfinite(value)}

    def _locate(self, name: str) -> str:
        return storage.absolute(name.strip(), storage.parent_of(self.path))

    def _beside(self, suffix: str) -> str:
        return re.sub(r"(\.fits(\.gz)?)?$", rf"{suffix}\1", self.path, count=1)

    def _needs(self) -> dict[str, list[str]]:
        """The columns of the table of fits that each cut in force reads."""
        level = self.settings.exclusion_level
        columns = {
            "bad_stamp": ["IDENT"],
            "bad_fits": ["FIT_STATUS"],
            "marginal": ["FIT_STATUS", "HLR", "SERSICFIT"],
        }
        needs = {f"exclusion_level {level}": columns[level]} if level != "none" else {}
        return needs | ({"min_flux": ["FLUX", "HLR"]} if self.settings.min_flux else {})

    def _rows_after_cuts(self) -> NDArray[np.int64]:
        import galsim

        level = self.settings.exclusion_level
        for cut, columns in self._needs().items():
            remedy = "set min_flux to 0" if cut == "min_flux" else "set exclusion_level to none"
            if missing := [name for name in columns if name not in self.fits]:
                lack = f"has no column {missing[0].lower()}" if self.fits else "is missing"
                raise InputError(f"{self._beside('_fits')} {lack}, and {cut} needs it; {remedy}")
        if level in ("bad_stamp", "marginal") and not storage.exists(self._beside("_selection")):
            raise InputError(
                f"{self._beside('_selection')} is missing, and exclusion_level {level} needs it; "
                "set exclusion_level to none or bad_fits"
            )
        # GalSim reads local files only, and takes the sample's name from the file's.
        stem = "catalog_23.5" if "23.5" in storage.name_of(self.path) else "catalog_25.2"
        with tempfile.TemporaryDirectory() as folder, blaming(self.path):
            for suffix in ("", "_fits", "_selection"):
                storage.copy_to_disk(self._beside(suffix), os.path.join(folder, f"{stem}{suffix}.fits"))
            cuts = {"exclusion_level": level, "min_flux": self.settings.min_flux}
            return np.array(galsim.COSMOSCatalog(f"{stem}.fits", dir=folder, **cuts).orig_index)


def _find_catalog(settings: CosmosGalaxies) -> str:
    found = [
        entry.path
        for entry in storage.find(settings.path, r".*catalog.*(?<!_fits)(?<!_selection)\.fits(\.gz)?")
    ]
    if not found:
        raise InputError(f"{settings.path}: no such file, or no *catalog*.fits in that folder")
    sample = settings.sample or ("25.2" if len(found) > 1 else "")
    matching = [path for path in found if sample in storage.name_of(path)]
    if len(matching) != 1:
        names = ", ".join(map(storage.name_of, found))
        raise InputError(f"{settings.path} holds {names}; set sample to a part of one name, or name its file")
    return matching[0]


def _read_table(path: str) -> dict[str, NDArray[Any]]:
    with storage.open_file(path) as file, blaming(path):
        if (table := FitsFile(file).whole(2)[-1]).is_image:
            raise InputError("not a GalSim galaxy catalogue: it holds no table")
        return {name.upper(): np.array(table.data[name]) for name in table.data.names}
