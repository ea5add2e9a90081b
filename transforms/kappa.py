"""Transforms that read, augment and deflect convergence maps."""

from typing import Any

import apache_beam as beam

from lensmill import Deflection, KappaMap
from lensmill.datasets.output import Destination
from lensmill.inputs.kappa.augment import augment_kappa, usable
from lensmill.inputs.kappa.maps import MapProducer
from lensmill.physics.deflection import deflection_of
from lensmill.stages import AugmentKappaSettings, ComputeDeflectionsSettings, ReadKappaMapsSettings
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


@beam.typehints.with_input_types(KappaMap)
class AugmentKappa(Configured[AugmentKappaSettings]):
    """Turns, mirrors, shifts and crops each map, moves it to the given redshifts, and scales it.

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
