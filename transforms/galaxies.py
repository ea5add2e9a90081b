"""Transforms that make and augment galaxies."""

from typing import Any

import apache_beam as beam

from lensmill import Galaxy, Rejection
from lensmill.datasets.output import Destination
from lensmill.inputs.galaxies.augment import augment_galaxy
from lensmill.inputs.galaxies.cosmos import CosmosProducer
from lensmill.stages import AugmentGalaxiesSettings, DrawGalaxiesSettings
from lensmill.storage.paths import PathLike
from transforms.base import Configured, ProducerTransform, generator_for, map_records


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
    """Scales each stamp to [0, 1], turns it by a random quarter turn, shifts it and crops it.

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
