"""The first phase of a run: preparing the parents."""

from functools import partial
from typing import Any

import apache_beam as beam

from lensmill import storage
from lensmill.inputs.vae.sampling import Sampler
from lensmill.recipe.loading import RecipeLike, load_recipe
from lensmill.simulation.parents import ParentSet, parent_sets
from lensmill.simulation.preparation import Pools, assign_parents
from lensmill.storage.paths import PathLike
from transforms.base import AfterAll, ProducerTransform, displayed
from transforms.decode import Decode
from transforms.shuffle import GatherShards, ScatterRuns
from transforms.write import WritePlanned


class PreparePools(beam.PTransform):
    """Makes each parent of a recipe once, assigns the parents to splits, and shuffles them into `pools`.

    It takes a recipe as `SimulateLenses` does. Finished pools are reused. The result names the pools'
    folders; apply `SimulateLenses` to it, or run that in a later pipeline.

    Example:
        pipeline | PreparePools(pools, "demo", galaxies=[{"kind": "synthetic", "count": 4}])
    """

    def __init__(
        self, pools: PathLike, recipe: RecipeLike | None = None, *, overwrite: bool = False, **keys: Any
    ) -> None:
        super().__init__()
        self._pools = storage.absolute(pools)
        self._overwrite = overwrite
        self._sets = parent_sets(load_recipe({} if recipe is None else recipe, **keys))

    def display_data(self) -> dict[str, Any]:
        return displayed({"pools": self._pools} | {each.name: each.pool_settings() for each in self._sets})

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        pools, overwrite = Pools.of(self._pools, self._sets), self._overwrite
        pools.check(overwrite)
        wanted = [each for each in self._sets if overwrite or not pools.is_whole(each.name)]
        names = [each.name for each in wanted]
        prepared = start | "Prepare" >> AfterAll(partial(pools.prepare_output, overwrite))
        runs = [
            prepared
            | f"Make {name}" >> _maker(parents)
            | f"Scatter {name}" >> ScatterRuns(pools.shuffles[name])
            for name, parents in zip(names, wanted, strict=True)
        ]
        assign_to_splits = AfterAll(
            lambda _, *lists: assign_parents(pools, dict(zip(names, lists, strict=True))), prepared, *runs
        )
        assignment = start | "Assign" >> assign_to_splits
        written = [
            own
            | f"Gather {name}" >> GatherShards(pools.shuffles[name], pools.outputs[name], [assignment])
            | f"Write {name}" >> WritePlanned(pools.outputs[name])
            for name, own in zip(names, runs, strict=True)
        ]
        folders = start | "Folders" >> AfterAll(lambda *_: pools.folders(), assignment, *written)
        folders.element_type = str
        return folders


def _maker(parents: ParentSet) -> ProducerTransform:
    producer, settings = parents.producer, parents.pool_settings()
    if isinstance(producer, Sampler):
        return Decode(producer, settings, parents.task_size)
    return ProducerTransform(producer, settings, parents.task_size, keep_rejections=True)
