"""Transforms for galaxies and convergence maps: reading, drawing, augmenting and deflecting them."""

from typing import Any

import apache_beam as beam

from lensmill import Deflection, Galaxy, KappaMap, Rejection
from lensmill.datasets.output import Destination
from lensmill.inputs.galaxies.augment import augment_galaxy
from lensmill.inputs.galaxies.cosmos import CosmosProducer
from lensmill.inputs.kappa.augment import augment_kappa, usable
from lensmill.inputs.kappa.maps import MapProducer
from lensmill.inputs.particles.maps import ParticleProducer
from lensmill.physics.deflection import deflection_of
from lensmill.stages import (
    AugmentGalaxiesSettings,
    AugmentKappaSettings,
    ComputeDeflectionsSettings,
    DrawGalaxiesSettings,
    RasterizeKappaSettings,
    ReadKappaMapsSettings,
)
from lensmill.storage.paths import PathLike
from transforms.base import Configured, ProducerTransform, generator_for, map_records


class ReadKappaMaps(ProducerTransform):
    """Reads FITS, NumPy or HDF5 files as `KappaMap`s: each map once, or `count` of them in turn.

    Example:
        maps = pipeline | ReadKappaMaps(maps_folder, count=20)
    """

    def __init__(self, path: PathLike, *, resume: Destination | None = None, **settings: Any) -> None:
        checked = ReadKappaMapsSettings.parse({"path": path, **settings})
        source = MapProducer(checked, checked.count, checked.seed)
        super().__init__(source, checked.as_json(), checked.examples_per_shard, resume)


class RasterizeKappa(ProducerTransform):
    """Projects Gadget or IllustrisTNG HDF5 cut-outs into `KappaMap`s, one for each view of each halo.

    A halo's maps share its id as their `kappa_id`. Each has its shot noise as `extras["kappa noise"]`.

    Example:
        maps = pipeline | RasterizeKappa(particles_folder, pixels=64, kappa_fov=10, random_projections=4)
    """

    def __init__(self, path: PathLike, *, resume: Destination | None = None, **settings: Any) -> None:
        checked = RasterizeKappaSettings.parse({"path": path, **settings})
        source, size = ParticleProducer(checked, checked.seed), checked.examples_per_shard
        super().__init__(source, checked.as_json(), size or len(checked.views), resume)


@beam.typehints.with_input_types(KappaMap)
class AugmentKappa(Configured[AugmentKappaSettings]):
    """Rotates, mirrors, shifts and crops each map, moves it to the given redshifts, and scales it.

    Example:
        augmented = maps | AugmentKappa(crop=4, theta_e={"uniform": [0.5, 1.8]}, seed=1)
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(AugmentKappaSettings.parse(settings))

    def expand(self, maps: beam.PCollection) -> beam.PCollection:
        settings = self.settings

        def augment(kappa: KappaMap) -> KappaMap:
            rng = generator_for(kappa, settings.seed, "augment kappa")
            kappa = usable(kappa, settings.kappa_fov)
            return augment_kappa(kappa, settings, settings, rng, settings.rotate, settings.mirror)

        return map_records(maps, augment, "maps_augmented", KappaMap)


@beam.typehints.with_input_types(KappaMap)
class ComputeDeflections(Configured[ComputeDeflectionsSettings]):
    """Pairs each convergence map with its deflection field, in arcseconds.

    Example:
        deflections = maps | ComputeDeflections(convention="censai")
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(ComputeDeflectionsSettings.parse(settings))

    def expand(self, maps: beam.PCollection) -> beam.PCollection:
        settings = self.settings

        def deflect(kappa: KappaMap) -> Deflection:
            return deflection_of(usable(kappa, settings.kappa_fov), settings.convention)

        return map_records(maps, deflect, "deflections_computed", Deflection)


class DrawGalaxies(ProducerTransform):
    """Draws each galaxy of a GalSim catalogue as a `Galaxy`, with its PSF and noise spectrum.

    With `keep_rejections`, a stamp that `signal_pixels` drops leaves a `Rejection` for the sink to count.

    Example:
        galaxies = pipeline | DrawGalaxies(cosmos_folder, pixels=64, preprocess=True)
    """

    def __init__(
        self,
        path: PathLike,
        *,
        resume: Destination | None = None,
        keep_rejections: bool = False,
        **settings: Any,
    ) -> None:
        checked = DrawGalaxiesSettings.parse({"path": path, **settings})
        source = CosmosProducer(checked, checked.seed, attributes=checked.store_attributes)
        super().__init__(source, checked.as_json(), checked.examples_per_shard, resume, keep_rejections)


@beam.typehints.with_input_types(beam.typehints.Union[Galaxy, Rejection])
class AugmentGalaxies(Configured[AugmentGalaxiesSettings]):
    """Scales each stamp to [0, 1], rotates it by a random multiple of 90°, shifts it and crops it.

    Example:
        augmented = galaxies | AugmentGalaxies(crop=8, max_shift=4, seed=1)
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(AugmentGalaxiesSettings.parse(settings))

    def expand(self, galaxies: beam.PCollection) -> beam.PCollection:
        settings = self.settings

        def augment(galaxy: Galaxy) -> Galaxy:
            return augment_galaxy(galaxy, settings, generator_for(galaxy, settings.seed, "augment galaxy"))

        return map_records(galaxies, augment, "galaxies_augmented", Galaxy)
