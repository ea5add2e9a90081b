"""Each halo's particles as convergence maps, one for each projection, with their shot noise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lensmill import seeds, storage
from lensmill.array_files.stacks import blamed
from lensmill.arrays import MASK_LEVEL, read_only
from lensmill.datasets.manifest import fingerprint
from lensmill.datasets.plan import UNSPLIT, Plan, Task
from lensmill.datasets.producers import Producer
from lensmill.errors import InputError
from lensmill.inputs.kappa.augment import NOISE
from lensmill.inputs.particles.centres import core_radius, densest_point, offsets, parts, read_centres
from lensmill.inputs.particles.files import PARTICLE_FILE, ParticleFile, Vector, open_particles
from lensmill.inputs.particles.settings import Rasterization
from lensmill.inputs.particles.smoothing import deposit, smoothing_widths
from lensmill.physics.cosmology import Planes, critical_density
from lensmill.records.kinds import KappaMap
from lensmill.records.slots import Truth
from lensmill.text import one_line

_BLACK_HOLES = 5


class HaloFile(NamedTuple):
    """A file, the id of its maps, and its centre if that is given."""

    path: str
    halo: int
    position: list[float] | None


class Halo:
    """A file's particles around their centre, each with its width, ready for any projection."""

    def __init__(self, file: ParticleFile, settings: Rasterization, position: list[float] | None) -> None:
        self._settings = settings
        self._types = {number: file.particles(number) for number in file.groups}
        method, centre = ("given", np.array(position)) if position else self._find_centre(file)
        for positions, _ in self._types.values():
            for part in parts(len(positions)):
                positions[part] = offsets(positions[part], centre, file.box_size) * file.kpc
        self._widths = {
            number: smoothing_widths(positions, settings.n_neighbors)
            for number, (positions, _) in self._types.items()
            if number != _BLACK_HOLES or settings.smooth_black_holes
        }
        self._truth: Truth = {
            "centre": (centre % file.box_size if file.box_size else centre).tolist(),
            "centre_method": method,
            "kpc_per_unit": file.kpc,
            "particles": sum(len(each.masses) for each in self._types.values()),
            "particles_left_out": file.left_out,
            "mass": float(sum(each.masses.sum() for each in self._types.values())),
        }

    def project(self, axes: NDArray[np.float64], halo_id: int) -> tuple[KappaMap, Truth]:
        """The map whose x and y are the rows of `axes`, and where its mass went."""
        settings = self._settings
        planes = Planes.at(settings.z_lens, settings.z_source, settings.cosmology)
        pixel = settings.kappa_fov / settings.pixels * planes.lens.kpc_per_arcsec
        (mass, variance, unused), outside = np.zeros((3, settings.pixels, settings.pixels)), 0.0
        for number, (positions, masses) in self._types.items():
            is_smooth = number in self._widths  # A black hole samples no density, so it adds no noise.
            widths = self._widths[number] if is_smooth else np.zeros(len(masses), np.float32)
            outside += deposit(
                mass, variance if is_smooth else unused, positions, masses, widths, axes, pixel
            )
        critical_mass = planes.critical_density * pixel**2
        if not mass.any():
            raise InputError("no mass falls within kappa_fov of the centre; check the centre and its unit")
        if not mass.max() < MASK_LEVEL * critical_mass:
            raise InputError("its masses are too large for a convergence; check their unit")
        kappa = KappaMap(
            kappa=read_only(mass / critical_mass),
            kappa_id=halo_id,
            kappa_fov=settings.kappa_fov,
            z_lens=settings.z_lens,
            z_source=settings.z_source,
            sigma_crit=critical_density(settings.z_lens, settings.z_source, settings.cosmology),
            extras={NOISE: read_only(np.sqrt(variance) / critical_mass)},
        )
        view = {"x_axis": axes[0].tolist(), "y_axis": axes[1].tolist(), "kpc_per_pixel": pixel}
        return kappa, self._truth | view | {"mass_in_field": float(mass.sum()), "mass_outside": outside}

    def _find_centre(self, file: ParticleFile) -> tuple[str, Vector]:
        if self._settings.centre == "potential":
            return "potential", file.potential_minimum()
        types, box_size = self._types.values(), file.box_size
        densest = densest_point(types, box_size)
        if self._settings.centre == "auto" and all("Potential" in group for group in file.groups.values()):
            # The potential is the whole box's, so a satellite's can be lowest on the edge nearest its host.
            lowest = file.potential_minimum()
            if core_radius(types, lowest, box_size) <= 2 * core_radius(types, densest, box_size):
                return "potential", lowest
        return "densest", densest


