"""The pipeline of `lensmill run`."""

from typing import Any

import apache_beam as beam

from lensmill import storage
from lensmill.recipe.loading import RecipeLike, load_recipe
from lensmill.simulation.pools import POOLS
from lensmill.storage.paths import PathLike
from transforms import PreparePools, SimulateLenses, WriteDataset
from transforms.storage_options import use_options

__all__ = ["make_lenses"]


def make_lenses(
    pipeline: beam.Pipeline,
    recipe: RecipeLike,
    output_dir: PathLike,
    *,
    overwrite: bool = False,
    **keys: Any,
) -> beam.PCollection:
    """Adds a run to a pipeline: parents ─▶ pools ─▶ examples ─▶ shards. The result is each split's folder.

    `recipe` is a built-in name, a YAML file or a mapping, and keyword arguments replace its keys. The job
    resumes, mends and grows `output_dir` as `lensmill run` does.
    """
    use_options(pipeline.options)
    recipe, pools = load_recipe(recipe, **keys), storage.join(storage.absolute(output_dir), POOLS)
    prepare = PreparePools(pools, recipe, overwrite=overwrite)
    simulate = SimulateLenses(pools, recipe, resume=output_dir)
    write = WriteDataset(output_dir, plan=simulate.plan, overwrite=overwrite)
    return pipeline | f"Lenses to {output_dir}" >> (prepare | simulate | write)
