"""Transforms that make and select lenses."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from lensmill import Lens, RawRecord, Rejection, storage
from lensmill.datasets.output import Destination
from lensmill.errors import InputError
from lensmill.simulation.lenses import LensSource
from lensmill.simulation.recipe_file import RecipeLike, load_recipe
from lensmill.simulation.selection import fault_of
from lensmill.stages import FilterLensesSettings
from lensmill.storage.paths import PathLike
from transforms.base import Configured, SourceTransform, count


class SimulateLenses(SourceTransform):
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
        source = LensSource(checked, storage.absolute(pools))
        super().__init__(source, checked.as_json(), checked.examples_per_shard, resume)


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
    if isinstance(lens, Lens) and (fault := fault_of(lens, settings, settings.convention)):
        count(f"rejected_{fault}")
        lens = Rejection(fault, lens.slot)
    if not isinstance(lens, Rejection):
        count("lenses_kept")
        yield lens
    elif keep_rejections:
        yield lens