def axes_of(view: str, seed: int, halo_id: int) -> NDArray[np.float64]:
    """The unit vectors along a map's x and y. A random pair is uniform over all rotations."""
    if not view.startswith("random"):
        return np.eye(3)[["xyz".index(axis) for axis in view]]
    x, other = seeds.generator(seed, "projection", halo_id, view).standard_normal((2, 3))
    pair = np.array([x, np.cross(x, other)])
    return pair / np.linalg.norm(pair, axis=1, keepdims=True)


@dataclass
class ParticleProducer(Producer):
    """Every projection of the first file, then of the second, and so on."""

    settings: Rasterization
    seed: int = 0
    kind = KappaMap

    def inputs(self) -> Mapping[str, str]:
        listed = [entry for path in [self.settings.catalogue] if path and (entry := storage.stat(path))]
        return {self.settings.path: fingerprint(self._entries())} | {e.path: fingerprint([e]) for e in listed}

    def paths(self) -> Sequence[str]:
        return [file.path for file in self._files]

    def counts(self) -> Mapping[str, int | None]:
        return {UNSPLIT: len(self._files) * len(self.settings.views)}

    def elements(self, plan: Plan, task: Task) -> Iterator[KappaMap]:
        views = len(self.settings.views)
        for position, numbers in groupby(task.numbers, lambda number: number // views):
            yield from self._maps(self._files[position], list(numbers), plan)

    def _maps(self, file: HaloFile, numbers: list[int], plan: Plan) -> Iterator[KappaMap]:
        views = self.settings.views
        with open_particles(file.path, self.settings) as particles:
            halo = Halo(particles, self.settings, file.position)
        for number in numbers:
            view = views[number % len(views)]
            with blamed(file.path):
                kappa, truth = halo.project(axes_of(view, self.seed, file.halo), file.halo)
            truth |= {"example_id": number, "kappa_id": file.halo, "projection": view}
            truth["file"] = one_line(storage.name_of(file.path))
            yield kappa.with_slot(plan.slot(UNSPLIT, number, truth=truth))

    def _entries(self) -> list[storage.Entry]:
        if entries := storage.find(self.settings.path, PARTICLE_FILE):
            return entries
        raise InputError(f"{self.settings.path}: no such file, or no HDF5 files there")

    @cached_property
    def _files(self) -> list[HaloFile]:
        """Every header is checked here, before any work is spent. Halos without an id get unused ones."""
        settings, ids = self.settings, {}
        for entry in self._entries():
            with open_particles(entry.path, settings) as file:
                ids[entry.path] = file.halo
        centres = read_centres(settings.catalogue) if settings.catalogue else {}
        for path, halo in ids.items():
            if settings.catalogue and str(halo) not in centres:
                cause = "it has no id; name it cutout_ID.hdf5" if halo is None else f"no id is {halo}"
                raise InputError(f"{path}: {settings.catalogue} has no row for it: {cause}")
        unused = count(max((halo + 1 for halo in ids.values() if halo is not None), default=0))
        return [
            HaloFile(path, next(unused) if halo is None else halo, centres.get(str(halo), settings.position))
            for path, halo in ids.items()
        ]
