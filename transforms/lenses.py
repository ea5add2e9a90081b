"""Transforms that make lenses."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import apache_beam as beam
import xxhash

from lensmill import Galaxy, KappaMap, Lens, SurveyImage, storage
from lensmill.datasets.output import Destination
from lensmill.errors import InputError
from lensmill.recipe.loading import RecipeLike, load_recipe
from lensmill.recipe.schema import Recipe, SurveyRecipe
from lensmill.runs.examples import ExampleProducer
from lensmill.simulator import lens_one_pair, pair_recipe
from lensmill.storage.paths import PathLike
from transforms.base import ProducerTransform, Transform, displayed
from transforms.metrics import count, timing
from transforms.steps import for_each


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
class LensPairs(Transform):
    """Lenses each pair of a `Galaxy` and a `KappaMap`, as `lensmill.lens_pair` does.

    A pair's PSF and noise depend on `seed` and on its slots, or else its ids, or else its content. A lens
    takes its galaxy's slot, or else its map's, and carries its truth there.

    Example:
        pairs | LensPairs(seed=1, observation={"lens_pixels": 64})
    """

    slots_for_each = 1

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
        return pairs | "Lens" >> for_each(partial(_lens, self.recipe), kind)


def _lens(recipe: Recipe, pair: Any) -> Iterator[Any]:
    galaxy, kappa = pair
    if not (isinstance(galaxy, Galaxy) and isinstance(kappa, KappaMap)):
        raise InputError(
            f"LensPairs takes (Galaxy, KappaMap), not ({type(galaxy).__name__}, {type(kappa).__name__})"
        )
    names = (_name_of(galaxy, galaxy.galaxy_id), _name_of(kappa, kappa.kappa_id))
    with timing("pair"):
        example = lens_one_pair(recipe, galaxy, kappa, xxhash.xxh3_64_intdigest(repr(names).encode()) >> 1)
    count("pairs_lensed")
    slot = galaxy.slot or kappa.slot
    yield example.record.with_slot(slot and slot._replace(truth=example.truth))


def _name_of(record: Galaxy | KappaMap, number: int | None) -> object:
    if record.slot:
        return record.slot.split, record.slot.number
    return xxhash.xxh3_64_hexdigest(record.to_bytes()) if number is None else number
