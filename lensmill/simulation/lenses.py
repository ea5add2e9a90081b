"""A recipe's lenses, as a source that draws from prepared pools."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

from lensmill.caching import BoundedCache
from lensmill.datasets.manifest import fingerprint
from lensmill.datasets.plan import Plan, Task
from lensmill.datasets.sources import Source
from lensmill.datasets.splits import apportion
from lensmill.errors import InputError
from lensmill.records.kinds import Lens
from lensmill.records.record import Record
from lensmill.records.survey import SurveyImage
from lensmill.simulation.parents import ParentSet, inputs_of, parent_sets
from lensmill.simulation.pools import Pool, PoolReader
from lensmill.simulation.recipe import LensRecipe, Recipe, SurveyRecipe
from lensmill.simulation.render import LensRenderer
from lensmill.simulation.renderer import Renderer, Supply
from lensmill.survey.cutouts import cutout_files
from lensmill.survey.settings import LABEL_BLOCK

_BATCH_PIXELS = 2**18
_SURVEY_PIXELS = 256
_OPEN_POOLS: BoundedCache[Pool] = BoundedCache(64, lambda pool: 1)


class LensSource(Source):
    """Lens i of a split depends on the recipe, the split and i."""

    def __init__(self, recipe: Recipe, pools: str) -> None:
        self.kind = SurveyImage if isinstance(recipe, SurveyRecipe) else Lens
        self.recipe = recipe
        self.pools = pools
        self._job = uuid4().hex

    def inputs(self) -> Mapping[str, str]:
        inputs = inputs_of(parent_sets(self.recipe))
        return inputs | {
            path: inputs.get(path, "") + found for path, found in self.rendering_inputs().items()
        }

    def paths(self) -> Sequence[str]:
        return [entry.path for path in rendering_paths(self.recipe) for entry in cutout_files(path)]

    def rendering_inputs(self) -> Mapping[str, str]:
        """Those inputs that are not in the pools."""
        return {path: fingerprint(cutout_files(path)) for path in rendering_paths(self.recipe)}

    def counts(self) -> Mapping[str, int | None]:
        return apportion(self.recipe.count, self.recipe.shares, at_least_one=True)

    def plan(self, examples_per_shard: int | None) -> Plan:
        recipe = self.recipe
        return replace(
            super().plan(examples_per_shard),
            compression_type=recipe.compression_type,
            may_rise=("count", "max_attempts"),
            grain=LABEL_BLOCK if isinstance(recipe, SurveyRecipe) and recipe.survey.negatives else 1,
        )

    def tasks(self, plan: Plan) -> Iterable[Task]:
        """Raises if a pool was made before its input changed."""
        for parents in parent_sets(self.recipe):
            for path, found in self._pool(parents, next(iter(plan.counts))).inputs.items():
                if found not in plan.inputs.get(path, ""):
                    raise InputError(
                        f"{path} has changed since {self.pools} was made; prepare the pools again"
                    )
        return super().tasks(plan)

    def elements(self, plan: Plan, task: Task) -> Iterator[Record]:
        recipe, renderer = self.recipe, self.renderer(task.split)
        # Rendering a few lenses before any is written keeps the code of each phase in the CPU's caches.
        pixels = recipe.observation.lens_pixels if isinstance(recipe, LensRecipe) else _SURVEY_PIXELS
        step = min(max(_BATCH_PIXELS // pixels**2, 1), 16)
        for numbers in (task.numbers[start : start + step] for start in range(0, len(task.numbers), step)):
            batch = [renderer.example(number, recipe.max_attempts) for number in numbers]
            for number, (record, truth, rejected, _) in zip(numbers, batch, strict=True):
                yield record.with_slot(plan.slot(task.split, number, tuple(rejected.items()), truth))

    def renderer(self, split: str) -> Renderer[Any]:
        """Renders a split from the pools."""
        readers = {each.name: PoolReader(self._pool(each, split)) for each in parent_sets(self.recipe)}
        return renderer_for(self.recipe, split, readers)

    def _pool(self, parents: ParentSet, split: str) -> Pool:
        return _OPEN_POOLS.get((self._job, parents.name, split), lambda: Pool(self.pools, parents, split))


def renderer_for(recipe: Recipe, split: str, supplies: Mapping[str, Supply]) -> Renderer[Any]:
    """The renderer of a recipe's kind."""
    if isinstance(recipe, LensRecipe):
        return LensRenderer(recipe, split, supplies)
    from lensmill.survey.render import SurveyRenderer  # SciPy's transforms would slow every other start.

    assert isinstance(recipe, SurveyRecipe)
    return SurveyRenderer(recipe, split, supplies)


def rendering_paths(recipe: Recipe) -> list[str]:
    """The paths of PSFs and backgrounds."""
    return [each.path for each in recipe.survey.files] if isinstance(recipe, SurveyRecipe) else []
