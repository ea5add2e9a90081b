"""Transforms that make and select lenses."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import xxhash

from lensmill import Galaxy, KappaMap, Lens, RawRecord, Rejection, SurveyImage, storage
from lensmill.datasets.output import Destination
from lensmill.errors import InputError
from lensmill.recipe.loading import RecipeLike, load_recipe
from lensmill.recipe.schema import Recipe, SurveyRecipe
from lensmill.runs.examples import ExampleProducer
from lensmill.simulation.selection import rejection_reason
from lensmill.simulator import lens_one_pair, pair_recipe
from lensmill.stages import FilterLensesSettings
from lensmill.storage.paths import PathLike
from transforms.base import Configured, ProducerTransform, count, displayed


class SimulateLenses(ProducerTransform):
    """Renders a recipe's lenses from the pools that `PreparePools` makes of the same recipe.

    `recipe` is a built-in name or a YAML file; keyword arguments replace its keys, or give all of them.
    A rejected candidate is redrawn, so the count is exact.

    Example:
        simulate = SimulateLenses(pools, "demo", count=20, resume=output)
        lenses = pipeline | PreparePools(pools, "demo") | simulate
        lenses | WriteDataset(output, plan=simulate.plan)
    """

    def __init__(
        self,
        pools: PathLike,
        recipe: RecipeLike | None = None,
        *,
        resume: Destination | None = None,
        **keys: Any,
    ) -> None:
        checked = load_recipe({} if recipe is None else recipe, **keys)
        source = ExampleProducer(checked, storage.absolute(pools))
        super().__init__(source, checked.as_json(), checked.examples_per_shard, resume)


@beam.typehints.with_input_types(tuple[Galaxy, KappaMap])
class LensPairs(beam.PTransform):
    """Lenses each pair of a `Galaxy` and a `KappaMap`, as `lensmill.lens_pair` does.

    A pair's PSF and noise depend on `seed` and on its slots, or else its ids, or else its content. A lens
    takes its galaxy's slot, or else its map's, and carries its truth there.

    Example:
        pairs | LensPairs(seed=1, observation={"lens_pixels": 64})
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        observation: Mapping[str, Any] | None = None,
        survey: Mapping[str, Any] | None = None,
        **keys: Any,
    ) -> None:
        super().__init__()
        self.recipe = pair_recipe(seed, observation, survey, **keys)

    def described(self) -> dict[str, Any]:
        """The settings that decide its records."""
        return self.recipe.model_dump(mode="json", include={"seed", "observation", "survey", "cosmology"})

    def display_data(self) -> dict[str, Any]:
        return displayed(self.described())

    def expand(self, pairs: beam.PCollection) -> beam.PCollection:
        kind = SurveyImage if isinstance(self.recipe, SurveyRecipe) else Lens
        return pairs | beam.Map(_lens, self.recipe).with_output_types(kind)


def _lens(pair: Any, recipe: Recipe) -> Any:
    galaxy, kappa = pair
    if not (isinstance(galaxy, Galaxy) and isinstance(kappa, KappaMap)):
        raise InputError(
            f"LensPairs takes (Galaxy, KappaMap), not ({type(galaxy).__name__}, {type(kappa).__name__})"
        )
    names = (_name_of(galaxy, galaxy.galaxy_id), _name_of(kappa, kappa.kappa_id))
    example = lens_one_pair(recipe, galaxy, kappa, xxhash.xxh3_64_intdigest(repr(names).encode()) >> 1)
    count("pairs_lensed")
    slot = galaxy.slot or kappa.slot
    return example.record.with_slot(slot and slot._replace(truth=example.truth))


def _name_of(record: Galaxy | KappaMap, number: int | None) -> object:
    if record.slot:
        return record.slot.split, record.slot.number
    return xxhash.xxh3_64_hexdigest(record.to_bytes()) if number is None else number


@beam.typehints.with_input_types(beam.typehints.Union[Lens, Rejection])
class FilterLenses(Configured[FilterLensesSettings]):
    """Keeps the lenses that pass the cuts, and counts the others by reason.

    With `keep_rejections`, each of those leaves a `Rejection`, which `WriteDataset` counts in the manifest.
    `convention` matters only for `image="noiseless"`, which renders each lens again.

    Example:
        selected = lenses | FilterLenses(min_magnification=4, min_source_signal_pixels=10)
    """

    def __init__(self, *, keep_rejections: bool = False, **settings: Any) -> None:
        super().__init__(FilterLensesSettings.parse(settings))
        self._keep_rejections = keep_rejections

    def expand(self, lenses: beam.PCollection) -> beam.PCollection:
        hint = beam.typehints.Union[Lens, Rejection] if self._keep_rejections else Lens
        return lenses | beam.FlatMap(_select, self.settings, self._keep_rejections).with_output_types(hint)


def _select(lens: Any, settings: FilterLensesSettings, keep_rejections: bool) -> Iterator[Any]:
    if not isinstance(lens, Lens | Rejection):
        remedy = "; put ParseRecords before it" if isinstance(lens, RawRecord | bytes) else ""
        raise InputError(f"FilterLenses can judge only a Lens, not a {type(lens).__name__}{remedy}")
    if isinstance(lens, Lens) and (reason := rejection_reason(lens, settings, settings.convention)):
        count(f"rejected_{reason}")
        lens = Rejection(reason, lens.slot)
    if not isinstance(lens, Rejection):
        count("lenses_kept")
        yield lens
    elif keep_rejections:
        yield lens
