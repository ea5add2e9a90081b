"""Particle files in the layouts of IllustrisTNG, Gadget and Arepo, and a halo with a closed form."""

from typing import NamedTuple

import h5py
import numpy as np
from scipy.integrate import quad

H, BOX = 0.6774, 75_000.0
UNITS = {"UnitLength_in_cm": 3.085678e21, "UnitMass_in_g": 1.989e43}


class Nfw(NamedTuple):
    """An NFW halo that ends at `concentration` scale radii. In solar masses and proper kiloparsecs."""

    mass: float = 6e13
    scale: float = 30
    concentration: float = 8

    def sample(self, count, rng):
        x = np.linspace(0, self.concentration, 20_001)
        radii = self.scale * np.interp(rng.random(count), _within(x) / _within(x[-1]), x)
        directions = rng.standard_normal((count, 3))
        return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]

    def surface_density(self, radius):
        """The density's integral along a line of sight, out to the edge."""
        x, c = radius / self.scale, self.concentration
        angle = abs(np.emath.arccos((x**2 + c) / (x * (1 + c))))  # Within the scale radius, an arccosh.
        shape = (np.sqrt(c**2 - x**2) / (1 + c) - angle / np.sqrt(abs(x**2 - 1))) / (x**2 - 1)
        return self.mass / (2 * np.pi * self.scale**2 * _within(c)) * shape

    def potential(self, positions):
        """Over Newton's constant and up to an offset, within the edge."""
        radii = np.linalg.norm(positions, axis=1)
        return -self.mass / _within(self.concentration) * np.log1p(radii / self.scale) / radii

    def projected_mass(self, radius):
        return quad(lambda r: 2 * np.pi * r * self.surface_density(r), 0, radius)[0]


def _within(x):
    return np.log1p(x) - x / (1 + x)


def write(path, types, header, **groups):
    """`types` has each type's datasets by name. An attribute that is None is left out."""
    counts = [len(next(iter(types.get(number, {}).values()), ())) for number in range(6)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in (groups | {"Header": {"NumPart_ThisFile": counts} | header}).items():
            file.create_group(name).attrs.update({k: v for k, v in values.items() if v is not None})
        for number, datasets in types.items():
            group = file.create_group(f"PartType{number}")
            for name, values in datasets.items():
                group[name] = values
    return path


def cutout(path, types, centre=(9000, 20_000, 31_000), redshift=0.5, **header):
    """As IllustrisTNG's API gives one. `types` has positions in proper kpc, and masses in solar masses."""
    stored, table = {}, np.zeros(6)
    for number, (positions, masses) in types.items():
        stored[number] = {"Coordinates": (np.array(positions) * H * (1 + redshift) + centre) % BOX}
        if np.ndim(masses):
            stored[number]["Masses"] = np.multiply(masses, H / 1e10).astype("f4")
        else:
            table[number] = masses * H / 1e10
    usual = {"BoxSize": BOX, "HubbleParam": H, "MassTable": table, "NumFilesPerSnapshot": 1}
    return write(path, stored, usual | UNITS | {"Redshift": redshift, "Time": 1 / (1 + redshift)} | header)


def galaxy(rng, count=3000):
    """Lopsided gas, flattened dark matter, stars with a compact satellite, and two black holes."""
    stars = rng.normal(0, (3, 2, 1), (count // 3, 3))
    stars[: count // 30] = rng.normal((25, -12, 8), 0.1, (count // 30, 3))
    return {
        0: (rng.normal((8, 0, 3), 25, (count // 5, 3)), rng.uniform(1, 3, count // 5) * 1e11 / count),
        1: (Nfw(scale=12).sample(count, rng) * (1.3, 1, 0.7), 6e12 / count),
        4: (stars, rng.uniform(1, 2, len(stars)) * 4e11 / count),
        5: ([(0, 0, 0), (25, -12, 8)], [8e8, 2e7]),
    }


def halos(folder, ids=(7, 378943)):
    for halo in ids:
        cutout(folder / f"cutout_{halo}.hdf5", galaxy(np.random.default_rng(halo)))
    return folder
